"""How many times as long the tests must be for an open figure to get a verdict."""

from math import ceil, inf

from kfp_users.compare.model import Row
from kfp_users.compare.statistics import FEWEST_FOR_A_SPREAD
from kfp_users.compare.times import FEWEST_FOR_A_TAIL

# The longer tests' difference will itself be off by chance, and its bound must still fit. A short test also shows too
# little of how the server's speed wanders.
_ROOM = 2.5
_LEAST_LONGER = 2.0
# Nobody waits longer than both of these for a figure, and an estimate that far out is a guess.
_MOST_LONGER, _LONGEST_S = 4.0, 7200.0


def times_longer(row: Row, fewest_samples: int) -> float:
    """Bounds narrow with the square root of the samples."""
    needed = FEWEST_FOR_A_TAIL if row.figure == "tail" else 2 * FEWEST_FOR_A_SPREAD
    factor = max(needed / max(fewest_samples, 1), _LEAST_LONGER)
    few = row.figure != "failure rate" and fewest_samples < FEWEST_FOR_A_SPREAD
    if few or row.at_least is None or row.at_most is None or row.allowed is None:
        return factor
    change = (row.candidate or 0) - (row.baseline or 0)
    # A change beyond the minimum effect is to be confirmed. Any other is taken to be the smallest that fits.
    gap = change - row.allowed if change > row.allowed else row.allowed - max(row.at_least, 0)
    return max(factor, (_ROOM * (row.at_most - row.at_least) / 2 / gap) ** 2) if gap > 0 else inf


def is_practical(factor: float, measured_s: float) -> bool:
    return factor <= _MOST_LONGER or factor * measured_s <= _LONGEST_S


def rounded_up(seconds: float) -> float:
    """To a length that looks like the estimate that it is."""
    step = 60 if seconds <= 600 else 300 if seconds <= 3600 else 1800 if seconds <= 6 * 3600 else 3600
    return float(ceil(seconds / step) * step)
