"""Times what the active runs wait for, and decides which of them are delayed or stuck. No I/O."""

from collections.abc import Callable, Iterator
from math import inf

from msgspec import Struct

from kfp_users import text
from kfp_users.kube.pods import unix
from kfp_users.observe.runs.problems import Cause, Problems, Share, stage_of
from kfp_users.observe.runs.store import RunState, RunStore
from kfp_users.observe.runs.symptoms import Kind, Symptom, began, failure_of, retried_failure, waits_of
from kfp_users.results import run_evidence as states
from kfp_users.results.model import RunRecord
from kfp_users.results.run_evidence import RunProblem

# Seconds after which a wait is reported. The states that wait for Argo's next pass get its requeue time on top.
_DELAYED_AFTER = {
    Kind.BROKEN: 20.0,
    Kind.LIMIT: 5.0,
    Kind.CONTROLLER: 10.0,
    Kind.AGENT: 10.0,
    Kind.CONTAINER: 30.0,
    Kind.SLOW: 30.0,
    Kind.UNKNOWN: 35.0,
    Kind.FAILURE: 0.0,
}
_DELAYED_AFTER_BY_STATE = {states.PULLING: 10.0, states.CREATING: 10.0, "Unschedulable": 5.0, "FailedMount": 20.0}
_AFTER_REQUEUE = (states.NOT_ADVANCED, states.NO_NEWS)
# Seconds of waiting, and of silence from whatever would end the wait, after which a run is stuck. Three requeue
# times are added to each, except a broken pod's. The kubelet has tried a pull twice by then.
_STUCK_AFTER = {
    Kind.BROKEN: 20.0,
    Kind.LIMIT: 90.0,
    Kind.CONTROLLER: 30.0,
    Kind.AGENT: 60.0,
    Kind.CONTAINER: 90.0,
    Kind.UNKNOWN: 270.0,
}
# Cluster Autoscaler gives up on a node after this long.
_SCALE_UP = 900.0
# What a controller with an empty queue may take, besides its requeue time.
_USUAL_CONTROLLER_WAIT = 5.0
# The cause above it quotes the whole message.
_REASON_LENGTH = 120


def delayed_after(wait: Symptom, requeue: float) -> float:
    usual = _DELAYED_AFTER_BY_STATE.get(wait.state, _DELAYED_AFTER[wait.kind])
    return usual + requeue * (wait.state in _AFTER_REQUEUE)


def stuck_after(kind: Kind, requeue: float) -> float:
    return _STUCK_AFTER.get(kind, inf) + 3 * requeue * (kind is not Kind.BROKEN)


class _Wait(Struct):
    symptom: Symptom
    since: float
    # Up to when its time has been added to its cause.
    counted: float
    cause: Cause | None = None
    reported: bool = False


class _Progress(Struct):
    run: RunState
    record: RunRecord
    # The run's `updated` when its waits were last read.
    read: float = -inf
    waits: dict[tuple[str, str, str, bool], _Wait] = {}
    # By cause: the seconds waited, and up to when. Parallel pods count once.
    seconds: dict[Cause, tuple[float, float]] = {}
    stuck_on: set[Cause] = set()
    failure: Cause | None = None
    # What it was waiting for when the test ended, though not yet for long enough to be reported.
    cut_short: set[Cause] = set()


