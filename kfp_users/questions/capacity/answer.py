"""The capacity that a test's stages show, in sentences and figures."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from kfp_users import text
from kfp_users.diagnose.case import case_of
from kfp_users.diagnose.causes import causes_of
from kfp_users.questions.capacity.failing_line import first_to_fail
from kfp_users.questions.capacity.headroom import add_each_line, headroom, is_mix, multiple_of, times
from kfp_users.results.backlog import BACKLOG
from kfp_users.results.forecast import add_forecast
from kfp_users.results.model import CAUSE_NOT_KNOWN, Cause, Finding, Result, StageResult
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait

_QUESTION = "How much can it take, and what fails first?"
_MOST_LINES_NAMED = 2


def explain_capacity(
    result: Result, *, higher: str, first_stage: int = 0, set_aside: Mapping[str, int] = {}, shortfall: str = ""
) -> Finding:
    """`higher` is the advice if nothing failed. A search gives the rest: the first stage after it last set a line
    aside, those lines with the stage in which each failed, and why it ended early."""
    tried = [index for index, stage in enumerate(result.stages) if not stage.probe]
    finding = Finding(question=_QUESTION, headline="", evidence=[trial_line(result, index) for index in tried])
    deciding = [index for index in tried if index >= first_stage]
    sustained, failing = _bounds(result, deciding)
    sentences = []
    if sustained is not None:
        if is_mix(result.scenario):
            sentences.append(headroom(result, sustained, at_least=failing is None, without=set_aside))
        sentences.append(_sustained(result, sustained, finding, at_least=failing is None))
    # With a line that fails at any rate, no multiple of the whole load holds.
    bounds = {} if set_aside else {"sustained_multiple": sustained, "failing_multiple": failing}
    finding.figures |= {name: multiple_of(result, index) for name, index in bounds.items() if index is not None}
    add_each_line(finding, result, deciding, set_aside)
    if failing is not None:
        sentences.append(_failing(result, failing, finding, first=sustained is None))
    elif sustained is not None:
        sentences.append("No higher rate was tried.")
        stopped = "The test was stopped before it found a limit. Run it again, and let it end."
        finding.advice = stopped if result.ended_by == "stopped" else shortfall or higher
    for name, index in set_aside.items():
        cause = next(iter(causes_of(case_of(result, index))), None)
        sentences.append(f"{name} fails even alone, so it was left out{f'. {cause.summary}' if cause else '.'}")
        if failing is None:
            finding.cause, finding.advice = "bug" if cause else "can't tell", cause.advice if cause else finding.advice
    if shortfall and finding.advice != shortfall:
        finding.evidence.append(shortfall)
    finding.headline = " ".join(sentences) or "No stage ran to its end, so the capacity is not available."
    thin = dict.fromkeys(
        line for index in (sustained, failing) if index is not None for line in result.stages[index].not_judged
    )
    finding.evidence += [f"Not judged: {line}." for line in thin]
    add_forecast(finding, result)
    return finding


def trial_line(result: Result, index: int) -> str:
    stage = result.stages[index]
    figures = []
    if times := stage.runs.end_to_end_s:
        figures.append(f"runs took {text.duration(times.p50)} at the median")
    if latencies := [each.latency_ms.p95 / 1000 for each in stage.operations.values() if each.latency_ms]:
        figures.append(f"calls took {text.duration(max(latencies))} at p95")
    measured = f": {', '.join(figures)}" if figures else ""
    return f"Stage {index + 1}, {load_of(result.scenario, _rates(result, stage))}, {stage.verdict}{measured}."


def nominal_rates(scenario: Scenario, scale: float) -> dict[str, float]:
    return {load.name: load.rate.total(scenario.users) * scale for load in scenario.load if load.rate}


def load_of(scenario: Scenario, rates: Mapping[str, float]) -> str:
    """Such as "20 runs a minute and 40 calls of list_runs a minute"."""
    starters = {load.name for load in scenario.lines_with(Trait.STARTS_RUNS)}
    runs = sum(rate for name, rate in rates.items() if name in starters)
    others = {f"calls of {name}": rate for name, rate in rates.items() if name not in starters}
    if len(others) + bool(runs) > _MOST_LINES_NAMED:
        others = {"other calls" if runs else "calls": sum(others.values())}
    factor, unit = (60, "a minute") if runs or sum(rates.values()) < 1 else (1, "a second")
    parts = [_counted(text.number(rate * factor), what) for what, rate in ({"runs": runs} | others).items() if rate]
    return f"{' and '.join(parts)} {unit}" if parts else "no load"


def _counted(number: str, what: str) -> str:
    return f"{number} {what.replace('s', '', 1) if number == '1' else what}"


def _rates(result: Result, stage: StageResult) -> dict[str, float]:
    """A search's trials are short, so their few calls would round the rates that were set."""
    measured = {name: each.target_rate for name, each in stage.operations.items() if each.target_rate}
    nominal = nominal_rates(result.scenario, stage.scale)
    return (
        measured
        if result.scenario.stages
        else {name: rate for name, rate in nominal.items() if name in stage.operations}
    )


