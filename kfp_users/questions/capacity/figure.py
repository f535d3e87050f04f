"""The capacity that a stored result records."""

from typing import NamedTuple

from kfp_users.questions.capacity.wording import amount, load_of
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
    # Such as "20 to 23 runs a minute", or "at least 2 times the recorded load".
    range: str


def search_figures(result: Result) -> dict[str, float]:
    return result.findings[0].figures if result.findings and result.scenario.find == "capacity" else {}


def capacity_of(result: Result) -> Capacity | None:
    figures = next((finding.figures for finding in result.findings if "stage" in finding.figures), {})
    if result.scenario.find != "capacity" or not 0 <= (index := int(figures.get("stage", -1))) < len(result.stages):
        return None
    stage = result.stages[index]
    rates = {name: figures.get(f"rate.{name}", each.target_rate or 0.0) for name, each in stage.operations.items()}
    higher = [i for i, each in enumerate(result.stages) if each.verdict != "passed" and _is_above(each, stage)]
    failing = min(higher, key=lambda i: result.stages[i].scale, default=None)
    if stage.trial:
        failing = int(figures["failing_stage"]) if "failing_stage" in figures else None
    rate, scale = figures.get("sustained_rate", sum(rates.values())), figures.get("scale", stage.scale) or 1.0
    upper = scale * figures["failing_rate"] / rate if rate and "failing_rate" in figures else None
    shown = amount(result.scenario, {name: each / scale for name, each in rates.items()}, scale, upper)
    return Capacity(index, rate, load_of(result.scenario, rates), failing, shown)


def found_capacity(result: Result) -> Capacity | None:
    """The capacity of a search that passed, or of a test that failed only because it went on to a higher stage."""
    capacity = capacity_of(result)
    if capacity is None or not result.complete or not any("sustained_rate" in each.figures for each in result.findings):
        return None
    sustained = result.stages[capacity.stage]
    if sustained.trial:
        return capacity if result.verdict == "passed" else None
    above = {index for index, stage in enumerate(result.stages) if _is_above(stage, sustained)}
    expected = {describe(each) for each in result.expectations if not each.passed and each.stage in above}
    return capacity if result.verdict == "failed" and expected.issuperset(result.reasons) else None


def is_search(result: Result) -> bool:
    """Whether the test chose its own stages. They are then trials, in no order of rate."""
    return result.scenario.searches and bool(result.stages)


def stages_by_rate(result: Result) -> list[int]:
    """The stages' indexes: a search's from the lowest rate up, and any other test's in their own order."""
    stages, order = result.stages, range(len(result.stages))
    return (
        sorted(order, key=lambda i: (not stages[i].probe, stages[i].burst, stages[i].scale))
        if is_search(result)
        else list(order)
    )


def rate_model(result: Result) -> float | None:
    """For `beside` in text.rate: a capacity is given in runs a minute, and so are the rates around it."""
    return 1 / 60 if result.scenario.find == "capacity" and result.runs.accepted else None


def _is_above(stage: StageResult, other: StageResult) -> bool:
    return not stage.probe and stage.scale > other.scale
