"""Puts a result together, and decides its verdict."""

from collections.abc import Sequence

from msgspec import Struct, structs

from kfp_users import text
from kfp_users.results import figures, health
from kfp_users.results.defaults import NO_RUN_SUCCEEDED, meant_to_fail
from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import concerns, is_unobserved, judge
from kfp_users.results.measurements import Measurements, TallyKey
from kfp_users.results.model import Generator, Judgement, Result, Verdict
from kfp_users.results.stages import JudgedStage
from kfp_users.text import one_line


class Incidents(Struct):
    """What happened to the test itself, in sentences."""

    # Reasons not to trust the figures.
    invalid: list[str] = []
    aborted: str | None = None
    # Failures that no expectation covers.
    failed: list[str] = []
    # What could not be checked, as clauses. It rules out a pass, but doesn't take a failure back.
    unconfirmed: list[str] = []
    # Of the test as a whole, such as a search's capacity.
    judgements: list[Judgement] = []


def assemble(head: Result, measurements: Measurements, stages: Sequence[JudgedStage], incidents: Incidents) -> Result:
    """`head` has everything but the measurements: the scenario, the server, the notes and the like."""
    order = {load.name: index for index, load in enumerate(head.scenario.load)}
    operations = figures.operations(
        measurements, figures.everything, range(len(measurements.stages)), head.scenario.bursts
    )
    lateness = Histogram()
    for part in measurements.lateness.values():
        lateness.merge(part)
    result = structs.replace(
        head,
        operations=dict(sorted(operations.items(), key=lambda item: order.get(item[0], len(order)))),
        runs=figures.runs(measurements, figures.everything),
        runs_by_pipeline=figures.runs_by_pipeline(measurements, figures.everything),
        operations_by_namespace={},
        runs_by_namespace={},
        setup_runs=measurements.setup_runs,
        stages=[stage.result for stage in stages],
        expectations=[judgement for stage in stages if not stage.result.probe for judgement in stage.judgements],
        checks=[tally.result(name) for name, tally in measurements.checks.items()] if head.scenario.checks else [],
        errors=sorted(measurements.errors.values(), key=lambda group: -group.count),
        timeline=measurements.timeline,
        run_sample=sorted(measurements.run_sample, key=lambda record: record.start),
        slowest_runs=measurements.slowest_runs,
        generator=Generator(
            workers=list(measurements.workers.values()),
            lateness_ms=lateness.summary(1000),
            saturated=any(stage.result.saturation for stage in stages),
            other_requests=dict(measurements.other_requests),
            polling_resolution_s=head.generator.polling_resolution_s,
        ),
    )
    if result.complete and stages:
        result.expectations += _never_sampled(result, stages)
    result.expectations += incidents.judgements
    _split_by_namespace(result, measurements)
    result.notes = [*head.notes, *_notes(result)]
    result.verdict, result.reasons = _verdict(result, stages, incidents, measurements)
    return result


def stage_name(result: Result, index: int) -> str:
    """A search's stages are its trials. The single calls with which it checks the server are not counted."""
    stages = result.stages
    if not (result.scenario.searches and index < len(stages)):
        return f"stage {index + 1}"
    return "single calls" if stages[index].probe else f"trial {sum(not each.probe for each in stages[: index + 1])}"


def describe(judgement: Judgement, result: Result | None = None) -> str:
    """Without `result`, as it is stored in `reasons`."""
    index = judgement.stage
    where = "" if index is None else f" in {stage_name(result, index) if result else f'stage {index + 1}'}"
    return f"{judgement.subject}: expected {judgement.text}{where}, measured {judgement.shown}."


def _never_sampled(result: Result, stages: Sequence[JudgedStage]) -> list[Judgement]:
    """A search's trial is judged only on what it sent, which can leave an expectation out of every one."""
    judged = {(each.subject, each.text) for each in result.expectations}
    return [
        judge(each, stages[-1].evidence)
        for each in result.scenario.expect
        if (each.subject, each.text) not in judged and not any(concerns(each, stage.evidence) for stage in stages)
    ]


