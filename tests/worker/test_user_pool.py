"""A user gets calls only between its on_start and its on_stop, and a line keeps its rate without any."""

from collections import Counter
from time import monotonic

import gevent
from gevent.event import Event

from tests.worker.bench import burst, get_run, until


def noting(users):
    return lambda user: (users.append(user), get_run(user))


def test_calls_are_spread_evenly_over_the_users(worker):
    called, started = [], []
    one = worker(burst(6), noting(called), members={"on_start": lambda user: started.append(user)})
    users = [one.start_user() for _ in range(3)]
    until(lambda: len(started) == 3)
    one.run()
    assert Counter(called) == dict.fromkeys(users, 2)


def test_users_are_spread_evenly_over_the_namespaces(worker):
    one = worker(namespaces=["a", "b"])
    assert Counter(one.start_user().namespace for _ in range(4)) == {"a": 2, "b": 2}


def test_without_users_one_is_made_started_and_stopped(worker):
    called, hooks = [], []
    members = {name: lambda user, name=name: hooks.append((name, user)) for name in ("on_start", "on_stop")}
    assert worker(burst(4), noting(called), members=members).run().ok == 4
    (user,) = set(called)
    assert hooks == [("on_start", user), ("on_stop", user)]


def test_a_call_waits_for_on_start_and_that_is_not_its_time(worker):
    def on_start(user):
        get_run(user)
        release.wait()

    called, release = [], Event()
    one = worker(burst(), noting(called), members={"on_start": on_start})
    user = one.start_user()
    one.go()
    gevent.sleep(0.02)
    waiting = monotonic()
    gevent.sleep(0.05)
    waited = monotonic() - waiting
    assert called == []
    release.set()
    total = one.finish().total
    assert called == [user] and (total.requests, one.other_requests("setup")) == (1, 1)
    assert total.latency.max <= one.ended - one.zero - waited


def test_calls_that_waited_for_on_start_keep_their_distance(worker):
    starts, release = [], Event()
    members = {"on_start": lambda user: release.wait()}
    one = worker(burst(2, over="40m"), lambda user: starts.append(monotonic()), members=members).go()
    gevent.sleep(0.01)
    gevent.sleep(0.06)
    one.skip(1800)
    gevent.sleep(0.01)
    released = monotonic()
    release.set()
    until(lambda: len(starts) == 2)
    assert starts[1] >= released + 0.05


def test_on_stop_waits_for_the_users_calls_and_later_calls_go_to_another(worker):
    def work(user):
        called.append(user)
        release.wait()

    called, stopped, release = [], [], Event()
    one = worker(burst(2, over="40m"), work, members={"on_stop": lambda user: stopped.append(user)})
    leaving = one.start_user()
    one.go()
    until(lambda: called)
    gevent.spawn(leaving.stop, force=True)
    gevent.sleep(0.02)
    one.skip(1800)
    until(lambda: len(called) == 2)
    assert stopped == [] and called[0] is leaving is not called[1]
    release.set()
    until(lambda: stopped == [leaving])


def test_an_on_start_that_raises_fails_the_waiting_calls_and_the_next_call_tries_a_new_user(worker):
    def on_start(user):
        attempts.append(user)
        gevent.sleep(0.001)
        if len(attempts) == 1:
            raise ValueError("planted")

    attempts = []
    load = {"first": {"do": "work", "count": 2}, "next": {"do": "work", "count": 1, "at": "20m"}}
    one = worker(load, members={"on_start": on_start}).go()
    until(lambda: len(one.requests) == 2)
    one.skip(1800)
    tallies = one.finish().tallies("operation")
    assert (tallies["first"].errors, tallies["next"].ok, len(set(attempts))) == ({"exception": 2}, 1, 2)


def test_calls_do_not_wait_for_ever_for_a_user_that_is_stopped_while_it_starts(worker):
    def on_start(user):
        started.append(user)
        if len(started) == 1:
            Event().wait()

    started = []
    one = worker(members={"on_start": on_start})
    stuck = one.start_user()
    one.go()
    gevent.sleep(0.01)
    stuck.stop(force=True)
    assert one.finish().total.ok == 1 and len(started) == 2


def test_an_on_stop_that_raises_is_logged_and_the_last_report_still_comes(worker, caplog):
    assert worker(members={"on_stop": lambda user: 1 / 0}).run().ok == 1
    assert "Tester.on_stop" in caplog.text and "ZeroDivisionError" in caplog.text
