"""Each call starts when it is due, once, whatever earlier calls do."""

from time import monotonic

import gevent
from gevent.event import Event

from kfp_users.messages import Go
from kfp_users.results.tally import TOO_LATE
from tests.worker.bench import NAME, burst, get_run, until


def test_no_call_starts_before_it_is_due(worker):
    starts = []
    one = worker(burst(5, over="50ms"), lambda user: starts.append(monotonic())).go()
    until(lambda: len(starts) == 5)
    assert all(start >= one.zero + number / 100 for number, start in enumerate(starts))


def test_calls_start_while_earlier_ones_still_wait(worker):
    waiting, release = [], Event()
    one = worker(burst(5, over="20ms"), lambda user: (waiting.append(user), release.wait())).go()
    until(lambda: len(waiting) == 5)
    release.set()
    assert one.finish().total.ok == 5


def test_a_rate_gives_its_number_of_calls(worker):
    assert worker({"work": "200/s"}).run(0.1, ago=0.1).scheduled == 20


def test_what_was_due_before_the_finish_is_sent_and_what_comes_later_is_not(worker):
    one = worker({"now": {"do": "work", "count": 3}, "later": {"do": "work", "count": 3, "at": "30m"}})
    one.run()
    assert {name: tally.ok for name, tally in one.tallies("operation").items()} == {"now": 3}


def test_a_rate_skips_the_calls_that_it_missed_and_a_burst_is_sent_however_late(worker):
    one = worker({"steady": {"do": "work", "rate": "10/s"}, "once": {"do": "work", "count": 4}})
    one.run(1, ago=60)
    tallies = one.tallies("operation")
    assert (tallies["steady"].drops, tallies["once"].ok, len(one.server.seen)) == ({TOO_LATE: 10}, 4, 4)


def test_other_greenlets_get_a_turn_during_a_backlog(worker):
    started, seen = [], set()
    one = worker(burst(3000, over="1s"), lambda user: started.append(1))
    one.start_user()
    gevent.idle()
    one.go(ago=1)
    while len(started) < 3000:
        seen.add(len(started))
        gevent.sleep(0.0001)
    assert seen - {0}


def test_a_new_timetable_neither_repeats_nor_loses_a_call(worker):
    started = []
    load = {"early": {"do": "work", "count": 2}, "late": {"do": "work", "count": 3, "at": "20m"}}
    one = worker(load, lambda user: (started.append(1), get_run(user))).go()
    until(lambda: len(started) == 2)
    one.controller.receive(Go(one.zero - 1800, one.segments(600, 3600)))
    assert {name: tally.ok for name, tally in one.finish().tallies("operation").items()} == {"early": 2, "late": 3}


def test_workers_share_the_arrivals(worker):
    shares = [worker({"work": "100/s"}).run(1, ago=60, workers=seats) for seats in ((NAME, "two"), ("two", NAME))]
    assert [share.scheduled for share in shares] == [50, 50]


def test_a_worker_without_a_seat_sends_nothing(worker):
    assert worker(burst(5)).run(workers=["two"]).scheduled == 0
