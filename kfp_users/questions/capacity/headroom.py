"""A capacity as a multiple of the scenario's load, overall and for each of its lines."""

from collections.abc import Collection, Sequence
from math import inf

from kfp_users import text
from kfp_users.results.line_outcome import outcome_of
from kfp_users.results.model import Finding, Result
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.words import fold


def is_mix(scenario: Scenario) -> bool:
    """The capacity of a single line is plainer as its rate, unless that is a site's own."""
    return scenario.recorded is not None or len(scenario.load) > 1


def multiple_of(result: Result, index: int) -> float:
    """Of the rates in the scenario's file, so with --scale."""
    return round(result.stages[index].scale * result.scenario.scale, 6)


def times(multiple: float) -> str:
    shown = text.number(multiple)
    return f"{'1.0' if shown == '1' else shown} times"


def load_name(scenario: Scenario) -> str:
    changed = any(fold(each.partition("=")[0].partition(".")[0]) == "load" for each in scenario.overrides)
    return "the recorded load" if scenario.recorded and not changed else "the scenario's load"


def add_each_line(finding: Finding, result: Result, tried: Sequence[int], set_aside: Collection[str]) -> None:
    """All lines rose together, so one that never failed may hold much more. The tightest come first."""
    searched = result.scenario.searches
    lines = [load for load in result.scenario.load if load.name not in set_aside and (load.rate or searched)]
    described = sorted((_line(finding, result, tried, load) for load in lines), key=lambda each: each[0])
    if is_mix(result.scenario) and tried:
        finding.evidence[:0] = [sentence for _, sentence in described]


def _line(finding: Finding, result: Result, tried: Sequence[int], load: Load) -> tuple[float, str]:
    """The multiple at which it failed, and its sentence."""
    steady = (index for index in tried if not result.stages[index].rising)
    seen = [(multiple_of(result, index), outcome) for index in steady if (outcome := outcome_of(result, index, load))]
    # A failure at a rate that also held was a stray one.
    most = max((at for at, each in seen if not each.symptom), default=0.0) if result.stages[0].trial else 0.0
    seen = [(at, each) for at, each in seen if not each.symptom or at > most]
    failing, symptom = min(((at, each.symptom) for at, each in seen if each.symptom), default=(inf, ""))
    held = max((at for at, each in seen if not each.symptom and at < failing), default=None)
    if held is not None:
        finding.figures[f"sustained_multiple.{load.name}"] = held
    if symptom:
        finding.figures[f"failing_multiple.{load.name}"] = failing
        holds = "held at no rate" if held is None else f"holds to {times(held)}"
        return failing, f"{load.name} {holds}. At {times(failing)}, {symptom}."
    if held is None:
        return inf, f"{load.name}: its headroom is {text.NOT_AVAILABLE}, as no stage measured enough of its calls."
    return inf, f"{load.name} holds to at least {times(held)}."
