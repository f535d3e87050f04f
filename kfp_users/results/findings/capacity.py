"""How much can it take, and what gives way first?"""

import re
from collections.abc import Sequence

from kfp_users import text
from kfp_users.results.findings.causes import Failure, diagnose
from kfp_users.results.model import ErrorGroup, Finding, RunRecord, Timeline
from kfp_users.results.stages import BACKLOG, JudgedStage
from kfp_users.results.verdict import describe
from kfp_users.scenario.model import Load, Scenario

QUESTION = "How much can it take, and what gives way first?"


def first_to_fail(scenario: Scenario, stage: JudgedStage, timeline: Timeline) -> Load | None:
    """The line of `load` that gave way first in a failed stage."""
    lines = {load.name: load for load in scenario.load if load.rate}
    starts = [name for name, load in lines.items() if load.do == "start_run"]
    subjects = [judgement.subject for judgement in stage.broken]
    if BACKLOG in subjects:
        subjects += stage.backlogs
    suspects = [subject for subject in subjects if subject in lines]
    if not suspects and "api" in subjects:
        suspects = list(lines)
    if not suspects and any(re.match(r"run($|\.)|pod_startup$", subject) for subject in subjects):
        suspects = starts
    if not suspects:
        return None

    def trouble(name: str) -> tuple[float, float]:
        return _onset(name, stage, timeline), -(stage.evidence.calls[name].latency.percentile(95) or 0.0)

    return lines[min(suspects, key=trouble)]


def _onset(name: str, stage: JudgedStage, timeline: Timeline) -> float:
    """When its calls first failed, were dropped, or took a second longer than its fastest."""
    fastest = stage.evidence.calls[name].latency.min or 0.0
    for index, step in enumerate(timeline.steps):
        calls = step.operations.get(name)
        if calls and stage.result.start <= (index + 0.5) * timeline.step_s < stage.result.end:
            slow = (calls.latency.percentile(50) or 0.0) > fastest + 1
            if slow or calls.errors or calls.dropped:
                return index * timeline.step_s
    return stage.result.end


def explain_capacity(
    scenario: Scenario,
    stages: Sequence[JudgedStage],
    timeline: Timeline,
    errors: Sequence[ErrorGroup],
    multi_user: bool,
    cut_short: bool,
    runs: Sequence[RunRecord],
) -> Finding:
    ladder = [stage for stage in stages if not stage.result.probe]
    failed = next((stage for stage in ladder if stage.result.verdict != "passed"), None)
    # A stage that was cut short has shown nothing by passing.
    whole = ladder[: failed.index] if failed else ladder[:-1] if cut_short else ladder
    held = max((stage for stage in whole if stage.judgements), key=lambda stage: stage.result.scale, default=None)
    finding = Finding(question=QUESTION, headline="", evidence=[_stage_line(stage) for stage in ladder])
    if held:
        stored = held.result.stored.runs
        among = f"with {text.plural(stored, 'run')} stored" if stored is not None else "(stored runs: not available)"
        backlog = " with a flat backlog" if held.result.backlog_flat else ""
        finding.headline = f"It took {_rates(held)}{backlog}, {among}."
        finding.figures = {"stage": held.index, "scale": held.result.scale}
        finding.figures |= {f"rate.{name}": each.target_rate or 0.0 for name, each in held.result.operations.items()}
    if failed is None:
        finding.headline = f"{finding.headline or 'No stage ran to its end.'} Nothing gave way."
        finding.advice = "The ceiling is higher than this test went. Add stages with a larger scale to find it."
        return finding
    load = first_to_fail(scenario, failed, timeline)
    probe = next((stage for stage in stages if stage.result.probe), None)
    own_errors = [group for group in errors if load is None or group.operation == load.name]
    own_runs = [run for run in runs if load and (run.operation, run.stage) == (load.name, failed.index)]
    diagnosis = diagnose(Failure(scenario, failed, load, probe, own_errors, timeline, multi_user, own_runs))
    gave_way = f"{load.name} gave way" if load and not failed.saturation else "it gave way"
    when = f"At {_rates(failed)}" if held else f"No rate held. Already at {_rates(failed)}"
    finding.headline = f"{finding.headline} {when}, {gave_way}: {diagnosis.summary}".strip()
    finding.cause, finding.advice = diagnosis.cause, diagnosis.advice
    finding.evidence += [*map(describe, failed.broken), *diagnosis.evidence]
    if load and (ceiling := failed.result.operations[load.name].achieved_rate) is not None:
        finding.figures["achieved_when_failing"] = ceiling
    return finding


def _rates(stage: JudgedStage) -> str:
    rates = {name: each.target_rate for name, each in stage.result.operations.items() if each.target_rate}
    if len(rates) > 3:
        return f"{text.rate(sum(rates.values()))} of the mix (scale {text.number(stage.result.scale)})"
    return " and ".join(f"{text.rate(rate)} of {name}" for name, rate in rates.items()) or "no load"


def _stage_line(stage: JudgedStage) -> str:
    operations = stage.result.operations.values()
    achieved = text.rate(sum(each.achieved_rate or 0.0 for each in operations))
    slowest = max((each.latency_ms.p95 / 1000 for each in operations if each.latency_ms), default=None)
    figures = f"{_rates(stage)} offered, {achieved} achieved, p95 {text.duration(slowest)}"
    return f"Stage {stage.index + 1} {stage.result.verdict}: {figures}."
