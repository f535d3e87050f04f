"""Requests to stop a test. Each further request skips more of its ending."""

from collections.abc import Callable
from math import inf

import gevent
from gevent.event import Event

from kfp_users.clock import SYSTEM_CLOCK, Clock

STOPPED_EARLY = "Stopped before the load began; nothing was measured."


class Stop:
    def __init__(self, clock: Clock) -> None:
        # Start no more calls.
        self.requested = Event()
        # Don't wait for the calls and runs in progress.
        self.skip_drain = Event()
        self.skip_cleanup = Event()
        self.requested_at = inf
        self._clock = clock
        self._presses = 0

    @property
    def pressed(self) -> bool:
        """Whether a person stopped it, and not a load shape or a rule."""
        return self._presses > 0

    def ask(self) -> None:
        self.requested_at = min(self.requested_at, self._clock.monotonic())
        self.requested.set()

    def press(self, *, draining: bool) -> None:
        """A signal, or the Stop button. Once the load is over, the first press already skips the drain."""
        self._presses += 1
        self.ask()
        if self._presses > 1 or draining:
            self.skip_drain.set()
        if self._presses > 2:
            self.skip_cleanup.set()


def unless(event: Event, work: Callable[[], object], timeout: float | None = None, clock: Clock = SYSTEM_CLOCK) -> bool:
    """Does the work and returns True, unless the event or the timeout comes first and kills it."""
    failures: list[Exception] = []
    over = Event()

    def guarded() -> None:
        # Passed on by hand, because gevent would print a traceback.
        try:
            work()
        except Exception as failure:
            failures.append(failure)

    def wake(_: object) -> None:
        over.set()

    greenlet = gevent.spawn(guarded)
    greenlet.rawlink(wake)
    event.rawlink(wake)
    try:
        clock.wait(over, timeout)
    finally:
        event.unlink(wake)
    done = bool(greenlet.ready())
    greenlet.kill()
    if failures:
        raise failures[0]
    return done
