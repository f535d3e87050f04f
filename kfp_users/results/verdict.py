"""Puts a result together, and decides its verdict."""

from collections.abc import Sequence

from msgspec import Struct, structs

from kfp_users import text
from kfp_users.results import figures, health
from kfp_users.results.histogram import Histogram
from kfp_users.results.ledger import Account, Ledger
from kfp_users.results.model import Generator, Judgement, Result, Verdict
from kfp_users.results.stages import JudgedStage


class Incidents(Struct):
    """What happened to the test itself, in sentences."""

    # Reasons not to trust the figures.
    invalid: list[str] = []
    aborted: str | None = None
    # Failures that no expectation covers.
    failed: list[str] = []


def assemble(head: Result, ledger: Ledger, stages: Sequence[JudgedStage], incidents: Incidents) -> Result:
    """`head` holds what the ledger doesn't: the scenario, the server, the notes and the like."""
    order = {load.name: place for place, load in enumerate(head.scenario.load)}
    operations = figures.operations(ledger, figures.everything, range(len(ledger.stages)), head.scenario.bursts)
    lateness = Histogram()
    for part in ledger.lateness.values():
        lateness.merge(part)
    result = structs.replace(
        head,
        operations=dict(sorted(operations.items(), key=lambda item: order.get(item[0], len(order)))),
        runs=figures.runs(ledger, figures.everything),
        runs_by_pipeline=figures.runs_by_pipeline(ledger, figures.everything),
        operations_by_namespace={},
        runs_by_namespace={},
        setup_runs=ledger.setup_runs,
        stages=[stage.result for stage in stages],
        expectations=[judgement for stage in stages if not stage.result.probe for judgement in stage.judgements],
        checks=[tally.result(name) for name, tally in ledger.checks.items()] if head.scenario.checks else [],
        errors=sorted(ledger.errors.values(), key=lambda group: -group.count),
        timeline=ledger.timeline,
        run_sample=sorted(ledger.run_sample, key=lambda record: record.start),
        slowest_runs=ledger.slowest_runs,
        generator=Generator(
            workers=list(ledger.workers.values()),
            lateness_ms=lateness.summary(1000),
            saturated=any(stage.saturation for stage in stages),
            other_requests=dict(ledger.other_requests),
            polling_resolution_s=head.generator.polling_resolution_s,
        ),
    )
    _split_by_namespace(result, ledger)
    result.notes = [*head.notes, *_notes(result)]
    result.verdict, result.reasons = _verdict(result, stages, incidents, ledger.in_flight)
    return result


def describe(judgement: Judgement) -> str:
    where = "" if judgement.stage is None else f" in stage {judgement.stage + 1}"
    return f"{judgement.subject}: expected {judgement.text}{where}, measured {judgement.shown}."


def _split_by_namespace(result: Result, ledger: Ledger) -> None:
    namespaces = sorted({account.namespace for account in ledger.calls})
    for namespace in namespaces if len(namespaces) > 1 else ():

        def ours(account: Account, namespace: str = namespace) -> bool:
            return account.namespace == namespace

        result.operations_by_namespace[namespace] = figures.operations(ledger, ours)
        result.runs_by_namespace[namespace] = figures.runs(ledger, ours)


def _verdict(
    result: Result, stages: Sequence[JudgedStage], incidents: Incidents, in_flight: int
) -> tuple[Verdict, list[str]]:
    if not result.complete:
        return "invalid", ["The test had not ended when this was saved.", *incidents.invalid]
    invalid = list(incidents.invalid)
    if why := next((stage.saturation for stage in stages if stage.saturation), None):
        invalid.append(f"The generator could not keep up: {why}. Add workers (--processes N), or lower the rates.")
    if in_flight:
        invalid.append(f"The books don't balance: the outcome of {text.plural(in_flight, 'call')} is unknown.")
    failed = [incidents.aborted, *incidents.failed] if incidents.aborted else list(incidents.failed)
    failed += [describe(judgement) for judgement in result.expectations if not judgement.passed]
    failed += [f"Check failed ({check.description}): {check.detail}" for check in result.checks if check.violations]
    if not any(operation.measured.scheduled for operation in result.operations.values()):
        failed.append("No call was made after the warm-up, so there is nothing to judge.")
    return "invalid" if invalid else "failed" if failed else "passed", invalid + failed


def _notes(result: Result) -> list[str]:
    if not result.complete:
        return []
    notes = []
    if idle := [load.name for load in result.scenario.load if load.name not in result.operations]:
        notes.append(f"No call of {', '.join(idle)} fell due.")
    if sign := health.strain(result.generator):
        notes.append(f"{sign}. The slowest latencies may be its own, not the server's.")
    judged = {each.metric for each in result.scenario.expect if each.subject.partition(".")[0] == "run"}
    for outcome, happened in (("failed", "failed"), ("unfinished", "had not ended when the drain did")):
        if (count := getattr(result.runs, outcome)) and not judged & {outcome, "succeeded"}:
            notes.append(f"{text.plural(count, 'run')} {happened}. To fail on that, expect `run: {outcome} == 0`.")
    return notes
