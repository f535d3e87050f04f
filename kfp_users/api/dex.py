"""Logging in through Dex's password form, as a browser does."""

import html
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

from kfp_users.api.failures import AUTH, CallFailed
from kfp_users.api.host import parse_host
from kfp_users.api.http import Pool, Reply

_MAX_STEPS = 20
_TIMEOUT = 30.0


class Login(NamedTuple):
    cookies: dict[str, str]
    # Seconds until the session ends, when the server says so.
    lifetime: float | None


def log_in(pool: Pool, username: str, password: str) -> Login:
    host = pool.route.host
    cookies: dict[str, str] = {}
    lifetimes: dict[str, float] = {}
    url, form, sent_password = f"{host.url}/apis/v2beta1/healthz", None, False
    for _ in range(_MAX_STEPS):
        if (origin := parse_host(urljoin(url, "/"), "the login's redirect").origin) != host.origin:
            raise CallFailed(AUTH, f"the login leads to {origin}, and the password goes only to {host.origin}")
        reply = _fetch(pool, url, cookies, form)
        # The session's own cookies are the ones that the password earns.
        _keep_cookies(reply, cookies, lifetimes if sent_password else {})
        page, form = reply.body.decode(errors="replace"), None
        if 300 <= reply.status < 400:
            url = urljoin(url, reply.value(b"location"))
        elif re.search(r"""(type|name)=["']?password""", page):
            if sent_password:
                raise CallFailed(AUTH, "Dex refused KFP_USERNAME and KFP_PASSWORD")
            url, form, sent_password = _action(url, page), {"login": username, "password": password}, True
        elif sent_password and urlsplit(url).path.endswith("/approval"):
            form = {"approval": "approve"}
        elif not sent_password and (link := re.search(r'href="([^"]*/auth/(?:local|ldap)[^"]*)"', page)):
            url = urljoin(url, html.unescape(link[1]))
        elif not sent_password and reply.status in (401, 403) and "/oauth2/start" not in url:
            url = f"{host.origin}/oauth2/start?rd={quote(urlsplit(url).path)}"
        elif reply.status < 300 or (reply.status == 404 and "/oauth2/start" not in url):
            return Login(cookies, min(lifetimes.values(), default=None))
        else:
            raise CallFailed(AUTH, f"the login ended in HTTP {reply.status} at {urlsplit(url).path}")
    raise CallFailed(AUTH, f"the login did not end within {_MAX_STEPS} pages")


def _fetch(pool: Pool, url: str, cookies: dict[str, str], form: dict[str, str] | None) -> Reply:
    path = quote(urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl(), safe="%/?&=+:@,;") or "/"
    headers = f"Cookie: {cookie_header(cookies)}\r\n" if cookies else ""
    if form is None:
        return pool.request("GET", path, headers, b"", _TIMEOUT)
    headers += "Content-Type: application/x-www-form-urlencoded\r\n"
    return pool.request("POST", path, headers, urlencode(form).encode(), _TIMEOUT)


def cookie_header(cookies: dict[str, str]) -> str:
    return "; ".join(f"{name}={value}" for name, value in cookies.items())


def _action(url: str, page: str) -> str:
    found = re.search(r"""<form[^>]*\saction=["']([^"']*)""", page)
    return urljoin(url, html.unescape(found[1])) if found else url


def _keep_cookies(reply: Reply, cookies: dict[str, str], lifetimes: dict[str, float]) -> None:
    for header in reply.values(b"set-cookie"):
        (name, _, value), *rest = (part.strip().partition("=") for part in header.split(";"))
        lifetime = _lifetime({key.lower(): text for key, _, text in rest})
        if not value or (lifetime is not None and lifetime <= 0):
            cookies.pop(name, None)
            continue
        cookies[name] = value
        if lifetime is not None:
            lifetimes[name] = lifetime


def _lifetime(attributes: dict[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(attributes["max-age"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(attributes["expires"]).timestamp() - time.time()
    return None
