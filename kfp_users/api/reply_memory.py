"""Bounds the memory that unfinished replies hold, over all the connections of a process."""

from typing import Protocol

# With the copy that decoding makes of the largest reply, this fits a worker pod's default of 512 Mi.
TOTAL_BYTES = 200_000_000


class Discardable(Protocol):
    def discard(self) -> None: ...


class ReplyMemory:
    """Discards the largest reply when there is no room, so that polling and cleanup go on beside a load of huge ones.

    Making replies wait for room instead would add our delay to the server's latency.
    """

    def __init__(self) -> None:
        self._held: dict[Discardable, int] = {}
        self._total = 0

    def add(self, reply: Discardable, count: int) -> None:
        self._held[reply] = self._held.get(reply, 0) + count
        self._total += count
        if self._total > TOTAL_BYTES:
            largest = max(self._held, key=self._held.__getitem__)
            self.release(largest)
            largest.discard()

    def release(self, reply: Discardable) -> None:
        self._total -= self._held.pop(reply, 0)
