"""Comparing capacity searches, whose trials differ from test to test."""

from collections.abc import Sequence
from math import inf, isclose, log
from statistics import fmean
from typing import Literal, NamedTuple

from msgspec import Struct

from kfp_users import text
from kfp_users.compare.samples import Key, Samples, pooled, samples
from kfp_users.questions.capacity.figure import capacity_of, is_search, search_figures
from kfp_users.results.model import Result, StageResult

# A search ends when its failing rate is within this share of its sustained one.
RESOLUTION = 0.15
# Rates are stored rounded.
_ROUNDING = 1.001
# Two searches of one server often choose rates that far apart.
_SAME_RATE = log(1.08)
# Above this share of a failing rate, queues make times vary widely from trial to trial.
_NEAR_LIMIT = 0.7


class Bounds(Struct):
    """One side's capacity lies between these, in calls a second of all operations together."""

    # The mean of its tests; 0 for one that sustained no rate.
    sustained: float
    # The mean of its tests; None if one of them confirmed no limit.
    failing: float | None
    # As shown to people.
    load: str


class CapacityChange(Struct, kw_only=True):
    verdict: Literal["slower", "faster", "unchanged", "inconclusive"] = "inconclusive"
    baseline: Bounds
    candidate: Bounds
    # Candidate over baseline, so below 1 is worse: of the sustained rates, and the lowest that the ranges allow.
    ratio: float | None = None
    lowest_ratio: float | None = None
    # False if a search set an operation aside. The rates then count different calls.
    same_operations: bool = True
    resolution: float = RESOLUTION


def capacity_change(baseline: Sequence[Result], candidate: Sequence[Result], min_effect: float) -> CapacityChange:
    a, b = _bounds(baseline), _bounds(candidate)
    change = CapacityChange(baseline=a, candidate=b)
    best = [
        (result, result.stages[found.stage]) for result in (*baseline, *candidate) if (found := capacity_of(result))
    ]
    if not all(_same_operations(*best[0], *other) for other in best[1:]):
        change.same_operations = False
        return change
    change.ratio = round(b.sustained / a.sustained, 4) if a.sustained else None
    change.lowest_ratio = round(b.sustained / a.failing, 4) if a.failing else None

    def is_below(low: Bounds, high: Bounds) -> bool:
        return (low.failing or inf) * (1 + min_effect) <= high.sustained * _ROUNDING

    if is_below(b, a) or is_below(a, b):
        change.verdict = "slower" if is_below(b, a) else "faster"
    elif a.failing and b.sustained:
        # Two ranges that only touch must pass: the true capacity may lie where they do.
        if a.failing <= b.sustained * (1 + RESOLUTION) * (1 + max(RESOLUTION, min_effect)) * _ROUNDING:
            change.verdict = "unchanged"
    elif a.sustained and not a.failing and not b.failing and a.sustained <= b.sustained * (1 + min_effect):
        change.verdict = "unchanged"
    return change


def _failing_rate(result: Result) -> float:
    """A search that was told not to confirm its limit has only the one that it met."""
    figures = search_figures(result)
    return figures.get("failing_rate") or figures.get("failed_once_rate") or inf


def _sustained_rate(result: Result) -> float:
    """An unconfirmed count of ends is as uncertain downwards as upwards."""
    found, counted = capacity_of(result), search_figures(result).get("counted_rate", 0.0)
    return max(found.rate, counted**2 / _failing_rate(result)) if found else 0.0


def _bounds(results: Sequence[Result]) -> Bounds:
    found = [capacity_of(result) for result in results]
    failing = [_failing_rate(result) for result in results]
    loads = [
        f"{'at least ' if limit == inf else ''}{each.load}" if each else "no sustained rate"
        for each, limit in zip(found, failing, strict=True)
    ]
    sustained = fmean(map(_sustained_rate, results))
    load = text.one_line(" or ".join(dict.fromkeys(loads)))
    return Bounds(sustained, None if inf in failing else fmean(failing), load)


