"""How many times as long the tests must be for an inconclusive figure to get a verdict.

An interval narrows with the square root of the samples. Drift between tests, and the generator's delay, don't narrow.
"""

from collections.abc import Sequence
from math import ceil, log, sqrt
from typing import Literal

from kfp_users.compare import statistics
from kfp_users.compare.statistics import Estimate, Interval, Risk

# Why no length would settle a figure.
Obstacle = Literal["burst", "drift", "generator", "resolution", "min effect"]

# The longer tests' ratio will itself be off by chance, and its whole interval must still fit. A short test also
# shows too little of how the server's speed wanders.
_ROOM = 2.0
# Ten blocks on each side.
_FREEDOM = 18
_NO_DRIFT = 0.5


def for_times(
    baseline: Sequence[Estimate], candidate: Sequence[Estimate], risk: Risk, min_effect: float, delay: float
) -> float | Obstacle:
    """`delay` is the share of the figure that the generator's lateness may explain."""
    whole = statistics.time_ratio(baseline, candidate, risk)
    sampling = _reach(statistics.time_ratio(baseline, candidate, risk._replace(drift=_NO_DRIFT)))
    certain, effect = max(log(whole.low), -log(whole.high), 0.0), log(1 + min_effect)
    if certain > delay and abs(log(whole.ratio)) >= effect:
        # A plain change, which lacks only the fewest samples.
        return 0.0
    margin = effect - certain - delay
    spare = margin**2 - (_reach(whole) ** 2 - sampling**2)
    if margin <= 0:
        return "generator" if delay and effect else "min effect"
    return (_ROOM * sampling) ** 2 / spare if spare > 0 else "drift"


def for_failures(failures: int, risk: Risk, min_effect: float) -> float | Obstacle:
    """The logarithm of a ratio of two counts that are alike has a variance of 4 over their sum."""
    reach = statistics.t_quantile(risk.sampling, _FREEDOM) * sqrt(4 / failures)
    return (_ROOM * reach / log(1 + min_effect)) ** 2 if min_effect else "min effect"


def rounded_up(seconds: float) -> float:
    """To a length that looks like the estimate that it is."""
    step = 60 if seconds <= 600 else 300 if seconds <= 3600 else 1800 if seconds <= 6 * 3600 else 3600
    return float(ceil(seconds / step) * step)


def _reach(interval: Interval) -> float:
    return log(interval.high / interval.ratio)
