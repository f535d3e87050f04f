"""The capacity that a test has shown, in sentences and figures."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from kfp_users import text
from kfp_users.diagnose.causes import causes_in
from kfp_users.questions.capacity.conclusion import Conclusion
from kfp_users.questions.capacity.failing_line import first_to_fail
from kfp_users.questions.capacity.headroom import add_each_line, is_mix, times
from kfp_users.questions.capacity.wording import amount, load_of, trial_line
from kfp_users.results.backlog import BACKLOG
from kfp_users.results.forecast import add_forecast
from kfp_users.results.model import Finding, Result, StageResult
from kfp_users.results.shortfall import CANT_TELL

_QUESTION = "How much can it take, and what fails first?"


def explain_capacity(result: Result, found: Conclusion, rates: Mapping[str, float]) -> Finding:
    """`rates` are those of the lines that were tried, at a scale of 1."""
    tried = [index for index, stage in enumerate(result.stages) if not stage.probe]
    evidence = [*found.evidence, *(trial_line(result, index) for index in tried)]
    finding = Finding(question=_QUESTION, headline="", evidence=evidence, advice=found.shortfall or None)
    add_each_line(finding, result, tried, found.set_aside)
    sentences = [
        _range(result, found, rates, finding),
        found.reduced,
        _limit(result, found, rates, finding),
        *(_set_aside(result, found, name, finding) for name in found.set_aside),
    ]
    finding.headline = " ".join(filter(None, sentences))
    if found.shortfall and finding.advice != found.shortfall:
        finding.evidence.append(found.shortfall)
    deciding = (result.stages[index] for index in (found.stage, found.failing_stage) if index is not None)
    thin = dict.fromkeys(line for stage in deciding for line in stage.not_judged)
    finding.evidence += [f"Not judged: {line}." for line in thin]
    add_forecast(finding, result)
    return finding


def _range(result: Result, found: Conclusion, rates: Mapping[str, float], finding: Finding) -> str:
    scenario, lower, upper = result.scenario, found.lower, found.upper
    ends = {name: scale for name, scale in (("sustained", lower), ("failing", upper)) if scale is not None}
    finding.figures |= {f"{name}_rate": round(sum(rates.values()) * scale, 6) for name, scale in ends.items()}
    if not found.set_aside:
        # With a line that fails at any rate, no multiple of the whole load holds.
        finding.figures |= {f"{name}_multiple": round(scale * scenario.scale, 6) for name, scale in ends.items()}
    if upper is None and not scenario.search.confirm:
        once = {"counted_rate": found.counted, "failed_once_rate": found.failing}
        finding.figures |= {name: round(sum(rates.values()) * scale, 6) for name, scale in once.items() if scale}
    if found.stage is None or not lower:
        if upper is None:
            return f"No rate was confirmed. {found.unconfirmed}".strip() if rates else ""
        return "" if found.reduced else "No rate was sustained."
    stage = result.stages[found.stage]
    finding.figures |= {"stage": found.stage, "scale": round(lower, 6)}
    finding.figures |= {f"rate.{name}": round(rate * lower, 6) for name, rate in rates.items()}
    at_once = _concurrency(result, stage) if lower > 0.9 * stage.scale and not found.bound else {}
    finding.figures |= {f"concurrent_{noun}s": round(count, 1) for noun, count in at_once.items()}
    busy = " and ".join(text.plural(round(count), noun) for noun, count in at_once.items())
    details = [f"{busy} at a time"] if busy else []
    details += [f"{text.plural(stage.stored.runs, 'run')} stored"] if stage.stored.runs is not None else []
    within = f" ({'; '.join(details)})" if details else ""
    capacity = f"Capacity: {amount(scenario, rates, lower, upper, as_multiple=False)}{within}."
    if not is_mix(scenario):
        return capacity
    period = scenario.recorded and scenario.recorded.period
    subject = f"Without {', '.join(found.set_aside)}, it" if found.set_aside else "It"
    only = "only " if upper is not None and upper * scenario.scale < 1 else ""
    when = f" ({period})" if period else ""
    return f"{subject} holds to {only}{amount(scenario, rates, lower, upper)}{when}. {capacity}"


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


def _limit(result: Result, found: Conclusion, rates: Mapping[str, float], finding: Finding) -> str:
    scenario, index = result.scenario, found.failing_stage
    if bound := found.bound:
        finding.cause = "resources" if bound.component == "node" else "configured limit"
        finding.figures["bound_multiple"] = round(bound.multiple * scenario.scale, 6)
        allowed = times(bound.multiple * scenario.scale)
        finding.advice = found.shortfall or f"For more, raise this limit of the {bound.component}: {bound.limit}."
        return f"For runs of their true length, {bound.limit} allows {allowed} this load."
    if index is None or found.failing is None:
        return "No higher rate was tried." if found.lower and not found.shortfall.startswith("The search was") else ""
    stage = result.stages[index]
    if found.upper is not None:
        finding.figures["failing_stage"] = index
    if (load := first_to_fail(result, index)) and (achieved := stage.operations[load.name].achieved_rate) is not None:
        finding.figures["achieved_when_failing"] = achieved
    # The symptom is this stage's, whose rate may be below an upper end that others confirmed.
    there = load_of(scenario, {name: rate * stage.scale for name, rate in rates.items()})
    if stage.burst:
        there = f"{times(stage.scale * scenario.scale)} its bursts"
    elif is_mix(scenario):
        there = f"{times(stage.scale * scenario.scale)} the load ({there})"
    symptom = f"{'At' if found.lower else 'Even at'} {there}, {_symptom(result, index)}"
    if stage.throughput:
        symptom = f"Offered more, KFP ended {text.number(stage.throughput * 60)} runs a minute, and the rest queued"
    if found.upper is None and not stage.saturation:
        return f"{symptom}, but that was seen only once."
    # A rate just above the limit may show too little of it, and a higher one more.
    higher = [i for i, each in enumerate(result.stages) if each.verdict == "failed" and each.scale >= stage.scale]
    cause = next((cause for each in (index, *higher) for cause in causes_in(result, each)), None)
    finding.cause, finding.advice = (cause.kind, cause.advice) if cause else (CANT_TELL, finding.advice)
    return f"{symptom}."


def _set_aside(result: Result, found: Conclusion, name: str, finding: Finding) -> str:
    index, why = found.set_aside[name]
    cause = next(iter(causes_in(result, index)), None)
    if found.upper is None:
        finding.cause, finding.advice = "bug" if cause else CANT_TELL, cause.advice if cause else None
    return f"{name} fails even alone ({why}), so it was left out."


def _symptom(result: Result, index: int) -> str:
    missed = result.missed_in(index)
    if result.stages[index].saturation:
        return "the load generator could not keep up"
    if stated := next((each for each in missed if each.subject != BACKLOG), None):
        return f"{stated.subject} missed {stated.text} (measured: {stated.shown})"
    return "the queue grew"
