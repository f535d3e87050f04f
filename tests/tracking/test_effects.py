"""What the server accepts must take effect: actions, retries and pauses."""

import pytest

from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import Page
from kfp_users.results import checks
from kfp_users.results.delta import Delta, Made
from kfp_users.results.measurements import Measurements
from kfp_users.tracking.effects import check_effects
from kfp_users.tracking.page_check import Walk
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.schedules import Schedule
from tests.support.clock import VirtualClock
from tests.support.messages import names
from tests.support.shared_kfp import SharedServer
from tests.support.tracked import PREFIX, Tracked, load_request


def refuse():
    raise CallFailed("http 503", "unavailable", 503)


def effect_of(action, prepare, read_after=0):
    server, measurements = SharedServer(VirtualClock(), run_seconds=(120, 120)), Measurements()
    target = server.add("pipeline", "target")
    if action.endswith("run"):
        target = server.add_run("target", experiment=server.add("experiment", "load").id)
    prepare(server)

    def work():
        getattr(server.kfp("load", ""), action)(target.id)
        measurements.add("one", Delta(made=[Made(action, "", target.id, at=server.clock.time())]))
        server.clock.sleep(read_after)
        check_effects(server, measurements, server.clock)

    server.clock.run(work)
    return measurements.checks[checks.EFFECTS]


@pytest.mark.parametrize("read_after", [0, 300])
@pytest.mark.parametrize("ignored", [False, True])
@pytest.mark.parametrize("action", ["terminate_run", "archive_run", "delete_run", "delete_pipeline"])
def test_an_action_that_is_accepted_and_ignored_fails_the_check(action, ignored, read_after):
    tally = effect_of(action, lambda server: server.ignores.update([action] * ignored), read_after)
    assert (tally.checked, tally.violations) == (1, ignored)


def test_terminations_that_all_came_too_late_to_tell_are_not_passed():
    def ignore_and_end_soon(server):
        server.ignores.add("terminate_run")
        server.all("run")[0].ends = server.clock.time() + 10

    tally = effect_of("terminate_run", ignore_and_end_soon)
    assert not tally.violations and "succeeded before terminating" in tally.unseen


def test_an_effect_that_cannot_be_read_is_not_passed():
    tally = effect_of("archive_run", lambda server: server.before.update(get_run=refuse))
    assert tally.result(checks.EFFECTS).status == "not available" and "http 503" in tally.unseen


@pytest.mark.parametrize("answer", ["works", "ignored", "fails", "no room"])
def test_a_failed_run_can_be_retried_again_whatever_became_of_its_retry(answer):
    server = SharedServer(VirtualClock(), run_seconds=(1, 1))
    test, experiment = Tracked(server, limits={"active_runs": 1}), server.add("experiment", "load")
    fields = {"namespace": "", "experiment_id": experiment.id, "pipeline": "fail", "purpose": "retry"}
    server.ignores.update(["retry_run"] * (answer == "ignored"))

    def work():
        test.start_run(RunRequest(name=f"{PREFIX}failing", **fields))
        server.failing.add(server.all("run")[0].id)
        test.clock.sleep(10)
        request = RunRequest(name="retry", retries=test.tracker.take_ended_run("", failed=True), **fields)
        if answer == "no room":
            test.poller.run_limit.force()
            assert not test.poller.admit(request)
            test.poller.run_limit.release()
        elif test.poller.admit(request) and answer == "fails":
            test.poller.failed(request.name, may_exist=True)
        else:
            server.kfp("load", "").retry_run(request.retries)
            test.poller.created(request.name, request.retries)
        test.clock.sleep(10)
        assert [test.tracker.take_ended_run("", failed=True) for _ in range(2)] == [request.retries, None]

    test.run(work)
    tally = test.measurements.checks[checks.EFFECTS]
    assert (tally.checked, tally.violations) == (answer in ("works", "ignored"), answer == "ignored")
    assert (test.poller.run_limit.taken, test.measurements.setup_runs) == (0, 1)


def paused_schedule(prepare, seconds=400):
    server = SharedServer(VirtualClock(), run_seconds=(2, 2))
    test, experiment = Tracked(server), server.add("experiment", "schedules")
    request, start, kfp = load_request(0, experiment_id=experiment.id), int(test.clock.time()), server.kfp("load", "")
    prepare(server)

    def work():
        test.poller.run_limit.acquire(3)
        schedule = Schedule(request=request, start=start, end=start + 239, interval=60, slots=3, paused=True)
        schedule.note_created(kfp.create_recurring_run(request.name, experiment.id, start, 60, 3))
        kfp.disable_recurring_run(schedule.id)
        schedule.paused_at = test.clock.time()
        test.tracker.schedules.add(schedule)
        test.clock.sleep(seconds)
        test.tracker.final_poll()

    test.run(work)
    tallies = test.measurements.checks
    test.tracker.schedules.check(tallies[checks.SLOTS])
    test.tracker.schedules.check_pauses(tallies)
    return test, [tallies[name].result(name).status for name in (checks.EFFECTS, checks.SLOTS)]


def test_a_paused_schedule_catches_up_at_once_and_the_pause_is_not_in_its_runs_times():
    test, statuses = paused_schedule(lambda server: None)
    assert statuses == ["passed", "passed"] and test.server.peak_active_runs == 3
    assert [run.end_to_end_s < 8 for run in test.closed] == [True] * 3 and test.poller.run_limit.taken == 0


@pytest.mark.parametrize(
    ("prepare", "statuses"),
    [
        (lambda server: server.ignores.add("disable_recurring_run"), ["failed", "passed"]),
        (lambda server: server.ignores.add("enable_recurring_run"), ["passed", "failed"]),
        (lambda server: server.before.update(enable_recurring_run=refuse), ["passed", "not available"]),
    ],
)
def test_a_pause_that_goes_wrong_does_not_pass(prepare, statuses):
    assert paused_schedule(prepare)[1] == statuses


def test_a_test_that_ends_during_the_pause_does_not_pass():
    test, _ = paused_schedule(lambda server: None, seconds=100)
    assert "still paused" in test.measurements.checks[checks.SLOTS].unseen


@pytest.mark.parametrize("fault", [{"most_rows": 2}, {"endless": {"run": "same"}}, {"endless": {"run": "fresh"}}])
def test_runs_are_followed_to_their_end_through_pages_that_are_too_large_or_endless(fault):
    server = SharedServer(VirtualClock(), run_seconds=(3, 3))
    test, experiment = Tracked(server), server.add("experiment", "load")
    vars(server).update(fault)
    test.run(lambda: ([test.start_run(load_request(n, "", experiment.id)) for n in range(9)], test.clock.sleep(20)))
    assert [run.outcome for run in test.closed] == ["succeeded"] * 9


def test_a_page_token_that_repeats_fails_the_walk():
    walk = Walk(PREFIX, 0, only_grows=False)
    for _ in range(2):
        walk.add(Page(next_page_token="same"))
    assert walk.repeats and names(walk.violation(whole=False), "page token")
