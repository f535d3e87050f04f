"""The cap on active runs. It lives on the master, so it is exact for any number of workers."""

from collections import deque
from time import monotonic

from gevent.event import AsyncResult


class Gate:
    def __init__(self, places: int) -> None:
        self._places = places
        self._waiting: deque[tuple[int, AsyncResult]] = deque()
        self._closed = False
        self.taken = 0
        self.last_release = monotonic()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def enter(self, places: int = 1, *, wait: bool = False) -> bool:
        """Takes places, first come first served. False when there are none, or the wait is called off."""
        if not self._waiting and self.taken + places <= self._places:
            self.taken += places
            return True
        if not wait or self._closed:
            return False
        turn = AsyncResult()
        self._waiting.append((places, turn))
        return bool(turn.get())

    def force(self) -> None:
        """Counts a run that exists whether or not there was room."""
        self.taken += 1

    def release(self, places: int = 1) -> None:
        self.taken -= places
        self.last_release = monotonic()
        while self._waiting and self.taken + self._waiting[0][0] <= self._places:
            places, turn = self._waiting.popleft()
            self.taken += places
            turn.set(True)

    def turn_away(self, *, for_good: bool = False) -> None:
        """Calls off every wait."""
        self._closed |= for_good
        while self._waiting:
            self._waiting.popleft()[1].set(False)
