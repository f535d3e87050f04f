"""Runs kfp-load from outside, and compares what it gives with what the release gave."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import wait_until

HERE = Path(__file__).parent
RELEASED = HERE / "released"
KFP_LOAD = [sys.executable, "-m", "kfp_users"]
EXIT_CODES = {"passed": 0, "failed": 1, "invalid": 3}
# Only a bound on a hang. No test depends on how long something takes.
PATIENCE = 300

_BATCH_VARIABLES = (
    *("PUBLIC_IP", "TEST_CONFIG", "NAMESPACE", "NUM_WORKERS", "OUTPUT_FILE", "OUTPUT_SEP"),
    *("EXPERIMENT_NAME", "USER_INFO", "CONNECT_SID"),
)


class Outcome(NamedTuple):
    code: int
    stdout: str
    stderr: str


def released(name):
    return json.loads((RELEASED / name).read_text(encoding="utf-8"))


def environment(extra=None):
    """Without the developer's own login, host or cluster."""
    ours = ("KFP_", "KF_PIPELINES_", "LOCUST_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    kept = {name: value for name, value in kept.items() if name not in _BATCH_VARIABLES}
    return kept | {"KUBECONFIG": os.devnull} | {name: str(value) for name, value in (extra or {}).items()}


def run(*command, cwd, env=None, stdin=""):
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env=environment(env),
        timeout=PATIENCE,
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def probe(name, *, cwd, stdin=""):
    outcome = run(sys.executable, HERE / "probes" / name, cwd=cwd, stdin=stdin)
    assert outcome.code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def commands(by_name, *, cwd):
    """Runs kfp-load once for each list of arguments, in one interpreter. A dict in the list holds variables."""
    outcomes = probe("commands.py", cwd=cwd, stdin=json.dumps(by_name, default=str))
    return {name: Outcome(*outcome) for name, outcome in outcomes.items()}


@contextlib.contextmanager
def started(*command, cwd, env=None):
    """A command in a process group of its own. Its `output()` is what it has printed."""
    log = cwd / "output.txt"
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=cwd,
            env=environment(env),
            start_new_session=True,
        )
    process.output = lambda: log.read_text(errors="replace")
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def simulator(*settings):
    """Gives the URL of `python -m kfp_users.sim`, started with each of its released flags."""
    flags = ["--port", "0", "--bind", "127.0.0.1", "--exit-with-stdin", *(["--set", *settings] if settings else [])]
    command = [sys.executable, "-m", "kfp_users.sim", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()) as process:
        try:
            url = process.stdout.readline().decode().split()[-1]
            assert url.startswith("http://127.0.0.1:"), "the first line must end with the URL"
            yield url
            process.stdin.close()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def once_it_works(read, process):
    """The first true value of `read()`, which may fail until the process has got that far."""

    def attempt():
        with contextlib.suppress(OSError):
            if value := read():
                return value
        assert process.poll() is None, process.output()
        return None

    return wait_until(attempt, process.output, PATIENCE)


def differences(now, then, place="$"):
    """Where `now` lacks or has changed a part of `then`. It may have more keys, and attributes count as keys."""
    if isinstance(then, dict) and now is not None:
        if isinstance(now, Mapping):
            now = {str(key): value for key, value in now.items()}
        else:
            now = {key: getattr(now, key) for key in then if hasattr(now, key)}
        found = [f"{place}.{key} is gone" for key in then if key not in now]
        return found + [
            each for key in then if key in now for each in differences(now[key], then[key], f"{place}.{key}")
        ]
    if isinstance(then, list) and isinstance(now, list | tuple) and len(now) == len(then):
        return [
            each for i, pair in enumerate(zip(now, then, strict=True)) for each in differences(*pair, f"{place}[{i}]")
        ]
    return [] if now == then else [f"{place} was {then!r}, and is {now!r}"]


def field_types(value, free=(), place="$"):
    """Each field of a JSON value, as its path and as "path: type". The keys of the maps in `free` are data."""
    found = {place}
    if isinstance(value, dict):
        is_map = place.rpartition(".")[2] in free
        for key, item in value.items():
            found |= field_types(item, free, f"{place}.{'*' if is_map else key}")
    elif isinstance(value, list):
        for item in value:
            found |= field_types(item, free, f"{place}[]")
    elif value is not None:
        found.add(f"{place}: {'number' if type(value) in (int, float) else type(value).__name__}")
    return found


def signature_changes(now, then):
    """Signatures are lists of [name, kind, default] by function. A new parameter must be optional and move none."""
    changes = [f"{function} is gone" for function in then if function not in now]
    for function in then.keys() & now.keys():
        new = {name: (index, kind, default) for index, (name, kind, default) in enumerate(now[function])}
        for index, (name, kind, default) in enumerate(then[function]):
            if kind.startswith("VAR_"):
                spelled_out = name == "paging" and {"page_size", "page_token", "sort_by"} <= new.keys()
                kept = spelled_out or any(each[1] == kind for each in now[function])
            elif kept := name in new:
                new_index, new_kind, new_default = new.pop(name)
                in_place = new_kind == "POSITIONAL_OR_KEYWORD" and new_index == index
                by_name = kind == "KEYWORD_ONLY" and new_kind != "POSITIONAL_ONLY"
                kept = (in_place or by_name) and default in (None, new_default)
            if not kept:
                changes.append(f"{function}: {name} is gone or has changed")
        required = [name for name, (_, kind, default) in new.items() if default is None and not kind.startswith("VAR_")]
        changes += [f"{function}: {name} is new and has no default" for name in required]
    return changes
