"""All the observers of one test. They run as greenlets in the master, and none of their troubles stops the load."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

import gevent
from gevent.pool import Group

from kfp_users import text
from kfp_users.errors import InputError, ServerError
from kfp_users.observe import apiserver, workloads
from kfp_users.observe.kube import Kube, KubeError
from kfp_users.observe.pods import SERIES as POD_SERIES
from kfp_users.observe.pods import PodWatcher
from kfp_users.observe.prometheus import Prometheus, QueryError
from kfp_users.results.pods import PodRecord
from kfp_users.results.readings import Readings, Unit
from kfp_users.scenario.model import Scenario

INTERVAL = 2.0
# A large /metrics costs the server too, so each of these bytes adds a second to the interval.
_BYTES_PER_SECOND = 1_000_000
# How long `start` waits for the pod watches to open.
_HEAD_START = 3.0
# A query on the test's own traffic is empty at first.
_FAILURES_TO_WARN = 5


class Observers:
    def __init__(
        self,
        scenario: Scenario,
        *,
        simulated: bool,
        namespaces: list[str],
        clock: Callable[[], float],
        scrape: Callable[[], bytes],
        prometheus: str | None,
        kubeconfig: str | None,
        context: str | None,
    ) -> None:
        # A quantity is here from its first sample on.
        self.readings: dict[str, Readings] = {}
        self._scenario = scenario
        self._no_cluster = simulated and not kubeconfig
        self._namespaces = list(filter(None, namespaces)) or scenario.namespaces
        self._clock = clock
        self._scrape = scrape
        self._prometheus = prometheus
        self._connect = partial(Kube, kubeconfig, context)
        self._kube: Kube | None = None
        self._watcher: PodWatcher | None = None
        self._notes: dict[str, str] = {}
        self._tries: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._causes: dict[str, str] = {}
        self._pod_counts: list[tuple[float, dict[str, float]]] = []
        self._greenlets = Group()
        if scenario.observe.pods:
            # Now, because importing the Kubernetes client takes a second that the load must not lose.
            self._prepare_pods()

    @property
    def notes(self) -> list[str]:
        """What could not be observed, and the fix."""
        notes = list(self._notes.values())
        for source, failures in self._failures.items():
            tries = self._tries[source]
            extent = "is not available" if failures == tries else f"has gaps, as {failures} of {tries} samples failed"
            notes.append(f"{source} {extent}: {self._causes[source].rstrip('.')}.")
        return notes

    def wait_for_workloads(self, stopped: Callable[[], bool], say: Callable[[str], None]) -> None:
        if not self._scenario.wait_for:
            return
        if self._no_cluster:
            self._notes["wait_for"] = "`wait_for` was skipped: the simulator has no cluster."
            return
        try:
            kube = self._kube or self._connect()
        except KubeError as error:
            raise ServerError(f"wait_for needs access to the cluster, but {error}.") from error
        workloads.wait_for(kube, self._scenario.wait_for, stopped, say)

    def start(self) -> None:
        observe = self._scenario.observe
        if observe.apiserver:
            self._repeat("The API server's /metrics", partial(self._read_apiserver, apiserver.ApiServer(time.time())))
        if observe.queries:
            self._start_queries(observe.queries)
        if self._watcher:
            self._greenlets.spawn(self._watcher.start, self._greenlets).join(_HEAD_START)
            self._repeat("The count of pods", partial(self._count_pods, self._watcher))

    def follow(self, run_id: str) -> None:
        if self._watcher:
            self._watcher.ledger.follow(run_id)

    def stop(self) -> None:
        self._greenlets.kill(timeout=5)
        if self._watcher:
            self._publish_pod_counts(self._watcher)
            self._watcher.explain_absence()

    def pods(self) -> dict[str, list[PodRecord]] | None:
        """By run, for the runs that had any. None until one is seen: we may be watching the wrong cluster."""
        return (self._watcher.ledger.by_run() or None) if self._watcher else None

    def pods_of(self, run_id: str) -> list[PodRecord]:
        return self._watcher.ledger.pods_of(run_id) if self._watcher else []

    def _note(self, topic: str, message: str) -> None:
        if topic not in self._notes:
            self._notes[topic] = message
            # At once too, or a long test would tell only at its end.
            logging.warning(message)

    def _prepare_pods(self) -> None:
        if self._no_cluster:
            self._notes["pods"] = "Pods are not available: the simulator runs none. Test a real server to watch them."
            return
        try:
            self._kube = self._connect()
        except KubeError as error:
            self._note("pods", f"Pods are not available: {error}.")
        else:
            self._watcher = PodWatcher(self._kube, self._namespaces, self._note)

    def _start_queries(self, queries: dict[str, str]) -> None:
        try:
            if not self._prometheus:
                raise QueryError("name a Prometheus with --prometheus URL")
            server = Prometheus(self._prometheus)
        except (QueryError, InputError) as error:
            self._note("queries", f"The queries ({', '.join(queries)}) are not available: {str(error).rstrip('.')}.")
            return
        for name, promql in queries.items():
            self._repeat(f"The query {name}", partial(self._read_query, server, name, promql))

    def _repeat(self, source: str, sample: Callable[[], float]) -> None:
        """Call `sample` until the test ends. It returns how long to wait before the next call."""

        def loop() -> None:
            while True:
                try:
                    pause = sample()
                except Exception as error:
                    pause = INTERVAL
                    self._failures[source] += 1
                    self._causes[source] = text.one_line(str(error) or type(error).__name__)
                    if self._failures[source] == _FAILURES_TO_WARN:
                        logging.warning("%s fails: %s.", source, self._causes[source].rstrip("."))
                self._tries[source] += 1
                gevent.sleep(pause)

        self._greenlets.spawn(loop)

    def _read_apiserver(self, server: apiserver.ApiServer) -> float:
        body = self._scrape()
        figures = server.read(body, time.monotonic())
        if not figures:
            raise ValueError("the reply holds no process metrics. KFP's UI doesn't serve them; point -H at port 8888")
        self._record(self._clock(), figures, apiserver.SERIES)
        if server.replicated:
            self._note("replicas", "The API server has several replicas. Each sample is of the one that answered.")
        return INTERVAL + len(body) / _BYTES_PER_SECOND

    def _read_query(self, server: Prometheus, name: str, promql: str) -> float:
        value = server.query(promql)
        self._record(self._clock(), {name: value}, {name: (name, "number")})
        return INTERVAL

    def _count_pods(self, watcher: PodWatcher) -> float:
        watcher.ledger.forget_others()
        if watcher.connected:
            self._pod_counts.append((self._clock(), watcher.ledger.counts()))
        self._publish_pod_counts(watcher)
        return INTERVAL

    def _publish_pod_counts(self, watcher: PodWatcher) -> None:
        """Zeros mean something only once a pod has shown that we watch the right place."""
        if watcher.ledger.any_seen:
            for at, counts in self._pod_counts:
                self._record(at, counts, POD_SERIES)
            self._pod_counts.clear()

    def _record(self, at: float, figures: dict[str, float], series: Mapping[str, tuple[str, Unit]]) -> None:
        for name, value in figures.items():
            self.readings.setdefault(name, Readings(*series[name])).values.append((at, value))
