"""Signs of trouble that no expectation covers: a generator that stood still, or a failing server."""

from collections import deque

from kfp_users import text
from kfp_users.results.model import Generator
from kfp_users.scenario.model import Abort

_FROZEN = "it was frozen"
_STALL = 0.5
_ENOUGH_FAILURES = 5


def freeze(seconds: float) -> str | None:
    """The saturation of a stage in which the master stood still for that long."""
    return f"{_FROZEN} for {text.duration(seconds)}, and that time is in its figures" if seconds else None


def remedy(saturation: str) -> str:
    if saturation.startswith(_FROZEN):
        return "Run the test again, on a machine that stays awake and has idle CPU."
    return "Add workers (--processes N), or lower the rates."


def strain(generator: Generator) -> str | None:
    """A sign of trouble that falls short of saturation."""
    if generator.saturated:
        return None
    if (late := generator.lateness_ms) and late.max >= _STALL * 1000:
        return f"The load generator stalled: it delayed a call by {text.duration(late.max / 1000)}"
    return None


class FailureWatch:
    """Tells when most calls have been failing for long enough to abort."""

    def __init__(self, rule: Abort) -> None:
        self._rule = rule
        self._recent: deque[tuple[float, int, int]] = deque()
        self._failing_since: float | None = None
        self._failures = 0

    def add(self, now: float, ok: int, failed: int) -> bool:
        if not ok + failed:
            return False
        self._recent.append((now, ok, failed))
        while self._recent[0][0] < now - max(1.0, self._rule.after / 3):
            self._recent.popleft()
        failures = sum(entry[2] for entry in self._recent)
        if failures <= self._rule.failed * (failures + sum(entry[1] for entry in self._recent)):
            self._failing_since, self._failures = None, 0
            return False
        if self._failing_since is None:
            self._failing_since = now
        self._failures += failed
        return failed > 0 and now - self._failing_since >= self._rule.after and self._failures >= _ENOUGH_FAILURES
