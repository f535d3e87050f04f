"""The cleanup at the end of a test."""

from functools import partial

from kfp_users import text
from kfp_users.master.state import RunningTest
from kfp_users.master.stopping import unless
from kfp_users.provision.cleanup import Cleaner
from kfp_users.provision.database_cleanup import DatabaseCleanup
from kfp_users.results.model import Cleanup
from kfp_users.tracking.poller import LATE_CREATE_SECONDS

# Stopping during set-up cancels its few create calls, which the server may still complete.
_STOPPED_SET_UP_SECONDS = 2.0


def clean_up(test: RunningTest, calls_ended: float) -> None:
    """Tells the builder how it went. `calls_ended` is the monotonic time after which nothing more was sent."""
    prepared, measurements = test.prepared, test.prepared.measurements
    session, command = prepared.session, prepared.cleanup_command
    report = Cleanup(status="kept", command=command)
    if prepared.scenario.cleanup == "always":
        test.show("cleanup", "listing what the test created")
        unanswered = measurements.unanswered_creates + session.transport.unanswered_creates
        watch_for = LATE_CREATE_SECONDS if unanswered else 0.0 if measurements.stages else _STOPPED_SET_UP_SECONDS
        address = prepared.database
        cleaner = Cleaner(
            session,
            prepared.test_id,
            progress=test.progress,
            clock=test.clock,
            database=DatabaseCleanup(address, may_write=prepared.database_writes) if address else None,
            runs=test.tracker.run_names,
            experiment_ids=test.tracker.poller.experiment_ids,
        )
        report = cleaner.report
        ended = unless(test.stop.skip_cleanup, partial(cleaner.run, calls_ended + watch_for), clock=test.clock)
        test.builder.cleanup_cut_off = cleaner.lost_access or not ended
        if not ended:
            report.problems.append("it was stopped on request")
        elif unanswered:
            report.command = command
            report.problems.append(f"{text.plural(unanswered, 'call')} got no answer, and may still create something")
    if session.server.target.simulated:
        # The embedded simulator ends with this process.
        report.command = None
    test.builder.head.cleanup = report
