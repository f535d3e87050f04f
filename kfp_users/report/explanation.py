"""Which causes, findings and expectations lead a result, and in which words. The outputs share these choices."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from kfp_users import text
from kfp_users.questions.capacity.figure import capacity_of, is_search, leading_capacity
from kfp_users.report import words
from kfp_users.results.installation import MissingAccess
from kfp_users.results.model import CAUSE_NOT_KNOWN, Cause, ErrorGroup, Finding, Judgement, Result
from kfp_users.results.run_evidence import RunProblem
from kfp_users.results.shortfall import CANT_TELL
from kfp_users.results.verdict import describe

# Long enough that no command is cut.
LONGEST_ADVICE = 8000


class Commands(NamedTuple):
    title: str
    lines: Sequence[str]


def heading(result: Result) -> str:
    if capacity := leading_capacity(result):
        sustained = result.stages[capacity.stage].scale
        if capacity.failing_stage is not None:
            return "What limits it"
        failed_above = any(each.verdict == "failed" and each.scale > sustained for each in result.stages)
        return "What may limit it" if failed_above else "What went wrong on the way"
    return {"failed": "Why it failed", "invalid": "Why it is invalid"}.get(result.verdict, "What went wrong")


def answer_leads(result: Result) -> bool:
    """Whether the findings come before the causes. They don't when what went wrong kept them from being found."""
    if result.scenario.find == "capacity":
        return leading_capacity(result) is not None
    return result.verdict != "invalid" and any(each.figures for each in result.findings)


def next_step(result: Result) -> str | None:
    """Of a result that leads with its capacity."""
    if not (capacity := leading_capacity(result)):
        return None
    steps = [*(each.advice for each in result.findings), *(each.advice for each in result.causes)]
    if result.unexplained and not result.simulated and (missing := result.most_needed_access):
        steps.append(f"To learn what limits it, search again with access to {words.unread(missing.evidence)}.")
    return next(filter(None, steps), f"Plan for no more than {capacity.load}.")


def only_unconfirmed(result: Result) -> bool:
    """Whether an invalid result lacks something, while nothing casts doubt on what it did measure."""
    return bool(result.reasons) and all(reason.startswith(("Not confirmed: ", "`find: ")) for reason in result.reasons)


def labels(cause: Cause) -> list[str]:
    return list(dict.fromkeys((cause.component, cause.kind)))


def commands(of: Cause | MissingAccess) -> list[Commands]:
    if isinstance(of, MissingAccess):
        groups = [Commands("An administrator can do that with:", of.commands), Commands("To undo it:", of.undo)]
    elif of.fix:
        groups = [Commands("To do that:", of.fix.commands), Commands("To undo it:", of.fix.undo)]
    else:
        groups = [Commands("To see more:", of.look)]
    return [each for each in groups if each.lines]


def location(result: Result) -> str:
    """Where it went wrong, for a result that has no cause. A finding may still have its answer."""
    answered = any(each.cause not in (None, CANT_TELL) for each in result.findings)
    return result.unexplained[0] + f" {CAUSE_NOT_KNOWN}" * (not answered)


def finding_shown(finding: Finding, result: Result) -> Finding:
    """Without what the causes and the verdict's reasons already say."""
    return structs.replace(
        finding,
        cause=None if result.causes or (result.unexplained and finding.cause == CANT_TELL) else finding.cause,
        evidence=[line for line in finding.evidence if line not in result.reasons],
        advice=None if any(finding.advice == cause.advice for cause in result.causes) else finding.advice,
    )


def deciding_expectations(result: Result) -> list[Judgement]:
    """Of a search, those of the two trials that bound its answer, or of its lowest trial if none was sustained."""
    if not is_search(result):
        return result.expectations
    if capacity := capacity_of(result):
        stages = {capacity.stage, capacity.failing_stage}
    else:
        failed = [index for index, stage in enumerate(result.stages) if stage.verdict != "passed" and not stage.probe]
        stages = {min(failed, key=lambda index: result.stages[index].scale, default=len(result.stages) - 1)}
    return [judgement for judgement in result.expectations if judgement.stage in {*stages, None}]


def reasons(result: Result) -> list[str]:
    """The verdict's reasons, without those of a search's other trials."""
    deciding = {describe(judgement) for judgement in deciding_expectations(result)}
    others = {describe(judgement) for judgement in result.expectations} - deciding
    kept = [reason for reason in result.reasons if reason not in others] or result.reasons
    shown = {describe(judgement): describe(judgement, result) for judgement in result.expectations}
    return [shown.get(reason, reason) for reason in kept]


def problem_line(problem: RunProblem) -> str:
    return f"{text.plural(problem.runs, 'run')} {problem.effect} at {problem.place()}"


def unquoted_problems(result: Result) -> list[RunProblem]:
    """Why runs failed or are stuck, where no cause accounts for it."""
    taken = {at for cause in result.causes for at in cause.run_problems}
    return [each for at, each in enumerate(result.run_problems) if each.effect != "delayed" and at not in taken]


def unquoted_errors(result: Result) -> list[ErrorGroup]:
    taken = {at for cause in result.causes for at in cause.errors}
    return [group for at, group in enumerate(result.errors) if at not in taken]
