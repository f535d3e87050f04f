"""Reuses greenlets, because creating one costs more CPU than recording a call."""

from collections.abc import Callable
from typing import Any

import gevent
from gevent.hub import Waiter
from greenlet import greenlet

_IDLE_GREENLETS = 256


class GreenletPool:
    def __init__(self, work: Callable[[Any], None]) -> None:
        self._work = work
        self._hub = gevent.get_hub()
        self._idle: list[Waiter] = []

    def run(self, item: Any) -> None:
        """Call only from gevent's hub. The work starts at once, and this returns when it first has to wait."""
        if self._idle:
            self._idle.pop().switch(item)
        else:
            greenlet(self._serve, self._hub).switch(item)

    def close(self) -> None:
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
