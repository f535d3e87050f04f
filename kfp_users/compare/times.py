"""The verdict on a median or a tail."""

from math import exp, isfinite
from statistics import fmean

from kfp_users import text
from kfp_users.compare import statistics
from kfp_users.compare.model import CONFIDENCE, Effect, Figure, Obstacle, Row
from kfp_users.compare.samples import Samples
from kfp_users.compare.statistics import FEWEST_FOR_A_SPREAD, Estimate, Risk

# A run's end is seen by polling once a second, so equal runs can be measured a whole second apart.
RUN_FLOOR_S = 1.5
# A call's tail is several times its median, and moves that much more.
TAIL_FLOORS = 5
# The tail is a twentieth of the samples.
FEWEST_FOR_A_TAIL = 100
# A pass needs every figure to pass, so its bounds need no correction for their number.
_ONE_BOUND = Risk(1 - CONFIDENCE, 1 - CONFIDENCE)
_NO_DRIFT = 0.5


def value(side: list[Samples], figure: Figure) -> float | None:
    found = _estimates(side, figure)
    if not found:
        return None
    # What the clock read as zero is shown as zero, though a ratio has to count it as something.
    return 0.0 if all(test.is_zero(figure) for test in side if test.times) else exp(fmean(e.value for e in found))


def allowed(row: Row, whole: float, effect: Effect) -> float:
    """The minimum effect in seconds. `whole` is the baseline's figure; for a part of a run, that of the whole run."""
    floor = effect.seconds * (TAIL_FLOORS if row.figure == "tail" else 1)
    return max(effect.share * whole, floor, RUN_FLOOR_S if row.is_run else 0.0)


def judge(row: Row, a: list[Samples], b: list[Samples], risk: Risk) -> None:
    """`row.allowed` is set. `risk` is corrected for the number of figures, any of which could raise a false alarm."""
    before, after = _estimates(a, row.figure), _estimates(b, row.figure)
    fewest = min(test.count for test in a + b)
    needed = FEWEST_FOR_A_TAIL if row.figure == "tail" else 1
    if fewest < needed:
        row.enough_samples, row.note = False, f"needs {text.plural(needed, 'sample')} per test"
        row.obstacle = "missing" if not fewest and max(test.count for test in a + b) >= FEWEST_FOR_A_SPREAD else None
        return
    if not all(isfinite(each.variance) for each in before + after):
        row.enough_samples, row.note = False, "samples too close in time"
        return

    interval = statistics.time_ratio(before, after, risk)
    if row.baseline and row.candidate:
        row.ratio, row.low, row.high = (round(each, 4) for each in interval)
    least, most = statistics.time_difference(before, after, _ONE_BOUND)
    # A machine that was busier on one side must not be taken for the server.
    own = fmean(test.own_delay(row.figure) for test in b) - fmean(test.own_delay(row.figure) for test in a)
    row.at_least, row.at_most = round(least - max(own, 0), 6), round(most - min(own, 0), 6)
    margin, resolution = row.allowed or 0.0, max(test.resolution_s for test in a + b)
    certain = fewest >= FEWEST_FOR_A_SPREAD and (interval.low > 1 or interval.high < 1)
    certain = certain and statistics.apart(before, after)

    if certain and row.at_least > max(margin, resolution):
        row.verdict = "slower"
    elif certain and -row.at_most > max(margin, resolution):
        row.verdict = "faster"
    elif row.at_most <= margin:
        row.verdict = "unchanged"
    elif certain and row.at_least > margin:
        row.note, row.obstacle = f"within the resolution of {text.duration(resolution)}", "resolution"
    elif most <= margin or (certain and least > margin):
        row.note, row.obstacle = "the load generator's own delay may explain it", "generator"
    else:
        row.obstacle = _drift(before, after, margin)
    if fewest < FEWEST_FOR_A_SPREAD and not row.note:
        row.note = f"under {FEWEST_FOR_A_SPREAD} samples, taken to vary widely"


def _drift(before: list[Estimate], after: list[Estimate], margin: float) -> Obstacle | None:
    """Whether only the spread between repeats keeps it open."""
    if len(before) + len(after) == 2:
        return None
    least, most = statistics.time_difference(before, after, _ONE_BOUND._replace(drift=_NO_DRIFT))
    return "drift" if most <= margin or least > margin else None


def _estimates(side: list[Samples], figure: Figure) -> list[Estimate]:
    return [test.estimate(figure) for test in side if test.times]
