"""Rates, ranges and trials in words. Related rates share one unit."""

import re
from collections.abc import Mapping

from kfp_users import text
from kfp_users.questions.capacity.headroom import is_mix, load_name, times
from kfp_users.results.model import Result, StageResult
from kfp_users.results.verdict import stage_name
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait

_MOST_LINES_NAMED = 2


def amount(
    scenario: Scenario,
    rates: Mapping[str, float],
    lower: float | None,
    upper: float | None,
    *,
    as_multiple: bool | None = None,
) -> str:
    """Such as "68 to 75 runs a minute", or "2 to 2.2 times the recorded load". `rates` are those at a scale of 1."""
    if not lower and upper is None:
        return "no rate"
    prefix = "at least " if upper is None else "" if lower else "under "
    low, high = lower or upper or 0.0, upper if lower else None
    if is_mix(scenario) if as_multiple is None else as_multiple:
        ends = dict.fromkeys(times(each * scenario.scale) for each in (low, high or low))
        return f"{prefix}{' to '.join(ends).replace(' times to', ' to')} {load_name(scenario)}"
    return prefix + load_of(scenario, {name: rate * low for name, rate in rates.items()}, high / low if high else 1.0)


def by_the_minute(scenario: Scenario) -> bool:
    """The scenario decides the unit, so that it is the same in every trial."""
    total = sum(load.rate.total(scenario.users) for load in scenario.load if load.rate)
    return bool(scenario.lines_with(Trait.STARTS_RUNS)) or total < 1


def load_of(scenario: Scenario, rates: Mapping[str, float], up_to: float = 1.0) -> str:
    """Such as "20 runs and 40 calls of list_runs a minute". Each is a range if it goes `up_to` a multiple."""
    starters = {load.name for load in scenario.lines_with(Trait.STARTS_RUNS)}
    runs = sum(rate for name, rate in rates.items() if name in starters)
    steps = {load.name for load in scenario.lines_with(Trait.WRITES_STEPS)} & rates.keys()
    others = {"steps": sum(rates[name] for name in steps)} if steps else {}
    others |= {f"calls of {name}": rate for name, rate in rates.items() if name not in starters | steps}
    if len(others) + bool(runs) > _MOST_LINES_NAMED:
        others = {"other calls" if runs else "calls": sum(others.values())}
    factor, unit = (60, "a minute") if by_the_minute(scenario) else (1, "a second")

    def counted(what: str, rate: float) -> str:
        number = " to ".join(dict.fromkeys(text.number(rate * factor * each) for each in (1.0, up_to)))
        return f"{number} {re.sub('s(?= |$)', '', what, count=1) if number == '1' else what}"

    parts = [counted(what, rate) for what, rate in ({"runs": runs} | others).items() if rate]
    return f"{' and '.join(parts)} {unit}" if parts else "no load"


def rates_in(result: Result, stage: StageResult) -> dict[str, float]:
    """A search's trials are short, so their few calls would round the rates that were set."""
    scenario = result.scenario
    if scenario.stages:
        return {name: each.target_rate for name, each in stage.operations.items() if each.target_rate}
    sent = (load for load in scenario.load if load.name in stage.operations)
    return {load.name: load.rate.total(scenario.users) * stage.scale for load in sent if load.rate}


def offered(result: Result, stage: StageResult) -> str:
    if stage.burst:
        return f"{text.plural(sum(each.scheduled for each in stage.operations.values()), 'call')} in bursts"
    return "up to " * stage.rising + load_of(result.scenario, rates_in(result, stage))


def achieved(result: Result, stage: StageResult) -> str:
    """Of a trial that fell short. Where there are runs, their ends count, and not the calls that created them."""
    if stage.throughput:
        return f"{text.number(stage.throughput * 60)} runs a minute"
    if stage.verdict != "failed" or stage.runs.accepted or stage.achieved_rate is None:
        return ""
    return load_of(result.scenario, {name: each.achieved_rate or 0.0 for name, each in stage.operations.items()})


def trial_line(result: Result, index: int) -> str:
    stage, figures = result.stages[index], []
    verdict = "" if stage.rising and (stage.verdict == "passed" or stage.throughput) else f", {stage.verdict}"
    if stage.throughput:
        figures.append(
            f"KFP ended {text.number(stage.throughput * 60)} a minute with up to {stage.overloaded_at} active"
        )
    if ended := stage.runs.end_to_end_s:
        figures.append(f"runs took {text.duration(ended.p50)} at the median")
    if latencies := [each.latency_ms.p95 / 1000 for each in stage.operations.values() if each.latency_ms]:
        figures.append(f"calls took {text.duration(max(latencies))} at p95")
    if failed := sum(each.failed for each in stage.operations.values()):
        figures.append(f"{text.plural(failed, 'call')} failed")
    if stage.cut_short or stage.cut_off:
        verdict = ", cut short"
    name = stage_name(result, index).capitalize()
    return f"{name}, {offered(result, stage)}{verdict}{': ' if figures else ''}{', '.join(figures)}."
