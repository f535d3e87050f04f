"""The mark that KFP's default CLIENTQPS leaves on the calls that it delays.

Once its burst is spent, the API server's Kubernetes client lets one call through every 200 ms exactly. Creates that
waited for it therefore end a whole number of beats apart, whenever they were due. A slow database or a starved machine
delays calls as much, but keeps no such time.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import comb
from typing import NamedTuple

from kfp_users.results.model import RunRecord

# Faster beats aren't looked for: they drown in the work that follows the wait, and a CPU limit has one of 100 ms.
BEAT = 0.2
_TOLERANCE = 0.02
# The accepted odds of seeing a beat where there is none.
_DOUBT = 1e-3


class Beat(NamedTuple):
    gaps: int
    on_beat: int
    halfway: int


def find_beat(runs: Sequence[RunRecord]) -> Beat | None:
    """The beat on which these runs' create calls ended, if they kept it too well for chance."""
    gaps = _telling_gaps(runs)
    # Calls that end together were let go by a lock, not one by one.
    beats = Counter(round(gap / BEAT) for gap in gaps if _off_beat(gap) <= _TOLERANCE < abs(gap))
    on_beat = beats.total()
    # Any other delay, a CPU limit's too, puts as many gaps halfway between two beats as on one.
    halfway = sum(_off_beat(gap) >= BEAT / 2 - _TOLERANCE for gap in gaps)
    if on_beat <= len(gaps) / 3 or _odds(on_beat, on_beat + halfway) > _DOUBT:
        return None
    # Any steady queue repeats one gap, which may happen to be a whole number of beats.
    return Beat(len(gaps), on_beat, halfway) if max(beats.values()) <= 0.8 * on_beat else None


def _telling_gaps(runs: Sequence[RunRecord]) -> list[float]:
    """Between the ends of successive creates that both waited, unless they were due on the beat anyway."""
    calls = sorted((run.start, run.submit_s) for run in runs if run.submit_s is not None)
    waited = min((took for _, took in calls), default=0.0) + _TOLERANCE
    return [
        (next_due + next_took) - (due + took)
        for (due, took), (next_due, next_took) in pairwise(calls)
        if min(took, next_took) > waited and _off_beat(next_due - due) >= BEAT / 4
    ]


def _off_beat(gap: float) -> float:
    return abs(gap - round(gap / BEAT) * BEAT)


def _odds(heads: int, tosses: int) -> float:
    """Of at least so many heads from a fair coin."""
    return sum(comb(tosses, count) for count in range(heads, tosses + 1)) / (1 << tosses)
