"""The tests that tune runs, made from the user's scenario."""

from math import ceil

from msgspec.structs import replace

from kfp_users.diagnose.activity import runs_of
from kfp_users.errors import InputError
from kfp_users.scenario.model import Load, Pipeline, Scenario
from kfp_users.scenario.operations import ADDS_RUNS, BUILT_IN_PIPELINES
from kfp_users.scenario.scaling import scaled
from kfp_users.tune.model import Goal

# Enough for a median, and the rate at which a search's load gives a run's time without a queue.
_FEWEST_RUNS, _LIGHT_RATE = 12, 5 / 60
_FIRST_RUN_S = 300.0


def for_goal(scenario: Scenario, goal: Goal) -> Scenario:
    """Raises InputError."""
    plain = replace(scenario, gates=[], cleanup="always")
    if goal == "capacity":
        if not any(load.rate for load in scenario.load):
            raise InputError(
                f"{scenario.name} has only bursts, and so no capacity. Add a rate, or use --goal run-time."
            )
        budget, preload = scenario.duration if scenario.searches else None, next(reversed(scenario.preloads), None)
        return replace(plain, find="capacity", stages=[], duration=budget, preload=preload)
    if not scenario.lines_with(ADDS_RUNS):
        raise InputError(f"{scenario.name} starts no runs, so it has no run time. Use another, such as `capacity`.")
    plain, rate = replace(plain, find=None), runs_per_second(scenario)
    if scenario.searches and rate:
        plain, rate = replace(scaled(plain, min(1.0, _LIGHT_RATE / rate)), duration=None), min(rate, _LIGHT_RATE)
    if rate and not scenario.stages:
        return replace(plain, duration=max(plain.duration or 0.0, plain.warmup + ceil(_FEWEST_RUNS / rate)))
    return plain


def searching(scenario: Scenario, seconds: float, *, confirm: bool) -> Scenario:
    budget = min(scenario.duration or seconds, seconds)
    return replace(scenario, duration=round(budget), search=replace(scenario.search, confirm=confirm))


def one_run(scenario: Scenario) -> Scenario:
    """Shows that KFP advances a run."""
    own = sorted(scenario.pipelines.values(), key=lambda each: each.source not in BUILT_IN_PIPELINES)
    model = next(iter(own), Pipeline(source="noop"))
    return Scenario(
        name="one run",
        users=1,
        drain=_FIRST_RUN_S,
        namespaces=scenario.namespaces[:1],
        pipelines={"noop": Pipeline(source="noop", image=model.image, service_account=model.service_account)},
        load=[Load(name="start_run", do="start_run", count=1, pipeline={"noop": 1})],
    )


def runs_per_second(scenario: Scenario) -> float:
    return sum(each.per_second for each in runs_of(scenario, {}))


def target_rate(scenario: Scenario) -> float:
    """At a scale of 1, of what a target counts: runs, or else calls."""
    return runs_per_second(scenario) or sum(load.rate.total(scenario.users) for load in scenario.load if load.rate)


def own_target(scenario: Scenario) -> float | None:
    """What its `expect` asks of a search."""
    units = {"capacity": 1.0, "headroom": target_rate(scenario) / scenario.scale}
    return max((gate.value * units[gate.subject] for gate in scenario.gates), default=None)
