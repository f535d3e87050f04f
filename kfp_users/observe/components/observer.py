"""Samples the components that the installation's observer has found, within a fixed budget."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import gevent
from gevent.event import Event

from kfp_users.observe.base import INTERVAL, Context, Observer
from kfp_users.observe.components import gaps
from kfp_users.observe.components.figures import Component, Restarts, components
from kfp_users.observe.components.sources import Cost, Sources
from kfp_users.observe.components.timeline import Timeline
from kfp_users.results.installation import Installation
from kfp_users.results.model import Result
from kfp_users.scenario.operations import ADDS_RUNS, Trait

MAX_NODES = 10
# Each of the three loops pauses for the longest of these, so together they average under 3 requests a second.
_PERIOD_S = 5.0
_SECONDS_PER_REQUEST = 1.0
_BYTES_PER_SECOND = 250_000
# How long a test waits for the first sample, and for the last.
_WAIT_S = 3.0
# For this long, the sources' figures are mostly from before the load.
_STILL_AT_REST_S = 4.0


def pause_after(cost: Cost) -> float:
    if not cost.requests:
        return INTERVAL
    return max(_PERIOD_S, cost.requests * _SECONDS_PER_REQUEST, cost.size / _BYTES_PER_SECOND)


class ComponentObserver(Observer):
    def __init__(self, context: Context, unix_time: Callable[[], float] = time.time) -> None:
        super().__init__(context)
        self._unix_time = unix_time
        self._timeline = Timeline(context, unix_time)
        self._restarts = Restarts()
        self._sources: Sources | None = None
        self._installation: Installation | None = None
        self._components: list[Component] = []
        self._namespace = ""
        self._run_nodes: list[str] = []
        self._had_cpu_limits = False

    def start(self) -> None:
        if self.context.cluster.absent:
            return
        # A rate takes two samples, and many tests last only a minute.
        sampled = Event()
        self.context.greenlets.spawn(self._keep_reading, sampled)
        sampled.wait(_WAIT_S)

    def stop(self) -> None:
        with gevent.Timeout(_WAIT_S, False):
            self.sample()

    def add_to(self, result: Result) -> None:
        self._update_missing_access()
        if self._sources and self.context.observations.cluster_verified:
            result.notes += gaps.interruptions(self._sources)
            result.cost = self._timeline.totals.cost(
                result, self._sources.capacities, self.context.observations.run_nodes
            )

    def sample(self) -> Cost:
        """Reads every source once."""
        cost = Cost()
        for read in (self._usage, self._throttling, self._processes):
            self._read(read, cost)
        return cost

    def _keep_reading(self, sampled: Event) -> None:
        cost = Cost()
        # The loops report whatever keeps failing.
        with suppress(Exception):
            cost = self.sample()
        sampled.set()
        gevent.sleep(pause_after(cost))
        for read in (self._usage, self._throttling, self._processes):
            self.context.repeat("Sampling KFP's components", partial(self._read_and_pause, read))

    def _read_and_pause(self, read: Callable[[Sources, Cost], None]) -> float:
        cost = Cost()
        self._read(read, cost)
        return pause_after(cost) - INTERVAL

    def _read(self, read: Callable[[Sources, Cost], None], cost: Cost) -> None:
        self._follow_installation()
        if self._sources:
            read(self._sources, cost)
            self._timeline.record()
            self._update_missing_access()

    def _usage(self, sources: Sources, cost: Cost) -> None:
        sources.usage(self._components, self._nodes(), cost)
        at_rest, nodes = self._timeline.totals.at_rest, (self._installation and self._installation.nodes) or []
        starts_runs = self.context.scenario.lines_with(ADDS_RUNS | Trait.CUSTOM)
        if starts_runs and not at_rest and self.context.now() < _STILL_AT_REST_S:
            # In a small cluster, any node may get the runs' pods.
            names = [each.name for each in nodes] if 0 < len(nodes) <= MAX_NODES else self._nodes()
            sources.once_into(at_rest).usage(self._components, names, cost)

    def _throttling(self, sources: Sources, cost: Cost) -> None:
        sources.throttling(self._components, self._nodes(), cost)

    def _processes(self, sources: Sources, cost: Cost) -> None:
        sources.processes(self._components, cost)

    def _follow_installation(self) -> None:
        installation = self.context.observations.installation
        if installation is None or installation is self._installation:
            return
        self._installation, self._components = installation, components(installation)
        self._had_cpu_limits |= any(each.has_cpu_limit for each in self._components)
        server = installation.workload("api-server")
        if self._sources is None or (server and server.namespace != self._namespace):
            # Anything kept back was of another KFP in this cluster.
            self._namespace = server.namespace if server else ""
            self._timeline = Timeline(self.context, self._unix_time)
            self._sources = Sources(self.context.cluster.connect(), self._timeline, self._unix_time)
        self._timeline.add(self._restarts.read(self._components, self._unix_time()), 0)

    def _nodes(self) -> list[str]:
        """The components' nodes, and then those on which our runs were first seen."""
        if len(self._run_nodes) < MAX_NODES:
            self._run_nodes += sorted(self.context.observations.run_nodes.difference(self._run_nodes))[:MAX_NODES]
        nodes = dict.fromkeys([*(each.node for each in self._components), *self._run_nodes])
        return [node for node in nodes if node][:MAX_NODES]

    def _update_missing_access(self) -> None:
        observations = self.context.observations
        if self._sources and observations.cluster_verified:
            for evidence in ("usage", "throttling", "controller"):
                observations.missing_access.pop(evidence, None)
            for each in gaps.missing_access(self._sources, cpu_limits=self._had_cpu_limits):
                observations.missing_access[each.evidence] = each
