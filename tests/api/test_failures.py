"""Nothing but a whole reply with what was asked for passes, and a measured call is sent once."""

import json
import time
import tracemalloc
from collections import Counter
from itertools import repeat

import pytest

from kfp_users.api import http
from kfp_users.api.client import Launch
from kfp_users.api.failures import failure_of
from kfp_users.api.paging import every
from kfp_users.api.transport import UnmeasuredCaller
from kfp_users.api.v2 import KfpV2
from tests.support.messages import names
from tests.support.raw_http import RUN, client, failure, hang, redirect, reply, reset, then_close, transport_to

FORM = '\ufeff\n<!DOCTYPE html><form method="post"><input type="password"></form>'
CALLS = {
    "get": lambda kfp: kfp.get_run("r1"),
    "list": lambda kfp: kfp.list_runs(),
    "create": lambda kfp: kfp.create_run("one", "e1", Launch(inline=b"{}")),
    "delete": lambda kfp: kfp.delete_run("r1"),
}
FAULTS = {
    "login page with 200": (reply(FORM), "login page"),
    "login page with 403": (reply('<html><form method="GET" action="/oauth2/start">', 403), "login page"),
    "redirect": (redirect("/dex/auth"), "redirect"),
    "cut-off JSON": (reply('{"run_id": "r1", "runs": [{"'), "bad reply"),
    "cut-off body": (then_close(reply()[:-5]), "bad reply"),
    "cut-off chunks": (then_close(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"), "bad reply"),
    "empty body": (reply(b""), "bad reply"),
    "null": (reply("null"), "bad reply"),
    "array": (reply([RUN]), "bad reply"),
    "other JSON": (reply({"status": "ok"}), "bad reply"),
    "an error with 200": (reply({"code": 13, "message": "no"}), "bad reply"),
    "wrong types": (reply({"run_id": 7, "runs": [{"run_id": 7}]}), "bad reply"),
    "empty ID": (reply({"run_id": "", "runs": [{}]}), "bad reply"),
    "deep nesting": (reply('{"a":' * 50_000), "bad reply"),
    "not UTF-8": (reply(b'{"run_id": "\xff", "runs": [{"run_id": "\xff"}]}'), "bad reply"),
    "not HTTP": (then_close(b"\x00\x00\x06\x04\x00\x00\x00\x00\x00"), "bad reply"),
    "closed": (then_close(b""), "connection reset"),
    "reset": (reset, "connection reset"),
    "401": (reply("Jwt is expired", 401), "auth"),
    "403": (reply("RBAC: access denied", 403), "auth"),
    "429": (reply(b"", 429, "Retry-After: 0"), "http 429"),
    "503": (reply("no healthy upstream", 503), "http 503"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("call", CALLS)
def test_each_fault_has_its_class_and_the_call_is_sent_once(serve, fault, call):
    mock, (answer, error_class) = serve(reply()), FAULTS[fault]
    kfp = client(mock.url)
    # On a used connection, which is where other clients send again unseen.
    kfp.get_run("r1")
    mock.answer = answer
    assert failure(CALLS[call], kfp).error_class == error_class
    assert len(mock.seen) == 2
    mock.answer = reply()
    assert kfp.get_run("r1").id == "r1"


def trickle(seen, sock):
    for byte in reply(RUN | {"description": "x" * 2000}):
        sock.sendall(bytes([byte]))
        time.sleep(0.005)


@pytest.mark.slow
@pytest.mark.parametrize("answer", [hang, trickle])
def test_the_deadline_covers_the_whole_reply(serve, answer):
    mock = serve(answer)
    failed = failure(client(transport_to(mock.url, 0.3)).get_run, "r1")
    assert (failed.error_class, failed.may_have_applied) == ("timeout", True)
    assert len(mock.sockets) <= 1


def test_a_late_reply_is_not_taken_for_the_next(serve):
    mock = serve(lambda seen, sock: (sock.recv(1), reply())[1] if seen.path.endswith("r1") else reply({"run_id": "r2"}))
    transport = transport_to(mock.url, 0.2)
    assert failure(client(transport).get_run, "r1").error_class == "timeout"
    transport.timeout = 30
    assert client(transport).get_run("r2").id == "r2"


def test_a_refused_connection(serve):
    mock = serve(reply())
    mock.close()
    failed = failure(client(mock.url).get_run, "r1")
    assert (failed.error_class, failed.may_have_applied) == ("connection refused", False)


def test_another_run_than_the_one_asked_for(serve):
    assert names(failure(client(serve(reply()).url).get_run, "r2").message, "r1", "r2")


@pytest.mark.parametrize(("header", "limit"), [("Content-Length: 9000000000", None), ("Connection: close", 2_000_000)])
def test_an_endless_reply_is_refused_in_little_memory(serve, monkeypatch, header, limit):
    def endless(seen, sock):
        sock.sendall(f"HTTP/1.1 200 OK\r\n{header}\r\n\r\n".encode())
        for block in repeat(b" " * 65536):
            sock.sendall(block)

    if limit:
        monkeypatch.setattr(http, "MAX_REPLY_BYTES", limit)
    kfp = client(serve(endless).url)
    tracemalloc.start()
    try:
        assert failure(kfp.list_runs).error_class == "reply too large"
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("status", "location", "body", "message"),
    [
        (302, "https://[bad/auth?state=secret#secret", b"", "HTTP 302 to https://[bad/auth"),
        (502, "", b"<html><style>p {top: 0}</style><h1>Bad\nGateway</h1><a href=", "Bad Gateway"),
        (500, "", b'{"error": "old", "message": "new\\u001b[2J"}', "new [2J"),
        (500, "", b"", "(empty reply)"),
    ],
)
def test_a_message_is_one_line_of_plain_text(status, location, body, message):
    assert failure_of(status, location, body).message == message


def test_paging_that_goes_in_a_circle_ends(serve):
    kfp = client(serve(reply({"runs": [RUN], "next_page_token": "again"})).url)
    assert "same page token" in failure(lambda: list(every(kfp.list_runs))).message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "status", "sent"), [("get", 503, 2), ("get", 404, 1), ("create", 503, 1), ("create", 429, 2)]
)
def test_an_errand_repeats_only_what_is_safe(serve, call, status, sent):
    mock, counts = serve(reply(b"", status)), Counter()
    assert (
        failure(CALLS[call], KfpV2(UnmeasuredCaller(transport_to(mock.url), counts, "setup", attempts=2))).status
        == status
    )
    assert len(mock.seen) == counts["setup"] == sent


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "x"), ("GET", "/a b"), ("GET", "/é"), ("HEAD", "/"), ("GET /", "/")]
)
def test_a_custom_request_must_be_well_formed(serve, method, path):
    mock = serve(reply())
    with pytest.raises(ValueError, match=r"must start with|is not one of"):
        client(mock.url).request(method, path)
    assert not mock.seen


