"""The decisions of a capacity search: which rate to try next, and for how long. No clock and no I/O."""

from collections.abc import Collection, Mapping, Sequence
from math import inf, sqrt
from typing import NamedTuple

from kfp_users.results.judge import samples_needed
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import Trait
from kfp_users.schedule.periods import Trial

# The search ends when the failing rate is at most this many times the sustained one.
NARROW = 1.25
# A trial warms up for the length of one run, and then measures for this many.
_RUN_LENGTHS = 3
_SHORTEST = 20.0
_FEWEST_CALLS = 6
# No trial takes more than this share of the time budget merely to gather samples.
_SHARE_OF_BUDGET = 1 / 12
# A trial ends early when this many times more runs are active than if each took as long as it does alone.
_OVERLOAD, _SPARE_RUNS = 2.5, 3


class Outcome(NamedTuple):
    scale: float
    passed: bool
    # The scale at which a failed trial's runs did end, if they show it.
    throughput: float | None = None


def bounds(outcomes: Sequence[Outcome]) -> tuple[float | None, float | None]:
    """The highest scale that passed below the lowest that failed, and that one."""
    failing = min((each.scale for each in outcomes if not each.passed), default=None)
    return max(
        (each.scale for each in outcomes if each.passed and each.scale < (failing or inf)), default=None
    ), failing


def next_scale(outcomes: Sequence[Outcome], max_scale: float) -> float | None:
    """Doubles until a trial fails, goes down until one passes, and then halves the gap. None when it is done."""
    sustained, failing = bounds(outcomes)
    if failing is None:
        return 1.0 if sustained is None else min(2 * sustained, max_scale) if sustained < max_scale else None
    if sustained is None:
        throughput = next(each.throughput for each in outcomes if each.scale == failing)
        return max(min(failing / 2, 0.8 * throughput), failing / 16) if throughput else failing / 2
    if failing <= NARROW * sustained:
        return None
    throughput = next(each.throughput for each in outcomes if each.scale == failing)
    # Far below the failing rate, the rate at which its runs ended is the better guide.
    guess = 1.5 * max(throughput, sustained) if throughput else inf
    return min(sqrt(sustained * failing), guess)


def trial_at(scenario: Scenario, lines: Collection[str], scale: float, run_seconds: Mapping[str, float]) -> Trial:
    """`lines` are those still in the search. `run_seconds` is how long a run takes, for the pipelines timed so far."""
    budget = scenario.duration or inf
    rates = {
        load.name: load.rate.total(scenario.users) * scale for load in scenario.load if load.rate and load.name in lines
    }
    runs = sum(rates.get(load.name, 0.0) for load in scenario.lines_with(Trait.STARTS_RUNS))
    subjects = rates | {"api": sum(rates.values()), "run": runs}
    for_samples = [
        samples_needed(each.metric) / rate for each in scenario.expect if (rate := subjects.get(each.subject))
    ]
    wanted = max([_SHORTEST, *for_samples, *(1 / rate for rate in rates.values())])
    length = max(run_seconds.values(), default=0.0) if runs else 0.0
    predictable = length and all(_predictable(load, run_seconds) for load in scenario.load if load.name in rates)
    return Trial(
        seconds=round(
            max(
                min(wanted, budget * _SHARE_OF_BUDGET),
                _RUN_LENGTHS * length,
                _FEWEST_CALLS / (runs or max(rates.values())),
            ),
            1,
        ),
        warmup=round(max(length, scenario.warmup), 1),
        scales=[scale if load.name in rates else 0.0 for load in scenario.load],
        most_active_runs=_OVERLOAD * runs * length + _SPARE_RUNS if predictable else inf,
    )


def _predictable(load: Load, timed: Collection[str]) -> bool:
    """Whether the timed runs say how many should be active: not if schedules or the user's own code add some."""
    if load.has(Trait.STARTS_RUNS):
        return all(pipeline in timed for pipeline in load.pipeline)
    return not load.has(Trait.SCHEDULES_RUNS | Trait.CUSTOM)
