"""What the preflight detects, and what it says when it can't go on."""

from collections import Counter
from email.utils import formatdate
from time import time

import pytest

from kfp_users.api import transport
from kfp_users.api.server import connect
from kfp_users.api.transport import Target
from kfp_users.errors import ServerError
from tests.support.messages import names
from tests.support.raw_http import hang, redirect, reply, reset, routes

V1, V2 = "/apis/v1beta1", "/apis/v2beta1"
PAGE = reply("<!doctype html><title>Kubeflow</title><a>Sign in</a>")


def kfp(*roots, prefix="", lists=("experiments",), **health):
    table = {f"{prefix}{root}/{route}": reply({}) for root in roots for route in lists}
    return table | {f"{prefix}{root}/healthz": reply(health or {"tag_name": "2.17.0"}) for root in roots}


def examine(mock, namespaces=(), api=None, path=""):
    return connect(Target(url=mock.url + path), namespaces, 30, Counter(), api)[1]


def refusal(*arguments, **options):
    with pytest.raises(ServerError) as raised:
        examine(*arguments, **options)
    return str(raised.value)


ARTIFACT_TASKS = {f"{V2}/artifact_tasks": reply({"code": 3, "message": 'parsing field "page_size"'}, 400)}
TEKTON_PIPELINE = {
    f"{V1}/pipelines": reply({"pipelines": [{"id": "p 1"}]}),
    f"{V1}/pipelines/p%201/templates": reply({"template": "apiVersion: tekton.dev/v1beta1"}),
}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (kfp(V1, V2), {"api": "v2beta1", "version": "2.17.0", "metrics": "v1beta1", "namespaces": [""]}),
        (kfp(V1, tag_name="unknown"), {"api": "v1beta1", "version": None, "tekton": False}),
        (kfp(V1) | TEKTON_PIPELINE, {"api": "v1beta1", "tekton": True}),
        (kfp("/apis/v1"), {"api": "v1beta1", "tekton": True, "metrics": "v1beta1"}),
        (kfp(V2) | {f"{V1}/experiments": reply("RBAC: access denied", 403)}, {"api": "v2beta1", "metrics": None}),
        (kfp(V2), {"metrics": None, "artifact_api": False}),
        (kfp(V2, lists=("experiments", "artifacts")) | ARTIFACT_TASKS, {"metrics": "artifacts", "artifact_api": True}),
        (kfp(V1, V2, pipeline_store="kubernetes"), {"kubernetes_store": True}),
        (kfp(V1, V2, apiServerReady=True, apiServerTagName="2.5.0"), {"through_ui": True, "version": "2.5.0"}),
    ],
)
def test_detection_only_reads(serve, table, expected):
    server = examine(mock := serve(routes(table)))
    assert {name: getattr(server, name) for name in expected} == expected
    assert {seen.method for seen in mock.seen} == {"GET"}


def test_openshift_ais_own_artifact_api_is_not_asked_since_it_would_log_an_error(serve):
    failing = {f"{V2}/artifacts": reply({"message": "Missing required namespace parameter."}, 500)}
    server = examine(mock := serve(routes(kfp(V1, V2) | failing)))
    assert not server.artifact_api
    assert not [seen.path for seen in mock.seen if "/artifacts" in seen.path]


def test_kfp_is_found_under_the_dashboard(serve):
    table = kfp(V1, prefix="/pipeline", apiServerReady=True)
    mock = serve(routes(table, otherwise=PAGE))
    assert (examine(mock).target.url, examine(mock).api) == (f"{mock.url}/pipeline", "v1beta1")
    table[f"/pipeline{V1}/experiments"] = reply({}, 401)
    assert refusal(mock).startswith(f"{mock.url}/pipeline requires credentials")


@pytest.mark.parametrize("at_root", [reply("RBAC: access denied", 403), redirect("/pipeline/")], ids=["403", "302"])
def test_a_root_that_turns_us_away_does_not_hide_kfp(serve, at_root):
    mock = serve(routes(kfp(V2, prefix="/pipeline") | {f"{V2}/healthz": at_root}))
    assert examine(mock).target.url == f"{mock.url}/pipeline"
    assert refusal(mock := serve(at_root)).startswith(f"{mock.url} requires credentials")


