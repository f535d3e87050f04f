"""Starts each call when it is due, whether or not earlier calls have ended."""

from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Any

import gevent

from kfp_users.schedule.arrivals import Arrival, Arrivals

# Between batches of overdue arrivals, the event loop gets to answer the master.
_BATCH = 200


class Pacer:
    """Runs as a timer in gevent's hub, which saves a greenlet switch on every wake-up."""

    def __init__(self, arrivals: Arrivals, dispatch: Callable[[Arrival], None]) -> None:
        self._arrivals = arrivals
        self._dispatch = dispatch
        self._loop = gevent.get_hub().loop
        self._timer: Any = None
        self._zero = 0.0
        self._until = inf

    def resume(self, zero: float) -> None:
        """Call after each change to the arrivals."""
        self._zero = zero
        self._set_timer()

    def stop_at(self, at: float) -> None:
        """What was due by then is still dispatched."""
        self._until = min(self._until, at)

    @property
    def done(self) -> bool:
        return self._arrivals.next_due > self._until

    def _tick(self) -> None:
        for arrival in self._arrivals.take(min(monotonic() - self._zero, self._until), _BATCH):
            self._dispatch(arrival)
        self._set_timer()

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.close()
            self._timer = None
        due = self._arrivals.next_due
        if due <= self._until and due < inf:
            self._timer = self._loop.timer(max(0.0, self._zero + due - monotonic()))
            self._timer.start(self._tick, update=True)
