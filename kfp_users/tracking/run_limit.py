"""The limit on active runs. It is kept on the master, so it is exact for any number of workers."""

from collections import deque
from math import inf

from gevent.event import AsyncResult

from kfp_users.clock import Clock


class RunLimit:
    def __init__(self, slots: int, clock: Clock) -> None:
        self._clock = clock
        self._slots = slots
        self._waiting: deque[tuple[int, AsyncResult]] = deque()
        self._closed = False
        self.taken = 0
        # How many more runs the test may start in all.
        self.left = inf
        self.last_release = self._clock.monotonic()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def acquire(self, slots: int = 1, *, wait: bool = False) -> bool:
        """Takes slots, first come first served. False when too few are free, or the limit is closed during the wait."""
        free = not self._waiting and self.taken + slots <= self._slots
        if slots > self.left:
            self.left = 0
            return False
        if not free and (not wait or self._closed):
            return False
        self.left -= slots
        if free:
            self.taken += slots
            return True
        turn = AsyncResult()
        self._waiting.append((slots, turn))
        return bool(turn.get())

    def force(self) -> None:
        """Counts a run that exists even if no slot was free."""
        self.taken += 1

    def release(self, slots: int = 1) -> None:
        self.taken -= slots
        self.last_release = self._clock.monotonic()
        while self._waiting and self.taken + self._waiting[0][0] <= self._slots:
            slots, turn = self._waiting.popleft()
            self.taken += slots
            turn.set(True)

    def close(self) -> None:
        """Refuses everyone who is waiting for a slot, and every later wait."""
        self._closed = True
        while self._waiting:
            self._waiting.popleft()[1].set(False)
