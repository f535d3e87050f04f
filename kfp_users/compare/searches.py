"""Comparing capacity searches, whose trials differ from test to test."""

from collections.abc import Sequence
from math import inf, isclose
from statistics import fmean
from typing import Literal

from msgspec import Struct

from kfp_users import text
from kfp_users.compare.samples import Key, Samples, samples
from kfp_users.questions.capacity.figure import capacity_of, is_search
from kfp_users.results.model import Result, StageResult

# A search ends when its failing rate is within this share of its sustained one.
RESOLUTION = 0.25
# Rates are stored rounded.
_ROUNDING = 1.001


class Bounds(Struct):
    """One side's capacity lies between these, in calls a second of all operations together."""

    # The mean of its tests; 0 for one that sustained no rate.
    sustained: float
    # The highest of its tests; None if one of them reached no limit.
    failing: float | None
    # As shown to people.
    load: str


class CapacityChange(Struct, kw_only=True):
    verdict: Literal["slower", "faster", "unchanged", "inconclusive"]
    baseline: Bounds
    candidate: Bounds
    # Candidate over baseline, so below 1 is worse.
    ratio: float | None
    resolution: float = RESOLUTION


def capacity_change(baseline: Sequence[Result], candidate: Sequence[Result], min_effect: float) -> CapacityChange:
    a, b = _bounds(baseline), _bounds(candidate)
    ratio = round(b.sustained / a.sustained, 4) if a.sustained else None
    change = CapacityChange(verdict="inconclusive", baseline=a, candidate=b, ratio=ratio)
    most = (1 + max(RESOLUTION, min_effect)) * _ROUNDING

    def is_below(low: Bounds, high: Bounds) -> bool:
        return (low.failing or inf) <= high.sustained * _ROUNDING and low.sustained * most < high.sustained

    if is_below(b, a) or is_below(a, b):
        change.verdict = "slower" if is_below(b, a) else "faster"
    elif ratio and 1 / most <= ratio <= most and all((s.failing or inf) <= s.sustained * most**2 for s in (a, b)):
        change.verdict = "unchanged"
    return change


def _bounds(results: Sequence[Result]) -> Bounds:
    found = [capacity_of(result) for result in results]
    failing = [
        next((each.figures["failing_rate"] for each in result.findings if "failing_rate" in each.figures), inf)
        for result in results
    ]
    loads = [
        f"{'at least ' if each.failing_stage is None else ''}{each.load}" if each else "no sustained rate"
        for each in found
    ]
    sustained = fmean(each.rate if each else 0.0 for each in found)
    return Bounds(sustained, None if inf in failing else max(failing), text.one_line(" or ".join(dict.fromkeys(loads))))


def same_stage(model: Result, index: int, result: Result) -> int | None:
    """The stage of `result` that is to be compared with that stage of `model`.

    Of searches, only trials at one rate that both sustained: times under overload depend on how long it lasted."""
    if not is_search(model):
        return index if index < max(len(result.stages), 1) else None
    alike = (at for at, stage in enumerate(result.stages) if _sustained_alike(model.stages[index], stage))
    return next(alike, None)


def _sustained_alike(a: StageResult, b: StageResult) -> bool:
    sustained = all(stage.verdict == "passed" and not stage.probe for stage in (a, b))
    return sustained and isclose(a.scale, b.scale, rel_tol=0.01) and a.operations.keys() == b.operations.keys()


def samples_as_in(model: Result, result: Result) -> dict[Key, Samples]:
    """With a search's trials numbered as those of the same rate in `model`, and without the others."""
    if not is_search(model):
        return samples(result)
    numbers = {same_stage(model, index, result): index for index in range(len(model.stages))}
    return {k._replace(stage=numbers[k.stage]): found for k, found in samples(result).items() if k.stage in numbers}
