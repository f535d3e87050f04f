"""The capacity that a stored result records."""

from typing import NamedTuple

from kfp_users.questions.capacity.answer import load_of
from kfp_users.questions.capacity.headroom import is_mix, load_name, times
from kfp_users.results.model import Result, StageResult
from kfp_users.results.verdict import describe


class Capacity(NamedTuple):
    # The stage with the highest rate that was sustained, counted from 0.
    stage: int
    # Calls a second of all operations together.
    rate: float
    # Such as "20 runs a minute".
    load: str
    # The stage with the lowest rate above it that did not pass. Without one, the capacity is a lower bound.
    failing_stage: int | None


def capacity_of(result: Result) -> Capacity | None:
    figures = next((finding.figures for finding in result.findings if "stage" in finding.figures), {})
    if result.scenario.find != "capacity" or not 0 <= (index := int(figures.get("stage", -1))) < len(result.stages):
        return None
    stage = result.stages[index]
    rates = {name: figures.get(f"rate.{name}", each.target_rate or 0.0) for name, each in stage.operations.items()}
    higher = [i for i, each in enumerate(result.stages) if each.verdict != "passed" and _is_above(each, stage)]
    failing = min(higher, key=lambda i: result.stages[i].scale, default=None)
    return Capacity(index, figures.get("sustained_rate", sum(rates.values())), load_of(result.scenario, rates), failing)


def found_capacity(result: Result) -> Capacity | None:
    """The capacity of a test that failed only because it went on to a higher rate, as it had to."""
    capacity = capacity_of(result)
    if capacity is None or result.verdict != "failed" or not result.complete:
        return None
    if not any("sustained_rate" in finding.figures for finding in result.findings):
        return None
    sustained = result.stages[capacity.stage]
    above = {index for index, stage in enumerate(result.stages) if _is_above(stage, sustained)}
    expected = {describe(each) for each in result.expectations if not each.passed and each.stage in above}
    if not expected.issuperset(result.reasons):
        return None
    multiple = result.findings[0].figures.get("sustained_multiple")
    if multiple is None or not is_mix(result.scenario):
        return capacity
    return capacity._replace(load=f"{times(multiple)} {load_name(result.scenario)} ({capacity.load})")


def is_search(result: Result) -> bool:
    """Whether the test chose its own stages. They are then trials, in no order of rate."""
    if result.scenario.find != "capacity" or result.scenario.stages or not result.stages:
        return False
    # Before there was a search, such a scenario had one stage, and perhaps a probe after it.
    return result.stages[0].probe or sum(not stage.probe for stage in result.stages) > 1


def stages_by_rate(result: Result) -> list[int]:
    """The stages' indexes: a search's from the lowest rate up, and any other test's in their own order."""
    stages, order = result.stages, range(len(result.stages))
    return sorted(order, key=lambda i: (not stages[i].probe, stages[i].scale)) if is_search(result) else list(order)


def rate_model(result: Result) -> float | None:
    """For `beside` in text.rate: a capacity is given in runs a minute, and so are the rates around it."""
    return 1 / 60 if result.scenario.find == "capacity" and result.runs.accepted else None


def _is_above(stage: StageResult, other: StageResult) -> bool:
    return not stage.probe and stage.scale > other.scale
