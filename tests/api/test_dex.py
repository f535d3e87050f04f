"""The login, against the pages and statuses of oauth2-proxy and Dex as Kubeflow sets them up."""

from collections import Counter
from urllib.parse import parse_qs

import gevent
import pytest

from kfp_users.api import credentials, dex
from kfp_users.api.pool import Pool
from kfp_users.api.transport import UnmeasuredCaller
from kfp_users.api.v2 import KfpV2
from tests.support.raw_http import client, failure, redirect, reply, transport_to
from tests.support.waiting import wait_until

PASSWORD = "pä ss&word=+"


class Gateway:
    def __init__(self, connectors=(("local", "local"),), approval=False, cookie="Max-Age=86400"):
        self.connectors, self.approval, self.cookie = connectors, approval, cookie
        self.password, self.sessions, self.attempts, self.logins = PASSWORD, set(), 0, 0
        self.api = reply()

    def __call__(self, seen, sock):
        path, cookies = seen.path.partition("?")[0], seen.headers.get("cookie", "")
        if path == "/oauth2/start":
            return redirect("/dex/auth?state=1", "Set-Cookie: csrf=1; Max-Age=900")
        if path == "/dex/auth":
            button = '<a href="/dex/auth/{}?a=1&amp;b=2">\n<button>\n<span class="dex-btn-icon dex-btn-icon--{}">'
            return reply("".join(button.format(*connector) for connector in self.connectors))
        if path.startswith("/dex/auth/"):
            return self._form(seen, path)
        if path == "/dex/approval":
            return redirect("/oauth2/callback") if seen.body == b"approval=approve" else reply("<form method=post>")
        if path == "/oauth2/callback" and "csrf=1" in cookies:
            self.logins += 1
            self.sessions.add(session := f"session=number-{self.logins}")
            headers = ("Set-Cookie: csrf=; Max-Age=0", f"Set-Cookie: {session}; Path=/; {self.cookie}")
            return redirect("/apis/v2beta1/healthz", "Date: Mon, 01 Jan 2001 00:00:00 GMT", *headers)
        return self.api if cookies in self.sessions else reply({}, 401)

    def _form(self, seen, path):
        form = f'<form method="post" action="{path}?back=&amp;state=1"><input name="password" type="password">'
        if seen.method == "GET":
            return reply(form)
        self.attempts += 1
        right = {"login": ["me@example.com"], "password": [self.password]}
        if parse_qs(seen.body.decode()) != right or seen.path != f"/dex/auth/{self.connectors[-1][0]}?back=&state=1":
            return reply(form, 401)
        return redirect("/dex/approval?req=1" if self.approval else "/oauth2/callback")


def log_in(mock, password=PASSWORD):
    return dex.log_in(Pool(transport_to(mock.url).route), "me@example.com", password)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"approval": True},
        {"connectors": [("github", "github"), ("local", "local"), ("corp", "ldap")]},
        {"cookie": "Expires=Tue, 02 Jan 2001 00:00:00 GMT"},
    ],
    ids=["plain", "approval screen", "user in the second directory", "server with another clock"],
)
def test_a_login_gives_the_session_and_its_length(serve, settings):
    assert log_in(serve(Gateway(**settings))) == ({"session": "number-1"}, 86400)


def test_a_wrong_password_is_sent_once(serve):
    gateway = Gateway()
    assert "Dex refused KFP_USERNAME and KFP_PASSWORD" in failure(log_in, serve(gateway), "wrong").message
    assert gateway.attempts == 1


@pytest.mark.parametrize(
    ("answer", "error_class", "words"),
    [
        (Gateway([("github", "github")]), "auth", "no login with a password"),
        (redirect("/again"), "auth", "did not end"),
        (redirect("http://[bad"), "auth", "no usable address"),
        (redirect("app://open"), "auth", "no usable address"),
        (reply("no healthy upstream", 503), "http 503", "ended in HTTP 503"),
    ],
)
def test_a_login_that_cannot_succeed_says_why(serve, answer, error_class, words):
    failed = failure(log_in, serve(answer))
    assert failed.error_class == error_class and words in failed.message


def test_the_password_goes_to_no_other_host(serve):
    other = serve(Gateway())
    for answer in (redirect(f"{other.url}/dex/auth"), reply(f'<form action="{other.url}/x"><input type="password">')):
        assert f"leads to {other.url}" in failure(log_in, serve(answer)).message
    assert other.sockets == []


@pytest.fixture
def logged_in(serve, monkeypatch):
    monkeypatch.setenv("KFP_USERNAME", "me@example.com")
    monkeypatch.setenv("KFP_PASSWORD", PASSWORD + "\n")
    monkeypatch.setattr(credentials, "_LOGIN_PAUSE", 0.0)
    transports = []

    def logged_in(gateway):
        transports.append(transport := transport_to(serve(gateway).url))
        transport.credentials.log_in()
        return transport

    yield logged_in
    for transport in transports:
        transport.close()


@pytest.mark.slow
@pytest.mark.parametrize(("cookie", "longest"), [("Max-Age=1", 1800), ("Max-Age=86400", 1), ("HttpOnly", 1)])
def test_a_session_is_renewed_before_its_end_even_when_idle(logged_in, monkeypatch, cookie, longest):
    monkeypatch.setattr(credentials, "_LONGEST_SESSION", longest)
    transport = logged_in(gateway := Gateway(cookie=cookie))
    wait_until(lambda: "session=number-1" not in transport.credentials._cookie, sleep=gevent.sleep)
    gateway.sessions.remove("session=number-1")
    assert client(transport).get_run("r1").id == "r1"


def test_a_session_that_ends_early_fails_calls_until_one_new_login(logged_in):
    transport = logged_in(gateway := Gateway())
    gateway.sessions.clear()
    assert failure(client(transport).get_run, "r1").error_class == "auth"
    transport.credentials.renew().join()
    assert (client(transport).get_run("r1").id, gateway.logins) == ("r1", 2)


@pytest.mark.slow
def test_an_errand_waits_for_the_new_login(logged_in):
    transport = logged_in(gateway := Gateway())
    gateway.sessions.clear()
    assert KfpV2(UnmeasuredCaller(transport, Counter(), "cleanup")).get_run("r1").id == "r1"


def test_a_missing_right_causes_no_login(logged_in):
    transport = logged_in(gateway := Gateway())
    gateway.api = reply({"code": 7, "message": "not authorized"}, 403)
    assert failure(KfpV2(UnmeasuredCaller(transport, Counter(), "setup")).get_run, "r1").status == 403
    assert gateway.attempts == 1


@pytest.mark.slow
def test_a_password_that_was_changed_is_not_tried_until_the_account_locks(logged_in):
    transport = logged_in(gateway := Gateway())
    gateway.sessions.clear()
    gateway.password = "changed"
    for _ in range(3):
        assert failure(KfpV2(UnmeasuredCaller(transport, Counter(), "polling")).get_run, "r1").status == 401
    assert gateway.attempts == 2
