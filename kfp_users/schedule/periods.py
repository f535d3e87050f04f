"""A scenario's stages, warm-up and bursts, laid out in time."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct, structs

from kfp_users.errors import InputError
from kfp_users.scenario.model import Load, Scenario, Stage
from kfp_users.text import duration

# A headless test that was given no end must not load a shared cluster for ever.
UNATTENDED_SECONDS = 300.0
_PROBE_CALLS, _PROBE_SECONDS = 10, 60.0


class Period(Struct, frozen=True, kw_only=True):
    """A stretch of the test's clock with one scale."""

    start: float
    end: float
    stage: int
    warmup: bool = False
    # The factor on each line of `load`.
    scales: list[float]
    # (line of load, time, count)
    bursts: list[tuple[int, float, int]] = []


def with_time_limit(scenario: Scenario, limit: float) -> Scenario:
    """Cuts the stages at `limit`, or lengthens the last one to reach it."""
    if scenario.warmup >= limit:
        raise InputError(
            f"The run time of {duration(limit)} ends within the scenario's warm-up of {duration(scenario.warmup)}, "
            "so nothing would be measured. Give a longer one."
        )
    if not scenario.stages:
        return structs.replace(scenario, duration=limit)
    kept: list[Stage] = []
    left = limit
    for number, stage in enumerate(scenario.stages, 1):
        length = left if number == len(scenario.stages) else min(stage.duration, left)
        kept.append(structs.replace(stage, duration=length))
        if (left := left - length) <= 0:
            break
    return structs.replace(scenario, stages=kept)


def only_bursts(scenario: Scenario) -> bool:
    """Such a scenario ends when its last burst has been sent."""
    return not scenario.stages and scenario.duration is None and all(load.rate is None for load in scenario.load)


def stages_of(scenario: Scenario, untimed: float = inf) -> list[Stage]:
    """The stages to run. `untimed` is the length of a scenario that gives none."""
    if scenario.stages:
        return scenario.stages
    if only_bursts(scenario):
        return [Stage(duration=max(scenario.warmup, *(load.at for load in scenario.load)) + 0.5)]
    return [Stage(duration=scenario.duration or scenario.warmup + untimed)]


def periods_of(scenario: Scenario, stages: Sequence[Stage], chosen: range, start: float) -> list[Period]:
    """The `chosen` stages, back to back from `start`. Pauses between stages don't count towards `at` or the warm-up."""
    periods = []
    begun = sum(stage.duration for stage in stages[: chosen.start])
    shift = start - begun
    for index in chosen:
        ended = begun + stages[index].duration
        warm_until = min(max(scenario.warmup, begun), ended)
        for low, high, warmup in ((begun, warm_until, True), (warm_until, ended, False)):
            if low < high:
                scales = [stages[index].scale] * len(scenario.load)
                bursts = _bursts(scenario.load, low, high, shift)
                periods.append(
                    Period(
                        start=low + shift, end=high + shift, stage=index, warmup=warmup, scales=scales, bursts=bursts
                    )
                )
        begun = ended
    return periods


def _bursts(loads: Sequence[Load], low: float, high: float, shift: float) -> list[tuple[int, float, int]]:
    return [
        (line, load.at + shift, load.count) for line, load in enumerate(loads) if load.count and low <= load.at < high
    ]


def groups_of(scenario: Scenario, stages: Sequence[Stage]) -> list[range]:
    """Stages that follow each other without a pause. A preload needs one, and so does judging a stage to go on."""
    one_by_one = scenario.find in ("capacity", "metrics")
    starts = [index for index, stage in enumerate(stages) if index == 0 or one_by_one or stage.preload]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(stages)], strict=True)]


def probe_period(scenario: Scenario, load: Load, users: int, stage: int, start: float) -> Period:
    """One line of `load` alone, at half its lowest rate so far and one a second at most, for a few calls."""
    base = load.rate.total(max(users, 1)) if load.rate else 1.0
    gentlest = min((each.scale for each in scenario.stages[:stage] if each.scale), default=1.0)
    rate = min(1.0, base * gentlest / 2)
    longest = max((each.duration for each in scenario.stages), default=scenario.duration or _PROBE_SECONDS)
    seconds = min(max(3 / rate, min(_PROBE_CALLS / rate, longest)), _PROBE_SECONDS)
    scales = [rate / base if each is load else 0.0 for each in scenario.load]
    return Period(start=start, end=start + seconds, stage=stage, scales=scales)
