"""The lines of evidence that several rules quote."""

import re
from collections.abc import Sequence

from kfp_users import text
from kfp_users.diagnose.case import Case, error_lines
from kfp_users.results.installation import Fault
from kfp_users.results.model import ErrorGroup
from kfp_users.results.run_evidence import MEANINGS, RunProblem

_MOST_QUOTED, _LOG_LINES = 2, 3
# It says no more than the state, and its code is that of KFP's launcher, not of the step.
_ONLY_THE_CODE = re.compile(r"(main: )?\w+ \(exit code \d+\)")
_DRIVER_ERROR = re.compile(r"[EF]\d{4} |panic: |exec ")


def quoted(case: Case, problems: Sequence[RunProblem], errors: Sequence[ErrorGroup] = ()) -> list[str]:
    """The commonest of them, in Kubernetes', Argo's or the server's own words."""
    lines = []
    for problem in sorted(problems, key=lambda each: -case.runs_with([each]))[:_MOST_QUOTED]:
        lines.append(_problem(case, problem))
        lines += [f"Log: {text.one_line(line, 400)}" for line in _last_words(problem)]
    for group in errors[:_MOST_QUOTED]:
        lines.append(f"{text.plural(group.count, 'call')} of {group.operation}: {group.error_class}: {group.example}")
    return list(dict.fromkeys(lines))


def runs_of(case: Case, problems: Sequence[RunProblem]) -> str:
    if case.stage.runs.accepted == 1:
        return "the only run"
    return f"{case.runs_with(problems):,} of {text.plural(case.stage.runs.accepted, 'run')}"


def fault_line(fault: Fault) -> str:
    where = f" in namespace {fault.namespace}" if fault.namespace else ""
    return f"{fault.object}{where}: {fault.reason}{f': {fault.message}' if fault.message else ''}"


def step_name(problem: RunProblem) -> str:
    if problem.driver and problem.step == "root":
        return "the pipeline's root driver pod"
    name = f"step `{problem.step}`" if problem.step else "the run"
    return f"KFP's driver for {name}" if problem.driver else name


def _last_words(problem: RunProblem) -> list[str]:
    """A driver logs its input as many lines of JSON, and Argo's errors after it only follow from its own."""
    lines = error_lines(problem)
    return [line for line in lines if not problem.driver or _DRIVER_ERROR.match(line)][-_LOG_LINES:]


def _problem(case: Case, problem: RunProblem) -> str:
    runs = case.runs_with([problem])
    waited = text.duration(problem.seconds_by_stage.get(case.index, 0.0) / max(runs, 1))
    effect = {"failed": "failed", "stuck": "stuck", "delayed": f"delayed by {waited} each"}[problem.effect]
    where = f" at {step_name(problem)}" if problem.step or problem.driver else ""
    code = "" if problem.exit_code is None else f", exit code {problem.exit_code}"
    said = "" if _ONLY_THE_CODE.fullmatch(problem.message) else text.one_line(problem.message, 500)
    message = f": {said}" if said else f": {MEANINGS[problem.state]}." if problem.state in MEANINGS else "."
    return f"{text.plural(runs, 'run')} {effect}{where} ({problem.state}{code}){message}"
