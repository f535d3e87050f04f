"""Follows our runs through Kubernetes, or else through KFP's API, and stores their problems and breakdowns."""

import time
from collections import Counter
from contextlib import suppress
from itertools import cycle

import gevent

from kfp_users import text
from kfp_users.api.failures import CallFailed
from kfp_users.kube.client import KubeError
from kfp_users.observe.base import Context, Observer
from kfp_users.observe.pod_store import PodStore
from kfp_users.observe.pods import PodCounts
from kfp_users.observe.runs.api_reader import ApiReader
from kfp_users.observe.runs.breakdown import break_down
from kfp_users.observe.runs.logs import read_log
from kfp_users.observe.runs.problems import MOST_CAUSES, Problems
from kfp_users.observe.runs.progress import ProgressMonitor
from kfp_users.observe.runs.store import RunState, RunStore
from kfp_users.observe.runs.timings import Timings
from kfp_users.observe.runs.watches import Watches, covers
from kfp_users.results.defaults import meant_to_fail
from kfp_users.results.model import Result, RunRecord, Unit
from kfp_users.results.run_evidence import DEFAULT_REQUEUE_S

_LAG, _BACKLOG = "persistence-agent/all/lag", "workflow-controller/all/backlog"
SERIES: dict[str, tuple[str, Unit]] = {
    _LAG: ("Persistence agent's lag", "seconds"),
    _BACKLOG: ("Workflows waiting for the controller", "number"),
}

# How long set-up waits for the watches to open.
_HEAD_START = 3.0
# KFP's API gets one request each interval. An active run is read at this age, and again this often at most.
_REREAD = 10.0
# Of each outcome, this many closed runs may wait to be read. A newer one replaces the oldest.
_MOST_UNREAD = 20
# What the end of a test may spend on the runs and logs that are still unread.
_LAST_READS, _LAST_SECONDS = 10, 5.0


