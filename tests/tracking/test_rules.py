import gevent
import pytest

from kfp_users.api.names import checked_test_id, maker_of, new_test_id, prefix_of
from kfp_users.api.objects import Page, Run, StateChange
from kfp_users.errors import InputError
from kfp_users.results.model import RunRecord
from kfp_users.tracking.page_check import Walk
from kfp_users.tracking.run_limit import RunLimit
from kfp_users.tracking.run_request import note_end
from tests.support.clock import VirtualClock


def test_only_names_with_a_whole_test_id_are_ours():
    test_id = new_test_id()
    assert maker_of(f"{prefix_of(test_id)}run-0-1") == checked_test_id(f" KFP-LOAD-{test_id.upper()}/", "") == test_id
    assert [maker_of(name) for name in ("kfp-load-demo", f"my-{prefix_of(test_id)}x", f"kfp-load-{test_id}x")] == [
        None
    ] * 3
    with pytest.raises(InputError, match="not a test ID"):
        checked_test_id(test_id[:6], "--test-id")


def test_the_run_limit_gives_out_slots_in_the_order_of_the_requests():
    run_limit = RunLimit(2, VirtualClock())
    assert run_limit.acquire(2) and not run_limit.acquire()
    waiters = [gevent.spawn(run_limit.acquire, slots, wait=True) for slots in (2, 1)]
    gevent.sleep(0)
    run_limit.release()
    assert not run_limit.acquire()
    run_limit.release()
    run_limit.close()
    assert [waiter.get() for waiter in waiters] == [True, False] and not run_limit.acquire(wait=True)


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


@pytest.mark.parametrize(
    ("history", "finished", "parts"),
    [
        ([("PENDING", 0), ("RUNNING", 3), ("SUCCEEDED", 14)], at(10), (3, 7, 4)),
        ([("PENDING", 0), ("SUCCEEDED", 11)], at(10), (None, None, 1)),
        ([("RUNNING", 12), ("SUCCEEDED", 13)], at(10), (None, None, 3)),
        ([], at(10), (None, None, None)),
        ([("RUNNING", 3), ("SUCCEEDED", 14)], "1970-01-01T00:00:00Z", (None, None, None)),
    ],
    ids=["whole", "RUNNING skipped", "RUNNING stored after the end", "no history", "no end time"],
)
def test_a_part_of_a_run_that_the_server_does_not_tell_is_absent(history, finished, parts):
    record = RunRecord(run_id="r", name="", operation="", pipeline="", start=5)
    changes = tuple(StateChange(state, at(second)) for state, second in history)
    note_end(record, Run("r", created_at=at(0), state="SUCCEEDED", finished_at=finished, state_history=changes), 20)
    assert (record.wait_s, record.execution_s, record.lag_s, record.end_to_end_s) == (*parts, 15)


@pytest.mark.parametrize(
    ("only_grows", "whole", "wrong"), [(False, True, False), (True, False, False), (True, True, True)]
)
def test_a_walk_allows_for_runs_deleted_meanwhile(only_grows, whole, wrong):
    walk = Walk("stored-", 1, only_grows=only_grows)
    walk.add(Page([Run("a", "stored-1", at(1)), Run("b", "theirs", at(1))], total_size=3))
    assert bool(walk.violation(whole=whole)) == wrong