class ProgressMonitor:
    def __init__(self, store: RunStore, problems: Problems, clock: Callable[[], float]) -> None:
        self.requeue = states.DEFAULT_REQUEUE_S
        self.pods_watched = False
        # Whether pods' events are watched.
        self.autoscaler_visible = False
        # These five are as of the last check. The suspected runs look broken, but not yet for long enough.
        self.suspected: set[str] = set()
        self.stuck: set[str] = set()
        self.why_stuck = ""
        self.agent_lag = 0.0
        self.controller_backlog = 0
        self._store = store
        self._problems = problems
        self._clock = clock
        self._runs: dict[str, _Progress] = {}
        self._paused = False
        self._run_ended = self._last_working = self._resumed = clock()
        # For the controller and the agent: when the latest wait began that they have ended.
        self._served = {Kind.CONTROLLER: -inf, Kind.AGENT: -inf}

    def follow(self, run: RunState, record: RunRecord) -> None:
        self._runs[record.run_id] = _Progress(run, record)

    def pause(self) -> None:
        """While a watch is broken, silence says nothing about the runs."""
        self.stuck, self._resumed, self._paused = set(), self._clock(), True
        for progress in self._runs.values():
            progress.waits, progress.stuck_on, progress.read = {}, set(), -inf

    def check(self) -> None:
        now, self._paused = self._clock(), False
        self.stuck, self.suspected, self.agent_lag, self.controller_backlog = set(), set(), 0.0, 0
        active = [progress for progress in self._runs.values() if progress.record.end is None]
        for progress in active:
            if progress.read != progress.run.updated:
                self._read(progress)
            if any(self._working(wait, now) for wait in progress.waits.values()):
                self._last_working = now
        for progress in active:
            progress.stuck_on = set()
            for wait in progress.waits.values():
                self._check_wait(progress, wait, now)

    def run_closed(self, record: RunRecord) -> None:
        self.stuck.discard(record.run_id)
        if record.outcome != "unfinished" and (progress := self._runs.get(record.run_id)):
            self._run_ended = self._clock()
            for wait in progress.waits.values():
                self._ended(wait)
            progress.waits, progress.stuck_on = {}, set()

    def finish(self, run_id: str) -> RunProblem | None:
        """Adds a closed run to the totals. Returns the failure that was found in it, or else what it was stuck on."""
        progress = self._runs.pop(run_id)
        self._note_failure(progress)
        if progress.record.outcome == "unfinished" and not progress.run.setup:
            self._note_last_waits(progress)
        self._problems.add(self._shares(progress))
        cause = progress.failure or min(progress.stuck_on, key=lambda each: each.example.first_at, default=None)
        return cause.example if cause else None

    def shares(self) -> Iterator[Share]:
        """Of the runs that are not in the totals yet."""
        for progress in self._runs.values():
            yield from self._shares(progress)

    def _read(self, progress: _Progress) -> None:
        run, before = progress.run, progress.waits
        progress.read, progress.waits = run.updated, {}
        for symptom in waits_of(run, pods_watched=self.pods_watched):
            key = symptom.state, symptom.pod or symptom.step, symptom.container, symptom.driver
            wait = progress.waits.get(key) or before.get(key)
            if wait and not (symptom.state in _AFTER_REQUEUE and run.workflow_moved > wait.since):
                before.pop(key, None)
                wait.symptom = symptom
            else:
                since = max(run.updated, self._resumed)
                wait = _Wait(symptom, since, since + symptom.expected)
            progress.waits[key] = wait
        for wait in before.values():
            self._ended(wait)
        self._note_failure(progress)

    def _ended(self, wait: _Wait) -> None:
        if (kind := wait.symptom.kind) in self._served:
            self._served[kind] = max(self._served[kind], wait.since)

    def _note_failure(self, progress: _Progress) -> None:
        run, record = progress.run, progress.record
        if progress.failure or run.setup or record.outcome == "succeeded" or not (symptom := failure_of(run)):
            return
        if cause := self._problems.cause_of(symptom, run, record):
            progress.failure = cause
            self._problems.announce(cause, "failed", symptom, run)

    def _note_last_waits(self, progress: _Progress) -> None:
        """An unfinished run always says where it was, however short its wait."""
        run, now = progress.run, self._clock()
        if progress.read != run.updated and not self._paused:
            self._read(progress)
        if not progress.waits:
            ended = run.workflow and run.workflow.ended and not self._paused
            unknown = Symptom(Kind.UNKNOWN, states.NO_NEWS, states.END_NOT_SEEN if ended else "", source="api")
            progress.waits = {(unknown.state, "", "", False): _Wait(unknown, run.updated, run.updated)}
        if not progress.failure and (attempt := retried_failure(run)):
            progress.waits["retried", "", "", False] = _Wait(attempt, run.workflow_moved, now)
        reported = {wait.cause for wait in progress.waits.values()}
        for wait in progress.waits.values():
            symptom, since = wait.symptom, wait.since
            if wait.cause:
                continue
            if symptom.source == "api" and symptom.kind is not Kind.FAILURE:
                # It may only just have been read. Differences between the cluster's stamps fit our clock.
                created = unix(run.workflow.metadata.creation_timestamp) if run.workflow else None
                since = min(since, run.first_seen + (max(0.0, began(run, symptom) - created) if created else 0.0))
            cause = wait.cause = self._problems.cause_of(symptom, run, progress.record, now - since, always=True)
            if cause and cause not in reported:
                seconds, counted = progress.seconds.get(cause, (0.0, -inf))
                progress.seconds[cause] = seconds + max(0.0, now - max(counted, since)), now
                if now - since < symptom.expected + delayed_after(symptom, self.requeue):
                    progress.cut_short.add(cause)
                # Only its log tells a long step of the user's from one that hangs.
                if now - since >= symptom.expected or (symptom.pod and run.step_seconds is None):
                    self._problems.announce(cause, None, symptom, run)

    def _check_wait(self, progress: _Progress, wait: _Wait, now: float) -> None:
        run, symptom = progress.run, wait.symptom
        # KFP's API shows only how things stood when we last asked.
        until = run.workflow_read if symptom.source == "api" else now
        waited = until - wait.since - symptom.expected
        if waited < 0:
            return
        requeue = self.requeue if symptom.state in _AFTER_REQUEUE else 0.0
        if symptom.kind is Kind.AGENT:
            self.agent_lag = max(self.agent_lag, waited)
        elif symptom.kind is Kind.CONTROLLER:
            self.controller_backlog += waited > requeue + _USUAL_CONTROLLER_WAIT
        if waited < delayed_after(symptom, self.requeue):
            if symptom.kind is Kind.BROKEN:
                self.suspected.add(progress.record.run_id)
            return
        if stuck := self._is_stuck(wait, waited, now):
            self.stuck.add(progress.record.run_id)
        elif run.setup:
            return
        if not wait.reported:
            wait.reported = True
            wait.cause = self._problems.cause_of(symptom, run, progress.record, now - wait.since)
        if cause := wait.cause:
            seconds, counted = progress.seconds.get(cause, (0.0, -inf))
            progress.seconds[cause] = seconds + max(0.0, until - max(counted, wait.counted)), max(until, counted)
            wait.counted = until
            self._problems.announce(cause, "stuck" if stuck else "delayed", symptom, run)
            if stuck:
                progress.stuck_on.add(cause)
                if len(self.stuck) == 1:
                    self.why_stuck = text.one_line(cause.example.detail(), _REASON_LENGTH)

    def _working(self, wait: _Wait, now: float) -> bool:
        """Whether it may yet free what other runs wait for."""
        symptom = wait.symptom
        if symptom.state == "Unschedulable" and not self.autoscaler_visible:
            return now - wait.since < _SCALE_UP
        if symptom.scaling_since is not None:
            return now - symptom.scaling_since < _SCALE_UP
        return symptom.kind is Kind.SLOW or now - wait.since < symptom.expected

    def _is_stuck(self, wait: _Wait, waited: float, now: float) -> bool:
        kind, store = wait.symptom.kind, self._store
        limit = stuck_after(kind, self.requeue)
        if waited < limit or kind is Kind.BROKEN:
            return waited >= limit
        if kind in self._served:
            # Both work through a queue. If they have served a much later run, they have skipped this one.
            last = store.controller_moved if kind is Kind.CONTROLLER else self._run_ended
            return now - last >= limit or self._served[kind] - wait.since >= limit
        if kind is Kind.CONTAINER:
            return now - store.pod_succeeded >= limit
        if kind is Kind.LIMIT and wait.symptom.source == "api":
            limit = stuck_after(Kind.UNKNOWN, self.requeue)
        moved = store.pod_moved if self.pods_watched and kind is Kind.LIMIT else store.controller_moved
        return waited >= limit and now - max(moved, self._run_ended, self._last_working) >= limit

    def _shares(self, progress: _Progress) -> Iterator[Share]:
        run, record = progress.run, progress.record
        stage = stage_of(run, record)
        if progress.failure and record.outcome in ("failed", "unfinished"):
            yield Share(progress.failure, "failed", record.run_id, stage)
        waiting = {wait.cause for wait in progress.waits.values()}
        for cause, (seconds, _) in progress.seconds.items():
            if cause in progress.stuck_on:
                yield Share(cause, "stuck", record.run_id, stage, seconds, True)
            elif not run.setup:
                yield Share(
                    cause, "delayed", record.run_id, stage, seconds, cause in waiting, cause in progress.cut_short
                )
