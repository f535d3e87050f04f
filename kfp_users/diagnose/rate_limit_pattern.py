"""The pattern that CLIENTQPS leaves in the calls that it delays.

Once its burst is spent, the API server's Kubernetes client lets one call through every 1/CLIENTQPS seconds exactly.
Creates that waited for it therefore end a whole number of these intervals apart, whenever they were due. A slow
database or a busy machine delays calls as much, but leaves no such pattern.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import comb
from typing import NamedTuple

from kfp_users.results.model import RunRecord

# Shorter intervals aren't looked for: they drown in the work that follows the wait, and a CPU limit has one of 100 ms.
_SHORTEST_INTERVAL = 0.2
_TOLERANCE = 0.02
# The accepted odds of seeing the pattern where there is none.
_FALSE_POSITIVES = 1e-3


class Pattern(NamedTuple):
    gaps: int
    in_step: int


def find_pattern(runs: Sequence[RunRecord], qps: float) -> Pattern | None:
    """If these runs' create calls ended in step with the limit too often for chance."""
    if (interval := 1 / qps) < _SHORTEST_INTERVAL:
        return None
    gaps = _telling_gaps(runs, interval)
    # Calls that end together were let go by a lock, not one by one.
    multiples = Counter(round(gap / interval) for gap in gaps if _offset(gap, interval) <= _TOLERANCE < abs(gap))
    in_step = multiples.total()
    # Any other delay, a CPU limit's too, puts as many gaps halfway between two multiples as on one.
    halfway = sum(_offset(gap, interval) >= interval / 2 - _TOLERANCE for gap in gaps)
    if in_step <= len(gaps) / 3 or _odds(in_step, in_step + halfway) > _FALSE_POSITIVES:
        return None
    # Any steady queue repeats one gap, which may happen to be a multiple.
    return Pattern(len(gaps), in_step) if max(multiples.values()) <= 0.8 * in_step else None


def _telling_gaps(runs: Sequence[RunRecord], interval: float) -> list[float]:
    """Between the ends of successive creates that both waited, unless they were due in step anyway."""
    calls = sorted((run.start, run.submit_s) for run in runs if run.submit_s is not None)
    waited = min((took for _, took in calls), default=0.0) + _TOLERANCE
    return [
        (next_due + next_took) - (due + took)
        for (due, took), (next_due, next_took) in pairwise(calls)
        if min(took, next_took) > waited and _offset(next_due - due, interval) >= interval / 4
    ]


def _offset(gap: float, interval: float) -> float:
    return abs(gap - round(gap / interval) * interval)


def _odds(heads: int, tosses: int) -> float:
    """Of at least so many heads from a fair coin."""
    return sum(comb(tosses, count) for count in range(heads, tosses + 1)) / (1 << tosses)