def _bounds(result: Result, tried: list[int]) -> tuple[int | None, int | None]:
    """The stage with the highest rate that was sustained, and the one with the lowest that failed."""
    stages = result.stages
    failing = min((i for i in tried if stages[i].verdict != "passed"), key=lambda i: stages[i].scale, default=None)
    # A stage that was cut short has shown nothing by passing, and nor has one without calls.
    cut_short = len(stages) - 1 if result.ended_by in ("stopped", "aborted") else None
    passed = [
        index
        for index in tried
        if stages[index].verdict == "passed"
        and index != cut_short
        and any(calls.measured.ok for calls in stages[index].operations.values())
        and (failing is None or result.scenario.stages or stages[index].scale < stages[failing].scale)
    ]
    return max(passed, key=lambda index: stages[index].scale, default=None), failing


def _sustained(result: Result, index: int, finding: Finding, *, at_least: bool) -> str:
    stage = result.stages[index]
    rates = _rates(result, stage)
    finding.figures |= {"stage": index, "scale": stage.scale, "sustained_rate": round(sum(rates.values()), 6)}
    finding.figures |= {f"rate.{name}": round(rates.get(name, 0.0), 6) for name in stage.operations}
    at_once = _concurrency(result, stage)
    finding.figures |= {f"concurrent_{noun}s": round(count, 1) for noun, count in at_once.items()}
    busy = " and ".join(text.plural(round(count), noun) for noun, count in at_once.items())
    details = [f"{busy} at a time"] if busy else []
    details += [f"{text.plural(stage.stored.runs, 'run')} stored"] if stage.stored.runs is not None else []
    within = f" ({'; '.join(details)})" if details else ""
    return f"Capacity: {'at least ' if at_least else ''}{load_of(result.scenario, rates)}{within}."


def _concurrency(result: Result, stage: StageResult) -> dict[str, float]:
    """Mean active runs and pods in the stage's second half, as far as they are known."""
    start, timeline = (stage.start + stage.end) / 2, result.timeline
    steps = (step for index, step in enumerate(timeline.steps) if start <= (index + 0.5) * timeline.step_s < stage.end)
    # A short step's pod spends most of its life starting.
    pods: defaultdict[float, float] = defaultdict(float)
    for name in {"pods.running", "pods.waiting"} & result.series.keys():
        for at, mean, _ in result.series[name].points:
            pods[at] += mean
    samples: dict[str, list[float]] = {
        "run": [step.active_runs for step in steps if step.active_runs is not None],
        "pod": [mean for at, mean in pods.items() if start <= at <= stage.end],
    }
    return {noun: fmean(values) for noun, values in samples.items() if values and stage.runs.accepted}


def _failing(result: Result, index: int, finding: Finding, *, first: bool) -> str:
    stage = result.stages[index]
    rates, load = _rates(result, stage), first_to_fail(result, index)
    finding.figures["failing_rate"] = round(sum(rates.values()), 6)
    if load and (achieved := stage.operations[load.name].achieved_rate) is not None:
        finding.figures["achieved_when_failing"] = achieved
    # A rate just above the limit may show too little of it, and a higher one more.
    higher = [i for i, each in enumerate(result.stages) if each.verdict == "failed" and each.scale > stage.scale]
    cause = next((cause for each in (index, *higher) for cause in causes_of(case_of(result, each))), None)
    finding.cause = _stored_kind(cause) if cause else "can't tell"
    finding.advice = cause.advice if cause else None
    opening = "No rate was sustained. Even at" if first else "At"
    why = cause.summary if cause else CAUSE_NOT_KNOWN
    load_there = load_of(result.scenario, rates)
    if is_mix(result.scenario):
        load_there = f"{times(multiple_of(result, index))} the load ({load_there})"
    return f"{opening} {load_there}, {_symptom(result, index)}. {why}"


def _symptom(result: Result, index: int) -> str:
    missed = result.missed_in(index)
    if stated := next((each for each in missed if each.subject != BACKLOG), None):
        return f"{stated.subject} missed {stated.text} (measured: {stated.shown})"
    return "the queue grew" if missed else "the test was not valid"


def _stored_kind(cause: Cause) -> str:
    """A finding's cause has fewer values than a cause's kind."""
    return "resources" if cause.kind == "unavailable" else cause.kind
