"""Reads the end of a container's log, and keeps the lines that explain a failure."""

import re
from collections.abc import Callable

from kfp_users import text
from kfp_users.kube.client import Kube, log_path
from kfp_users.results.run_evidence import RunProblem

LAST_LINES = 15
EARLIER_ERRORS = 5
LINE_LENGTH = 600
_READ_LINES = 500
_MAX_BYTES = 4_000_000
# KFP's driver and launcher log through glog, whose errors begin with E or F and the date.
_ERROR = re.compile(
    r"^[EF]\d{4} |^W\d{4} .*[Ff]ailed|level=(?:ERROR|error|fatal) |^panic:|^[\w.]*(?:Error|Exception)\b"
    r"|rpc error|dial tcp|connection refused|no such host|i/o timeout"
)
# What Argo's executor, and KFP's driver and launcher, log when all is well, and what Argo adds to any failure.
_ROUTINE = re.compile(
    r"^I\d{4} \d\d:|^time=\S+ level=(?:INFO|info) |^Error: exit status \d+$|^time=.*cannot save (?:parameter|artifact)"
)
# The launcher exits with 1, whatever the step's command exited with.
_COMMAND_EXIT = re.compile(r"^[EF]\d{4} .*failed to execute (?:component|successfully): exit status (\d{1,3})$")
_COMMAND_LINES = 3


def read_log(kube: Kube, problem: RunProblem, redact: Callable[[str], str]) -> list[str]:
    """Raises KubeError."""
    path = log_path(problem.namespace, problem.pod)
    log = kube.get_text(path, max_bytes=_MAX_BYTES, container=problem.container, tailLines=_READ_LINES)
    return last_lines(redact(log), failed=problem.exit_code is not None)


def last_lines(log: str, *, failed: bool) -> list[str]:
    """The last lines, after the first error and the latest ones. Routine lines matter only in a hang."""
    lines = [line for line in log.splitlines() if line.strip()]
    if failed:
        lines = [line for line in lines if not _ROUTINE.match(line)] or lines
    errors = [at for at, line in enumerate(lines[:-LAST_LINES]) if _ERROR.search(line)]
    kept = {*errors[:1], *errors[1 - EARLIER_ERRORS :], *range(len(lines))[-LAST_LINES:]}
    if failed and not any(map(_ERROR.search, lines)):
        # Such as an unknown flag, before the list of all flags.
        kept.update(range(len(lines))[:1])
    # The launcher goes on after the command has failed, and its own errors would push out the command's last words.
    if ended := [at for at, line in enumerate(lines) if _COMMAND_EXIT.match(line)]:
        kept.update(range(max(0, ended[0] - _COMMAND_LINES), ended[0] + 1))
    return [_shorten(lines[at]) for at in sorted(kept)]


def command_exit_code(lines: list[str]) -> int | None:
    """Of a v2 step's own command."""
    return next((int(match[1]) for line in reversed(lines) if (match := _COMMAND_EXIT.match(line))), None)


def _shorten(line: str) -> str:
    """In the middle, since Go puts the root of an error last."""
    if len(line) > LINE_LENGTH:
        head = LINE_LENGTH // 3
        line = f"{line[:head]}…{line[head + 1 - LINE_LENGTH :]}"
    return text.one_line(line, LINE_LENGTH)
