"""The pipeline's own code, once nothing else explains its failure."""

from collections.abc import Iterator

from kfp_users.diagnose.case import LIKELY, Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.diagnose.run_time import dominant_part
from kfp_users.results.model import Cause
from kfp_users.results.run_evidence import RunProblem

_NO_COMMAND = ("StartError", "CreateContainerConfigError", "CreateContainerError", "RunContainerError")


def fails(case: Case) -> Iterator[Match]:
    for problem in case.broken():
        if not problem.driver and problem.step and (cause := _cause(case, problem)):
            yield Match(case.weight([problem]), cause, [problem], f"{problem.pipeline} {problem.step} {problem.state}")


def _cause(case: Case, problem: RunProblem) -> Cause | None:
    what, runs = f"Step `{problem.step}` of pipeline {problem.pipeline}", runs_of(case, [problem])
    evidence = quoted(case, [problem])
    if "OOMKilled" in f"{problem.state} {problem.message}":
        limit = f"now {problem.memory_limit}" if problem.memory_limit else "none was read"
        summary = f"{what} was killed for using too much memory, in {runs}."
        step = f"Raise the step's memory limit ({limit}) with set_memory_limit(), or make it use less."
        return Cause(component="step", kind="resources", summary=summary, evidence=evidence, advice=step)
    if problem.state in _NO_COMMAND or (problem.state == "FailedMount" and "not found" in problem.message):
        summary = f"{what} could not be started, in {runs}."
        step = "Fix the step's command, or create the Secret or ConfigMap, as the message says."
        return Cause(component="step", kind="bug", summary=summary, evidence=evidence, advice=step)
    # In any other state, Kubernetes ended it. KFP's launcher exits with 1 for its own errors, so that needs the log.
    if (
        problem.state in ("Error", "Failed")
        and problem.exit_code
        and (problem.exit_code != 1 or problem.log is not None)
    ):
        summary = f"{what} failed with exit code {problem.exit_code}, in {runs}."
        step = "Fix the step's code or its inputs. More capacity won't help."
        return Cause(component="step", kind="bug", summary=summary, evidence=evidence, advice=step)
    return None


def takes_long(case: Case) -> Iterator[Match]:
    if case.missed_run_time and not case.runs_queued and (part := dominant_part(case, "user_code")):
        cause = Cause(
            component="step",
            kind="resources",
            summary="Runs spent much of their time in the steps' own code.",
            evidence=[part.evidence],
            advice="Speed up the slowest step in the report's table of steps, or allow runs more time in `expect`.",
        )
        yield Match(LIKELY + part.share, cause)


RULES = (fails, takes_long)
