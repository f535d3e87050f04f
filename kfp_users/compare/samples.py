"""A result's measurements, stage by stage, cut into blocks of time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import exp, inf, log
from typing import NamedTuple, TypeVar

from kfp_users.compare.statistics import Estimate, estimate, median, tail
from kfp_users.results.defaults import meant_to_fail
from kfp_users.results.histogram import Histogram, Summary
from kfp_users.results.model import Result, RunRecord, Slice

BLOCKS = 10
WHOLE_RUN = "end_to_end"
PHASES = (WHOLE_RUN, "submit", "wait", "execution", "lag")
# Timers are accurate to a millisecond, and KFP's timestamps are whole seconds.
CALL_RESOLUTION_S, SERVER_RESOLUTION_S = 0.001, 1.0

Item = TypeVar("Item")


class Key(NamedTuple):
    stage: int
    # An operation, or "run.<pipeline>".
    subject: str
    # One of PHASES; empty for an operation.
    phase: str = ""


@dataclass
class Samples:
    # A difference this small may come from the clocks' resolution.
    resolution_s: float
    # How long the generator delayed the test's calls, in milliseconds.
    lateness: Summary | None = None
    # They come from the server's timestamps.
    whole_seconds: bool = False
    # The times of the successes in each block that has any.
    times: list[Histogram] = field(default_factory=list)
    # The (failed, tried) of each block. Of a run's phases, only end_to_end has them.
    failures: list[tuple[int, int]] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(block.count for block in self.times)

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        zero = min(self.resolution_s, SERVER_RESOLUTION_S) / 10
        middle = estimate(self.times, median, zero)
        if self.whole_seconds:
            # A median of 6.03 is the histogram's way of saying 6.
            middle = middle._replace(value=log(round(exp(middle.value)) or zero))
        return {"median": middle, "tail": estimate(self.times, tail, zero)}

    def estimate(self, figure: str) -> Estimate:
        return self._estimates[figure]

    def own_delay(self, figure: str) -> float:
        """The seconds that a busy generator added to a figure."""
        if self.lateness is None:
            return 0.0
        return (self.lateness.p50 if figure == "median" else self.lateness.p99) / 1000

    def is_zero(self, figure: str) -> bool:
        above = sum(block.count_above(0) for block in self.times)
        return above <= self.count / 2 if figure == "median" else not above


def pooled(parts: Sequence[Samples]) -> Samples:
    """Of several trials of one test."""
    times = [block for part in parts for block in part.times]
    return replace(parts[0], times=times, failures=[block for part in parts for block in part.failures])


def samples(result: Result, *, probes: bool = False) -> dict[Key, Samples]:
    found: dict[Key, Samples] = {}
    for stage, start, end in _periods(result, probes):
        slices = defaultdict[str, list[Slice]](list)
        for index, step in enumerate(result.timeline.steps):
            # Stages begin a moment after their second, so a step may overlap the stage's edge a little.
            if start <= (index + 0.05) * result.timeline.step_s and (index + 0.95) * result.timeline.step_s <= end:
                for name, part in step.operations.items():
                    if part.ok or part.errors or part.dropped:
                        slices[name].append(part)
        for name in result.operations | slices:
            if name in slices:
                found[Key(stage, name)] = _calls(result, slices[name])

        runs = defaultdict[str, list[RunRecord]](list)
        for run in sorted(result.run_sample, key=lambda run: run.start):
            if run.stage == stage and not run.warmup:
                runs[run.pipeline].append(run)
        for pipeline in sorted(runs):
            for phase in PHASES:
                found[Key(stage, f"run.{pipeline}", phase)] = _runs(result, runs[pipeline], phase)
    return found


def _periods(result: Result, probes: bool) -> Iterator[tuple[int, float, float]]:
    """Each stage, from its start or the warm-up's end until the next stage's start."""
    starts = [stage.start for stage in result.stages] or [0.0]
    for index, (start, end) in enumerate(pairwise([*starts, inf])):
        if probes or not (result.stages and result.stages[index].probe):
            measured_from = result.stages[index].measured_from if result.stages else None
            yield index, max(start, result.scenario.warmup, measured_from or 0), end


def _blocks(items: Sequence[Item]) -> list[Sequence[Item]]:
    count = min(BLOCKS, len(items))
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


def _calls(result: Result, slices: list[Slice]) -> Samples:
    found = Samples(CALL_RESOLUTION_S, result.generator.lateness_ms)
    for block in _blocks([part for part in slices if part.latency.count]):
        found.times.append(Histogram())
        for part in block:
            found.times[-1].merge(part.latency)
    for block in _blocks(slices):
        failed = sum(part.dropped + sum(part.errors.values()) for part in block)
        found.failures.append((failed, failed + sum(part.ok for part in block)))
    return found


def _went_wrong(result: Result, run: RunRecord) -> bool:
    meant = run.terminated or meant_to_fail(run.pipeline, result.scenario.pipelines)
    return run.outcome != "succeeded" and not (run.outcome == "failed" and meant)


def _runs(result: Result, runs: list[RunRecord], phase: str) -> Samples:
    found = Samples(CALL_RESOLUTION_S if phase == "submit" else SERVER_RESOLUTION_S, result.generator.lateness_ms)
    found.whole_seconds = phase not in ("submit", WHOLE_RUN)
    if phase == WHOLE_RUN:
        found.resolution_s = max(found.resolution_s, result.generator.polling_resolution_s or 0)
    times = [getattr(run, f"{phase}_s") for run in runs if run.outcome == "succeeded"]
    found.times = [Histogram.of(block) for block in _blocks([time for time in times if time is not None])]
    if phase == WHOLE_RUN:
        found.failures = [(sum(_went_wrong(result, run) for run in block), len(block)) for block in _blocks(runs)]
    return found
