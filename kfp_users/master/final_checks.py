"""After the drain: one more poll of the runs, and the checks of what the server stored."""

from functools import partial

from kfp_users import text
from kfp_users.api.names import prefix_of
from kfp_users.master.state import RunningTest
from kfp_users.master.stopping import unless
from kfp_users.results import checks
from kfp_users.scenario.operations import Trait
from kfp_users.tracking.effects import check_effects
from kfp_users.tracking.readable import check_readable

_TIMEOUT = 120.0
# After an abort, or when the drain was skipped.
_SHORT_TIMEOUT = 10.0


def run_final_checks(test: RunningTest) -> None:
    stop, builder = test.stop, test.builder
    skipped = stop.skip_drain.is_set()
    short = skipped or builder.incidents.aborted
    cancel, timeout = (stop.skip_cleanup, _SHORT_TIMEOUT) if short else (stop.skip_drain, _TIMEOUT)
    if not unless(cancel, partial(_check, test), timeout, test.clock):
        builder.incidents.unconfirmed.append("the final poll of the runs and the checks did not finish")
    waiting = test.tracker.poller.active_ids("load") - builder.observers.context.observations.stuck_runs
    if waiting and skipped and not builder.incidents.aborted:
        builder.incidents.invalid.append(f"The test was stopped before {text.plural(len(waiting), 'run')} had ended.")
    if failures := test.tracker.poller.failures:
        last = text.one_line(str(test.tracker.poller.last_failure), 150)
        builder.head.notes.append(
            f"Polling the runs failed {text.plural(failures, 'time')} ({last}), so ends may have been seen late."
        )


def _check(test: RunningTest) -> None:
    tracker, prepared = test.tracker, test.prepared
    tracker.access.try_once_more()
    tracker.schedules.disable_all()
    tracker.final_poll()
    if prepared.scenario.checks:
        test.show("checks")
        if tracker.schedules.in_use or prepared.scenario.lines_with(Trait.SCHEDULES_RUNS):
            tracker.schedules.check(prepared.measurements.checks[checks.SLOTS], stopped=test.stop.requested.is_set())
            tracker.schedules.check_pauses(prepared.measurements.checks)
        tracker.check_none_vanished(prefix_of(prepared.test_id))
        tracker.metrics.read_back()
        check_readable(prepared.session, prepared.measurements)
        check_effects(prepared.session, prepared.measurements, test.clock)
