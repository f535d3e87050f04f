"""How each part of a run's time, and of a step's, changed between a comparison's two sides."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from msgspec import Struct

from kfp_users import text
from kfp_users.compare.searches import shared_rates
from kfp_users.questions.capacity.figure import is_search
from kfp_users.report.words import parts_in
from kfp_users.results.model import Result, StageResult
from kfp_users.results.tally import CallTally

Parts = dict[str, float]

# What `step_pods` stands for in a test that could not read pods.
_IN_STEP_PODS = ("scheduling", "image_pull", "pod_overhead", "user_code")


class PartChange(Struct):
    # One of run_evidence.PARTS, or a kind of a step's requests.
    part: str
    # Mean seconds of a successful run or step.
    baseline: float
    candidate: float


class TimeParts(Struct):
    # Which of them: empty for all, or such as "in stage 2".
    scope: str
    parts: list[PartChange]


def run_time(baseline: Sequence[Result], candidate: Sequence[Result]) -> TimeParts | None:
    """None unless every test has a breakdown of runs at the same load."""
    scope, known = _at_one_load([*baseline, *candidate], lambda figures: figures.runs.breakdown_s)
    if any(each.get("step_pods") for each in known):
        known = [_without_pod_parts(each) for each in known]
    return _changes(scope, parts_in(known), known, len(baseline))


def step_time(baseline: Sequence[Result], candidate: Sequence[Result]) -> TimeParts | None:
    """None unless every test made the calls of steps at the same load."""
    scope, known = _at_one_load([*baseline, *candidate], _parts_of_a_step)
    return _changes(scope, sorted({part for each in known for part in each}), known, len(baseline))


def _parts_of_a_step(figures: Result | StageResult) -> Parts:
    steps = CallTally.total(each.measured for each in figures.operations.values() if each.measured.parts)
    # A failed step made only some of its requests.
    return {} if steps.failed or not steps.ok else {part: times.sum / steps.ok for part, times in steps.parts.items()}


def _changes(scope: str, parts: Sequence[str], known: list[Parts], baselines: int) -> TimeParts | None:
    if not known:
        return None
    sides = known[:baselines], known[baselines:]
    means = ([round(fmean(each.get(part, 0.0) for each in side), 6) for side in sides] for part in parts)
    return TimeParts(scope, [PartChange(part, *pair) for part, pair in zip(parts, means, strict=True)])


def _at_one_load(
    results: list[Result], parts_of: Callable[[Result | StageResult], Parts | None]
) -> tuple[str, list[Parts]]:
    """Each test's parts, or none at all."""
    for scope, figures in _shared_loads(results):
        if len(known := [parts for each in figures if (parts := parts_of(each))]) == len(results):
            return scope, known
    return "", []


def _shared_loads(results: list[Result]) -> Iterator[tuple[str, Sequence[Result | StageResult]]]:
    model = results[0]
    if is_search(model):
        for shared in shared_rates(results):
            stages = [result.stages[trials[0]] for result, trials in zip(results, shared.trials, strict=True)]
            scope = f"at \N{MULTIPLICATION SIGN}{text.number(stages[0].scale)}"
            yield "for one run alone" if stages[0].probe else scope, stages
    elif len({len(result.stages) for result in results}) == 1:
        yield "", results
    else:
        reached = range(min(len(result.stages) for result in results))
        for index in sorted(reached, key=lambda index: (-model.stages[index].scale, -index)):
            if not any(result.stages[index].probe for result in results):
                yield f"in stage {index + 1}", [result.stages[index] for result in results]
                return


def _without_pod_parts(breakdown: dict[str, float]) -> dict[str, float]:
    joined: dict[str, float] = {}
    for part, seconds in breakdown.items():
        name = "step_pods" if part in _IN_STEP_PODS else part
        joined[name] = joined.get(name, 0.0) + seconds
    return joined
