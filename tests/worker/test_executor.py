"""Every arrival ends as exactly one of ok, failed and dropped, and the limits hold."""

import resource
import sys

import gevent
import pytest
from gevent.event import Event
from locust import task

from kfp_users.api.failures import BROKEN_OFF, CallFailed
from kfp_users.api.names import maker_of
from kfp_users.messages import Terminating
from kfp_users.provision.fixtures import Fixture
from kfp_users.results.tally import IN_FLIGHT, LINE_IN_FLIGHT, NO_FILES, NO_MASTER, NO_TARGET
from tests.support.raw_http import hang, reply
from tests.support.tracked import TEST_ID
from tests.worker.bench import NAME, burst, get_run, until


def pause(user):
    """Outlasts the dispatch of its burst."""
    gevent.sleep(0.001)


def test_an_operation_gets_the_options_of_its_line(worker):
    got = []
    worker(burst(2, colour="red"), lambda user, colour: got.append(colour)).run()
    assert got == ["red", "red"]


def test_calls_take_turns_among_the_namespaces(worker):
    got = []
    one = worker(burst(6), lambda user: got.append((user.namespace, user.experiment_id)), namespaces=["a", "b"])
    one.run()
    assert sorted(got) == [("a", "experiment-a")] * 3 + [("b", "experiment-b")] * 3
    assert {name: tally.scheduled for name, tally in one.tallies("namespace").items()} == {"a": 3, "b": 3}


def test_fixtures_that_a_preload_has_changed_replace_the_plans(worker):
    got = []
    one = worker(burst(), lambda user: got.append(user.pick_stored_run()))
    one.run(fixtures=[Fixture(namespace="", experiment_id="e", run_ids=["stored"])])
    assert got == ["stored"]


def test_names_are_unique_across_workers_and_cleanup_knows_them(worker):
    names = []
    for number in range(2):
        one = worker(burst(3), lambda user: names.append(user.unique_name("thing"))).finish()
        one.plan.number = number
        one.prepare()
        one.run()
    assert len(set(names)) == 6 and {maker_of(name) for name in names} == {TEST_ID}


def test_the_master_hears_of_a_termination(worker):
    one = worker(burst(), lambda user: user.kfp.terminate_run("r1"))
    assert one.run().ok == 1 and one.master.messages(Terminating) == [Terminating("r1")]


@pytest.mark.parametrize(
    ("line", "limits", "drops"),
    [({}, {"in_flight": 4}, {IN_FLIGHT: 6}), ({"in_flight": 4}, {}, {LINE_IN_FLIGHT: 6})],
    ids=["the scenario's", "the line's"],
)
def test_calls_past_a_limit_on_calls_in_flight_are_dropped(worker, line, limits, drops):
    total = worker(burst(10, **line), pause, limits=limits).run()
    assert (total.scheduled, total.ok, total.drops) == (10, 4, drops)


def test_each_worker_gets_its_part_of_the_limit(worker):
    total = worker(burst(20), pause, limits={"in_flight": 8}).run(workers=[NAME, "two"])
    assert (total.ok, total.drops) == (4, {IN_FLIGHT: 6})


@pytest.mark.parametrize("work", [pause, lambda user: (pause(user), 1 / 0)], ids=["ok", "failed"])
def test_a_call_that_has_ended_frees_its_place(worker, work):
    load = {"work": {"do": "work", "count": 2, "over": "40m", "in_flight": 1}}
    one = worker(load, work).go()
    until(lambda: one.requests)
    one.skip(1800)
    total = one.finish().total
    assert (total.ok + total.failed, total.dropped) == (2, 0)


def test_calls_past_the_limit_on_open_files_are_dropped_and_not_failed(worker, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (100, 100))
    total = worker(burst(100), pause).run()
    assert 0 < total.ok < 100 and (total.failed, total.drops) == (0, {NO_FILES: 100 - total.ok})


