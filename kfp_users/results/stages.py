"""Judges each stage on its own."""

from collections.abc import Mapping

from msgspec import Struct

from kfp_users import text
from kfp_users.results import figures, health
from kfp_users.results.judge import Evidence, concerns, judge, with_defaults
from kfp_users.results.ledger import Account, Ledger
from kfp_users.results.model import Judgement, PodsResult, StageResult
from kfp_users.results.readings import Readings
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Expectation, Scenario

BACKLOG = "backlog"


class Observed(Struct, kw_only=True):
    readings: Mapping[str, Readings] = {}
    # By stage; None when pods are not available.
    pods: Mapping[int, PodsResult] | None = None


class JudgedStage(Struct, kw_only=True):
    index: int
    result: StageResult
    evidence: Evidence
    judgements: list[Judgement] = []
    # Why the generator did not keep up, if it didn't.
    saturation: str | None = None
    # The growth in waiting of each operation whose backlog grew.
    backlogs: dict[str, float] = {}

    @property
    def broken(self) -> list[Judgement]:
        return [judgement for judgement in self.judgements if not judgement.passed]


def judge_stages(scenario: Scenario, ledger: Ledger, observed: Observed, *, quick: bool = False) -> list[JudgedStage]:
    """`quick` leaves out the backlog, whose cost grows with the timeline, for use while the load is on."""
    stages = [_measured(scenario, ledger, observed, index, quick) for index in range(len(ledger.stages))]
    for stage in stages:
        stage.judgements = [
            judge(expectation, stage.evidence, default=default)
            for expectation, default in with_defaults(scenario.expect, stage.evidence)
            if _applies(expectation, stage, stages, scenario, ledger)
        ]
        if scenario.find == "capacity" and stage.result.backlog_flat is not None and not stage.result.probe:
            stage.judgements.append(_backlog(stage.backlogs))
        if len(stages) > 1:
            for judgement in stage.judgements:
                judgement.stage = stage.index
        stage.result.verdict = "invalid" if stage.saturation else "failed" if stage.broken else "passed"
    return stages


def _measured(scenario: Scenario, ledger: Ledger, observed: Observed, index: int, quick: bool) -> JudgedStage:
    window = ledger.stages[index]

    def ours(account: Account) -> bool:
        return account.stage == index

    operations = figures.operations(ledger, ours, range(index, index + 1), scenario.bursts)
    backlogs = None if quick else health.backlogs(ledger.timeline, ledger.run_sample, window.measured_from, window.end)
    result = StageResult(
        scale=window.scale,
        verdict="passed",
        start=round(window.start, 3),
        end=round(window.end, 3),
        probe=window.probe,
        stored=window.stored,
        operations=operations,
        runs=figures.runs(ledger, ours),
        backlog_flat=None if backlogs is None else not backlogs,
    )
    evidence = Evidence(
        calls={load.name: CallTally() for load in scenario.load} | {n: o.measured for n, o in operations.items()},
        runs={name: runs.measured for name, runs in figures.runs_by_pipeline(ledger, ours).items()},
        pods=None if observed.pods is None else observed.pods.get(index, PodsResult()),
        readings={name: each.between(window.measured_from, window.end) for name, each in observed.readings.items()},
    )
    saturation = health.saturation(ledger.lateness[index], evidence.calls)
    return JudgedStage(index=index, result=result, evidence=evidence, saturation=saturation, backlogs=backlogs or {})


def _applies(
    expectation: Expectation, stage: JudgedStage, stages: list[JudgedStage], scenario: Scenario, ledger: Ledger
) -> bool:
    """A stage isn't judged on what only other stages did, such as a burst. With no samples anywhere, all fail."""
    if concerns(expectation, stage.evidence):
        return True
    window = ledger.stages[stage.index]
    if window.probe or (len(stages) > 1 and window.measured_from >= window.end):
        return False
    starts = (stage.evidence.calls[load.name] for load in scenario.load if load.do == "start_run")
    tried = expectation.subject == "run" and any(calls.scheduled for calls in starts)
    return tried or not any(concerns(expectation, other.evidence) for other in stages)


def _backlog(backlogs: dict[str, float]) -> Judgement:
    grown = ", ".join(f"{text.duration(growth)} more waiting for {name}" for name, growth in backlogs.items())
    return Judgement(subject=BACKLOG, text="no growth", passed=not backlogs, shown=grown or "none", default=True)
