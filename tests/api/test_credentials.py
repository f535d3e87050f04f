import json
from collections import Counter

import pytest

from kfp_users.api.metadata import MetadataStore
from kfp_users.api.transport import UnmeasuredCaller
from kfp_users.api.v2 import KfpV2
from kfp_users.errors import InputError
from tests.support.raw_http import client, failure, redirect, reply, transport_to


def sent(mock, kfp, header):
    kfp.get_run("r1")
    return mock.seen[-1].headers.get(header)


@pytest.mark.parametrize("pasted", ["a.b-c", " a.b-c\r\n", '"a.b-c"', "Bearer a.b-c", "Authorization: bearer a.b-c"])
def test_a_token_as_people_paste_it(serve, monkeypatch, pasted):
    monkeypatch.setenv("KFP_TOKEN", pasted)
    mock = serve(reply())
    assert sent(mock, client(mock.url), "authorization") == "Bearer a.b-c"


@pytest.mark.parametrize(
    ("pasted", "cookie"),
    [
        ("session=abc; other=d", "session=abc; other=d"),
        ("Cookie: session=abc", "session=abc"),
        ("YQ==|17|c2ln=", "oauth2_proxy_kubeflow=YQ==|17|c2ln=; authservice_session=YQ==|17|c2ln="),
    ],
)
def test_a_cookie_as_people_paste_it(serve, monkeypatch, pasted, cookie):
    monkeypatch.setenv("KFP_COOKIE", pasted)
    mock = serve(reply())
    assert sent(mock, client(mock.url), "cookie") == cookie


def test_a_token_file_is_read_again_as_it_rotates(serve, monkeypatch, tmp_path):
    mock, token = serve(reply()), tmp_path / "tökén file"
    token.write_text("first\r\n", encoding="utf-16")
    monkeypatch.setenv("KFP_TOKEN_FILE", str(token))
    kfp = client(mock.url)
    assert sent(mock, kfp, "authorization") == "Bearer first"
    # Emptied, rewritten in place, gone, and then a link as the kubelet makes them.
    token.write_text("")
    assert sent(mock, kfp, "authorization") == "Bearer first"
    token.write_text("second")
    assert sent(mock, kfp, "authorization") == "Bearer second"
    token.unlink()
    assert sent(mock, kfp, "authorization") == "Bearer second"
    (tmp_path / "data").write_text("third")
    token.symlink_to(tmp_path / "data")
    assert sent(mock, kfp, "authorization") == "Bearer third"


def test_the_projected_token_serves_when_nothing_else_is_set(serve, monkeypatch, tmp_path):
    mock = serve(reply())
    assert sent(mock, client(mock.url), "authorization") is None
    (tmp_path / "projected").write_text("pod")
    assert sent(mock, client(mock.url), "authorization") == "Bearer pod"
    monkeypatch.setenv("KFP_COOKIE", "a=b")
    assert sent(mock, client(mock.url), "authorization") is None


@pytest.mark.parametrize("target", [{"trusted": False}, {"simulated": True}])
def test_only_the_host_given_at_start_gets_credentials(serve, monkeypatch, tmp_path, target):
    (tmp_path / "projected").write_text("pod")
    for name in ("KFP_TOKEN", "KFP_COOKIE", "KFP_USERNAME", "KFP_PASSWORD", "KFP_HEADER_X_KEY"):
        monkeypatch.setenv(name, "secret")
    mock = serve(reply())
    transport = transport_to(mock.url, **target)
    transport.credentials.log_in()
    client(transport).get_run("r1")
    assert [set(seen.headers) for seen in mock.seen] == [{"host", "user-agent"}]


