"""How evenly runs arrived, and where they were denser than chance explains. No clock and no I/O."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil, log
from statistics import fmean, pstdev, pvariance
from typing import NamedTuple

from kfp_users.record.period import Period

# What lasts longer is a rate.
LONGEST_BURST = 120
_FEWEST_RUNS, _RUNS_PER_BIN, _FEWEST_BINS = 8, 4, 20
# For random arrivals, both the variance of counts and the deviation of gaps equal their mean. For even ones they are 0.
_EVEN = 0.3
# A dense part has this many runs, at this many times the rate of the rest, and this log-likelihood ratio.
_FEWEST_DENSE, _DENSER, _SURE = 5, 3, 13
_MOST_EDGES = 150


class Burstiness(NamedTuple):
    # None when there are too few runs to tell.
    even: bool | None
    busiest_minute: int


class Dense(NamedTuple):
    # From its first run to its last.
    period: Period
    runs: int


def burstiness_of(created: Sequence[int], window: Period) -> Burstiness:
    """`created` is the time of every run of the window, in order."""
    in_a_minute = (bisect_left(created, start + 60) - place for place, start in enumerate(created))
    return Burstiness(_is_even(created, window), max(in_a_minute, default=0))


def densest(created: Sequence[int], window: Period) -> Dense | None:
    """The part that is least likely if runs came at one rate throughout. None if chance explains every part."""
    total, best, found = len(created), float(_SURE), None
    for period, runs in _parts(created):
        share, rest = period.seconds / window.seconds, total - runs
        if runs < _FEWEST_DENSE or share >= 1 or runs / share < _DENSER * rest / (1 - share):
            continue
        score = runs * log(runs / total / share) + (rest * log(rest / total / (1 - share)) if rest else 0.0)
        if score > best:
            best, found = score, Dense(period, runs)
    return found


def _parts(created: Sequence[int]) -> Iterator[tuple[Period, int]]:
    """Every short one, and long ones between a sample of the runs."""
    moments = sorted(set(created))
    before = [*(bisect_left(created, moment) for moment in moments), len(created)]
    edges = sorted({*range(0, len(moments), len(moments) // _MOST_EDGES + 1), len(moments) - 1}) if moments else []
    pairs = [(first, last) for place, first in enumerate(edges) for last in edges[place:]]
    for first, moment in enumerate(moments):
        pairs += [(first, last) for last in range(first, bisect_left(moments, moment + LONGEST_BURST))]
    for first, last in pairs:
        yield Period(moments[first], moments[last] + 1), before[last + 1] - before[first]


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
