import pytest

from kfp_users.observe.prometheus import TOKEN_VARIABLE, Prometheus, QueryError
from tests.support.loopback import web_server


def success(kind, result):
    return {"status": "success", "data": {"resultType": kind, "result": result}}


def vector(*values):
    return success("vector", [{"metric": {}, "value": [1.0, value]} for value in values])


@pytest.mark.parametrize("reply", [vector("42.5"), success("scalar", [1.0, "42.5"])])
def test_a_query_arrives_as_written_with_its_own_token(reply, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "for-prometheus\n")
    monkeypatch.setenv("KFP_TOKEN", "for-kfp")
    asked = []

    def answer(path, query, headers):
        asked.append((path, query["query"], headers["Authorization"]))
        return 200, reply

    promql = 'sum(a{b=~"c&d+é#"}) + 1'
    with web_server(answer) as url:
        assert Prometheus(f"{url}/prefix/").query(promql) == 42.5
    assert asked == [("/prefix/api/v1/query", promql, "Bearer for-prometheus")]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, vector()), "matches no series"),
        ((200, vector("1", "2")), r"2 series; wrap it in sum\(\)"),
        ((200, vector("NaN")), "gives NaN"),
        ((200, success("matrix", [])), "gives a matrix"),
        ((400, {"status": "error", "error": "parse error\x1b[2J"}), r"refused it: parse error \[2J"),
        ((200, b"<html>"), "not as Prometheus does"),
        ((200, []), "not as Prometheus does"),
        ((403, b""), TOKEN_VARIABLE),
        ((302, b"", {"Location": "/login"}), "answered 302"),
    ],
)
def test_anything_but_one_number_is_explained(reply, message):
    with web_server(lambda *request: reply) as url, pytest.raises(QueryError, match=message):
        Prometheus(url).query("up")


def test_a_port_forward_is_named_as_for_kfp_and_never_reached_through_a_proxy(monkeypatch):
    with web_server(lambda *request: (200, vector("1"))) as url, web_server(lambda *request: (502, b"")) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        assert Prometheus(url.removeprefix("http://")).query("up") == 1


@pytest.mark.parametrize("url", ["ftp://host", "http://", "http://h:port", "http://me:hunter2@h"])
def test_an_unusable_url_is_refused_without_being_repeated(url):
    with pytest.raises(QueryError, match="--prometheus must") as caught:
        Prometheus(url)
    assert "hunter2" not in str(caught.value)


def test_a_token_that_prometheus_repeats_is_not_shown(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "t0ken==")
    refusal = (400, {"status": "error", "error": "bad t0ken%3D%3D"})
    with web_server(lambda *_: refusal) as url, pytest.raises(QueryError, match=r"bad \[redacted\]$"):
        Prometheus(url).query("up")
