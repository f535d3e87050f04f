"""What the master and Locust's statistics are told."""

from collections import Counter
from itertools import count

import gevent
import pytest

from kfp_users.messages import Report
from tests.support.raw_http import reply, reset
from tests.worker.bench import burst, get_run, until

STAGES = {"warmup": "10s", "stages": [{"duration": "20s"}, {"duration": "1h"}]}
SPREAD = {name: {"do": "work", "count": 2, "at": at} for name, at in {"a": "5s", "b": "15s", "c": "25s"}.items()}


def added_up(maps):
    return sum(map(Counter, maps), Counter())


def test_a_call_belongs_to_the_stage_and_second_in_which_it_was_due(worker):
    one = worker(SPREAD, **STAGES)
    one.run(ago=30)
    cells = {cell: tally.ok for cell, tally in one.tallies("operation", "stage", "warmup", "second").items()}
    assert cells == {("a", 0, True, 5): 2, ("b", 0, False, 15): 2, ("c", 1, False, 25): 2}


def test_the_achieved_rate_counts_a_call_where_it_ended(worker):
    one = worker(SPREAD, **STAGES)
    one.run(ago=30)
    assert added_up(delta.achieved for delta in one.deltas) == {("a", 1): 2, ("b", 1): 2, ("c", 1): 2}
    assert min(second for delta in one.deltas for _, second in delta.ended) >= 30


def test_neither_a_failure_nor_the_warm_up_adds_to_the_achieved_rate(worker):
    failing, warm = worker(answer=reply({}, 500)), worker(warmup="30m", duration="1h")
    assert (failing.run().failed, warm.run().ok) == (1, 1)
    assert not any(delta.achieved for delta in failing.deltas + warm.deltas)


def test_lateness_is_kept_by_stage_and_leaves_out_the_warm_up(worker):
    one = worker(SPREAD, **STAGES)
    one.run(ago=30)
    lateness = [each for delta in one.deltas for each in delta.lateness.items()]
    assert added_up({stage: times.count} for stage, times in lateness) == {0: 2, 1: 2}
    assert all(times.min >= {0: 15, 1: 5}[stage] for stage, times in lateness)


def test_a_dropped_call_has_its_lateness_and_no_row_in_locusts_statistics(worker):
    one = worker({"work": "5/s"})
    assert one.run(1, ago=60).dropped == sum(delta.lateness[0].count for delta in one.deltas if delta.lateness) == 5
    assert one.requests == []


def test_failures_stay_out_of_the_latency(worker):
    one, replies = worker(burst(5)), iter([reply(), reply({}, 500)] * 2 + [reply({}, 429)])
    one.server.answer = lambda seen, sock: next(replies)
    total = one.run()
    assert (total.ok, total.errors) == (2, {"http 500": 2, "http 429": 1})
    assert (total.latency.count, total.service.count, total.failed_latency.count) == (2, 2, 3)
    ended = [counts for delta in one.deltas for counts in delta.ended.values()]
    assert [sum(column) for column in zip(*ended, strict=True)] == [2, 3]


def test_errors_that_differ_only_in_an_id_are_one_group_from_the_first_due_time(worker):
    one, numbers = worker(burst(3, at="7s")), count(1000)
    one.server.answer = lambda seen, sock: reply({"message": f"row {next(numbers)} is locked"}, 500)
    one.run(ago=30)
    assert sum(group.count for group in one.errors) == 3
    assert len({group.cause for group in one.errors}) == len({str(each["exception"]) for each in one.requests}) == 1
    assert "row 100" in one.errors[0].example and 7 <= one.errors[0].first_at < 25


def test_locust_gets_each_call_in_milliseconds(worker):
    one = worker(burst(), answer=reply(body := b'{"run_id": "r1"}'))
    total = one.run(ago=30)
    (request,) = one.requests
    assert (request["request_type"], request["name"], request["exception"]) == ("KFP", "work", None)
    assert request["response_length"] == len(body)
    assert request["response_time"] == pytest.approx(total.latency.sum * 1000, abs=0.01)


def test_a_create_without_an_answer_is_reported_so_that_cleanup_watches_for_it(worker):
    one = worker(burst(2), lambda user: user.kfp.create_experiment("e"))
    one.server.answer = reply({}, 504)
    assert one.run().failed == sum(delta.unanswered_creates for delta in one.deltas) == 2


def test_a_reset_connection_is_a_failure_of_its_own_class(worker):
    one = worker(burst(), lambda user: user.kfp.create_experiment("e"))
    one.server.answer = reset
    assert one.run().errors == {"connection reset": 1}


@pytest.mark.slow
def test_reports_come_during_the_test_and_count_nothing_twice(worker):
    one = worker(burst(3), lambda user: (get_run(user), gevent.sleep(0.6))).go()
    loaded = until(lambda: [delta for delta in one.deltas if delta.cpu is not None])[0]
    assert not one.finished and loaded.memory_bytes > 0
    total = one.finish().total
    assert (total.scheduled, total.ok, one.other_requests("preflight")) == (3, 3, 1)
    assert [report.final for report in one.master.messages(Report)].count(True) == 1
