"""What a candidate's own result holds against it, whatever its figures say."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kfp_users import text
from kfp_users.compare.comparability import Test
from kfp_users.questions.capacity.figure import is_search
from kfp_users.results.defaults import judge_defaults
from kfp_users.results.judge import Evidence
from kfp_users.results.model import Judgement, Result
from kfp_users.results.verdict import describe

_COUNTS = ("failed", "dropped", "unfinished", "lost", "succeeded", "ok")
_FEWEST_LAST_FAILURES = 5


class Objections(NamedTuple):
    """Sentences."""

    broke: list[str]
    # These rule out a pass, but don't show that the candidate is worse.
    doubts: list[str]


def objections(baseline: Sequence[Test], candidate: Sequence[Test]) -> Objections:
    known = {kind for test in baseline for kind in _faults(test.result)}
    beyond = beyond_capacity([test.result for test in baseline])
    found = Objections([], [])
    for test in candidate:
        result, name = test.result, text.one_line(test.name) if len(candidate) > 1 else "The candidate"
        for kind, sentence in _faults(result).items():
            if kind in known and kind != "aborted":
                found.doubts.append(f"Both sides broke. {sentence.rstrip('.')}.")
            else:
                found.broke.append(f"{name} broke. {sentence.rstrip('.')}.")
        if doubt := next(_doubts(result, beyond), None):
            found.doubts.append(f"{name} did not pass. {doubt}")
    return Objections(*([text.one_line(each, 600) for each in dict.fromkeys(kind)] for kind in found))


def beyond_capacity(results: Sequence[Result]) -> set[int]:
    """The stages that all these tests failed while looking for a limit, as they were meant to."""
    if any(result.scenario.find != "capacity" for result in results):
        return set()
    failed = [{i for i, stage in enumerate(result.stages) if stage.verdict == "failed"} for result in results]
    return set.intersection(*failed)


def _faults(result: Result) -> dict[str, str]:
    """A sentence for each kind of fault."""
    found = {}
    # A failed result's reasons begin with what happened to the test, if anything did.
    incident = next((each for each in _other_reasons(result)[:1] if each == result.reasons[0]), None)
    if result.ended_by == "aborted":
        found["aborted"] = incident or "It had to be aborted."
    elif incident:
        found["failed"] = incident
    elif result.scenario.find != "capacity":
        for name, calls in result.operations.items():
            if calls.ok and (failures := _last_failures(result, name)) >= _FEWEST_LAST_FAILURES:
                found[f"last calls of {name}"] = f"The last {failures:,} calls of {name} all failed."
    return found | _failed_checks(result)


def _failed_checks(result: Result) -> dict[str, str]:
    return {f"check {c.name}": f"Check failed ({c.description}): {c.detail}" for c in result.checks if c.violations}


def _other_reasons(result: Result) -> list[str]:
    known = {*map(describe, result.expectations), *_failed_checks(result).values()}
    return [reason for reason in result.reasons if reason not in known]


def _doubts(result: Result, beyond: set[int]) -> Iterator[str]:
    yield from (reason for reason in _other_reasons(result) if reason not in _faults(result).values())
    if is_search(result):
        return
    judged = [each for each in result.expectations if (each.stage or 0) not in beyond]
    if result.scenario.find != "capacity":
        # A result that an earlier release stored may have passed without today's rules.
        calls = {name: each.measured for name, each in result.operations.items()}
        evidence = Evidence(calls=calls, runs={name: each.measured for name, each in result.runs_by_pipeline.items()})
        judged += judge_defaults(result.scenario.expect, result.scenario.pipelines, evidence, judged)
    yield from (describe(each) for each in judged if not each.passed and _is_about_failures(each, result))


def _is_about_failures(judgement: Judgement, result: Result) -> bool:
    """A limit on a time is the user's own, and may differ between the sides. The times themselves are compared."""
    counts = {(each.subject, each.text) for each in result.scenario.expect if each.metric in _COUNTS}
    return judgement.default or (judgement.subject, judgement.text) in counts


def _last_failures(result: Result, operation: str) -> int:
    """A server that dies late in a test fails too few calls to move a rate."""
    failures = 0
    for step in reversed(result.timeline.steps):
        if part := step.operations.get(operation):
            if part.ok:
                break
            failures += sum(part.errors.values())
    return failures