def test_lists_that_hang_are_waited_for_once_and_not_laid_on_the_address(serve, monkeypatch):
    mock = serve(lambda seen, sock: reply({"tag_name": "2"}) if "healthz" in seen.path else hang(seen, sock))
    send = transport.Transport.send
    monkeypatch.setattr(transport.Transport, "send", lambda self, request, _: send(self, request, 0.2))
    monkeypatch.setattr(transport, "_PREFLIGHT_PATIENCE", 0)
    assert "has stopped answering" in refusal(mock) and len(mock.seen) <= 2


def test_one_reset_does_not_fail_the_preflight(serve):
    answer = routes(kfp(V1, V2))
    mock = serve(lambda seen, sock: (answer if seen.connection else reset)(seen, sock))
    assert examine(mock).api == "v2beta1"


def test_the_servers_clock(serve):
    health = reply({"tag_name": "2"}, 200, f"Date: {formatdate(time() + 3600, usegmt=True)}")
    assert examine(serve(routes(kfp(V2) | {f"{V2}/healthz": health}))).clock_offset == pytest.approx(3600, abs=60)


def test_namespaces_are_each_tried_and_default_to_the_pods_own(serve, tmp_path):
    answer = routes(kfp(V2, multi_user=True))
    mock = serve(lambda seen, sock: reply("not in c", 403) if "namespace=c" in seen.path else answer(seen, sock))
    assert examine(mock, ["a", "b"]).namespaces == ["a", "b"]
    assert "not in c" in refusal(mock, ["a", "c"])
    assert "--namespace NAME" in refusal(mock)
    (tmp_path / "namespace").write_text("mine\n")
    assert examine(mock).namespaces == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (PAGE, "not as KFP does (healthz gives a web page)"),
        (reply({"status": "ok"}), "not as KFP does (healthz gives some other JSON)"),
        (
            reply("Client sent an HTTP request to an HTTPS server.", 400),
            "HTTPS server.). Write the address with https://",
        ),
        (b"\x00\x00\x06\x04\x00", "8887 is gRPC"),
        (reply("no healthy upstream", 503), "is not serving (http 503: no healthy upstream)"),
        (reply('<form><input type="password">'), "requires credentials (login page"),
        (redirect("/dex/auth"), "requires credentials (redirect"),
        (redirect("https://127.0.0.1/apis"), "Write the address with https://"),
        (reply({"apiServerReady": False}), "can't reach its API server"),
    ],
)
def test_a_refusal_names_the_cause(serve, answer, words):
    assert words in refusal(serve(answer))


def test_an_api_version_that_cannot_be_used(serve):
    assert "does not serve v1beta1" in refusal(serve(routes(kfp(V2))), api="v1beta1")
    assert "could not be cleaned up" in refusal(serve(routes(kfp(V1, V2, pipeline_store="kubernetes"))), api="v1beta1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scheme", "status", "words"),
    [
        ("http", 407, "the proxy requires a login"),
        ("https", 407, "the proxy requires a login"),
        ("http", 502, "is not serving"),
        ("http", 404, "not as KFP does"),
    ],
)
def test_a_proxys_answer_is_not_laid_on_kfp_alone(serve, monkeypatch, scheme, status, words):
    proxy = serve(lambda seen, sock: reply(seen.headers["proxy-authorization"], status))
    monkeypatch.setenv(f"{scheme}_proxy", f"http://me:secret@127.0.0.1:{proxy.port}")
    proxy.url = f"{scheme}://kfp.test"
    message = refusal(proxy)
    assert words in message and names(message, f"{scheme}_proxy", "kfp.test", "NO_PROXY")
    assert proxy.seen[0].headers["proxy-authorization"] not in message


def test_kfp_1_asks_for_credentials_with_a_500(serve):
    refused = reply({"message": "Internal error: [Unauthenticated: there is no user identity header]"}, 500)
    said = refusal(serve(routes(kfp(V1, multi_user=True) | {f"{V1}/experiments": refused})), ["team-a"])
    assert "requires credentials (auth: HTTP 500" in said and "KFP_TOKEN" in said and "KFP_HEADER_" in said


def test_a_healthz_in_camel_case(serve):
    server = examine(serve(routes(kfp(V2, tagName="2.17.0", multiUser=True))), ["team-a"])
    assert (server.version, server.namespaces) == ("2.17.0", ["team-a"])
