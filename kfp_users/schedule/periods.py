"""A scenario's stages, warm-up and bursts, laid out in time."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct, structs

from kfp_users.errors import InputError
from kfp_users.scenario.model import Scenario, Stage
from kfp_users.text import duration

# A headless test that was given no end must not load a shared cluster for ever.
UNATTENDED_SECONDS = 300.0
# A burst that is spread over time is sent in at most this many parts.
_BURST_PARTS = 200
# A ramp is this many steps, each at its mean rate, so that its number of calls is exact.
_RAMP_STEPS = 100


class Burst(NamedTuple):
    """Calls of one line of `load` that are due at one moment. They are numbered from `first`."""

    line: int
    at: float
    calls: int
    first: int = 0


class Period(Struct, frozen=True, kw_only=True):
    """A stretch of the test's clock with one scale."""

    start: float
    end: float
    stage: int
    warmup: bool = False
    # The factor on each line of `load`.
    scales: list[float]
    bursts: list[Burst] = []


class Trial(Struct, frozen=True, kw_only=True):
    """A stage that the scenario doesn't list, chosen by its question from the stages so far."""

    # Measured, after the warm-up.
    seconds: float
    warmup: float = 0.0
    # The factor on each line of `load`.
    scales: list[float]
    # Their times count from the end of the warm-up.
    bursts: list[Burst] = []
    # Whether it only gathers evidence, so that its expectations are no part of the verdict.
    probe: bool = False
    # The factor on the scenario's bursts, if it is a trial of those.
    burst_scale: float = 0.0

    def periods(self, stage: int, start: float) -> list[Period]:
        warm = start + self.warmup
        bursts = [burst._replace(at=warm + burst.at) for burst in self.bursts]
        measured = Period(start=warm, end=warm + self.seconds, stage=stage, scales=self.scales, bursts=bursts)
        warmup = Period(start=start, end=warm, stage=stage, warmup=True, scales=self.scales)
        return [warmup, measured] if self.warmup else [measured]


def ending_at(periods: Sequence[Period], end: float) -> list[Period]:
    return [structs.replace(period, end=min(period.end, end)) for period in periods if period.start < end]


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
        # A ramp that is cut keeps its slope, and one that is lengthened keeps its end.
        scale = stage.scale_at(length) if length < stage.duration else stage.scale
        kept.append(structs.replace(stage, duration=length, scale=scale))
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
        return [Stage(duration=max(scenario.warmup, *(load.at + load.over for load in scenario.load)) + 0.5)]
    return [Stage(duration=scenario.duration or scenario.warmup + untimed)]


def periods_of(scenario: Scenario, stages: Sequence[Stage], chosen: range, start: float) -> list[Period]:
    """The `chosen` stages, back to back from `start`. Pauses between stages don't count towards `at` or the warm-up."""
    periods = []
    begun = sum(stage.duration for stage in stages[: chosen.start])
    shift = start - begun
    all_bursts = [
        part for line, load in enumerate(scenario.load) for part in spread(line, load.at, load.count, load.over)
    ]
    for index in chosen:
        stage, ended = stages[index], begun + stages[index].duration
        warm_until = min(max(scenario.warmup, begun), ended)
        edges = sorted({begun, warm_until, ended, *(begun + at for at in ramp_steps(stage))})
        for low, high in pairwise(edges):
            period = Period(
                start=low + shift,
                end=high + shift,
                stage=index,
                warmup=high <= warm_until,
                scales=[stage.scale_at((low + high) / 2 - begun)] * len(scenario.load),
                bursts=[each._replace(at=each.at + shift) for each in all_bursts if low <= each.at < high],
            )
            periods.append(period)
        begun = ended
    return periods


def ramp_steps(stage: Stage) -> list[float]:
    """The seconds into a stage at which its scale changes."""
    return [] if stage.ramp_from is None else [stage.duration * step / _RAMP_STEPS for step in range(1, _RAMP_STEPS)]


def mean_scale(periods: Sequence[Period], stage: int) -> float:
    own = [period for period in periods if period.stage == stage]
    scales = [max(period.scales) for period in own]
    if len(set(scales)) == 1:
        return scales[0]
    return round(fmean(scales, [period.end - period.start for period in own]), 9)


def spread(line: int, at: float, calls: int, over: float) -> list[Burst]:
    """A line's burst, in even parts over that many seconds."""
    parts = min(calls, _BURST_PARTS if over else 1)
    edges = [calls * part // parts for part in range(parts)] + [calls]
    return [Burst(line, at + over * part / parts, edges[part + 1] - edges[part], edges[part]) for part in range(parts)]


def groups_of(stages: Sequence[Stage], *, one_by_one: bool) -> list[range]:
    """Stages that follow each other without a pause. A preload needs one, and so does judging a stage to go on."""
    starts = [index for index, stage in enumerate(stages) if index == 0 or one_by_one or stage.preload]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(stages)], strict=True)]


def rescaled(periods: Sequence[Period], factors: Sequence[tuple[float, list[float]]]) -> list[Period]:
    """Each of `factors`, in order of time, is (from when, the factor on each line). Bursts keep their size."""
    pieces = []
    for period in periods:
        edges = sorted({period.start, period.end, *(at for at, _ in factors if period.start < at < period.end)})
        for start, end in pairwise(edges):
            latest = next((each for at, each in reversed(factors) if at <= start), [1.0] * len(period.scales))
            scales = [scale * factor for scale, factor in zip(period.scales, latest, strict=True)]
            bursts = [burst for burst in period.bursts if start <= burst.at < end]
            pieces.append(structs.replace(period, start=start, end=end, scales=scales, bursts=bursts))
    return pieces
