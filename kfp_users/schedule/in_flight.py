"""The limit on calls in flight, shared so that one slow operation can't starve the others."""

from collections.abc import Sequence


class InFlight:
    """A quarter of the slots are reserved for the lines of `load`, in equal parts. Any line may use the others."""

    def __init__(self, lines: int) -> None:
        self._counts = [0] * lines
        self._caps: Sequence[int | None] = [None] * lines
        self._reserved = self._shared = self._borrowed = 0

    def resize(self, limit: int, seat: int, workers: int, caps: Sequence[int | None] = ()) -> None:
        """Takes one worker's part of the limit, and of each line's own. Every line keeps at least one slot."""
        self._caps = [cap and max(1, len(range(seat, cap, workers))) for cap in caps] or self._caps
        slots, lines = len(range(seat, limit, workers)), len(self._counts)
        self._reserved = max(1, slots // (4 * lines))
        self._shared = max(0, slots - self._reserved * lines)
        self._borrowed = sum(max(0, count - self._reserved) for count in self._counts)

    def at_own_cap(self, line: int) -> bool:
        cap = self._caps[line]
        return cap is not None and self._counts[line] >= cap

    def enter(self, line: int) -> bool:
        if self._counts[line] >= self._reserved:
            if self._borrowed >= self._shared:
                return False
            self._borrowed += 1
        self._counts[line] += 1
        return True

    def leave(self, line: int) -> None:
        self._counts[line] -= 1
        if self._counts[line] >= self._reserved:
            self._borrowed -= 1
