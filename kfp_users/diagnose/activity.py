"""What a scenario's runs keep active at once, by Little's law: their rate times how long each lasts."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kfp_users.pipelines.builtin import PARAMETERS, configure
from kfp_users.scenario.model import Pipeline, Scenario
from kfp_users.scenario.operations import ADDS_RUNS
from kfp_users.scenario.sustained import sustained

# A stand-in's seconds are rounded, and so are the recorded ones.
_ROUNDING = 0.95


class Runs(NamedTuple):
    """Of one pipeline."""

    name: str
    pipeline: Pipeline
    per_second: float
    # How long a true run lasts. None if that isn't known.
    seconds: float | None

    @property
    def pod_seconds(self) -> float | None:
        """Of a true run. Where nothing is recorded, a built-in's waits are the least that it can be."""
        if recorded := self.pipeline.recorded:
            # Without its steps, a run is taken to have one pod at a time.
            return recorded.run_time if recorded.pod_time is None else recorded.pod_time
        return None if self.seconds is None else waits(self.pipeline)

    def taken(self, resource: str) -> float | None:
        """At once, of a resource such as requests.cpu or limits.memory."""
        kind, _, name = resource.partition(".")
        amounts: Mapping[str, float] | None = None
        if recorded := self.pipeline.recorded:
            amounts = recorded.limits if kind == "limits" else recorded.requests
        elif self.pipeline.source in PARAMETERS:
            amounts = self.pipeline.resources
        if amounts is None or (seconds := self.pod_seconds) is None:
            return None
        return self.per_second * seconds * amounts.get(name, 0.0)


def runs_of(scenario: Scenario, run_seconds: Mapping[str, float]) -> list[Runs]:
    """Submitted and scheduled ones. `run_seconds` has the lengths that were measured, by pipeline."""
    rates: Counter[str] = Counter()
    for load in sustained(scenario).lines_with(ADDS_RUNS):
        if load.rate:
            rate = load.rate.total(scenario.users) * load.options.get("slots", 1)
            rates.update({name: rate * share for name, share in load.shares.items()})
    unknown = without_true_lengths(scenario)
    found = []
    for name, rate in (+rates).items():
        pipeline = scenario.pipelines[name]
        measured = None if name in unknown else run_seconds.get(name)
        found.append(Runs(name, pipeline, rate, pipeline.recorded.run_time if pipeline.recorded else measured))
    return found


def without_true_lengths(scenario: Scenario) -> list[str]:
    """The stand-ins for runs that had not ended, or whose file doesn't give their length. It must be recorded again."""
    names = dict.fromkeys(name for load in scenario.lines_with(ADDS_RUNS) for name in load.pipeline)
    used = {name: scenario.pipelines[name] for name in names}
    if any(each.recorded for each in scenario.pipelines.values()):
        return [name for name, each in used.items() if each.recorded and each.recorded.unfinished]
    is_recorded = scenario.recorded and scenario.recorded.period
    return [name for name, each in used.items() if is_recorded and "seconds" in PARAMETERS.get(each.source, ())]


def waits(pipeline: Pipeline) -> float | None:
    """The seconds that a built-in's steps wait, added up."""
    if pipeline.source not in PARAMETERS:
        return None
    builtin = configure(pipeline)
    return builtin.seconds * (len(builtin.steps) + (builtin.width or 1) - 1)


def shortening(scenario: Scenario, run_seconds: Mapping[str, float]) -> float:
    """The share of the true runs' activity that the stand-ins cause at the same rate: of runs or of pods at once,
    whichever is less. It is 0 for a file `without_true_lengths`, of whose true runs a test shows nothing.
    """
    if without_true_lengths(scenario):
        return 0.0
    runs = runs_of(scenario, run_seconds)

    def share(true: Callable[[Runs], float | None], cut: Callable[[Runs], float]) -> float:
        whole = sum(each.per_second * (true(each) or 0.0) for each in runs)
        return max(0.0, 1 - sum(each.per_second * cut(each) for each in runs) / whole) if whole else 1.0

    return min(
        share(lambda each: each.seconds, lambda each: _cut_from_run(each.pipeline, run_seconds.get(each.name))),
        share(lambda each: each.pod_seconds, lambda each: _cut_from_pods(each.pipeline, run_seconds.get(each.name))),
    )


def _cut_from_run(pipeline: Pipeline, measured: float | None) -> float:
    if not (recorded := pipeline.recorded):
        return 0.0
    kept = waits(pipeline)
    if kept is None or recorded.step_time is None:
        return max(0.0, recorded.run_time - (measured or 0.0))
    if kept >= _ROUNDING * recorded.step_time - 0.5:
        return 0.0
    # Unmeasured, it is at least the part of the run that its steps kept.
    return max(0.0, recorded.run_time - (measured or recorded.run_time * kept / recorded.step_time))


def _cut_from_pods(pipeline: Pipeline, measured: float | None) -> float:
    if not (recorded := pipeline.recorded) or not (cut := _cut_from_run(pipeline, measured)):
        return 0.0
    kept = waits(pipeline)
    if kept is None or recorded.step_time is None or recorded.pod_time is None:
        return cut / recorded.run_time * (recorded.run_time if recorded.pod_time is None else recorded.pod_time)
    return recorded.step_time - kept
