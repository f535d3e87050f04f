"""Starts each call when it is due, whatever became of the calls before it."""

from collections.abc import Callable
from math import inf
from time import monotonic
from typing import Any

import gevent
from gevent.hub import Waiter
from greenlet import greenlet

from kfp_users.schedule.arrivals import Arrival, Arrivals

# Between batches of overdue arrivals, the event loop gets to answer the master.
_BATCH = 200
_IDLE_GREENLETS = 256


class Pacer:
    """Runs as a timer in gevent's hub, which spares a greenlet switch on every wake-up."""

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


class Crew:
    """Greenlets that are used again, because making one costs more than a call's own bookkeeping."""

    def __init__(self, work: Callable[[Any], None]) -> None:
        self._work = work
        self._hub = gevent.get_hub()
        self._idle: list[Waiter] = []

    def give(self, item: Any) -> None:
        """Only from the hub. The work begins at once, and this returns when it first has to wait."""
        if self._idle:
            self._idle.pop().switch(item)
        else:
            greenlet(self._serve, self._hub).switch(item)

    def dismiss(self) -> None:
        while self._idle:
            self._hub.loop.run_callback(self._idle.pop().switch, None)

    def _serve(self, item: Any) -> None:
        waiter = Waiter()
        while item is not None:
            self._work(item)
            if len(self._idle) >= _IDLE_GREENLETS:
                return
            waiter.clear()
            self._idle.append(waiter)
            item = waiter.get()