def _split_by_namespace(result: Result, measurements: Measurements) -> None:
    namespaces = sorted({key.namespace for key in measurements.calls})
    for namespace in namespaces if len(namespaces) > 1 else ():

        def in_namespace(key: TallyKey, namespace: str = namespace) -> bool:
            return key.namespace == namespace

        result.operations_by_namespace[namespace] = figures.operations(measurements, in_namespace)
        result.runs_by_namespace[namespace] = figures.runs(measurements, in_namespace)


def _verdict(
    result: Result, stages: Sequence[JudgedStage], incidents: Incidents, measurements: Measurements
) -> tuple[Verdict, list[str]]:
    if not result.complete:
        return "invalid", ["The test had not ended when this was saved.", *incidents.invalid]
    invalid = [*dict.fromkeys(filter(None, (stage.result.cut_off for stage in stages))), *incidents.invalid]
    # A search fails trials on purpose, and reports what they mean as incidents.
    trials = {stage.index for stage in stages if stage.result.trial}
    if why := next(
        (each.result.saturation for each in stages if each.result.saturation and not each.result.trial), None
    ):
        invalid.append(f"The load generator could not keep up: {why}. {health.remedy(why)}")
    if in_flight := measurements.in_flight:
        invalid.append(f"The results are incomplete: no outcome was reported for {text.plural(in_flight, 'call')}.")
    failed = [incidents.aborted, *incidents.failed] if incidents.aborted else list(incidents.failed)
    missed = [each for each in result.expectations if not each.passed and each.stage not in trials]
    if 0 < measurements.unread_runs == result.runs.accepted - result.runs.succeeded:
        # They may well have ended.
        missed = [each for each in missed if not (each.default and each.subject == "run")]
    unobserved = [*filter(is_unobserved, missed)]
    failed += (describe(each) for each in missed if each not in unobserved)
    failed += [f"Check failed ({check.description}): {check.detail}" for check in result.checks if check.violations]
    if not any(operation.measured.scheduled for operation in result.operations.values()):
        # A server that broke during the warm-up has failed all the same.
        broke = incidents.aborted or any(each.samples and not each.passed for each in result.expectations)
        (failed if broke else invalid).append("No call was made after the warm-up, so nothing was measured.")
    unconfirmed = [*incidents.unconfirmed, *(tally.unseen for tally in measurements.checks.values() if tally.unseen)]
    unconfirmed += dict.fromkeys(f"pod_startup {each.text}, as no pod was seen" for each in unobserved)
    unseen = [f"Not confirmed: {what}." for what in unconfirmed]
    verdict: Verdict = "invalid" if invalid else "failed" if failed else "invalid" if unseen else "passed"
    return verdict, invalid + failed + unseen


def _notes(result: Result) -> list[str]:
    if not result.complete:
        return []
    notes = []
    if idle := [load.name for load in result.scenario.load if load.name not in result.operations]:
        notes.append(f"No call of {', '.join(idle)} was scheduled during the test.")
    if sign := health.strain(result.generator):
        notes.append(f"{sign}. The highest latencies may come from it, not from the server.")
    only_fail = all(meant_to_fail(name, result.scenario.pipelines) for name in result.runs_by_pipeline)
    if only_fail and any(each.default and each.text == NO_RUN_SUCCEEDED for each in result.expectations):
        notes.append(
            "Every run was of the built-in `fail`. If that is meant, add `run: failed == 100%` under `expect`."
        )
    return notes


def with_cleanup(result: Result, *, cut_off: bool) -> Result:
    """No test passes while its objects may be left on the server.

    `cut_off` says that a stop, the login or the way to the server ended the cleanup, so KFP is not to blame.
    """
    cleanup = result.cleanup
    verdict: Verdict
    if cleanup.status == "incomplete":
        verdict = "invalid" if cut_off else "failed"
        reason = f"Cleanup is incomplete: {one_line(cleanup.problems[0], 600)}."
    elif cleanup.status == "pending" and result.verdict == "passed" and result.scenario.cleanup == "always":
        verdict, reason = "invalid", "The cleanup had not ended when this was saved."
    else:
        return result
    verdict = verdict if result.verdict == "passed" else result.verdict
    return structs.replace(result, verdict=verdict, reasons=[*result.reasons, reason])
