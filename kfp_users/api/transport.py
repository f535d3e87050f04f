"""Sends a KFP request with credentials, and turns the reply into an object or a failure."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from math import inf
from time import monotonic
from typing import Generic, Protocol, TypeVar
from urllib.parse import unquote

import gevent
import msgspec

from kfp_users.api.credentials import Credentials
from kfp_users.api.failures import BAD_REPLY, LOGIN_PAGE, UNANSWERED, CallFailed, failure_of, is_html
from kfp_users.api.host import Host, parse_host
from kfp_users.api.http import Reply
from kfp_users.api.objects import Page, Run
from kfp_users.api.pool import Pool, SpreadingPool
from kfp_users.api.route import Route, Waiting

T = TypeVar("T")

# The user is waiting for the preflight's first output, so a long timeout is not retried.
_PREFLIGHT_PATIENCE = 30.0
GRPC_WEB = "application/grpc-web+proto"
# How the message of a failed call to the metadata store begins.
OF_THE_STORE = "metadata store: "


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """Where calls go. Safe to send to workers."""

    url: str
    # Whether this is the host given at start, the only one that gets credentials.
    trusted: bool = True
    insecure: bool = False
    # The embedded simulator, which gets no credentials and is reached without a proxy.
    simulated: bool = False
    # Later kfp-tekton 1.x serves v1beta1 unchanged, but under /apis/v1.
    v1_renamed: bool = False


class Request(msgspec.Struct, Generic[T], gc=False):
    name: str
    method: str
    path: str
    # Raises ValueError, as msgspec does, when the body is not what was asked for.
    decode: Callable[[bytes], T]
    body: bytes = b""
    content_type: str = "application/json"
    # False for a create, which makes a second object when it is sent twice.
    repeatable: bool = True
    # What `path` is relative to, if not the KFP server.
    base: str = ""
    # The kind of request, in an operation that times each kind.
    part: str = ""


class GrpcError(Exception):
    """Its status and message, as they came. gRPC answers HTTP 200 to errors too."""


class Caller(Protocol):
    def __call__(self, request: Request[T]) -> T: ...


class Transport:
    def __init__(self, target: Target, timeout: float, *, spread: bool = False, waiting: Waiting = nullcontext) -> None:
        """`spread` is for the load, which should reach every replica behind a Service."""
        self.target = target
        self.timeout = timeout
        # Whether KFP's healthz has answered here, so that the address is right.
        self.answered = False
        self.host = parse_host(target.url)
        self._new_route = partial(Route, insecure=target.insecure, waiting=waiting)
        self.route = self._new_route(self.host, direct=target.simulated)
        # These may still create something, even after the cleanup.
        self.unanswered_creates = 0
        self._new_pool = SpreadingPool if spread else Pool
        self._pool = self._new_pool(self.route)
        self._other_hosts: dict[str, Pool] = {}
        self.credentials = Credentials(os.environ if target.trusted and not target.simulated else {}, self._pool)
        # However long the pause between scrapes, the connection stays, and so does the replica.
        self._scrapes = Pool(self.route, idle_seconds=inf)
        self._scrapes.headers = self._pool.headers = self._pool.headers + self.credentials.extra_headers

    def fetch(self, method: str, path: str, body: bytes, content_type: str, timeout: float) -> Reply:
        """One attempt. Raises CallFailed unless the status is 2xx."""
        if self.target.v1_renamed and path.startswith("/apis/v1beta1/"):
            path = path.replace("v1beta1", "v1", 1)
        headers = self.credentials.headers()
        if body:
            headers += f"Content-Type: {content_type}\r\n"
        return self._checked(self._pool.request(method, self.host.prefix + path, headers, body, timeout))

    def scrape(self, timeout: float, *, reconnect: bool) -> bytes:
        """The server's /metrics. Behind a Service, only a new connection can reach another replica."""
        if reconnect:
            self._scrapes.close()
        path = f"{self.host.prefix}/metrics"
        return self._checked(self._scrapes.request("GET", path, self.credentials.headers(), b"", timeout)).body

    def _fetch_grpc(self, request: Request[T], timeout: float) -> Reply:
        """Credentials go only to KFP's own host. The store refuses a call without TE, which not every proxy adds."""
        host, origin = _parsed(request.base)
        headers = f"Content-Type: {GRPC_WEB}\r\nX-Grpc-Web: 1\r\nTE: trailers\r\n"
        if origin == _parsed(self.target.url)[1]:
            pool, headers = self._pool, self.credentials.headers() + headers
        elif not (known := self._other_hosts.get(origin)):
            pool = self._other_hosts[origin] = self._new_pool(self._new_route(host))
        else:
            pool = known
        try:
            reply = self._checked(pool.request("POST", host.prefix + request.path, headers, request.body, timeout))
        except CallFailed as failure:
            raise CallFailed(failure.error_class, f"{OF_THE_STORE}{failure.message}", failure.status) from None
        if (status := reply.value(b"grpc-status")) not in ("", "0"):
            raise self._grpc_failure(GrpcError(status, reply.value(b"grpc-message")))
        return reply

    def _grpc_failure(self, error: GrpcError) -> CallFailed:
        status, message = error.args
        said = self.credentials.redact(unquote(message))
        return CallFailed(f"grpc {status if status.isdecimal() else 2}", f"{OF_THE_STORE}{said}")

    def _checked(self, reply: Reply) -> Reply:
        if not 200 <= reply.status < 300:
            failure = failure_of(reply.status, reply.value(b"location"), reply.body, self.credentials.redact)
            reply.discard()
            raise self._noted(failure)
        return reply

    def send(self, request: Request[T], timeout: float | None = None) -> tuple[T, int]:
        """One attempt; gives the decoded reply and its size."""
        try:
            if request.base:
                body = self._fetch_grpc(request, timeout or self.timeout).body
            else:
                body = self.fetch(
                    request.method, request.path, request.body, request.content_type, timeout or self.timeout
                ).body
        except CallFailed as failure:
            self.unanswered_creates += not request.repeatable and failure.error_class in UNANSWERED
            raise
        try:
            return request.decode(body), len(body)
        except GrpcError as error:
            raise self._grpc_failure(error) from None
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            if is_html(body):
                raise self._noted(CallFailed(LOGIN_PAGE, "HTTP 200 with a web page in place of JSON")) from None
            raise CallFailed(BAD_REPLY, self.credentials.redact(str(error))) from None

    def move_to(self, prefix: str) -> None:
        """Another path on the same host, with the same login."""
        self.host = self.host._replace(prefix=prefix)
        self.target = msgspec.structs.replace(self.target, url=self.host.url)

    def close(self) -> None:
        self.credentials.stop_renewing()
        for pool in (self._pool, self._scrapes, *self._other_hosts.values()):
            pool.close()

    def _noted(self, failure: CallFailed) -> CallFailed:
        if failure.session_ended:
            self.credentials.renew()
        return failure


