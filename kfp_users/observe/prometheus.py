"""Instant PromQL queries, each giving one number."""

import os
from functools import partial
from http.client import HTTPException
from math import isfinite
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

import msgspec

from kfp_users.api.host import parse_host
from kfp_users.api.route import proxy_for
from kfp_users.errors import InputError
from kfp_users.observe.base import Observer
from kfp_users.redaction import redacted
from kfp_users.text import one_line

TOKEN_VARIABLE = "KFP_PROMETHEUS_TOKEN"

_TIMEOUT = 10.0
_MOST_BYTES = 1_000_000


class QueryError(Exception):
    """A query gave no number. The message says why."""


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would take the token along."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


class Prometheus:
    def __init__(self, url: str) -> None:
        try:
            host = parse_host(url)
        except InputError:
            raise QueryError(
                "--prometheus must be a base URL, such as http://prometheus.monitoring:9090, "
                f"with any token in {TOKEN_VARIABLE}"
            ) from None
        self._url = host.url
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise QueryError(f"{TOKEN_VARIABLE} must be one line of ASCII text")
        # By the rule for KFP: urllib alone would send a port-forward's queries, and their token, to a proxy.
        proxy = proxy_for(host, os.environ)
        self._opener = build_opener(
            _NoRedirects, ProxyHandler({host.scheme: os.environ[proxy.variable]} if proxy else {})
        )

    def query(self, promql: str) -> float:
        request = Request(f"{self._url}/api/v1/query?{urlencode({'query': promql, 'timeout': f'{_TIMEOUT:.0f}s'})}")
        if self._token:
            request.add_header("Authorization", f"Bearer {self._token}")
        try:
            try:
                reply = self._opener.open(request, timeout=_TIMEOUT)
            except HTTPError as refusal:
                reply = refusal
            with reply:
                status, body = reply.status, reply.read(_MOST_BYTES)
        except (OSError, HTTPException, ValueError) as error:
            raise QueryError(f"{self._url} can't be reached: {getattr(error, 'reason', error)}") from error
        if status in (401, 403):
            raise QueryError(f"{self._url} answered {status}; put a bearer token in {TOKEN_VARIABLE}")
        if len(body) == _MOST_BYTES:
            raise QueryError("it gives too many series; wrap it in sum() or max()")
        try:
            return _number(msgspec.json.decode(body), self._token)
        except (ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
            raise QueryError(f"{self._url} answered {status}, not as Prometheus does; check --prometheus") from error


class QueryObserver(Observer):
    def start(self) -> None:
        context, queries = self.context, self.context.scenario.observe.queries
        if not queries:
            return
        try:
            if not context.prometheus:
                raise QueryError("name a Prometheus with --prometheus URL")
            server = Prometheus(context.prometheus)
        except (QueryError, InputError) as error:
            context.note("queries", f"The queries ({', '.join(queries)}) are not available: {str(error).rstrip('.')}.")
            return
        for name, promql in queries.items():
            context.repeat(f"The query {name}", partial(self._sample, server, name, promql))

    def _sample(self, server: Prometheus, name: str, promql: str) -> None:
        self.context.record({name: server.query(promql)}, {name: (name, "number")})


def _number(reply: Any, token: str) -> float:
    if reply["status"] != "success":
        raise QueryError(f"Prometheus refused it: {one_line(redacted(str(reply['error']), token))}")
    kind, result = reply["data"]["resultType"], reply["data"]["result"]
    if kind == "vector":
        if not result:
            raise QueryError("it matches no series; check the metric's name and labels")
        if len(result) > 1:
            raise QueryError(f"it gives {len(result)} series; wrap it in sum() or max()")
        result = result[0]["value"]
    elif kind != "scalar":
        raise QueryError(f"it gives a {one_line(str(kind))}, not a number; use a function such as rate()")
    value = float(result[1])
    if not isfinite(value):
        raise QueryError(f"it gives {result[1]}")
    return value
