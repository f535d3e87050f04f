"""Collects the signs during a test, from the components that the installation's observer has found."""

import time
from collections.abc import Callable
from functools import partial
from typing import get_args

import gevent

from kfp_users.observe.base import INTERVAL, Context, Observer, at_once
from kfp_users.observe.signs.access import Evidence
from kfp_users.observe.signs.collector import Collector
from kfp_users.observe.signs.control_plane import LATENCY, SERIES
from kfp_users.results.model import Result

_PROBE_S, _EVENTS_S, _SLOW_S = 5.0, 15.0, 60.0
_LOG_BYTES_PER_SECOND = 100_000
# How long a test waits for the first reading, and for the last.
_FIRST_S, _LAST_S = 3.0, 12.0


class SignObserver(Observer):
    def __init__(self, context: Context, unix_time: Callable[[], float] = time.time) -> None:
        super().__init__(context)
        self._unix_time = unix_time
        # What set-up causes belongs to the test.
        self._began = unix_time()
        self._collector: Collector | None = None
        self._followed: object = None

    def start(self) -> None:
        if not self.context.cluster.absent:
            self.context.greenlets.spawn(self._begin).join(_FIRST_S if self._is_possible() else 0)

    def stop(self) -> None:
        if collector := self._renewed():
            at_once([*collector.readings(), collector.read_counters, collector.read_handling], _LAST_S)
            if counts := collector.control_plane.between:
                middle = max(self.context.now() - counts.seconds / 2, 0.0)
                self.context.record(collector.control_plane.figures(), SERIES, middle)

    def add_to(self, result: Result) -> None:
        if collector := self._collector:
            result.signs = collector.signs(self._unix_time() - self.context.now(), collector.control_plane.between)
            missing = self.context.observations.missing_access
            for evidence in get_args(Evidence):
                missing.pop(evidence, None)
            missing |= {each.evidence: each for each in collector.access.missing()}

    def _is_possible(self) -> bool:
        snapshot = self.context.snapshot
        return bool(snapshot and snapshot.namespace and self.context.observations.cluster_verified)

    def _renewed(self) -> Collector | None:
        context, seen = self.context, self.context.observations
        if context.snapshot and self._is_possible():
            self._collector = collector = self._collector or Collector(
                context.cluster.connect(), context.snapshot, context.redact, self._began, self._unix_time
            )
            collector.snapshot, collector.run_nodes = context.snapshot, seen.run_nodes
            collector.run_namespaces = sorted({*seen.run_namespaces, *context.namespaces})
        return self._collector

    def _begin(self) -> None:
        while (collector := self._renewed()) is None:
            gevent.sleep(INTERVAL)
        self.context.greenlets.spawn(collector.paths.check_resolver, collector.snapshot)
        self.context.greenlets.spawn(collector.read_handling)
        repeat = self.context.repeat
        repeat("The components' logs", partial(self._follow, collector))
        repeat("The components' events", partial(self._every, _EVENTS_S, collector.read_events))
        repeat("The components' ConfigMaps", partial(self._every, _SLOW_S, collector.read_config_maps))
        repeat("The admission webhooks", partial(self._every, _SLOW_S, collector.read_webhooks))
        repeat("The volumes", partial(self._every, _SLOW_S, collector.read_volumes))
        try:
            collector.read_counters()
        finally:
            # Not before, since reading that page would count as latency.
            repeat("Kubernetes' latency", partial(self._every, _PROBE_S, partial(self._probe, collector)))

    def _follow(self, collector: Collector) -> float:
        """Once after each reading of the installation, while it is known which containers run."""
        self._renewed()
        if collector.snapshot is self._followed:
            return 0.0
        self._followed, before = collector.snapshot, collector.logs.bytes_read
        collector.read_logs()
        collector.read_workloads()
        return (collector.logs.bytes_read - before) / _LOG_BYTES_PER_SECOND

    def _every(self, seconds: float, read: Callable[[], None]) -> float:
        began = time.monotonic()
        read()
        # What is slow to answer is asked less often.
        return max(seconds, 2 * (time.monotonic() - began)) - INTERVAL

    def _probe(self, collector: Collector) -> None:
        if (seconds := collector.control_plane.latency(collector.snapshot.namespace)) is not None:
            self.context.record({LATENCY: seconds}, SERIES, max(self.context.now() - seconds / 2, 0.0))
        collector.control_plane.check()
