"""The capacity that a stored result records."""

from typing import NamedTuple

from kfp_users.questions.capacity.wording import amount, by_the_minute, load_of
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
    # The range's upper end, like `rate`. None if no limit was confirmed.
    limit: float | None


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
    limit = figures.get("failing_rate", None if failing is None else result.stages[failing].target_rate)
    return Capacity(index, rate, load_of(result.scenario, rates), failing, shown, limit)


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


def leading_capacity(result: Result) -> Capacity | None:
    """The capacity that a result leads with. That includes one which is only short of what `expect` asks for."""
    gates = ("capacity: expected ", "headroom: expected ")
    gated = is_search(result) and result.reasons and all(reason.startswith(gates) for reason in result.reasons)
    return capacity_of(result) if gated else found_capacity(result)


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
    """For `beside` in text.rate: the rates around a capacity have its unit."""
    if result.scenario.find != "capacity":
        return None
    return 1 / 60 if by_the_minute(result.scenario) else 1.0


def _is_above(stage: StageResult, other: StageResult) -> bool:
    return not stage.probe and stage.scale > other.scale
