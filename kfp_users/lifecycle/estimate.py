"""What a scenario will ask of a cluster, worked out before it runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil

from msgspec import Struct

from kfp_users.lifecycle.needs import runs_to_act_on, runs_to_retry
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Load, Preload, Scenario, Stage
from kfp_users.scenario.operations import OPERATIONS, RUN_STARTERS


class Estimate(Struct):
    # By line of `load`.
    calls: dict[str, int]
    # By pipeline: the load's, and at most how many that preload and the operations' targets add.
    runs: Counter[str]
    other_runs: Counter[str]

    def pods(self, packages: Mapping[str, Package]) -> int | None:
        """None when a pipeline's width is known only as it runs."""
        each = [(count, packages[name].pods) for name, count in (self.runs + self.other_runs).items()]
        return None if any(pods is None for _, pods in each) else sum(count * (pods or 0) for count, pods in each)


def estimate(scenario: Scenario, stages: Sequence[Stage]) -> Estimate:
    """With all users there from the start, and nothing dropped."""
    scaled_seconds, length = sum(stage.duration * stage.scale for stage in stages), sum(s.duration for s in stages)

    def calls(load: Load) -> int:
        if load.rate is None:
            return load.count if load.at < length else 0
        return ceil(round(load.rate.total(scenario.users) * scaled_seconds, 6))

    found = Estimate({load.name: calls(load) for load in scenario.load}, Counter(), Counter())
    for load in scenario.load:
        count, operation = found.calls[load.name], OPERATIONS.get(load.do)
        if load.do in RUN_STARTERS:
            for name, weight in load.pipeline.items():
                found.runs[name] += round(count * load.options.get("slots", 1) * weight / sum(load.pipeline.values()))
        elif operation and operation.user_class == "RunSubmitter" and operation.acts_on:
            found.other_runs[operation.acts_on] += count * load.options.get("runs", 1)
    found.other_runs.update(_set_up_runs(scenario))
    return found


def _set_up_runs(scenario: Scenario) -> Counter[str]:
    spaces = max(1, len(scenario.namespaces))
    runs = Counter({"fail": spaces * runs_to_retry(scenario, spaces)})
    preloads = scenario.preloads
    # Set-up stores what the operations need, even if the first preload comes in a later stage.
    at_first = bool(scenario.preload or (scenario.stages and scenario.stages[0].preload))
    stored = 0
    for preload in preloads if at_first else [Preload(), *preloads]:
        shares = (len(range(place, preload.runs, spaces)) for place in range(spaces))
        total = max(stored, sum(max(share, runs_to_act_on(scenario)) for share in shares))
        runs[preload.pipeline if preload.runs else Preload().pipeline] += total - stored
        stored = total
    if scenario.find == "metrics" and preloads:
        # For narrowing the limit down.
        runs[preloads[-1].pipeline] += 1
    return +runs
