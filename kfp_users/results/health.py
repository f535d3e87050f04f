"""Signs of trouble that no expectation covers: a saturated generator, or a failing server."""

from collections import deque
from collections.abc import Mapping

from kfp_users import text
from kfp_users.errors import NO_MEMORY
from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import TOLERATED
from kfp_users.results.model import Generator
from kfp_users.results.tally import NO_FILES, NO_MASTER, TOO_LATE, CallTally
from kfp_users.scenario.model import Abort

# A generator is saturated when more than 1% of its calls start _VERY_LATE, or more than half start _LATE.
_VERY_LATE, _LATE = 0.25, 0.05
# Fewer late calls can come from one brief pause of the machine.
_ENOUGH_LATE = 10
# Drops that are the generator's fault. They make the test invalid, where others would fail it and blame the server.
_OWN_DROPS = {
    TOO_LATE: "it fell too far behind its schedule",
    NO_FILES: "it reached its limit of open files (ulimit -n)",
    NO_MASTER: "the Locust master stopped responding",
}
_FROZEN = "it was frozen"
_STALL, _WHOLE_CORE = 0.5, 0.9
_ENOUGH_FAILURES = 5


def saturation(lateness: Histogram, calls: Mapping[str, CallTally]) -> str | None:
    """Why the generator did not keep up, if it didn't. A slow server doesn't make calls start late."""
    for limit, allowed in ((_VERY_LATE, 0.01), (_LATE, 0.5)):
        late = lateness.count_above(limit)
        if late >= _ENOUGH_LATE and late > allowed * lateness.count:
            return f"{text.percent(late / lateness.count)} of calls started more than {text.duration(limit)} late"
    for name, tally in calls.items():
        for reason, why in _OWN_DROPS.items():
            if (skipped := tally.drops.get(reason, 0)) > TOLERATED * tally.scheduled:
                return f"{skipped:,} of {text.plural(tally.scheduled, 'call')} of {name} were not sent, since {why}"
        if (unread := tally.errors.get(NO_MEMORY, 0)) > TOLERATED * tally.scheduled:
            return f"it had no memory for the replies to {unread:,} of {text.plural(tally.scheduled, 'call')} of {name}"
    return None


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
        return f"The load generator stalled: a call started {text.duration(late.max / 1000)} late"
    # It can begin every call in time, and still be slow to finish handshakes and to read replies.
    if (cpu := max((worker.peak_cpu or 0.0 for worker in generator.workers), default=0.0)) >= _WHOLE_CORE:
        return f"The load generator was short of CPU: one process used {text.percent(cpu)} of a core"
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
