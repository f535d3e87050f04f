"""Reads the end of a container's log, and keeps the lines that explain a failure."""

import re
from collections.abc import Callable
from urllib.parse import quote

from kfp_users import text
from kfp_users.kube.client import Kube
from kfp_users.results.run_evidence import RunProblem

LAST_LINES = 15
EARLIER_ERRORS = 5
LINE_LENGTH = 600
_READ_LINES = 200
_MAX_BYTES = 4_000_000
# KFP's driver and launcher log through glog, whose errors begin with E or F and the date.
_ERROR = re.compile(r"^[EF]\d{4} |rpc error|dial tcp|connection refused|no such host|i/o timeout|^panic:|^\w+Error\b")
# What Argo's executor, and KFP's driver and launcher, log when all is well.
_ROUTINE = re.compile(r"^I\d{4} \d\d:|^time=\S+ level=(?:INFO|info) |^Error: exit status \d+$")
# The launcher exits with 1, whatever the step's command exited with.
_COMMAND_EXIT = re.compile(r"^F\d{4} .*failed to execute component: exit status (\d{1,3})$")


def read_log(kube: Kube, problem: RunProblem, redact: Callable[[str], str], *, failed: bool) -> list[str]:
    """Raises KubeError."""
    path = f"/api/v1/namespaces/{quote(problem.namespace, safe='')}/pods/{quote(problem.pod, safe='')}/log"
    log = kube.get_text(path, max_bytes=_MAX_BYTES, container=problem.container, tailLines=_READ_LINES)
    return last_lines(redact(log), failed=failed)


def last_lines(log: str, *, failed: bool) -> list[str]:
    """The last lines, after the latest errors that came before them. Routine lines matter only in a hang."""
    lines = [line for line in log.splitlines() if line.strip()]
    if failed:
        lines = [line for line in lines if not _ROUTINE.match(line)] or lines
    errors = [line for line in lines[:-LAST_LINES] if _ERROR.search(line)]
    return [_shorten(line) for line in errors[-EARLIER_ERRORS:] + lines[-LAST_LINES:]]


def command_exit_code(lines: list[str]) -> int | None:
    """Of a v2 step's own command."""
    return next((int(match[1]) for line in reversed(lines) if (match := _COMMAND_EXIT.match(line))), None)


def _shorten(line: str) -> str:
    """In the middle, since Go puts the root of an error last."""
    if len(line) > LINE_LENGTH:
        head = LINE_LENGTH // 3
        line = f"{line[:head]}…{line[head + 1 - LINE_LENGTH :]}"
    return text.one_line(line, LINE_LENGTH)
