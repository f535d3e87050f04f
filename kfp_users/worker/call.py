"""One call of an operation, from its due time to its end."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from gevent import get_hub

from kfp_users.api.failures import CallFailed
from kfp_users.api.session import Session
from kfp_users.api.transport import Request, UnmeasuredCaller
from kfp_users.provision.fixtures import Fixture
from kfp_users.results.tally import SETUP_FAILED
from kfp_users.scenario.model import Load
from kfp_users.schedule.timetable import Segment

T = TypeVar("T")


class Dropped(Exception):
    """The call is dropped before it sends a measured request. The argument is the reason."""


class Call:
    """Also the Caller that sends the operation's requests. Its times come from `monotonic()`."""

    __slots__ = (
        *("_unmeasured", "_session", "due", "load", "name", "number", "reply_bytes", "requests", "second", "segment"),
        *("sent", "fixture", "waited", "starting", "parts", "_turn", "_yielded"),
    )

    def __init__(
        self,
        session: Session,
        name: str,
        load: Load | None,
        fixture: Fixture,
        segment: Segment,
        number: int,
        due: float,
        second: int,
    ) -> None:
        self._session = session
        self.name = name
        self.load = load
        self.fixture = fixture
        self.segment = segment
        self.number = number
        self.due = due
        self.second = second
        self.sent: float | None = None
        # How long the generator delayed it: before it began, while it connected, and before its reply was read.
        self.waited = 0.0
        self.requests = self.reply_bytes = 0
        # The kind and the seconds of each request that has a `part`.
        self.parts: list[tuple[str, float]] = []
        # True from when its operation starts until that first waits for anything.
        self.starting = False
        self._unmeasured = self._yielded = False
        # After unmeasured work, a callback that the hub runs as soon as the operation waits again.
        self._turn: Any = None

    @property
    def did_nothing(self) -> bool:
        """It sent no measured request, and didn't wait for a client of its own either."""
        if self.sent is not None or self._yielded:
            return False
        return self.starting if self._turn is None else bool(self._turn.pending)

    @property
    def measuring(self) -> bool:
        return not self._unmeasured

    def __call__(self, request: Request[T]) -> T:
        if self._unmeasured:
            return UnmeasuredCaller(self._session.transport, self._session.counts, "setup", attempts=1)(request)
        began = monotonic()
        if self.sent is None:
            self.sent = began
        self.requests += 1
        reply, size = self._session.transport.send(request)
        self.reply_bytes += size
        if request.part:
            self.parts.append((request.part, monotonic() - began))
        return reply

    @contextmanager
    def unmeasured(self) -> Iterator[None]:
        if self._unmeasured:
            yield
            return
        began, self._unmeasured, self._yielded = monotonic(), True, not self.did_nothing
        try:
            yield
        except CallFailed as failure:
            if self.sent is None:
                raise Dropped(f"{SETUP_FAILED}: {failure.error_class}") from None
            raise
        finally:
            self._unmeasured = False
            self._turn = get_hub().loop.run_callback(bool)
            spent = monotonic() - began
            self.due += spent
            if self.sent is not None:
                self.sent += spent
