"""Ratios with confidence intervals, for samples that are correlated in time and tests that differ between repeats.

Neighbouring calls share the server's mood, so they are not independent evidence. The unit of evidence here is a
block, a stretch of the test, and above it a whole test. Nothing is drawn at random.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from math import atan, cos, exp, inf, log, pi, sin, sqrt, tan
from statistics import fmean
from typing import NamedTuple

from kfp_users.results.histogram import Histogram, bucket_value

TAIL_SHARE = 0.05
_BUCKET = log(bucket_value(1) / bucket_value(0))
# Ten blocks give a rough estimate of their own correlation; beyond this it would mostly be noise.
_MOST_CORRELATION = 0.6

# Pairs of (logarithm of a value, count), from the smallest value up.
Counts = list[tuple[float, int]]
Statistic = Callable[[Counts], float]


class Estimate(NamedTuple):
    """The logarithm of one test's figure, and its variance with that many degrees of freedom."""

    value: float
    variance: float
    freedom: int


class Interval(NamedTuple):
    ratio: float
    low: float
    high: float


class Risk(NamedTuple):
    """The chance allowed for missing on one side: through sampling, and through drift between tests."""

    sampling: float
    drift: float


def _quantile(counts: Counts, share: float) -> float:
    rank = share * sum(count for _, count in counts)
    for value, count in counts:
        if count and rank <= count:
            # Spread over its bucket, or leaving out a block would often not move the median at all.
            return value + (rank / count - 0.5) * _BUCKET
        rank -= count
    return counts[-1][0]


def median(counts: Counts) -> float:
    return _quantile(counts, 0.5)


def tail(counts: Counts) -> float:
    """The mean of the slowest 5%. Unlike p95 it sees a slow 5%, and unlike p99 it doesn't hang on a few samples."""
    wanted = left = TAIL_SHARE * sum(count for _, count in counts)
    total = 0.0
    for value, count in reversed(counts):
        total += value * min(count, left)
        left -= count
        if left <= 0:
            break
    return total / wanted


def estimate(blocks: Sequence[Histogram], statistic: Statistic, zero: float) -> Estimate:
    """A jackknife: how far the figure moves when each block is left out. Zero has no logarithm and counts as `zero`."""
    whole = Histogram()
    for block in blocks:
        whole.merge(block)
    rows = sorted((log(bucket_value(i) or zero), i, count) for i, count in whole.buckets.items())
    counts = [(value, count) for value, _, count in rows]
    if len(blocks) < 2:
        return Estimate(statistic(counts), inf, 0)
    without = [statistic([(value, n - block.buckets.get(i, 0)) for value, i, n in rows]) for block in blocks]
    centre = fmean(without)
    moves = [value - centre for value in without]
    variance = sum(move**2 for move in moves) * (len(blocks) - 1) / len(blocks) * _persistence(moves)
    if statistic is median:
        # With few samples the jackknife of a median can be far too sure; independent samples are the best case.
        step = 0.5 / sqrt(whole.count)
        variance = max(variance, ((_quantile(counts, 0.5 + step) - _quantile(counts, 0.5 - step)) / 2) ** 2)
    return Estimate(statistic(counts), variance, len(blocks) - 1)


def _persistence(moves: Sequence[float]) -> float:
    """The factor by which a variance grows when each block resembles the one before."""
    squares = sum(move**2 for move in moves)
    correlation = sum(a * b for a, b in pairwise(moves)) / squares if squares > 1e-18 else 0.0
    correlation = min(max(correlation, 0.0), _MOST_CORRELATION)
    return (1 + correlation) / (1 - correlation)


def time_ratio(baseline: Sequence[Estimate], candidate: Sequence[Estimate], risk: Risk) -> Interval:
    """Each side is the geometric mean of its tests."""
    sides = (baseline, candidate)
    means = [fmean(test.value for test in side) for side in sides]
    shares = [(test.variance / len(side) ** 2, test.freedom) for side in sides for test in side]
    sampling = sum(variance for variance, _ in shares)
    reach = 0.0
    if sampling > 1e-18:
        # Welch and Satterthwaite's degrees of freedom.
        freedom = int(1e-9 + sampling**2 / sum(variance**2 / df for variance, df in shares))
        reach = t_quantile(risk.sampling, freedom) * sqrt(sampling)
    if repeats := len(baseline) + len(candidate) - 2:
        squares = sum((test.value - mean) ** 2 for side, mean in zip(sides, means, strict=True) for test in side)
        explained = sum((len(side) - 1) * fmean(test.variance for test in side) for side in sides)
        drift = max(squares - explained, 0.0) / repeats * (1 / len(baseline) + 1 / len(candidate))
        # One degree of freedom would give an interval so wide that a single repeat hid any change.
        reach = sqrt(reach**2 + t_quantile(risk.drift, max(repeats, 2)) ** 2 * drift)
    change = means[1] - means[0]
    reach = min(reach, 100.0)
    return Interval(exp(change), exp(change - reach), exp(change + reach))


# The (failed, tried) of each block of one test.
Failures = Sequence[tuple[int, int]]


def add_up(pairs: Failures) -> tuple[int, int]:
    return sum(failed for failed, _ in pairs), sum(tried for _, tried in pairs)


def failure_ratio(baseline: Sequence[Failures], candidate: Sequence[Failures], risk: Risk) -> Interval:
    """Wilson's interval for the candidate's share of all failures, which holds when one side has none.

    Failures that come in bursts, or in some repeats only, count as fewer. At least one call must have failed.
    """
    sides = (baseline, candidate)
    by_test = [[add_up(test) for test in side] for side in sides]
    (failed_a, tried_a), (failed_b, tried_b) = (add_up(side) for side in by_test)
    failing = [test for side in sides for test in side if add_up(test)[0]]
    freedom = max(1, sum(len(test) - 1 for test in failing))
    width = t_quantile(risk.sampling, freedom) ** 2 * max(1.0, sum(map(_chi_square, failing)) / freedom)
    if repeats := len(baseline) + len(candidate) - 2:
        width = max(width, t_quantile(risk.drift, max(repeats, 2)) ** 2 * sum(map(_chi_square, by_test)) / repeats)
    failures = failed_a + failed_b
    share, slack = failed_b / failures, width / failures
    reach = sqrt(slack * share * (1 - share) + slack**2 / 4)
    low, high = ((share + slack / 2 + sign * reach) / (1 + slack) for sign in (-1, 1))

    def ratio(share: float) -> float:
        return max(share, 0.0) / (1 - share) * tried_a / tried_b if share < 1 - 1e-12 else inf

    return Interval(ratio(share), ratio(low), ratio(high))


def _chi_square(pairs: Failures) -> float:
    """How unevenly the failures are spread. Independent ones give about one for each pair but the first."""
    failed, tried = add_up(pairs)
    if failed in (0, tried):
        return 0.0
    rate = failed / tried
    return sum((count - size * rate) ** 2 / (size * rate * (1 - rate)) for count, size in pairs if size)


@cache
def t_quantile(risk: float, freedom: int) -> float:
    """The value that Student's t exceeds with the chance `risk`. SciPy would be a large dependency for this alone."""
    low, high = 0.0, atan(1e12)
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - 2 * risk else (low, angle)
    return sqrt(freedom) * tan(low)


def _t_within(angle: float, freedom: int) -> float:
    """The chance that |t| is under sqrt(freedom) * tan(angle), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    term, total = cos(angle) ** odd, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + sin(angle) * total) * 2 / pi if odd else sin(angle) * total