@pytest.mark.parametrize(
    ("message", "error_class"),
    [
        ("Internal error: Unauthenticated: the request names no user", "auth"),
        ("Internal error: [Unauthenticated: no identity header, Unauthenticated: no token]\nFailed to list", "auth"),
        ("Internal error: metadata store: rpc error: code = Unauthenticated desc = expired", "http 500"),
    ],
)
def test_a_500_that_refuses_the_caller_is_not_the_servers_fault(message, error_class):
    failed = failure_of(500, "", json.dumps({"message": message}).encode())
    refused = error_class == "auth"
    assert (failed.error_class, failed.wants_login, failed.transient) == (error_class, refused, not refused)


@pytest.mark.parametrize(
    ("message", "too_large"),
    [("grpc: received message larger than max (5000000 vs. 4194304)", True), ("Too Many Requests", False)],
)
def test_a_create_whose_reply_was_too_large_may_have_applied_and_is_not_worth_repeating(message, too_large):
    failed = failure_of(429, "", json.dumps({"code": 8, "message": message}).encode())
    assert (failed.may_have_applied, failed.transient) == (too_large, not too_large)


def test_endless_headers_are_refused(serve):
    mock = serve(then_close(b"HTTP/1.1 200 OK\r\n" + b"X-Pad: 0123456789\r\n" * 50_000))
    assert "headers are over" in failure(client(mock.url).list_runs).message
