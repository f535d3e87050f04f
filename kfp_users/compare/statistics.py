"""Ratios with confidence intervals, for samples that are correlated in time and tests that differ between repeats.

Neighbouring calls share the server's mood, so they are not independent evidence. The unit of evidence here is a
block, a stretch of the test, and above it a whole test. Nothing is drawn at random.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from math import atan, cos, exp, inf, lgamma, log, pi, sin, sqrt, tan
from statistics import NormalDist, fmean
from typing import NamedTuple

from kfp_users.results.histogram import Histogram, bucket_value

TAIL_SHARE = 0.05
_BUCKET = log(bucket_value(1) / bucket_value(0))
# Ten blocks give a rough estimate of their own correlation; beyond this it would mostly be noise.
_MOST_CORRELATION = 0.6
_FEWEST_BLOCKS = 4
FEWEST_FOR_A_SPREAD = 5
# Fewer samples are taken to vary by a factor of two, as calls do on a machine that is also starting pods.
_WIDE_SPREAD = log(2)
# More degrees of freedom would hardly narrow an interval.
_MOST_FREEDOM = 30
# Times with one peak are seldom that much closer to their median on one side.
_LOPSIDED = 0.3

# Pairs of (logarithm of a value, count), from the smallest value up.
Counts = list[tuple[float, int]]
Statistic = Callable[[Counts], float]


class Estimate(NamedTuple):
    """The logarithm of one test's figure, and its variance with that many degrees of freedom."""

    value: float
    variance: float
    freedom: int
    # Of a median: the samples that lie two standard errors below and above it, by rank.
    ranks: tuple[float, float] | None = None
    # Its samples are few and far apart in time, so the ranks alone bound it.
    sparse: bool = False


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
    variance, freedom = inf, 0
    # Blocks of one sample each can't show a correlation, and a burst has no stretches of time to tell apart.
    if _FEWEST_BLOCKS <= len(blocks) < whole.count:
        without = [statistic([(value, n - block.buckets.get(i, 0)) for value, i, n in rows]) for block in blocks]
        centre = fmean(without)
        moves = [value - centre for value in without]
        variance = sum(move**2 for move in moves) * (len(blocks) - 1) / len(blocks) * _persistence(moves)
        freedom = len(blocks) - 1
    if statistic is not median:
        return Estimate(statistic(counts), variance, freedom)

    # With few samples the jackknife of a median can be far too sure; independent samples are the best case.
    step = 0.5 / sqrt(whole.count)
    independent = ((_quantile(counts, 0.5 + step) - _quantile(counts, 0.5 - step)) / 2) ** 2
    if whole.count < FEWEST_FOR_A_SPREAD:
        return Estimate(median(counts), max(independent, _WIDE_SPREAD**2 / whole.count), _MOST_FREEDOM)
    if freedom:
        variance = max(variance, independent)
    else:
        variance, freedom = independent, min(whole.count - 1, _MOST_FREEDOM)
    ranks = _quantile(counts, max(0.5 - 2 * step, 0.0)), _quantile(counts, min(0.5 + 2 * step, 1.0))
    return Estimate(median(counts), variance, freedom, ranks, sparse=whole.count == len(blocks))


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


def time_difference(baseline: Sequence[Estimate], candidate: Sequence[Estimate], risk: Risk) -> tuple[float, float]:
    """The fewest and the most seconds that the candidate can have added: those that, added to the baseline, put one
    end of the ratio's interval at 1."""
    return -_most_added(candidate, baseline, risk), _most_added(baseline, candidate, risk)


def _most_added(before: Sequence[Estimate], after: Sequence[Estimate], risk: Risk) -> float:
    high = 1000 * exp(max(test.value for test in (*before, *after)))
    low = -high
    if all(test.sparse for test in (*before, *after)):
        # An interval on the logarithm can reach far beyond every one of a few samples.
        highest = max(test.ranks[1] for test in after if test.ranks)
        high = exp(highest) - exp(min(test.ranks[0] for test in before if test.ranks))
    before = [_downwards(test) for test in before]
    for _ in range(32):
        seconds = (low + high) / 2
        interval = time_ratio(_plus(before, max(seconds, 0.0)), _plus(after, max(-seconds, 0.0)), risk)
        low, high = (seconds, high) if interval.high > 1 else (low, seconds)
    return high


def _downwards(test: Estimate) -> Estimate:
    """How much lower a median may be. On the lower of two peaks, nearly all its uncertainty is upwards."""
    if not test.ranks:
        return test
    share = 2 * max(test.value - test.ranks[0], _BUCKET) / max(test.ranks[1] - test.ranks[0], _BUCKET)
    return test._replace(variance=test.variance * share**2) if share < _LOPSIDED else test


def _plus(side: Sequence[Estimate], seconds: float) -> list[Estimate]:
    shares = [exp(test.value) / (exp(test.value) + seconds) for test in side]
    return [Estimate(t.value - log(s), t.variance * s**2, t.freedom) for t, s in zip(side, shares, strict=True)]


def apart(baseline: Sequence[Estimate], candidate: Sequence[Estimate]) -> bool:
    """False if the medians' ranges of ranks overlap. Where times have two peaks, as runs that wait for Argo's next
    round do, a median can jump from one to the other and still look precise."""
    ends = []
    for side in (baseline, candidate):
        known = [test.ranks for test in side if test.ranks]
        if not known:
            return True
        ends.append((fmean(low for low, _ in known), fmean(high for _, high in known)))
    return ends[0][1] < ends[1][0] or ends[1][1] < ends[0][0]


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


def failure_difference(baseline: tuple[int, int], candidate: tuple[int, int], risk: float) -> tuple[float, float]:
    """The bounds of the candidate's rate minus the baseline's, by Newcombe's method. Each side is (failed, tried)."""
    (a, below_a, above_a), (b, below_b, above_b) = (_rate(*side, risk) for side in (baseline, candidate))
    return round(b - a - sqrt(below_b**2 + above_a**2), 6), round(b - a + sqrt(above_b**2 + below_a**2), 6)


def _rate(failed: int, tried: int, risk: float) -> tuple[float, float, float]:
    """A failure rate, and how far below and above it the true one may be: by Wilson, but exactly where none failed."""
    if not failed:
        return 0.0, 0.0, most_if_none_failed(tried, risk)
    rate, slack = failed / tried, NormalDist().inv_cdf(risk) ** 2 / tried
    centre = (rate + slack / 2) / (1 + slack)
    reach = sqrt(slack * rate * (1 - rate) + slack**2 / 4) / (1 + slack)
    return rate, rate - centre + reach, centre + reach - rate


def most_if_none_failed(tried: int, risk: float) -> float:
    return 1 - exp(log(risk) / tried)


def chance_of_as_many(baseline: tuple[int, int], candidate: tuple[int, int]) -> float:
    """Fisher's exact test: the chance that so many of all failures fall to the candidate, if the sides are alike."""

    def ways(of: int, chosen: int) -> float:
        return lgamma(of + 1) - lgamma(chosen + 1) - lgamma(of - chosen + 1)

    failed = baseline[0] + candidate[0]
    every = ways(baseline[1] + candidate[1], failed)
    counts = range(candidate[0], min(failed, candidate[1]) + 1)
    return sum(exp(ways(candidate[1], count) + ways(baseline[1], failed - count) - every) for count in counts)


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
