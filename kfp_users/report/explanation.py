"""Which causes, findings and expectations lead a result, and in which words. The outputs share these choices."""

import re
from typing import NamedTuple

from kfp_users import text
from kfp_users.questions.capacity.figure import capacity_of, found_capacity, is_search
from kfp_users.results.model import CAUSE_NOT_KNOWN, Cause, ErrorGroup, Finding, Judgement, Result
from kfp_users.results.run_evidence import RunProblem
from kfp_users.results.verdict import describe

# Long enough that no command is cut.
LONGEST_ADVICE = 8000
_COMMAND = re.compile(": (?=kubectl |CREATE INDEX |SET PERSIST |GRANT )")


class Advice(NamedTuple):
    sentence: str
    command: str


def heading(result: Result) -> str:
    if found_capacity(result):
        return "What limits it"
    return {"failed": "Why it failed", "invalid": "Why it is invalid"}.get(result.verdict, "What went wrong")


def labels(cause: Cause) -> list[str]:
    return list(dict.fromkeys((cause.component, cause.kind)))


def advice(step: str) -> Advice:
    """A command that ends a next step is set apart, so that it can be copied."""
    sentence, *command = _COMMAND.split(text.one_line(step, LONGEST_ADVICE), maxsplit=1)
    return Advice(f"{sentence}:", command[0]) if command else Advice(sentence, "")


def finding_shown(finding: Finding, result: Result) -> Finding:
    """Without what the causes and the verdict's reasons already say."""
    headline = finding.headline
    for sentence in [cause.summary for cause in result.causes] + [CAUSE_NOT_KNOWN] * bool(result.unexplained):
        headline = headline.removesuffix(f" {sentence}").replace(f" {sentence} ", " ")
    said = {*result.reasons, *_evidence(result), *(cause.summary for cause in result.causes)}
    return Finding(
        question=finding.question,
        headline=headline,
        cause=None if result.causes or result.unexplained else finding.cause,
        evidence=[line for line in finding.evidence if line not in said],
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
    return [reason for reason in result.reasons if reason not in others] or result.reasons


def problem_place(problem: RunProblem) -> str:
    """Such as "pipeline p, step train"."""
    step = f"step {problem.step}" if problem.step else ""
    if problem.driver:
        step = f"KFP's driver for {step or 'the run'}"
    return ", ".join(filter(None, [problem.pipeline and f"pipeline {problem.pipeline}", step])) or "the whole run"


def problem_line(problem: RunProblem) -> str:
    code = "" if problem.exit_code is None else f", exit code {problem.exit_code}"
    return f"{text.plural(problem.runs, 'run')} {problem.effect} in {problem_place(problem)} ({problem.state}{code})"


def unquoted_problems(result: Result) -> list[RunProblem]:
    """Why runs failed or are stuck, where no cause has said so."""
    evidence = _evidence(result)

    def quoted(problem: RunProblem) -> bool:
        return any(f"({problem.state}" in line and problem.step in line for line in evidence)

    return [problem for problem in result.run_problems if problem.effect != "delayed" and not quoted(problem)]


def unquoted_errors(result: Result) -> list[ErrorGroup]:
    evidence = _evidence(result)
    return [
        group
        for group in result.errors
        if not any(line.endswith(f"{group.operation}: {group.error_class}: {group.example}") for line in evidence)
    ]


def _evidence(result: Result) -> list[str]:
    return [line for cause in result.causes for line in cause.evidence] + result.unexplained