@lru_cache(maxsize=16)
def _parsed(url: str) -> tuple[Host, str]:
    """With its origin. Parsing it for every request would cost as much as sending that."""
    host = parse_host(url)
    return host, host.origin


class UnmeasuredCaller:
    """A caller for work that is not load. It is counted separately, and retries after brief faults."""

    def __init__(self, transport: Transport, counts: Counter[str], purpose: str, attempts: int = 5) -> None:
        self._transport = transport
        self._counts = counts
        self._purpose = purpose
        self._attempts = attempts

    def __call__(self, request: Request[T]) -> T:
        attempt, began = 0, monotonic()
        while True:
            attempt += 1
            self._counts[self._purpose] += 1
            try:
                # A scenario's tight timeout is meant for the load.
                return self._redacted(self._transport.send(request, max(self._transport.timeout, 10.0))[0])
            except CallFailed as failure:
                late = self._purpose == "preflight" and monotonic() - began > _PREFLIGHT_PATIENCE
                if late or attempt >= self._attempts or not self._worth_repeating(request, failure):
                    raise
            gevent.sleep(0.1 * 2**attempt)

    def _redacted(self, reply: T) -> T:
        """A run's state is shown and stored, and the server may have put any text there."""
        for each in reply.items if isinstance(reply, Page) else (reply,):
            if isinstance(each, Run) and not each.ended:
                each.state = self._transport.credentials.redact(each.state)
        return reply

    def _worth_repeating(self, request: Request[T], failure: CallFailed) -> bool:
        if failure.session_ended and (login := self._transport.credentials.renew()) is not None:
            login.join()
            return True
        return failure.transient and (request.repeatable or not failure.may_have_applied)
