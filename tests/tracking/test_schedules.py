"""The check of slots, against controllers that are healthy, late or dead."""

from datetime import UTC, datetime

import pytest

from kfp_users.api.objects import Run
from kfp_users.results import checks
from kfp_users.tracking.poller import Listed
from kfp_users.tracking.schedules import Schedule
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import FakeServer
from tests.support.tracked import Tracked, load_request


def outcome(listed_at, *, slots, interval=10, ends=1000, stopped=False):
    """`listed_at` has the second at which each slot's run appears, and the test `ends` at that second at the latest."""
    test = Tracked(FakeServer(VirtualClock()))
    clock, watch, start = test.clock, test.tracker.schedules, int(test.clock.time())
    made = test.server.add("schedule", "schedule")

    def list_runs(namespace, **conditions):
        runs = [
            Run(f"run-{n}", recurring_run_id=made.id, scheduled_at=stamp(start + n * interval))
            for n, second in enumerate(listed_at, 1)
            if start + second <= clock.time()
        ]
        return Listed(runs, whole=True)

    def work():
        end = start + (slots + 1) * interval - 1
        test.poller.run_limit.acquire(slots)
        watch.add(Schedule(request=load_request(0), id=made.id, start=start, end=end, interval=interval, slots=slots))
        while watch.open and clock.time() < start + ends:
            clock.sleep(1)
            watch.poll()
        watch.disable_all()
        watch.poll(everything=True)

    test.poller.list_runs, test.poller.follow = list_runs, lambda request, run_id: None
    clock.run(work)
    tally = checks.CheckTally()
    watch.check(tally, stopped=stopped)
    return "failed" if tally.violations else "not confirmed" if tally.unseen else "passed"


def stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


@pytest.mark.parametrize(
    ("ends", "wanted"), [(5, "not confirmed"), (30, "not confirmed"), (60, "failed"), (1000, "failed")]
)
def test_a_schedule_that_never_fires_never_passes(ends, wanted):
    assert outcome([], slots=2, ends=ends) == wanted


@pytest.mark.parametrize(("ends", "wanted"), [(40, "not confirmed"), (1000, "failed")])
def test_nor_does_one_that_stops_firing(ends, wanted):
    assert outcome([11], slots=3, ends=ends) == wanted


@pytest.mark.parametrize(
    ("listed_at", "interval"),
    [([50, 60], 10), ([85, 95], 10), ([10 * n for n in range(1, 21)], 1)],
    ids=["a resync late", "late under load", "one run every 10 s"],
)
def test_a_controller_that_is_late_or_catching_up_passes(listed_at, interval):
    assert outcome(listed_at, slots=len(listed_at), interval=interval) == "passed"


@pytest.mark.parametrize(("ends", "wanted"), [(25, "passed"), (70, "not confirmed")])
def test_a_stop_excuses_only_the_runs_that_were_about_to_come(ends, wanted):
    assert outcome([12], slots=10, ends=ends, stopped=True) == wanted