def _same_operations(a: Result, one: StageResult, b: Result, other: StageResult) -> bool:
    """A short trial may lack a rare operation by chance. A search that set one aside has failed."""
    return one.operations.keys() == other.operations.keys() or a.verdict == b.verdict == "passed"


class SharedRate(NamedTuple):
    # For each test, its trials at about that rate.
    trials: list[list[int]]
    # Whether every test sustained it. Under overload, times depend on how long that lasted.
    sustained: bool
    near_limit: bool


def shared_rates(results: Sequence[Result]) -> list[SharedRate]:
    """The rates that every search tried: the sustained ones first, each kind from the highest down, and last the
    probe with which each began."""
    found = []
    free = [_trials_by_rate(result) for result in results]
    for sustained in (True, False):
        usable = [
            [trials for trials in groups if not sustained or result.stages[trials[0]].verdict == "passed"]
            for result, groups in zip(results, free, strict=True)
        ]
        for ours in sorted(usable[0], key=lambda trials: _distance_to_others(results, usable, trials)):
            stage = results[0].stages[ours[0]]
            chosen = [_nearest(results[0], stage, *each) for each in zip(results, usable, strict=True)]
            if all(chosen):
                near = any(_is_near_limit(r, r.stages[each[0]]) for r, each in zip(results, chosen, strict=True))
                found.append(SharedRate(chosen, sustained, near))
                for trials, *lists in zip(chosen, free, usable, strict=True):
                    for groups in lists:
                        groups.remove(trials)
    found.sort(key=lambda each: (not each.sustained, -results[0].stages[each.trials[0][0]].scale))
    if all(result.stages[0].probe for result in results):
        found.append(SharedRate([[0] for _ in results], sustained=False, near_limit=False))
    return found


def _trials_by_rate(result: Result) -> list[list[int]]:
    """Repeated trials go together, if they had the same outcome."""
    groups: list[list[int]] = []
    for index, stage in enumerate(result.stages):
        steady = not (stage.probe or stage.burst or stage.rising or stage.overloaded_at)
        if not steady or stage.verdict == "invalid" or stage.scale <= 0:
            continue
        for group in groups:
            first = result.stages[group[0]]
            same = first.verdict == stage.verdict and _same_operations(result, first, result, stage)
            if same and isclose(first.scale, stage.scale, rel_tol=0.01):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _distance(one: StageResult, other: StageResult) -> float:
    return abs(log(one.scale / other.scale))


def _distance_to_others(results: Sequence[Result], usable: list[list[list[int]]], ours: list[int]) -> float:
    """The closest matches are made first, so that a neighbouring rate doesn't take an exact one's partner."""
    stage = results[0].stages[ours[0]]
    return max(
        min((_distance(stage, result.stages[trials[0]]) for trials in groups), default=inf)
        for result, groups in zip(results, usable, strict=True)
    )


def _nearest(model: Result, stage: StageResult, result: Result, groups: list[list[int]]) -> list[int]:
    near = [
        (_distance(stage, other), trials)
        for trials in groups
        if _distance(stage, other := result.stages[trials[0]]) <= _SAME_RATE
        and _same_operations(model, stage, result, other)
    ]
    return min(near)[1] if near else []


def _is_near_limit(result: Result, stage: StageResult) -> bool:
    return (stage.target_rate or 0.0) > _NEAR_LIMIT * _failing_rate(result)


def aligned_samples(results: Sequence[Result]) -> list[dict[Key, Samples]]:
    """Each test's samples. Of searches, only those at shared rates, numbered as the first search's trials."""
    if not is_search(results[0]):
        return [samples(result) for result in results]
    measured = [samples(result, probes=True) for result in results]
    aligned: list[dict[Key, Samples]] = [{} for _ in results]
    for shared in shared_rates(results):
        for own, trials, found in zip(measured, shared.trials, aligned, strict=True):
            for key in dict.fromkeys(key._replace(stage=shared.trials[0][0]) for key in own if key.stage in trials):
                found[key] = pooled([own[at] for trial in trials if (at := key._replace(stage=trial)) in own])
    return aligned
