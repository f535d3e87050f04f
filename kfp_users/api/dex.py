"""Logging in through Dex's password form, as a browser does."""

import html
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

from kfp_users.api.failures import AUTH, CallFailed
from kfp_users.api.host import Host, parse_host
from kfp_users.api.http import Reply
from kfp_users.api.pool import Pool
from kfp_users.errors import InputError

_MAX_STEPS = 20
_MAX_PAGE = 200_000
_TIMEOUT = 30.0
_PASSWORD_CONNECTORS = ("local", "ldap", "atlassian-crowd", "keystone")


class Login(NamedTuple):
    cookies: dict[str, str]
    # Seconds until the session ends, when the server says so.
    lifetime: float | None


class PasswordRefused(CallFailed):
    pass


def log_in(pool: Pool, username: str, password: str) -> Login:
    host = pool.route.host
    cookies: dict[str, str] = {}
    lifetimes: dict[str, float] = {}
    connectors: list[str] = []
    url, form, sent_password = f"{host.url}/apis/v2beta1/healthz", None, False
    for _ in range(_MAX_STEPS):
        _check_origin(url, host)
        reply = _fetch(pool, url, cookies, form)
        # The session's own cookies are the ones that are set after the password is accepted.
        _keep_cookies(reply, cookies, lifetimes if sent_password else {})
        page, form = reply.body[:_MAX_PAGE].decode(errors="replace"), None
        asks_password = re.search(r"""(type|name)=["']?password""", page)
        if 300 <= reply.status < 400:
            url = _link(url, reply.value(b"location"))
        elif asks_password and not sent_password:
            url, form, sent_password = _action(url, page), {"login": username, "password": password}, True
        elif asks_password and connectors:
            url, sent_password = connectors.pop(0), False
        elif asks_password:
            raise PasswordRefused(AUTH, "Dex refused KFP_USERNAME and KFP_PASSWORD")
        elif sent_password and reply.status == 200 and urlsplit(url).path.endswith("/approval"):
            form = {"approval": "approve"}
        elif not sent_password and "dex-btn-icon--" in page:
            url, *connectors = _password_connectors(url, page)
        elif not sent_password and reply.status in (401, 403) and "/oauth2/start" not in url:
            url = f"{host.origin}/oauth2/start?rd={quote(urlsplit(url).path)}"
        elif reply.status < 300 or (reply.status == 404 and "/oauth2/start" not in url):
            return Login(cookies, min((lifetimes[name] for name in cookies if name in lifetimes), default=None))
        else:
            error_class = f"http {reply.status}" if reply.status >= 500 else AUTH
            raise CallFailed(
                error_class, f"the login ended in HTTP {reply.status} at {urlsplit(url).path}", reply.status
            )
    raise CallFailed(AUTH, f"the login did not end within {_MAX_STEPS} pages")


def _check_origin(url: str, host: Host) -> None:
    try:
        origin = parse_host(urljoin(url, "/")).origin
    except InputError:
        origin = "no usable address"
    if origin != host.origin:
        raise CallFailed(AUTH, f"the login leads to {origin}, and the password goes only to {host.origin}")


def _link(url: str, link: str) -> str:
    try:
        return urljoin(url, link)
    except ValueError:
        raise CallFailed(AUTH, "the login leads to no usable address") from None


def _password_connectors(url: str, page: str) -> list[str]:
    """From Dex's list of ways to log in. An administrator chooses their IDs, but the icon tells their type."""
    found = re.findall(r'<a href="([^"]*)"[^>]*>\s*<button[^>]*>\s*<span[^>]*dex-btn-icon--([\w-]+)', page)
    if links := [_link(url, html.unescape(link)) for link, kind in found if kind in _PASSWORD_CONNECTORS]:
        return links
    raise CallFailed(AUTH, "Dex offers no login with a password; use KFP_COOKIE or KFP_TOKEN")


def _fetch(pool: Pool, url: str, cookies: dict[str, str], form: dict[str, str] | None) -> Reply:
    path = quote(urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl(), safe="%/?&=+:@,;") or "/"
    headers = f"Cookie: {cookie_header(cookies)}\r\n" if cookies else ""
    if form is None:
        return pool.request("GET", path, headers, b"", _TIMEOUT)
    headers += "Content-Type: application/x-www-form-urlencoded\r\n"
    return pool.request("POST", path, headers, urlencode(form, errors="surrogateescape").encode(), _TIMEOUT)


def cookie_header(cookies: dict[str, str]) -> str:
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


def _action(url: str, page: str) -> str:
    found = re.search(r"""<form[^>]*\saction=["']([^"']*)""", page)
    return _link(url, html.unescape(found[1])) if found else url


def _keep_cookies(reply: Reply, cookies: dict[str, str], lifetimes: dict[str, float]) -> None:
    for header in reply.values(b"set-cookie"):
        (name, _, value), *rest = (part.strip().partition("=") for part in header.split(";"))
        lifetime = _lifetime({key.lower(): text for key, _, text in rest}, reply.value(b"date"))
        if not value or (lifetime is not None and lifetime <= 0):
            cookies.pop(name, None)
            continue
        cookies[name] = value
        if lifetime is not None:
            lifetimes[name] = lifetime


def _lifetime(attributes: dict[str, str], date: str) -> float | None:
    with suppress(KeyError, ValueError):
        return float(attributes["max-age"])
    with suppress(KeyError, ValueError):
        # By the server's own clock, which need not agree with ours.
        now = parsedate_to_datetime(date).timestamp() if date else time.time()
        return parsedate_to_datetime(attributes["expires"]).timestamp() - now
    return None
