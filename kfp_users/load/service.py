"""What the master does with the workers' messages during a test."""

from time import monotonic

from kfp_users import text
from kfp_users.lifecycle.runs import RunDesk
from kfp_users.load.messages import Admit, Borrow, Created, NotCreated, Report, Reserve, Scheduled, ToMaster
from kfp_users.results.health import FailureWatch
from kfp_users.results.ledger import Ledger
from kfp_users.results.tally import SETUP_FAILED
from kfp_users.scenario.model import Abort


class Service:
    def __init__(self, ledger: Ledger, desk: RunDesk, abort: Abort | None) -> None:
        self._ledger = ledger
        self._desk = desk
        self._abort = abort
        self._watch = FailureWatch(abort) if abort else None
        self._failing = False

    @property
    def why_abort(self) -> str | None:
        if self._abort is None or not (self._failing or self._desk.server_gone):
            return None
        what = "calls" if self._failing else "the calls that follow runs"
        worst = max(self._ledger.errors.values(), key=lambda group: group.count, default=None)
        cause = (
            (worst.error_class if worst else "in their set-up") if self._failing else self._desk.follower.last_failure
        )
        return (
            f"Aborted to protect the server: over {text.percent(self._abort.failed)} of {what} failed "
            f"for {text.duration(self._abort.after)} ({cause}). The scenario's `abort` sets this rule."
        )

    def __call__(self, worker: str, message: ToMaster) -> bool | str | None:
        follower = self._desk.follower
        match message:
            case Report(delta):
                self._ledger.add(worker, delta)
                ok, failed = (sum(counts[place] for counts in delta.ended.values()) for place in (0, 1))
                drops = (drop for calls in delta.cells.values() for drop in calls.drops.items())
                failed += sum(count for reason, count in drops if reason.startswith(SETUP_FAILED))
                self._failing |= self._watch is not None and self._watch.add(monotonic(), ok, failed)
            case Admit(ticket, wait):
                return follower.admit(ticket, wait=wait)
            case Created(name, run_id, submit_s):
                follower.created(name, run_id, submit_s)
            case NotCreated(name, may_exist, may_come):
                follower.failed(name, may_exist=may_exist, may_come=may_come)
            case Reserve(places):
                return follower.gate.enter(places)
            case Scheduled(schedule):
                self._desk.schedules.add(schedule)
            case Borrow(namespace, failed_run):
                return self._desk.lend(namespace, failed=failed_run)
        return None
