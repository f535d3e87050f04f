"""The cleanup at the end of a test."""

from collections.abc import Callable
from functools import partial

from gevent.event import Event

from kfp_users import text
from kfp_users.lifecycle.cleanup import Cleaner
from kfp_users.lifecycle.follower import LATE_CREATE_SECONDS
from kfp_users.load.preflight import Prepared
from kfp_users.load.stopping import unless
from kfp_users.results.model import Cleanup

# Set-up that is stopped breaks off its own creates, of which there are few.
_STOPPED_SET_UP_SECONDS = 2.0


def clean_up(test: Prepared, calls_ended: float, abandon: Event, progress: Callable[[str], None]) -> Cleanup:
    """`calls_ended` is the monotonic time after which nothing more was sent."""
    site, command = test.site, test.site.cleanup_command(test.test_id)
    report = Cleanup(status="kept", command=command)
    if test.scenario.cleanup == "always":
        unanswered = test.ledger.unanswered_creates + site.transport.unanswered_creates
        linger = LATE_CREATE_SECONDS if unanswered else 0.0 if test.ledger.stages else _STOPPED_SET_UP_SECONDS
        cleaner = Cleaner(site, test.test_id, progress=progress)
        report = cleaner.report
        if not unless(abandon, partial(cleaner.run, calls_ended + linger)):
            report.problems.append("it was broken off on request")
        elif unanswered:
            report.command = command
            report.problems.append(f"{text.plural(unanswered, 'call')} got no answer, and may yet create something")
    if site.server.target.simulated:
        # What is left goes with this process.
        report.command = None
    return report
