import pytest

from kfp_users.errors import InputError
from tests.api.mocks import client, failure, redirect, reply, transport_to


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
    for name in ("KFP_TOKEN", "KFP_COOKIE", "KFP_USERNAME", "KFP_PASSWORD"):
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
        ("KFP_TOKEN", "secret\nsecret", "KFP_TOKEN is empty, or holds a line break"),
        ("KFP_COOKIE", "secret…", "KFP_COOKIE is empty, or holds"),
        ("KFP_TOKEN_FILE", "eyJ.secret", "KFP_TOKEN_FILE: No such file"),
        ("KFP_TOKEN_FILE", "empty", "empty is empty"),
        ("KFP_TOKEN_FILE", ".", "folder|directory"),
        ("KFP_PASSWORD", "secret", "go together"),
    ],
)
def test_unusable_credentials_are_named_but_not_shown(monkeypatch, tmp_path, name, value, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").touch()
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=message) as raised:
        transport_to("localhost")
    assert "secret" not in str(raised.value)
