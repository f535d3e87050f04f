"""What a scenario will ask of a cluster, worked out before it runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from math import ceil

from msgspec import Struct, structs

from kfp_users import text
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Load, Preload, Scenario, Stage
from kfp_users.scenario.operations import ADDS_RUNS, Trait
from kfp_users.scenario.requirements import runs_to_act_on, runs_to_retry, runs_with_metrics
from kfp_users.schedule.periods import periods_of
from kfp_users.schedule.ramp import follows_users, ramp_during_load


class Estimate(Struct):
    # By line of `load`.
    calls: dict[str, int]
    # By pipeline: the load's, and at most how many that preload and the operations' targets add.
    runs: Counter[str]
    other_runs: Counter[str]

    def pods(self, packages: Mapping[str, Package]) -> int | None:
        """None when a pipeline's width is known only as it runs."""
        runs = (self.runs + self.other_runs).items()
        each = [(count, packages[name].pods) for name, count in runs if name in packages]
        return None if any(pods is None for _, pods in each) else sum(count * (pods or 0) for count, pods in each)


def estimate(scenario: Scenario, stages: Sequence[Stage]) -> Estimate:
    """With nothing dropped. Rates per user rise as the users start."""
    ramp, length = ramp_during_load(scenario), sum(stage.duration for stage in stages)
    laid_out = periods_of(scenario, stages, range(len(stages)), 0.0)
    periods = [(max(each.scales, default=0.0), each.start, each.end) for each in laid_out]
    scaled_seconds = sum(scale * (end - start) for scale, start, end in periods)
    user_seconds = sum(scale * (ramp.user_seconds(end) - ramp.user_seconds(start)) for scale, start, end in periods)

    def calls(load: Load) -> int:
        if load.rate is None:
            return load.count if load.at < length else 0
        return ceil(round(load.rate.per_second * (user_seconds if load.rate.per_user else scaled_seconds), 6))

    found = Estimate({load.name: calls(load) for load in scenario.load}, Counter(), Counter())
    for load in scenario.load:
        count, operation = found.calls[load.name], load.built_in
        if load.has(ADDS_RUNS):
            runs, whole = count * load.options.get("slots", 1), sum(load.pipeline.values())
            # Rounding the running total keeps the sum of the shares exact.
            totals = [round(runs * weight / whole) for weight in accumulate(load.pipeline.values(), initial=0.0)]
            for name, (before, after) in zip(load.pipeline, pairwise(totals), strict=True):
                found.runs[name] += after - before
        elif load.has(Trait.WRITES_STEPS):
            found.other_runs[load.options["runs_of"]] += ceil(count / load.options["steps_per_run"])
        elif operation and operation.acts_on and load.has(Trait.STARTS_TARGETS):
            found.other_runs[operation.acts_on] += count * load.options.get("runs", 1)
    found.other_runs.update(_set_up_runs(scenario))
    return found


def describe_ramp(scenario: Scenario, stages: Sequence[Stage]) -> Iterator[str]:
    """For `plan`, when the rates take a while to reach what the scenario says."""
    ramp, length = ramp_during_load(scenario), sum(stage.duration for stage in stages)
    if not (follows_users(scenario) and ramp.seconds):
        return
    yield f"The users take {text.duration(ramp.seconds)} to start, and the rates per user rise with them."
    if (started := ramp.started_within(length)) < ramp.users:
        yield f"Only {started:,} will have started by the end, so the test can't pass. Raise the spawn rate (-r)."


def runs_per_second(scenario: Scenario) -> float:
    """That the rates of `load` cause at a scale of 1, with the runs that operations start to act on."""
    seconds = 1e6
    rated = structs.replace(scenario, spawn_rate=None, load=[load for load in scenario.load if load.rate])
    short, long = (estimate(rated, [Stage(duration=length)]) for length in (seconds, 2 * seconds))
    return ((long.runs + long.other_runs).total() - (short.runs + short.other_runs).total()) / seconds


def _set_up_runs(scenario: Scenario) -> Counter[str]:
    namespaces = max(1, len(scenario.namespaces))
    runs = Counter({"fail": namespaces * runs_to_retry(scenario, namespaces)})
    runs["metrics"] += namespaces * runs_with_metrics(scenario)
    for load in scenario.lines_with(Trait.WRITES_STEPS)[:1]:
        runs[load.options["runs_of"]] += namespaces
    preloads = scenario.preloads
    # Set-up stores what the operations need, even if the first preload comes in a later stage.
    at_first = bool(scenario.preload or (scenario.stages and scenario.stages[0].preload))
    stored = 0
    for preload in preloads if at_first else [Preload(), *preloads]:
        shares = (preload.executed(len(range(index, preload.runs, namespaces))) for index in range(namespaces))
        total = max(stored, sum(max(share, runs_to_act_on(scenario)) for share in shares))
        runs[preload.pipeline if preload.runs else Preload().pipeline] += total - stored
        stored = total
    return +runs
