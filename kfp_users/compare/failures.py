"""The verdict on a failure rate."""

from math import isfinite

from kfp_users.compare import statistics
from kfp_users.compare.model import CONFIDENCE, Effect, Row
from kfp_users.compare.samples import Samples
from kfp_users.compare.statistics import Risk, add_up
from kfp_users.results.judge import TOLERATED

_NEGLIGIBLE = 0.001
_ONE_SIDE = (1 - CONFIDENCE) / 2
_FEWEST_IF_ALL_FAIL = 3

# How many failed, of how many.
Count = tuple[int, int]


def count(side: list[Samples]) -> Count:
    return add_up([pair for test in side for pair in test.failures])


def judge(row: Row, a: list[Samples], b: list[Samples], risk: Risk, effect: Effect) -> None:
    if row.baseline is None or row.candidate is None or not all(test.failures for test in a + b):
        row.enough_samples, row.note = False, "needs 1 sample per test"
        return
    before, after, change = count(a), count(b), row.candidate - row.baseline
    row.allowed = max(effect.share * row.baseline, TOLERATED)
    row.at_least, row.at_most = statistics.failure_difference(before, after, 1 - CONFIDENCE)
    worse = better = False
    if before[0] or after[0]:
        interval = statistics.failure_ratio([t.failures for t in a], [t.failures for t in b], risk)
        row.ratio, row.low, row.high = (round(each, 4) if isfinite(each) else None for each in interval)
        worse = interval.low > 1 and interval.ratio >= 1 + effect.share and change > _NEGLIGIBLE
        better = interval.high < 1 and interval.ratio <= 1 / (1 + effect.share) and -change > _NEGLIGIBLE

    if worse or _began_to_fail(before, after):
        row.verdict = "slower"
        if not worse:
            # That interval counts an outage as one event, and so did not decide.
            row.low = row.high = None
    elif better:
        row.verdict = "faster"
    elif row.at_most <= row.allowed or _no_sign_of_more(before, after):
        row.verdict = "unchanged"


def _began_to_fail(before: Count, after: Count) -> bool:
    """One outage says little about a rate. But where the baseline did its job and the candidate didn't, it counts."""
    if before[0] > TOLERATED * before[1] or after[0] <= TOLERATED * after[1]:
        return False
    return after[0] == after[1] >= _FEWEST_IF_ALL_FAIL or statistics.chance_of_as_many(before, after) <= _ONE_SIDE


def _no_sign_of_more(before: Count, after: Count) -> bool:
    """It takes 300 calls to rule out 1%, which rare operations never reach. So one that did its job passes, with at
    most one failure more than the baseline's rate gives, and `at_most` says what its samples rule out."""
    return after[0] <= min(TOLERATED * after[1], before[0] / before[1] * after[1] + 1)
