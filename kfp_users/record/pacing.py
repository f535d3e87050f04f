"""Sends one request at a time, rests between them, and gives up on a slow server."""

from collections.abc import Callable
from typing import Any, TypeVar

from kfp_users import text
from kfp_users.api.failures import UNANSWERED, CallFailed
from kfp_users.api.transport import Request
from kfp_users.clock import Clock

T = TypeVar("T")
# Takes a request and its timeout, and gives the decoded reply and its size.
Send = Callable[[Request[Any], float], tuple[Any, int]]

SLOW = 2.0
_TIMEOUT = 20.0
_MOST_IN_A_ROW = 3
# A multi-user API server authorizes five calls a second by default, for all its users together.
_MULTI_USER_GAP = 0.5


class ServerStruggles(Exception):
    """No more requests are sent. The message says why."""


class OutOfTime(Exception):
    """The present part of the work has used its share of the time limit."""


class PacedCaller:
    def __init__(self, send: Send, clock: Clock, time_limit: float, *, multi_user: bool) -> None:
        self._send = send
        self._clock = clock
        self._time_limit = time_limit
        self._gap = _MULTI_USER_GAP if multi_user else 0.0
        self._began = self._free_at = clock.monotonic()
        self._deadline = self._began + time_limit
        self._bad_in_a_row = 0
        self._gave_up = ""
        self.before_request: Callable[[], None] = lambda: None
        self.requests = 0
        self.received = 0
        self.last_seconds = 0.0
        self.last_size = 0

    @property
    def elapsed(self) -> float:
        return self._clock.monotonic() - self._began

    def allow(self, share: float) -> None:
        """Requests are sent until this share of the time limit has passed."""
        self._deadline = self._began + share * self._time_limit

    def pause(self, seconds: float) -> None:
        """Before the next request."""
        self._free_at = max(self._free_at, self._clock.monotonic() + seconds)

    def __call__(self, request: Request[T]) -> T:
        if request.method != "GET":
            raise ValueError(f"record only reads, and {request.name} is a {request.method}")
        while True:
            if self._gave_up:
                raise ServerStruggles(self._gave_up)
            if max(self._free_at, self._clock.monotonic()) > self._deadline:
                raise OutOfTime
            self.before_request()
            self._clock.sleep(max(0.0, self._free_at - self._clock.monotonic()))
            sent = self._clock.monotonic()
            self.requests += 1
            try:
                reply: T
                reply, self.last_size = self._send(request, _TIMEOUT)
            except CallFailed as failure:
                again = failure.transient and request.repeatable
                self._rest(sent, SLOW if again else 0.0)
                if not again:
                    raise
                # The database goes on with a query that timed out, so a second one would add to it.
                if failure.error_class in UNANSWERED:
                    self._gave_up = f"a request got no answer ({failure})"
                else:
                    self._count_bad(f"the last failed ({failure})")
                continue
            self._rest(sent, 0.0)
            self.received += self.last_size
            if self.last_seconds > SLOW:
                self._count_bad(f"the last took {text.duration(self.last_seconds)}")
            else:
                self._bad_in_a_row = 0
            return reply

    def _rest(self, sent: float, least: float) -> None:
        """For as long as the request took, so that the server works for us half of the time at most."""
        now = self._clock.monotonic()
        self.last_seconds = now - sent
        self._free_at = max(now + max(self.last_seconds, least), sent + self._gap)

    def _count_bad(self, last: str) -> None:
        self._bad_in_a_row += 1
        if self._bad_in_a_row >= _MOST_IN_A_ROW:
            self._gave_up = f"{_MOST_IN_A_ROW} requests in a row failed or took over {text.duration(SLOW)}; {last}"
