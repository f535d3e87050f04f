"""Sends a KFP request with credentials, and turns the reply into an object or a failure."""

import os
from collections import Counter
from collections.abc import Callable
from time import monotonic
from typing import Generic, Protocol, TypeVar

import gevent
import msgspec

from kfp_users.api.credentials import Credentials
from kfp_users.api.failures import BAD_REPLY, LOGIN_PAGE, UNANSWERED, CallFailed, failure_of, is_html
from kfp_users.api.host import parse_host
from kfp_users.api.http import Pool, Reply
from kfp_users.api.route import Route

T = TypeVar("T")

# Someone is waiting for the preflight's first word, so it doesn't sit through a long timeout twice.
_PREFLIGHT_PATIENCE = 30.0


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


class Caller(Protocol):
    def __call__(self, request: Request[T]) -> T: ...


class Transport:
    def __init__(self, target: Target, timeout: float) -> None:
        self.target = target
        self.timeout = timeout
        # Whether KFP's healthz has answered here, so that the address is right.
        self.answered = False
        self.host = parse_host(target.url)
        self.route = Route(self.host, insecure=target.insecure, direct=target.simulated)
        # These may yet make something, even after the cleanup.
        self.unanswered_creates = 0
        self._pool = Pool(self.route)
        self.credentials = Credentials(os.environ if target.trusted and not target.simulated else {}, self._pool)

    def fetch(self, method: str, path: str, body: bytes, content_type: str, timeout: float) -> Reply:
        """One attempt. Raises CallFailed unless the status is 2xx."""
        if self.target.v1_renamed and path.startswith("/apis/v1beta1/"):
            path = path.replace("v1beta1", "v1", 1)
        headers = self.credentials.headers()
        if body:
            headers += f"Content-Type: {content_type}\r\n"
        reply = self._pool.request(method, self.host.prefix + path, headers, body, timeout)
        if not 200 <= reply.status < 300:
            # Redacted before it is cut to length, so that no half of a secret stays.
            text = self.credentials.redact(reply.body[:100_000].decode(errors="replace"))
            location = self.credentials.redact(reply.value(b"location"))
            raise self._noted(failure_of(reply.status, location, text.encode()))
        return reply

    def send(self, request: Request[T], timeout: float | None = None) -> tuple[T, int]:
        """One attempt; gives the decoded reply and its size."""
        try:
            body = self.fetch(
                request.method, request.path, request.body, request.content_type, timeout or self.timeout
            ).body
        except CallFailed as failure:
            self.unanswered_creates += not request.repeatable and failure.error_class in UNANSWERED
            raise
        try:
            return request.decode(body), len(body)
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
        self._pool.close()

    def _noted(self, failure: CallFailed) -> CallFailed:
        if failure.session_ended:
            self.credentials.renew()
        return failure


class Errand:
    """A caller for work that is not load. It is counted apart, and rides out brief faults."""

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
                return self._transport.send(request, max(self._transport.timeout, 10.0))[0]
            except CallFailed as failure:
                late = self._purpose == "preflight" and monotonic() - began > _PREFLIGHT_PATIENCE
                if late or attempt >= self._attempts or not self._worth_repeating(request, failure):
                    raise
            gevent.sleep(0.1 * 2**attempt)

    def _worth_repeating(self, request: Request[T], failure: CallFailed) -> bool:
        if failure.session_ended and (login := self._transport.credentials.renew()) is not None:
            login.join()
            return True
        return failure.transient and (request.repeatable or not failure.may_have_applied)