def test_nothing_is_sent_without_a_master(worker):
    one = worker(burst(3))
    one.master.alive = False
    assert one.run().drops == {NO_MASTER: 3} and one.server.seen == []


@pytest.mark.parametrize("work", [lambda user: None, lambda user: user.drop_call()], ids=["silently", "saying so"])
def test_a_call_that_does_nothing_is_dropped(worker, work):
    total = worker(burst(2), work).run()
    assert (total.ok, total.drops) == (0, {NO_TARGET: 2})


def test_a_call_that_gives_up_after_a_request_has_failed(worker):
    total = worker(burst(), lambda user: (get_run(user), user.drop_call())).run()
    assert (total.dropped, total.errors, total.requests) == (0, {"incomplete": 1}, 1)


@pytest.mark.parametrize("error", [ValueError, SystemExit, gevent.Timeout])
def test_an_exception_fails_its_call_names_its_line_and_is_logged_once(worker, caplog, error):
    lines = []

    def work(user):
        lines.append(sys._getframe().f_lineno + 1)
        raise error

    one = worker(burst(3), work)
    assert one.run().errors == {"exception": 3}
    assert all(error.__name__ in each.example and f"{__file__}:{lines[0]}" in each.example for each in one.errors)
    assert len(caplog.records) == 1


def test_an_exception_does_not_give_the_token_away(worker, monkeypatch, caplog):
    monkeypatch.setenv("KFP_TOKEN", "a-secret-token")
    one = worker(burst(), lambda user: int("a-secret-token"))
    assert one.run().failed == 1 and "a-secret-token" not in f"{one.errors} {one.requests} {caplog.text}"


def test_a_finish_waits_for_the_calls_in_flight(worker):
    began, release = [], Event()
    one = worker(burst(), lambda user: (began.append(1), release.wait())).go()
    until(lambda: began)
    finisher = one.controller.finish(cancel_calls=False)
    finisher.join(0.03)
    assert not one.finished
    release.set()
    assert one.finish().total.ok == 1


def test_a_finish_can_break_off_calls_that_hang(worker):
    one = worker(burst(3))
    one.server.answer = hang
    one.go()
    until(lambda: len(one.server.seen) == 3)
    assert one.finish(cancel_calls=True).total.errors == {BROKEN_OFF: 3}


def with_task(worker, body, load=None):
    """Its user has run `body` once as a plain task."""
    outcomes = []

    def once(user):
        try:
            outcomes.append(body(user))
        except CallFailed as failure:
            outcomes.append(failure)

    members = {"once": task(once), "wait_time": lambda user: 3600}
    one = worker(load or burst(at="30m"), members=members)
    return one, outcomes


def test_a_plain_task_waits_for_the_load_and_is_measured_by_its_request(worker):
    one, outcomes = with_task(worker, get_run)
    one.start_user()
    gevent.sleep(0.01)
    assert one.server.seen == []
    one.go()
    assert until(lambda: outcomes)[0].id == "r1"
    assert {name: (each.scheduled, each.ok) for name, each in one.finish().tallies("operation").items()} == {
        "get_run": (1, 1)
    }
    assert not any(delta.lateness for delta in one.deltas)


def test_a_plain_tasks_failure_is_counted_and_raised_in_it(worker):
    one, outcomes = with_task(worker, get_run)
    one.server.answer = reply({}, 500)
    one.go().start_user()
    assert until(lambda: outcomes)[0].status == 500
    assert one.finish().total.errors == {"http 500": 1}


def test_a_plain_task_stays_out_of_the_figures_of_a_line_of_the_same_name(worker):
    one, outcomes = with_task(worker, get_run, {"get_run": {"do": "work", "count": 2}})
    one.go().start_user()
    until(lambda: outcomes)
    assert {name: each.ok for name, each in one.finish().tallies("operation").items()} == {
        "get_run": 2,
        "get_run (task)": 1,
    }