class RunObserver(Observer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        clock = time.monotonic
        self._runs = RunStore(clock, self._seen_in)
        self._pods = PodStore(clock, context.observations.pods if context.keep_pods else {})
        self._problems = Problems(context.now, context.say, context.redact)
        self._monitor = ProgressMonitor(self._runs, self._problems, clock)
        self._timings = Timings()
        self._counts = PodCounts(context)
        self._api = ApiReader(kfp) if (kfp := context.kfp or context.simulator) else None
        # When each active run was last asked for, or else accepted. The earliest is first.
        self._asked: dict[str, float] = {}
        # Closed runs whose last Workflow we lack, by outcome.
        self._unread: dict[str, dict[str, RunRecord]] = {"failed": {}, "unfinished": {}, "succeeded": {}}
        self._turns = cycle((0, 1, 2))
        self._sampled: Counter[str] = Counter()
        self._unexplained = 0
        self._had_runs = self._begun = self._loading = False
        self.watches = self._connect()

    def before_setup(self) -> None:
        if self._begun or not (self.watches or self._api):
            return
        self._begun = True
        if self.watches:
            self.context.greenlets.spawn(self.watches.start).join(_HEAD_START)
        self.context.repeat("The runs' progress", self._check)
        self.context.repeat("The runs' details", self._read)

    def start(self) -> None:
        self.before_setup()
        self._loading = True

    def run_accepted(self, record: RunRecord) -> None:
        if self._begun:
            self._had_runs = True
            self._pods.follow(record.run_id)
            self._follow(record, setup=False)

    def setup_run_accepted(self, record: RunRecord) -> None:
        if self._begun:
            self._follow(record, setup=True)

    def run_closed(self, record: RunRecord) -> None:
        if (run := self._runs.ours.get(record.run_id)) is None:
            return
        self._asked.pop(record.run_id, None)
        self._monitor.run_closed(record)
        self.context.observations.stuck_runs.discard(record.run_id)
        unread = self._unread.get(record.outcome)
        skipped = run.setup or (record.warmup and record.outcome == "succeeded")
        known = (run.workflow and run.workflow.ended) or (run.watched and record.outcome == "unfinished")
        if unread is None or skipped or known:
            self._finish(record)
            return
        unread[record.run_id] = record
        if len(unread) > _MOST_UNREAD:
            self._finish(next(iter(unread.values())))

    def stop(self) -> None:
        """Logs are read now at the latest, since cleanup deletes the pods."""
        with gevent.Timeout(_LAST_SECONDS, False):
            self._read_logs()
            for _ in range(_LAST_READS):
                if record := self._next_failed() or self._next_succeeded():
                    self._read_run(record)
        for unread in self._unread.values():
            for record in list(unread.values()):
                self._finish(record)
        with gevent.Timeout(_LAST_SECONDS, False):
            self._read_logs()
        self._counts.flush()
        if self.watches and self._had_runs and not self.context.observations.run_namespaces:
            self.watches.explain_absence()
        if self._runs.had_hidden_nodes:
            message = (
                "The nodes of some Workflows are not available: Argo moved them to its database, or compressed them "
                "with zstd or brotli. Only their pods tell where those runs waited or failed."
            )
            self.context.note("hidden nodes", message, warn=False)
        if self._problems.overflowed:
            message = f"Runs failed or waited for many reasons. Only the first {MOST_CAUSES} of each kind are listed."
            self.context.note("many problems", message, warn=False)
        elif self._unexplained and self._api:
            message = f"The reason could not be read for {text.plural(self._unexplained, 'failed run')}."
            self.context.note("unexplained runs", message, warn=False)

    def add_to(self, result: Result) -> None:
        result.run_problems = self._problems.result(self._monitor.shares())
        result.steps = self._timings.steps()
        result.waterfalls = self._timings.waterfalls(times.p50) if (times := result.runs.end_to_end_s) else []

    def _connect(self) -> Watches | None:
        context, asked = self.context, self.context.scenario.observe.pods
        if context.cluster.absent:
            if asked:
                simulated = "the simulator runs none. Test a real server to watch them"
                why = context.cluster.why_absent if context.cluster.fix else simulated
                context.note("pods", f"Pods are not available: {why}.", warn=False)
        elif asked or context.kfp:
            try:
                return Watches(context, context.cluster.connect(), self._runs, self._pods)
            except KubeError as error:
                if asked:
                    context.note("pods", f"Pods are not available: {error}.")
        return None

    def _seen_in(self, namespace: str) -> None:
        self.context.observations.cluster_verified = True
        self.context.observations.run_namespaces.add(namespace)

    def _follow(self, record: RunRecord, *, setup: bool) -> None:
        package = self.context.packages.get(record.pipeline)
        v2, seconds = (package.format == "v2", package.seconds) if package else (True, None)
        built_in = seconds is not None and not meant_to_fail(record.pipeline, self.context.scenario.pipelines)
        run = self._runs.follow(record, setup=setup, v2=v2, step_seconds=seconds, built_in=built_in)
        self._monitor.follow(run, record)
        self._asked[record.run_id] = time.monotonic()

    def _check(self) -> None:
        monitor, watches, seen = self._monitor, self.watches, self.context.observations
        self._runs.forget_others()
        self._pods.forget_others()
        monitor.requeue = (seen.installation and seen.installation.requeue_s) or DEFAULT_REQUEUE_S
        if watches and watches.broken and seen.run_namespaces:
            monitor.pause()
        else:
            monitor.pods_watched = bool(watches and watches.pods and seen.run_namespaces)
            monitor.autoscaler_visible = bool(watches and watches.events)
            monitor.check()
        if watches and self._loading and not watches.broken:
            if watches.pods:
                self._counts.add(self._pods.counts())
            if watches.workflows and seen.run_namespaces:
                figures = {_LAG: monitor.agent_lag, _BACKLOG: monitor.controller_backlog}
                # Without pods, a Workflow that waits for the controller looks like one whose step is running.
                self.context.record(figures if watches.pods else {_LAG: monitor.agent_lag}, SERIES)
        seen.stuck_runs.intersection_update(monitor.stuck)
        seen.stuck_runs.update(monitor.stuck)
        seen.run_nodes = self._runs.nodes
        seen.why_stuck = monitor.why_stuck

    def _read(self) -> None:
        """Failed, active and successful runs take turns at the one request."""
        self._read_logs()
        choices, turn = (self._next_failed, self._next_active, self._next_succeeded), next(self._turns)
        if record := next(filter(None, (choose() for choose in choices[turn:] + choices[:turn])), None):
            self._read_run(record)

    def _next_failed(self) -> RunRecord | None:
        """Or else one that was left unfinished."""
        return next(iter((self._unread["failed"] or self._unread["unfinished"]).values()), None)

    def _next_succeeded(self) -> RunRecord | None:
        """The newest of the pipeline that has the fewest breakdowns."""
        newest_first = reversed(self._unread["succeeded"].values())
        return min(newest_first, key=lambda record: self._sampled[record.pipeline], default=None)

    def _next_active(self) -> RunRecord | None:
        """In turn, except that a run which looked broken goes first: a second reading shows whether it is stuck."""
        before, runs = time.monotonic() - _REREAD, self._runs.ours
        due = [run_id for run_id, asked in self._asked.items() if asked <= before and not runs[run_id].watched]
        chosen = next((run_id for run_id in due if run_id in self._monitor.suspected), due[0] if due else None)
        return runs[chosen].record if chosen else None

    def _read_run(self, record: RunRecord) -> None:
        run, closed = self._runs.ours[record.run_id], record.run_id not in self._asked
        if not closed:
            del self._asked[record.run_id]
            self._asked[record.run_id] = time.monotonic()
        worth_asking = self.context.kfp or (closed and record.outcome != "succeeded")
        if self._api and worth_asking and not (run.workflow and run.workflow.ended):
            package = self.context.packages.get(record.pipeline)
            # A failing server is the load's to report.
            with suppress(CallFailed):
                if workflow := self._api.read(record, package.task_names if package else ()):
                    self._runs.workflow_reported(run, workflow)
        if closed:
            self._finish(record)

    def _read_logs(self) -> None:
        while self._problems.unread_logs and self.watches:
            (problem, _), lines = self._problems.unread_logs[0], None
            try:
                lines = read_log(self.watches.kube, problem, self.context.redact)
            except KubeError as error:
                if error.status == 403:
                    self.watches.note_missing("logs", problem.namespace, error)
            self._problems.log_read(lines)

    def _finish(self, record: RunRecord) -> None:
        """Takes what a closed run has to tell, and forgets it."""
        if (run := self._runs.ours.get(record.run_id)) is None:
            return
        self._unread.get(record.outcome, {}).pop(record.run_id, None)
        self._runs.drop(record.run_id)
        if not self.context.keep_pods:
            self._pods.release(record.run_id)
        explained = self._monitor.finish(record.run_id)
        if explained and (by_run := self.context.observations.problems_by_run) is not None:
            by_run[record.run_id] = explained
        if not run.setup:
            self._unexplained += record.outcome == "failed" and not explained
            if record.outcome == "succeeded" and not record.warmup and record.end_to_end_s is not None:
                self._add_breakdown(run, record, record.end_to_end_s)

    def _add_breakdown(self, run: RunState, record: RunRecord, end_to_end: float) -> None:
        submit = record.submit_s
        if submit is None:
            # A schedule made it, or its create call failed, so it was submitted when we first heard of it.
            submit = max(0.0, self.context.now() - (time.monotonic() - run.first_seen) - record.start)
        pulls_known = bool(self.watches and covers(self.watches.events, run.namespace))
        if breakdown := break_down(run, end_to_end, submit, pulls_known=pulls_known):
            self._sampled[record.pipeline] += 1
            self.context.measurements.add_breakdown(record, breakdown.parts, breakdown.handovers)
            self._timings.add(record, end_to_end, breakdown)
