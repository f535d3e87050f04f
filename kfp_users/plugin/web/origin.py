"""Keeps other sites' pages from driving a test. Locust itself allows every origin."""

from urllib.parse import urlsplit

from flask import request

# The name of our routes in Flask.
BLUEPRINT = "kfp"
_OWN_NAMES = ("localhost", "127.0.0.1", "::1")


def why_refused(fetch_site: str | None, origin: str | None, host: str, *, private: bool) -> str | None:
    """Browsers send Sec-Fetch-Site only over https and to loopback. A program such as curl sends neither header.

    A `private` UI has no login, and relies on listening on loopback.
    """
    other_site = "A page on another site can't start, change, stop or read a test."
    if fetch_site is not None or origin is None:
        return None if fetch_site in (None, "same-origin", "none") else other_site
    try:
        page = urlsplit(origin)
    except ValueError:
        return other_site
    if page.netloc.lower() != host.lower():
        return other_site
    # Any site can make its own name resolve to 127.0.0.1, and is then the same origin to a browser.
    if private and page.hostname not in _OWN_NAMES:
        return "Open the web UI as localhost or 127.0.0.1. Behind a proxy, use https or --web-login."
    return None


def refuse_other_sites(*, private: bool) -> tuple[str, int] | None:
    """A link from another site still opens our pages: it has no Origin, and a script's request has."""
    origin = request.headers.get("Origin")
    guarded = request.method == "POST" or (request.blueprint == BLUEPRINT and origin is not None)
    why = why_refused(request.headers.get("Sec-Fetch-Site"), origin, request.host, private=private)
    return (why, 403) if guarded and why else None
