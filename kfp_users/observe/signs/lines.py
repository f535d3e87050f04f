"""Picks the errors and warnings out of a log whose lines begin with the kubelet's timestamps."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

import msgspec

from kfp_users.results.signs import Level

_GLOG = re.compile(r"([IWEF])\d{4} [\d:.]+ +\d+ \S+\] ")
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
_PREAMBLE = re.compile(r"^(?:time=\S+ |\d{4}[-/]\d\d[-/]\d\d[T ] ?[\d:.,]+Z? (?:\d+ )?)|\blevel=\w+ (?:msg=)?")
_JSON_NOISE = ("level", "severity", "time", "ts", "timestamp", "caller", "stacktrace")
# What any controller meets when it races with another, and what says only that software is old or a caller left.
_ROUTINE = re.compile(r"the object has been modified|[Dd]eprecated|too old resource version")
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
            said = ": ".join([*_wrappers(lines, index), _plain(line.text)])
            if not is_routine(said):
                yield level, Line(line.at, said)


def last_words(lines: list[Line]) -> list[Line]:
    said = [line for line in lines if not _FRAME.match(line.text)] or [line for line in lines if line.text]
    return [Line(line.at, _plain(line.text)) for line in said[-_LAST_LINES:]]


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


def _plain(line: str) -> str:
    """Without its time and its level."""
    if glog := _GLOG.match(line):
        return line[glog.end() :]
    with suppress(msgspec.DecodeError, RecursionError):
        fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
        return " ".join(f"{key}={bytes(value).decode()}" for key, value in fields.items() if key not in _JSON_NOISE)
    return _PREAMBLE.sub("", line, count=2).strip()
