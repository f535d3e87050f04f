"""What the master does with the workers' messages during a test."""

from collections.abc import Callable

from kfp_users import text
from kfp_users.clock import Clock
from kfp_users.messages import (
    Admit,
    Created,
    NotCreated,
    Report,
    Reserve,
    Scheduled,
    TakeFinishedRun,
    TakeStepRun,
    Terminating,
    ToMaster,
)
from kfp_users.results.health import FailureWatch
from kfp_users.results.measurements import Measurements
from kfp_users.results.tally import SETUP_FAILED
from kfp_users.scenario.model import Abort
from kfp_users.tracking.tracker import RunTracker


class Inbox:
    def __init__(self, measurements: Measurements, tracker: RunTracker, abort: Abort | None, clock: Clock) -> None:
        self._clock = clock
        self._measurements = measurements
        self._tracker = tracker
        self._abort = abort
        self._watch = FailureWatch(abort) if abort else None
        self._failing = False
        # Set-up gives it, by namespace and pipeline.
        self.take_step_run: Callable[[str, str], str | None] = lambda namespace, pipeline: None

    @property
    def why_abort(self) -> str | None:
        if self._abort is None or not (self._failing or self._tracker.server_gone):
            return None
        what = "calls" if self._failing else "the calls that poll runs"
        worst = max(self._measurements.errors.values(), key=lambda group: group.count, default=None)
        cause = (
            (worst.error_class if worst else "in their set-up") if self._failing else self._tracker.poller.last_failure
        )
        purpose = "" if self._measurements.access.lost else " to protect the server"
        return (
            f"Aborted{purpose}: over {text.percent(self._abort.failed)} of {what} failed "
            f"for {text.duration(self._abort.after)} ({cause}). The scenario's `abort` sets this rule."
        )

    def ignore_failed_calls(self) -> None:
        """In a batch, a refused pipeline is a row, whatever the status. Only failing polls then abort the test."""
        self._watch = None

    def __call__(self, worker: str, message: ToMaster) -> bool | str | None:
        poller = self._tracker.poller
        match message:
            case Report(delta):
                self._measurements.add(worker, delta)
                self._tracker.access.reported(delta)
                ok, failed = (sum(counts[index] for counts in delta.ended.values()) for index in (0, 1))
                drops = (drop for calls in delta.cells.values() for drop in calls.drops.items())
                failed += sum(count for reason, count in drops if reason.startswith(SETUP_FAILED))
                self._failing |= self._watch is not None and self._watch.add(self._clock.monotonic(), ok, failed)
            case Admit(request, wait):
                return poller.admit(request, wait=wait)
            case Created(name, run_id, submit_s):
                poller.created(name, run_id, submit_s)
            case NotCreated(name, may_exist, may_come):
                poller.failed(name, may_exist=may_exist, may_come=may_come)
            case Terminating(run_id):
                self._tracker.note_terminating(run_id)
            case Reserve(slots):
                return poller.run_limit.acquire(slots)
            case Scheduled(schedule):
                self._tracker.schedules.add(schedule)
            case TakeFinishedRun(namespace, failed_run):
                return self._tracker.take_ended_run(namespace, failed=failed_run)
            case TakeStepRun(namespace, pipeline):
                return self.take_step_run(namespace, pipeline)
        return None
