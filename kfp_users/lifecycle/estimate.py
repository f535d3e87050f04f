"""What a scenario will ask of a cluster, worked out before it runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil

from msgspec import Struct

from kfp_users.lifecycle.needs import preloads_of
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Load, Scenario, Stage
from kfp_users.scenario.operations import OPERATIONS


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
        if load.do in ("start_run", "create_recurring_run"):
            for name, weight in load.pipeline.items():
                found.runs[name] += round(count * load.options.get("slots", 1) * weight / sum(load.pipeline.values()))
        elif operation and operation.user_class == "RunSubmitter" and operation.acts_on:
            found.other_runs[operation.acts_on] += count * load.options.get("runs", 1)
    for preload in preloads_of(scenario)[-1:]:
        found.other_runs[preload.pipeline] += preload.runs
    return found
