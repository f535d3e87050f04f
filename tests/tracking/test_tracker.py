from collections import Counter
from itertools import pairwise

import gevent
import pytest

from kfp_users.results import checks
from kfp_users.tracking.poller import LATE_CREATE_SECONDS, ROUND_SECONDS
from kfp_users.tracking.run_limit import RunLimit
from kfp_users.tracking.schedules import Schedule
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import FakeServer
from tests.support.tracked import Tracked, load_request

seeded = pytest.mark.parametrize("seed", range(12))


def random_load(seed, *, then_wait):
    """Forty runs arrive at random in two namespaces, on a server that fails up to 40% of its requests."""
    server = FakeServer(VirtualClock(), seed=seed, namespaces=("a", "b"), failures=seed % 3 * 0.2)
    limits = {"active_runs": server.random.randint(1, 8), "polling": server.random.choice(["1/s", "2/s", "5/s"])}
    test = Tracked(server, wants_tasks=seed % 2, limits=limits)

    def load():
        calls = []
        for number in range(40):
            request = load_request(number, server.random.choice("ab"))
            calls.append(test.clock.spawn(test.start_run, request, wait=server.random.random() < 0.5))
            test.clock.sleep(server.random.expovariate(2))
        if then_wait:
            gevent.joinall(calls)
            server.failures = 0
            test.clock.sleep(60)

    test.run(load)
    return test


@seeded
def test_the_server_never_has_more_active_runs_than_the_limit_and_every_slot_is_released(seed):
    test = random_load(seed, then_wait=True)
    assert test.server.peak_active_runs == test.scenario.limits.active_runs
    assert test.poller.run_limit.taken == 0


@seeded
def test_every_run_on_the_server_is_seen_to_end_once_even_if_its_create_call_failed(seed):
    test = random_load(seed, then_wait=True)
    assert Counter((run.run_id, run.outcome) for run in test.closed) == Counter(
        (run.id, "succeeded") for run in test.server.all("run")
    )
    assert not test.tracker.has_follow_ups


@seeded
def test_every_accepted_run_is_closed_once_when_the_test_ends_during_the_load(seed):
    test = random_load(seed, then_wait=False)
    accepted = sorted(run.run_id for run in test.accepted)
    assert accepted and sorted(run.run_id for run in test.closed) == accepted == sorted(set(accepted))


@seeded
def test_polling_keeps_within_its_budget(seed):
    test = random_load(seed, then_wait=True)
    polls = [at for at, purpose, method in test.server.requests if purpose == "polling" and method != "get_run_json"]
    assert min(later - earlier for earlier, later in pairwise(polls)) >= 1 / test.scenario.limits.polling - 1e-4


@seeded
def test_the_run_limit_is_never_exceeded_and_serves_every_waiter_in_order(seed):
    clock = VirtualClock()
    draw, limit, served, in_use = FakeServer(clock, seed=seed).random, RunLimit(5, clock), [], Counter()

    def use(number, slots):
        assert limit.acquire(slots, wait=True)
        served.append(number)
        in_use[number] = slots
        assert in_use.total() <= 5
        clock.sleep(draw.random())
        del in_use[number]
        limit.release(slots)

    clock.run(lambda: gevent.joinall([clock.spawn(use, number, draw.randint(1, 5)) for number in range(30)]))
    assert (served, limit.taken, limit.waiting) == (list(range(30)), 0, 0)


@pytest.mark.parametrize("appears_after", [0, 10, 100])
def test_a_run_whose_create_timed_out_keeps_its_slot_and_is_found(appears_after):
    test, request = Tracked(FakeServer(VirtualClock()), limits={"active_runs": 1}), load_request(0)

    def work():
        test.poller.admit(request)
        test.poller.failed(request.name, may_exist=True, may_come=True)
        test.clock.sleep(appears_after)
        assert not test.poller.admit(load_request(1))
        test.server.add_run(request.name, experiment=request.experiment_id)
        test.clock.sleep(20)

    test.run(work)
    assert [(run.name, run.recovered, run.outcome) for run in test.closed] == [(request.name, True, "succeeded")]
    assert test.poller.run_limit.taken == 0


def test_a_create_that_made_no_run_is_given_up():
    test, request = Tracked(FakeServer(VirtualClock())), load_request(0)

    def work():
        test.poller.admit(request)
        test.poller.failed(request.name, may_exist=True, may_come=True)
        test.clock.sleep(LATE_CREATE_SECONDS - 1)
        assert test.tracker.has_follow_ups
        test.clock.sleep(2)
        assert not test.tracker.has_follow_ups and test.poller.run_limit.taken == 1
        test.clock.sleep(120)
        lookups = len(test.server.requests)
        test.clock.sleep(60)
        assert (test.poller.run_limit.taken, len(test.server.requests)) == (0, lookups)

    test.run(work)
    assert not test.accepted


def test_a_run_whose_worker_never_reports_is_found():
    test, request = Tracked(FakeServer(VirtualClock())), load_request(0)

    def work():
        test.poller.admit(request)
        test.server.add_run(request.name, experiment=request.experiment_id)
        test.clock.sleep(test.scenario.limits.timeout + 35)

    test.run(work)
    assert [(run.recovered, run.outcome) for run in test.closed] == [(True, "succeeded")]


def test_a_run_that_disappears_is_lost_and_fails_the_check():
    test = Tracked(FakeServer(VirtualClock(), run_seconds=(100, 100)))

    def work():
        test.start_run(load_request(0))
        test.server.objects.clear()
        test.clock.sleep(10)

    test.run(work)
    assert [run.outcome for run in test.closed] == ["lost"]
    assert test.measurements.checks[checks.VANISHED].violations == 1


def test_the_end_of_a_run_is_seen_within_the_reported_resolution():
    test = Tracked(FakeServer(VirtualClock(), run_seconds=(7.3, 7.3)))
    test.run(lambda: (test.start_run(load_request(0)), test.clock.sleep(20)))
    assert 7.3 < test.closed[0].end_to_end_s <= 7.35 + test.poller.resolution
    assert test.poller.resolution == pytest.approx(ROUND_SECONDS, abs=0.06)


@pytest.mark.parametrize("create_answered", [True, False])
@pytest.mark.parametrize(
    ("runs_per_slot", "violations"), [((1, 1, 1), 0), ((1, 0, 1), 1), ((1, 2, 1), 1), ((0, 0, 0), 3)]
)
def test_a_schedules_runs_are_tracked_its_slots_checked_and_its_reservation_released(
    runs_per_slot, violations, create_answered
):
    test, request = Tracked(FakeServer(VirtualClock())), load_request(0)
    made, start = test.server.add("schedule", request.name), int(test.clock.time())

    def work():
        assert test.poller.run_limit.acquire(3)
        known_id = made.id if create_answered else ""
        test.tracker.schedules.add(
            Schedule(request=request, id=known_id, start=start, end=start + 30, interval=10, slots=3)
        )
        for runs in runs_per_slot:
            test.clock.sleep(10)
            for _ in range(runs):
                test.server.add_run("scheduled", experiment=request.experiment_id, schedule=made.id)
        test.clock.sleep(100)
        assert not test.tracker.schedules.open
        test.tracker.final_poll()

    test.run(work)
    tally = test.measurements.checks[checks.SLOTS]
    test.tracker.schedules.check(tally)
    assert (len(test.closed), tally.violations, test.poller.run_limit.taken) == (sum(runs_per_slot), violations, 0)
    assert [tally.kinds.get(kind, 0) for kind in ("missed", "doubled")] == [runs_per_slot.count(n) for n in (0, 2)]
