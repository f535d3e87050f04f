"""The decisions of a search: what its trials have shown, and what to try next. No clock and no I/O.

Every rate here is a scale, a factor on the scenario's load."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import hypot, inf, log, sqrt
from statistics import fmean
from typing import Literal, NamedTuple

# The search ends when the upper end is at most this many times the lower.
NARROW, _AIM = 1.15, 1.14
_ROUGH = 1.5
# Arrivals are tried this far below a throughput. An upper end is at least the second factor above one.
_BELOW, _ABOVE = 1.06, 1.03
# In standard errors of the throughput. A capacity that is too high does more harm than a limit that is too low.
_SURE_BELOW, _SURE_ABOVE = 3.5, 2.0
# The lower end may be this much above the rate at which runs ended.
_SLACK = 1.01
# A rate whose trial passed is not told apart from one this close.
_SAME = 1.02
_MOST_RISING = 5
_MOST_FAILURES_WITHOUT_A_PASS = 6

# Single calls, which show whether the server is well; arrivals at one rate; and as many runs as the server takes.
Kind = Literal["check", "steady", "rising"]


class Outcome(NamedTuple):
    kind: Kind
    stage: int
    scale: float
    passed: bool
    # The rate at which its runs ended. Of a rising trial, a ceiling if it has an `error`, and otherwise a guess.
    ended: float | None = None
    # The standard error of that ceiling, as a share of it.
    error: float | None = None
    # The load generator gave out, and not the server.
    ours: bool = False
    # The rate at which its runs ended at the very least, if nothing failed but that they queued.
    surely: float | None = None
    # Nothing failed but a call or run or two.
    stray: bool = False
    # Runs queued, whatever else went wrong.
    runs_grew: bool = False
    # Calls suffered too. Such a server may end fewer runs behind a queue than it would without one.
    strained: bool = False
    # Its own first run showed that the server was well before it.
    began_well: bool = False


class Range(NamedTuple):
    lower: float | None = None
    # The trial that passed at that rate, or a little above it.
    passed: Outcome | None = None
    # The lowest rate that failed twice, with a pass between, on a server that was well before and after.
    upper: float | None = None
    # The lowest that failed at all, and the trial in which it did.
    suspect: float | None = None
    failed: Outcome | None = None
    # The mean of the ceilings, and its standard error.
    throughput: float | None = None
    error: float = 0.0
    # How often, since the last pass, a rate failed that had passed before.
    relapses: int = 0
    # While no arrivals have passed: the trial in which runs ended fastest, and nothing else went wrong.
    best_effort: Outcome | None = None


class Step(NamedTuple):
    kind: Kind
    scale: float = 0.0


def range_of(outcomes: Sequence[Outcome], *, well_now: bool = False) -> Range:
    """`well_now` takes it that the check after the last trial will pass."""
    passes = [each for each in outcomes if each.kind == "steady" and each.passed]
    failures = [
        each
        for before, each in zip([None, *outcomes], outcomes, strict=False)
        if each.kind != "check" and not each.passed and (before is None or before.passed or each.began_well)
    ]
    # A pass outweighs the failures at its rate or below, unless two more follow.
    best = max((each for each in passes if _relapses(each, failures) < 2), key=_scale_and_stage, default=None)
    floor = best.scale * _SAME if best else 0.0
    ceilings = {each: each.ended for each in failures if each.ended and each.error}
    if any(_refuted(each, best) for each in ceilings):
        ceilings = {each: rate for each, rate in ceilings.items() if not (each.strained or _refuted(each, best))}
    # The first measurement can be off, while KFP is still taking on work. So of two that differ, the later counts.
    agreeing = {each: rate for each, rate in ceilings.items() if not any(_corrects(other, each) for other in ceilings)}
    weights = {each: (each.error or 1.0) ** -2 for each in agreeing}
    throughput, error, above = None, 0.0, inf
    if ceilings:
        throughput, error = fmean(agreeing.values(), weights.values()), sum(weights.values()) ** -0.5
        above = max(throughput * (1 + _SURE_ABOVE * error), _ABOVE * max(agreeing.values()), floor * _SAME)
    failed_at = {each: at for each in failures if (at := _failed_at(each, ceilings, above)) > floor}
    first = min(failed_at, key=failed_at.__getitem__, default=None)
    last_well = inf if well_now else max((each.stage for each in outcomes if each.passed), default=-1)
    twice = (
        # Arrivals that fail above a ceiling confirm it, however rough that was.
        max(_ABOVE * ceilings[one] if one in ceilings and other.kind == "steady" else failed_at[one], failed_at[other])
        for one, other in combinations(failed_at, 2)
        if other.stage < last_well and (not best or any(one.stage < each.stage < other.stage for each in passes))
    )
    upper = min(twice, default=None)
    calls_limit = bool(first and (upper or well_now)) and not any(each.runs_grew for each in outcomes)
    lower = best and _seen(best, throughput, error, calls_limit=calls_limit)
    if lower and upper == above:
        # No more is claimed than a repeat of the search would find.
        upper = max(above, lower * _AIM)
    since = [each for each in failures if passes and each.stage > passes[-1].stage]
    relapses = max((_relapses(each, since) for each in passes), default=0)
    lowest = min(failed_at.values(), default=inf)
    efforts = (each for each in outcomes if not passes and each.surely and each.surely < lowest)
    effort = max(efforts, key=lambda each: each.surely or 0.0, default=None)
    return Range(lower, best, upper, lowest if first else None, first, throughput, error, relapses, effort)


def next_step(
    outcomes: Sequence[Outcome], *, start: float, top: float, can_rise: bool, target: float = 0.0
) -> Step | None:
    """None when the search is done. With `can_rise`, the load starts runs. `target` is a rate to be decided."""
    found = range_of(outcomes, well_now=True)
    step = (
        _narrowing(outcomes, found, top, can_rise, target)
        if found.suspect
        else _going_up(outcomes, found, start, top, can_rise)
    )
    if found.relapses and found.passed and not step:
        step = Step("steady", found.passed.scale)
    if not outcomes or outcomes[-1].passed:
        return step
    last = outcomes[-1]
    if last.stray and (len(outcomes) < 2 or not outcomes[-2].stray):
        return Step("steady", last.scale)
    # A lower rate that passes shows by itself that the server is well again. If it fails, that isn't counted.
    was_well = len(outcomes) < 2 or outcomes[-2].passed or last.began_well
    lower = step and step.kind == "steady" and step.scale < last.scale and (last.error or last.kind == "steady")
    return step if was_well and lower else Step("check")


def has_met_a_limit(outcomes: Sequence[Outcome]) -> bool:
    """Enough for a rough answer: a lower end, and either a count of ends behind a queue or a failure near it."""
    found = range_of(outcomes)
    lower = found.lower or (found.best_effort and found.best_effort.surely)
    is_counted = found.throughput and found.failed and found.failed.error
    return bool(lower and found.suspect and (is_counted or found.suspect <= _ROUGH * lower))


def _going_up(outcomes: Sequence[Outcome], found: Range, start: float, top: float, can_rise: bool) -> Step | None:
    passed = found.passed.scale if found.passed else 0.0
    risen = next((each for each in reversed(outcomes) if each.kind == "rising"), None)
    if passed * _SAME >= top:
        return None
    if can_rise and not risen:
        return Step("rising", max(start, passed))
    if risen and risen.passed and not passed:
        return Step("steady", top if risen.scale * _SAME >= top else _rounded((risen.ended or start) / _AIM))
    return Step("steady", min(top, 2 * passed or start))


def _narrowing(outcomes: Sequence[Outcome], found: Range, top: float, can_rise: bool, target: float) -> Step | None:
    assert found.suspect and found.failed
    passed, upper = found.passed.scale if found.passed else 0.0, found.upper or inf
    risen = [each for each in outcomes if each.kind == "rising"]
    steady = [each for each in outcomes if each.kind == "steady"]
    passed_since = any(each.passed and each.stage > found.failed.stage for each in steady)
    if found.lower and upper <= NARROW * found.lower:
        undecided = passed * _SAME < target < min(found.suspect, found.throughput or inf) / _SAME
        return Step("steady", target) if undecided and all(each.scale != target for each in steady) else None
    if can_rise and found.failed.runs_grew and not found.throughput and len(risen) < 2:
        return Step("rising", passed or found.suspect / 2)
    if found.throughput and found.failed.error and passed * _BELOW * _SAME**2 > found.throughput:
        # Arrivals passed just under the ceiling, so only a better figure for that can narrow the range.
        above = [each for each in steady if each.scale > found.throughput]
        if not risen[-1].error or (risen[-1].strained and not above):
            again = min(top, _rounded(passed * _AIM))
            return None if any(each.scale == again for each in above) or again <= passed else Step("steady", again)
        return Step("rising", found.throughput) if len(risen) < _MOST_RISING else None
    if passed * _SAME >= top and found.suspect > NARROW * passed:
        return None
    reducible = found.suspect > max(NARROW * (found.lower or 0.0), passed * _SAME**3)
    if reducible or (found.throughput and found.failed.error):
        if not passed and len(steady) >= _MOST_FAILURES_WITHOUT_A_PASS:
            return None
        guess = found.throughput or next((each.ended for each in reversed(risen) if each.ended), None)
        return Step("steady", min(top, _rounded(_between(passed, found.suspect, guess))))
    if upper <= found.suspect * _SAME:
        return None
    # The repeat of a failure follows a pass, or a server that is slow to recover would fail it for that.
    return Step("steady", found.suspect if passed_since else passed)


def _scale_and_stage(outcome: Outcome) -> tuple[float, int]:
    return outcome.scale, outcome.stage


def _relapses(passed: Outcome, failures: Sequence[Outcome]) -> int:
    later = (each for each in failures if each.kind == "steady" and each.stage > passed.stage)
    return sum(each.scale <= passed.scale * _SAME for each in later)


def _failed_at(failure: Outcome, ceilings: Mapping[Outcome, float], above: float) -> float:
    return max(above, _ABOVE * ceilings[failure]) if failure in ceilings else failure.scale


def _corrects(later: Outcome, earlier: Outcome) -> bool:
    doubt = _SURE_BELOW * hypot(later.error or 0.0, earlier.error or 0.0)
    return later.stage > earlier.stage and abs(log((later.ended or 1.0) / (earlier.ended or 1.0))) > doubt


def _refuted(ceiling: Outcome, best: Outcome | None) -> bool:
    """Whether arrivals did better. Some servers end fewer runs when more are active."""
    margin = _ABOVE if ceiling.strained else max(_ABOVE, 1 + _SURE_ABOVE * (ceiling.error or 0.0))
    return best is not None and (ceiling.ended or 0.0) * margin < (best.surely or best.scale)


def _seen(best: Outcome, throughput: float | None, error: float, *, calls_limit: bool) -> float:
    """A short trial passes a little above the ceiling too, so its rate counts only as far as runs were seen to end."""
    if throughput:
        arrived = min(throughput / (1 + error / 2), (best.surely or 0.0) * _SLACK)
        return min(best.scale, max(throughput * _SLACK / (1 + _SURE_BELOW * error), arrived))
    ended = best.ended if calls_limit else best.surely
    return best.scale if ended is None or ended * _SLACK >= best.scale else ended


def _between(low: float, high: float, guess: float | None) -> float:
    """Around the guess while it fits, and else in the middle."""
    near = [guess / _BELOW * _AIM**power for power in (0, 1, -1, 2)] if guess else []
    fitting = (scale for scale in near if low * _SAME < scale < high / _SAME)
    return next(fitting, sqrt(low * high) if low else high / 2)


def _rounded(scale: float) -> float:
    return float(f"{scale:.3g}")
