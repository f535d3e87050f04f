"""Judges each stage on its own."""

from collections.abc import Mapping, Sequence
from math import floor

from msgspec import Struct, structs

from kfp_users.results import figures, health
from kfp_users.results.access import cut_off
from kfp_users.results.backlog import add_backlog, judge_backlog
from kfp_users.results.defaults import judge_defaults
from kfp_users.results.installation import Fault
from kfp_users.results.judge import Evidence, concerns, is_unobserved, judge
from kfp_users.results.measurements import Measurements, TallyKey
from kfp_users.results.model import Judgement, PodsResult, StageResult
from kfp_users.results.readings import Readings
from kfp_users.results.saturation import saturation
from kfp_users.results.tally import CallTally, RunTally
from kfp_users.scenario.model import Expectation, Scenario
from kfp_users.scenario.operations import Trait, split_subject


class Observed(Struct, kw_only=True):
    readings: Mapping[str, Readings] = {}
    # By stage; None when pods are not available.
    pods: Mapping[int, PodsResult] | None = None
    faults: Sequence[Fault] = ()


class JudgedStage(Struct, kw_only=True):
    index: int
    result: StageResult
    evidence: Evidence
    judgements: list[Judgement] = []

    @property
    def broken(self) -> list[Judgement]:
        return [judgement for judgement in self.judgements if not judgement.passed]


def judge_stages(
    scenario: Scenario, measurements: Measurements, observed: Observed, *, quick: bool = False, level: bool = False
) -> list[JudgedStage]:
    """With `level`, a stage whose backlog grew fails. `quick` leaves the backlog out: it is costly during the load."""
    stages = [_measured(scenario, measurements, observed, index, quick) for index in range(len(measurements.stages))]
    for stage in stages:
        stage.judgements = [
            judge(expectation, stage.evidence)
            for expectation in scenario.expect
            if _applies(expectation, stage, stages, scenario, measurements)
        ]
        # A burst is no sample: its calls are all there are.
        if stage.result.trial and not stage.result.burst:
            _leave_out_thin_percentiles(stage, scenario.expect)
        stage.judgements += judge_defaults(scenario.expect, scenario.pipelines, stage.evidence, stage.judgements)
        if level and not (stage.result.probe or stage.result.burst) and stage.result.backlog_flat is not None:
            stage.judgements.append(judge_backlog(stage.result))
        if len(stages) > 1 or stage.result.trial:
            for judgement in stage.judgements:
                judgement.stage = stage.index
        result, delays = stage.result, measurements.lateness[stage.index]
        result.saturation = result.saturation or saturation(scenario, delays, stage.evidence.calls, stage.broken)
        access, last = measurements.access, stage is stages[-1]
        result.cut_off = cut_off(access, observed.faults, result, stage.evidence, stage.broken, last=last)
        unobserved = stage.broken and not result.trial and all(map(is_unobserved, stage.broken))
        invalid = result.saturation or result.cut_off or result.cut_short or unobserved
        result.verdict = "invalid" if invalid else "failed" if stage.broken else "passed"
    return stages


def _measured(
    scenario: Scenario, measurements: Measurements, observed: Observed, index: int, quick: bool
) -> JudgedStage:
    window = measurements.stages[index]

    def ours(key: TallyKey) -> bool:
        return key.stage == index

    operations = figures.operations(measurements, ours, range(index, index + 1), scenario.bursts)
    result = StageResult(
        scale=window.scale,
        verdict="passed",
        start=round(window.start, 3),
        end=round(window.end, 3),
        probe=window.probe,
        trial=window.trial,
        burst=window.burst,
        rising=window.rising,
        cut_short=window.cut_short,
        stored=window.stored,
        operations=operations,
        runs=figures.runs(measurements, ours),
        measured_from=round(window.measured_from, 3) if window.measured_from > window.start else None,
    )
    add_backlog(result, window, measurements, quick=quick)
    evidence = Evidence(
        calls={load.name: CallTally() for load in scenario.load} | {n: o.measured for n, o in operations.items()},
        runs={name: runs.measured for name, runs in figures.runs_by_pipeline(measurements, ours).items()},
        pods=None if observed.pods is None else observed.pods.get(index, PodsResult()),
        readings={name: each.between(window.measured_from, window.end) for name, each in observed.readings.items()},
        all_calls=figures.with_warmup(measurements.calls, ours, CallTally),
        all_runs=figures.with_warmup(measurements.runs, ours, RunTally),
    )
    result.saturation = health.freeze(window.frozen)
    return JudgedStage(index=index, result=result, evidence=evidence)


def _applies(
    expectation: Expectation,
    stage: JudgedStage,
    stages: list[JudgedStage],
    scenario: Scenario,
    measurements: Measurements,
) -> bool:
    """A stage isn't judged on what only other stages did, such as a burst. With no samples anywhere, all fail."""
    if concerns(expectation, stage.evidence):
        return True
    window = measurements.stages[stage.index]
    if window.trial and not _is_reading(expectation, stage.evidence):
        return False
    if window.probe or (len(stages) > 1 and window.measured_from >= window.end):
        return False
    starts = (stage.evidence.calls[load.name] for load in scenario.load if load.has(Trait.STARTS_RUNS))
    tried = expectation.subject == "run" and any(calls.scheduled for calls in starts)
    return tried or not any(concerns(expectation, other.evidence) for other in stages)


def _is_reading(expectation: Expectation, evidence: Evidence) -> bool:
    """Whether its subject is something observed, and neither calls nor runs."""
    subject, _ = split_subject(expectation.subject)
    return subject.partition(".")[0] not in ("api", "run") and subject not in evidence.calls


def _leave_out_thin_percentiles(stage: JudgedStage, expectations: Sequence[Expectation]) -> None:
    """A search must not turn on one slow call among a few. With none, or with two, it needs no more samples to tell."""
    by_name = {(each.subject, each.text): each for each in expectations}
    for judgement in [each for each in stage.judgements if each.note and not each.passed]:
        all_but_one = f"p{floor(100 * (judgement.samples - 1) / judgement.samples)}"
        expectation = structs.replace(by_name[judgement.subject, judgement.text], metric=all_but_one)
        if judgement.samples < 2 or judge(expectation, stage.evidence).passed:
            stage.judgements.remove(judgement)
            stage.result.not_judged.append(f"{judgement.subject}: {judgement.text} ({judgement.note})")
