import tracemalloc

import gevent
import pytest

from kfp_users.api import http, reply_memory
from kfp_users.api.failures import CallFailed
from kfp_users.results.histogram import Histogram
from kfp_users.results.saturation import saturation
from kfp_users.results.tally import CallTally
from tests.support.raw_http import client
from tests.support.tracked import scenario_of

BLOCK = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
CALLS = 12


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2_000_000)
    monkeypatch.setattr(reply_memory, "TOTAL_BYTES", 3_000_000)


def empty_list_of(blocks):
    def answer(seen, sock):
        sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for _ in range(blocks):
            sock.sendall(BLOCK)
        return b"2\r\n{}\r\n0\r\n\r\n"

    return answer


def outcome(kfp):
    try:
        kfp.list_runs()
    except CallFailed as failure:
        return failure
    return None


def test_many_huge_replies_at_once_are_each_too_large_and_share_one_limit(serve):
    kfp = client(serve(empty_list_of(100)).url)
    tracemalloc.start()
    try:
        failures = [call.get() for call in [gevent.spawn(outcome, kfp) for _ in range(CALLS)]]
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()
    assert [failure.error_class for failure in failures] == ["reply too large"] * CALLS


def test_replies_that_only_we_have_no_room_for_are_our_fault(serve, monkeypatch):
    monkeypatch.setattr(reply_memory, "TOTAL_BYTES", 1_000_000)
    mock = serve(empty_list_of(25))
    kfp = client(mock.url)
    failure = outcome(kfp)
    tally = CallTally(scheduled=10, failed=1, errors={failure.error_class: 1})
    assert "no memory for the replies to 1 of 10 calls" in saturation(
        scenario_of()[0], Histogram(), {"list_runs": tally}, []
    )
    # The room is given back each time.
    mock.answer = empty_list_of(12)
    assert [outcome(kfp) for _ in range(3)] == [None] * 3


def test_the_largest_reply_gives_way():
    memory, small, large = reply_memory.ReplyMemory(), http.Reply(), http.Reply()
    memory.add(large, 2_900_000)
    memory.add(small, 200_000)
    assert (large.discarded, small.discarded) == (True, False)
