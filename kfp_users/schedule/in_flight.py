"""The limit on calls in flight, shared so that one slow operation can't starve the others."""


class InFlight:
    """A quarter of the places are kept for the lines of `load`, in equal parts. Any line may use the others."""

    def __init__(self, lines: int) -> None:
        self._counts = [0] * lines
        self._kept = self._shared = self._borrowed = 0

    def resize(self, limit: int, seat: int, workers: int) -> None:
        """Takes one worker's part of the limit. Every line keeps at least one place."""
        places, lines = len(range(seat, limit, workers)), len(self._counts)
        self._kept = max(1, places // (4 * lines))
        self._shared = max(0, places - self._kept * lines)
        self._borrowed = sum(max(0, count - self._kept) for count in self._counts)

    def enter(self, line: int) -> bool:
        if self._counts[line] >= self._kept:
            if self._borrowed >= self._shared:
                return False
            self._borrowed += 1
        self._counts[line] += 1
        return True

    def leave(self, line: int) -> None:
        self._counts[line] -= 1
        if self._counts[line] >= self._kept:
            self._borrowed -= 1
