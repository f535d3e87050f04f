"""Picks the errors and warnings out of a log whose lines begin with the kubelet's timestamps."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from kfp_users.results.signs import Level

# SeaweedFS leaves out the thread and the bracket.
_GLOG = re.compile(r"([IWEF])\d{4} [\d:.]+ +(?:\d+ \S+\]|\S+\.go:\d+) ")
# logrus and slog; JSON; MySQL, MariaDB and CoreDNS; PostgreSQL, zap, and Python's logging.
_LEVEL = re.compile(
    r'(?:^|\s)level=(\w+) |"(?:level|severity)": ?"(\w+)"'
    r"|\[((?i:error|warn|warning|fatal|info|note|system))\]|(?:^|\s)(ERROR|WARN|WARNING|FATAL|PANIC|CRITICAL|INFO)[:\s]"
)
_LEVELS: dict[str, Level] = dict.fromkeys(("e", "f", "error", "fatal", "panic", "critical"), "error")
_LEVELS |= dict.fromkeys(("w", "warn", "warning"), "warning")
# Go's panics, the end of a Python traceback, and the errors that Go's libraries print without a level.
_BARE_ERROR = re.compile(r"panic: |fatal error: |[\w.]*(?:Error|Exception)(?::|$)|\[mysql\] ")
# Logged as information: the calls that KFP's API server failed, and a Kubernetes client's waits for its own limit.
_FAILED_CALL = " call failed"
_THROTTLED = "client-side throttling"
_FRAME = re.compile(r"\s|goroutine \d|created by |Traceback |[\w./@-]+\.\S+(?:\(.*\))?$|$")
# In an error that was passed on as one line, the stack would push out the root.
_QUOTED_FRAME = re.compile(r"\\+n[^\s\\]+\\+n\\+t[^\s\\]+:\d+")
_TIME = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ] ?[\d:.,]+Z? (?:\d+ )?")
_FIELD = re.compile(r'(?<!\S)([\w.-]+)=("(?:[^"\\]|\\.)*+"|\S*)')
# What a controller meets when it races with another, what says only that software is old, and a caller's mistakes.
_ROUTINE = re.compile(
    r"the object has been modified|too old resource version|grace period|[Dd]eprecated"
    r"|^pipeline '\S+' finished with an error|no longer exists|workflows\.argoproj\.io \S+ not found"
    r"|^(?!.*InternalServerError).* call failed.*(?:NotFoundError|Invalid input error|Already exist error)"
)
_GOES_ON = re.compile(r"will continue|[Cc]ontinuing|[Ff]alling back|skipped")
_FAILURE = re.compile(r"(?i)fail|error|forbidden|denied|refused|time(?:d )?out|exceed|limit|waited|invalid")
_HEAD = 200
_LAST_LINES = 2


class Line(NamedTuple):
    # Unix time on the node's clock.
    at: float
    text: str


def stamped(log: str) -> list[Line]:
    lines = []
    for line in log.split("\n"):
        stamp, _, said = line.partition(" ")
        with suppress(ValueError):
            lines.append(Line(datetime.fromisoformat(stamp).timestamp(), said.rstrip()))
    return lines


def troubles(lines: list[Line]) -> Iterator[tuple[Level, Line]]:
    for index, line in enumerate(lines):
        if level := _level(line.text):
            said, has_fields = _plain(_QUOTED_FRAME.sub("", line.text))
            if said.endswith("=<") and index + 1 < len(lines):
                # klog puts a value with several lines below its key.
                said = said[:-1] + lines[index + 1].text.strip()
            said = ": ".join([*_wrappers(lines, index), said])
            # Argo warns of much that it does for every run.
            is_remark = level == "warning" and (_GOES_ON.search(said) or (has_fields and not _FAILURE.search(said)))
            if not (is_remark or is_routine(said)):
                yield level, Line(line.at, said)


def last_words(lines: list[Line]) -> list[Line]:
    said = [line for line in lines if not _FRAME.match(line.text)] or [line for line in lines if line.text]
    return [Line(line.at, _plain(line.text)[0]) for line in said[-_LAST_LINES:]]


def is_routine(said: str) -> bool:
    return bool(_ROUTINE.search(said))


def _level(line: str) -> Level | None:
    if _THROTTLED in line:
        return "warning"
    if glog := _GLOG.match(line):
        return "error" if _FAILED_CALL in line else _LEVELS.get(glog[1].lower())
    if named := _LEVEL.search(line, 0, len(line) if line.startswith("{") else _HEAD):
        return _LEVELS.get(named[named.lastindex or 0].lower())
    return "error" if _BARE_ERROR.match(line) else None


def _wrappers(lines: list[Line], index: int) -> list[str]:
    """An error with stacks has its root in the first line, and what wraps it between the frames. Outermost first."""
    found: list[str] = []
    if _GLOG.match(lines[index].text):
        for at in range(index + 1, len(lines)):
            said = lines[at].text
            if lines[at].at - lines[index].at > 0.1 or _GLOG.match(said) or _LEVEL.search(said, 0, _HEAD):
                break
            if not _FRAME.match(said) and lines[at - 1].text.startswith("\t") and not _BARE_ERROR.match(said):
                found.insert(0, said)
    return found


def _plain(line: str) -> tuple[str, bool]:
    """Without its time and its level, and whether it had fields. Of those, only the message and the error are kept:
    the others come in any order, and may hold anything."""
    if head := _GLOG.match(line) or _TIME.match(line):
        return line[head.end() :].strip(), False
    fields: dict[str, object] = {}
    with suppress(msgspec.DecodeError, RecursionError):
        if line.startswith("{"):
            fields = msgspec.json.decode(line, type=dict[str, object])
        elif line.startswith(("time=", "level=", "ts=")):
            fields = {key: _unquoted(value) for key, value in _FIELD.findall(line)}
    parts = [str(fields[key]) for key in ("msg", "message", "reason", "err", "error") if fields.get(key)]
    return (": ".join(parts), True) if parts else (line.strip(), False)


def _unquoted(value: str) -> str:
    return re.sub(r'\\(["\\])', r"\1", value[1:-1]) if value.startswith('"') else value
