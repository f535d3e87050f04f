"""How long the event loop keeps ready work waiting. That time is in a call's latency, and is not the server's."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import monotonic
from typing import Any

import gevent

_INTERVAL = 0.02
# A timer is this late on any machine that has other work.
_USUAL_LATENESS = 0.005


class LoopWatch:
    """A timer that notes how late it fires, so that a call needs no measurement of its own."""

    def __init__(self) -> None:
        # After this moment, the loop is behind.
        self.behind_from = inf
        self._lost = 0.0
        self._timer: Any = None

    def start(self) -> None:
        self._lost = self._lost_so_far()
        self.close()
        self.behind_from = monotonic() + _INTERVAL + _USUAL_LATENESS
        self._timer = gevent.get_hub().loop.timer(_INTERVAL)
        self._timer.start(self.start, update=True)

    @contextmanager
    def charge_wait(self, for_the_server: bool) -> Iterator[None]:
        """Adds the generator's part of a wait for a connection to the current call's delay.

        A handshake takes several turns of the loop. A name's lookup also queues for one of a few threads.
        """
        clock = self._lost_so_far if for_the_server else monotonic
        call, before = getattr(gevent.getcurrent(), "kfp_call", None), clock()
        try:
            yield
        finally:
            if call is not None and call.measuring:
                call.waited += clock() - before

    def close(self) -> None:
        self.behind_from = inf
        if self._timer is not None:
            self._timer.close()
            self._timer = None

    def _lost_so_far(self) -> float:
        return self._lost + max(0.0, monotonic() - self.behind_from)
