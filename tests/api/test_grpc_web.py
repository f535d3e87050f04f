import struct
from collections import Counter

import pytest

from kfp_users.api.failures import CallFailed
from kfp_users.api.http import Reply
from kfp_users.api.metadata import MetadataStore
from kfp_users.api.pool import Pool
from kfp_users.api.transport import Target, Transport, UnmeasuredCaller

KFP = "http://kfp.invalid"


def frame(flags, data):
    return struct.pack(">BI", flags, len(data)) + data


@pytest.fixture
def ask(monkeypatch):
    """Asks a store at `url` that answers with `body`. Returns the headers that were sent."""
    monkeypatch.setenv("KFP_TOKEN", "hunter2/secret")

    def ask(body, url=KFP):
        sent = []

        def request(pool, method, path, headers, *_):
            sent.append(headers)
            reply = Reply()
            reply.status, reply.chunks = 200, [body]
            return reply

        monkeypatch.setattr(Pool, "request", request)
        MetadataStore(UnmeasuredCaller(Transport(Target(url=KFP), 1), Counter(), "", 1), url).count_artifact_types()
        return sent[0]

    return ask


def test_credentials_go_only_to_kfps_own_host(ask):
    empty = frame(0, b"") + frame(0x80, b"grpc-status: 0\r\n")
    assert "hunter2" in ask(empty) and "hunter2" not in ask(empty, "http://other.invalid")


def test_an_error_in_the_trailers_fails_the_call_without_our_token(ask):
    with pytest.raises(CallFailed, match="grpc 16: metadata store: bad token") as failure:
        ask(frame(0x80, b"grpc-status:16\r\ngrpc-message:bad%20token%20hunter2%2Fsecret\r\n"))
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    "body", [b"", frame(0, b""), frame(0, b"abc")[:-1], frame(0, b"\xff") + frame(0x80, b"grpc-status:0")]
)
def test_a_reply_that_is_cut_off_or_no_protobuf_is_no_empty_answer(ask, body):
    with pytest.raises(CallFailed, match="bad reply"):
        ask(body)