@pytest.mark.parametrize(
    "answer",
    [
        reply({"message": "bad t0ken-value c00kie-value"}, 401),
        reply("x" * 595 + "t0ken-value", 500),
        redirect("/t0ken-value"),
    ],
    ids=["in a message", "where it is cut", "in a redirect"],
)
def test_what_the_server_echoes_is_redacted(serve, monkeypatch, answer):
    monkeypatch.setenv("KFP_TOKEN", "t0ken-value")
    monkeypatch.setenv("KFP_COOKIE", "a=b; session=c00kie-value")
    text = str(failure(client(serve(answer).url).get_run, "r1"))
    assert "[red" in text and "t0k" not in text and "c00k" not in text


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("KFP_TOKEN", "secret\nsecret", "KFP_TOKEN is empty, or contains a line break"),
        ("KFP_COOKIE", "secret…", "KFP_COOKIE is empty, or contains"),
        ("KFP_TOKEN_FILE", "eyJ.secret", "KFP_TOKEN_FILE: No such file"),
        ("KFP_TOKEN_FILE", "empty", "empty is empty"),
        ("KFP_TOKEN_FILE", ".", "folder|directory"),
        ("KFP_PASSWORD", "secret", "go together"),
        ("KFP_HEADER_X_KEY", "secret\r\nHost: other", "KFP_HEADER_X_KEY is empty, or contains a line break"),
        ("KFP_HEADER_X_KEY", "", "KFP_HEADER_X_KEY is empty"),
        ("KFP_HEADER_", "secret", "names no header"),
        ("KFP_HEADER_A:B", "secret", "names no header"),
        ("KFP_HEADER_CONTENT_LENGTH", "secret", "controls that header itself"),
        ("KFP_HEADER_COOKIE", "secret", "in KFP_COOKIE"),
    ],
)
def test_unusable_credentials_are_named_but_not_shown(monkeypatch, tmp_path, name, value, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message) as raised:
        transport_to("localhost")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("pasted", ["ann@example.com", "'ann@example.com'\n", "Kubeflow-UserID: ann@example.com"])
def test_an_extra_header_goes_with_calls_and_scrapes_and_is_never_shown(serve, monkeypatch, pasted):
    monkeypatch.setenv("KFP_HEADER_KUBEFLOW_USERID", pasted)
    mock = serve(reply({"message": "User 'ann%40example.com' is not authorized"}, 403))
    transport = transport_to(mock.url)
    for failed in (failure(client(transport).get_run, "r1"), failure(transport.scrape, 30, reconnect=False)):
        assert failed.message == "HTTP 403: User '[redacted]' is not authorized"
    assert [seen.headers["kubeflow-userid"] for seen in mock.seen] == ["ann@example.com"] * 2
    assert transport.credentials.sources == ["KFP_HEADER_KUBEFLOW_USERID"]


def test_an_extra_header_does_not_go_to_a_metadata_store_elsewhere(serve, monkeypatch):
    monkeypatch.setenv("KFP_HEADER_X_KEY", "secret")
    kfp, store = serve(reply()), serve(reply(b"", 404))
    failure(MetadataStore(transport_to(kfp.url).send, store.url).count_artifact_types)
    assert "x-key" not in store.seen[0].headers


def test_authorization_has_one_source(serve, monkeypatch, tmp_path):
    (tmp_path / "projected").write_text("pod")
    monkeypatch.setenv("KFP_HEADER_AUTHORIZATION", "Basic YTpiY2Q=")
    mock = serve(reply())
    transport = transport_to(mock.url)
    assert sent(mock, client(transport), "authorization") == "Basic YTpiY2Q="
    assert transport.credentials.redact("got YTpiY2Q=") == "got [redacted]"
    monkeypatch.setenv("KFP_TOKEN", "token")
    with pytest.raises(InputError, match="KFP_HEADER_AUTHORIZATION and KFP_TOKEN would both"):
        transport_to(mock.url)


@pytest.mark.parametrize(
    "body",
    [
        '{"message": "denied: to/k\\u002ben\\u003d\\u003d"}',
        '{"reason": "denied: to\\/k+en\\u003D\\u003D"}',
        "<html><p>denied: to&#x2F;k+en&#61;&#61;</p>",
    ],
)
def test_an_escaped_token_is_redacted_in_any_kind_of_body(serve, monkeypatch, body):
    monkeypatch.setenv("KFP_TOKEN", "to/k+en==")
    assert "denied: [redacted]" in failure(client(serve(reply(body, 403)).url).get_run, "r1").message


def test_a_token_in_a_polled_runs_state_is_redacted(serve, monkeypatch):
    monkeypatch.setenv("KFP_TOKEN", "a.b-c")
    run = {"run_id": "r1", "state": "denied to a.b-c"}
    mock = serve(reply(json.dumps(run | {"runs": [run]})))
    kfp = KfpV2(UnmeasuredCaller(transport_to(mock.url), Counter(), "polling"))
    assert kfp.get_run("r1").state == kfp.list_runs().items[0].state == "denied to [redacted]"
