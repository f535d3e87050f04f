"""Requests to stop a test, each more pressing than the last."""

from collections.abc import Callable
from math import inf
from time import monotonic

import gevent
from gevent.event import Event

STOPPED_EARLY = "Stopped before the load began; nothing was measured."


class Stop:
    def __init__(self) -> None:
        # No more arrivals; then no more waiting for calls and runs; then not even cleanup.
        self.asked, self.hurry, self.abandon = Event(), Event(), Event()
        self.asked_at = inf
        self._presses = 0

    def ask(self) -> None:
        self.asked_at = min(self.asked_at, monotonic())
        self.asked.set()

    def press(self, *, draining: bool) -> None:
        """A signal, or the Stop button. Once the load is over, the first press already skips the drain."""
        self._presses += 1
        self.ask()
        if self._presses > 1 or draining:
            self.hurry.set()
        if self._presses > 2:
            self.abandon.set()


def unless(event: Event, work: Callable[[], object], timeout: float | None = None) -> bool:
    """Does the work, and gives True, unless the event or the timeout comes first and kills it."""
    failures: list[Exception] = []

    def guarded() -> None:
        # Passed on by hand, because gevent would print a traceback.
        try:
            work()
        except Exception as failure:
            failures.append(failure)

    greenlet = gevent.spawn(guarded)
    gevent.wait([greenlet, event], timeout, count=1)
    done = bool(greenlet.ready())
    greenlet.kill()
    if failures:
        raise failures[0]
    return done
