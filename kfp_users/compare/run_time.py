"""How each part of a run's time changed between a comparison's two sides."""

from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

from kfp_users import text
from kfp_users.compare.searches import shared_rates
from kfp_users.questions.capacity.figure import is_search
from kfp_users.report.words import parts_in
from kfp_users.results.model import Result

# What `step_pods` stands for in a test that could not read pods.
_IN_STEP_PODS = ("scheduling", "image_pull", "pod_overhead", "user_code")


class PartChange(Struct):
    # One of run_evidence.PARTS.
    part: str
    # Mean seconds of a successful run.
    baseline: float
    candidate: float


class RunTime(Struct):
    # Which runs: empty for all, or such as "in stage 2".
    scope: str
    parts: list[PartChange]


def run_time(baseline: Sequence[Result], candidate: Sequence[Result]) -> RunTime | None:
    """None unless every test has a breakdown of runs at the same load."""
    scope, breakdowns = _at_one_load([*baseline, *candidate])
    if not (known := [each for each in breakdowns if each]) or len(known) < len(breakdowns):
        return None
    if any(each.get("step_pods") for each in known):
        known = [_without_pod_parts(each) for each in known]
    sides = known[: len(baseline)], known[len(baseline) :]
    return RunTime(
        scope,
        [
            PartChange(part, *(round(fmean(each.get(part, 0.0) for each in side), 3) for side in sides))
            for part in parts_in(known)
        ],
    )


def _at_one_load(results: list[Result]) -> tuple[str, list[dict[str, float] | None]]:
    model = results[0]
    if not is_search(model) and len({len(result.stages) for result in results}) == 1:
        return "", [result.runs.breakdown_s for result in results]
    if is_search(model):
        for shared in shared_rates(results):
            stages = [result.stages[trials[0]] for result, trials in zip(results, shared.trials, strict=True)]
            if all(each.runs.breakdown_s for each in stages):
                scope = f"at \N{MULTIPLICATION SIGN}{text.number(stages[0].scale)}"
                return "for one run alone" if stages[0].probe else scope, [each.runs.breakdown_s for each in stages]
    else:
        reached = range(min(len(result.stages) for result in results))
        for index in sorted(reached, key=lambda index: (-model.stages[index].scale, -index)):
            if not any(result.stages[index].probe for result in results):
                return f"in stage {index + 1}", [result.stages[index].runs.breakdown_s for result in results]
    return "", []


def _without_pod_parts(breakdown: dict[str, float]) -> dict[str, float]:
    joined: dict[str, float] = {}
    for part, seconds in breakdown.items():
        name = "step_pods" if part in _IN_STEP_PODS else part
        joined[name] = joined.get(name, 0.0) + seconds
    return joined
