"""How evenly runs arrived. No clock and no I/O."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import ceil, sqrt
from statistics import fmean, pstdev, pvariance
from typing import NamedTuple

from kfp_users.record.period import Period

BURST_SECONDS = 10
_FEWEST_RUNS, _RUNS_PER_BIN, _FEWEST_BINS = 8, 4, 20
# For random arrivals, both the variance of counts and the deviation of gaps equal their mean. For even ones they are 0.
_EVEN = 0.3


class Burst(NamedTuple):
    # Beyond those that the mean rate brings in that time.
    runs: int
    # Seconds into the window.
    at: int


class Burstiness(NamedTuple):
    # None when there are too few runs to tell.
    even: bool | None
    busiest_minute: int
    # The largest, if chance doesn't explain it.
    burst: Burst | None


def burstiness_of(created: Sequence[int], window: Period) -> Burstiness:
    """`created` is the time of every run of the window, in order."""
    rate = len(created) / window.seconds
    count, start = _most_within(created, BURST_SECONDS)
    expected = rate * BURST_SECONDS
    burst = Burst(count - round(expected), start - window.start) if count > expected + 5 * sqrt(expected) + 4 else None
    return Burstiness(not burst and _is_even(created, window), _most_within(created, 60)[0], burst)


def _most_within(created: Sequence[int], seconds: int) -> tuple[int, int]:
    return max((bisect_left(created, start + seconds) - place, start) for place, start in enumerate(created))


def _is_even(created: Sequence[int], window: Period) -> bool | None:
    """Times are whole seconds, which blurs short gaps. But a few counts are often alike by chance."""
    if len(created) < _FEWEST_RUNS:
        return None
    width = ceil(_RUNS_PER_BIN * window.seconds / len(created))
    if window.seconds // width < _FEWEST_BINS:
        gaps = [later - earlier for earlier, later in pairwise([*created, created[0] + window.seconds])]
        return pstdev(gaps) < _EVEN * fmean(gaps)
    found = Counter((moment - window.start) // width for moment in created)
    counts = [found[place] for place in range(window.seconds // width)]
    return pvariance(counts) < _EVEN * fmean(counts)
