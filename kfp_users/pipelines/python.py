"""Compiles a Python source in a process of its own, once."""

import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from charset_normalizer.utils import any_specified_encoding

from kfp_users.errors import InputError
from kfp_users.pipelines.archive import read_bytes
from kfp_users.scenario.files import decode_text
from kfp_users.text import duration, one_line

TIME_LIMIT = 120.0

_SCRIPT = Path(__file__).parent / "sdk" / "compiler.py"
# Ours, the SDK's and those of kfp-tekton's script. The SDK's other KFP_ variables steer the compiler, and stay.
_CREDENTIAL = re.compile(
    r"(KFP|KF_PIPELINES)_.*(TOKEN|COOKIE|USERNAME|PASSWORD|SECRET|CA_FILE|DB_URL|HEADER).*|USER_INFO|CONNECT_SID"
)
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
_MOST_WARNINGS = 10


class Compiled(NamedTuple):
    data: bytes
    # Running the file and compiling it, without starting Python and importing the SDK.
    seconds: float


_Key = tuple[Path, str, str, bytes]
_compiled: dict[_Key, Compiled] = {}
# Made on first use, so that under Locust they are gevent's locks.
_locks: dict[_Key, threading.Lock] = {}


def compile_python(path: Path, function: str, python: str | None) -> Compiled:
    """`function` may be empty. A file that was edited since is compiled again."""
    interpreter = find_interpreter(python)
    data = read_bytes(path)
    key = (path, function, interpreter, data)
    with _locks.setdefault(key, threading.Lock()):
        if key not in _compiled:
            try:
                with tempfile.TemporaryDirectory(prefix="kfp-load-", ignore_cleanup_errors=True) as folder:
                    Path(folder, "source.txt").write_text(_source_text(data, path), encoding="utf-8")
                    _compiled[key] = _compile(path, function, interpreter, Path(folder))
            except OSError as error:
                raise InputError(
                    f"{path}: the compiler can't be run ({error}). Check `python`, and that TMPDIR can be written to."
                ) from None
        return _compiled[key]


def _source_text(data: bytes, path: Path) -> str:
    """Decoded here, since the compiler's interpreter may lack our packages. A `# coding:` line applies (PEP 263)."""
    comments = b"\n".join(line for line in data.split(b"\n", 2)[:2] if line.startswith(b"#"))
    return decode_text(data, str(path), any_specified_encoding(comments))


def find_interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    # A virtual environment's python is a link, and following it would leave the environment.
    if found := shutil.which(python) or shutil.which(os.path.join(python, "bin", "python")):
        return os.path.abspath(found)
    raise InputError(f"`python` is {python}, which isn't a program. Give an interpreter, such as venv/bin/python.")


def _compile(path: Path, function: str, interpreter: str, folder: Path) -> Compiled:
    outcome = _run_compiler(path, function, interpreter, folder, path.parent)
    if other := _folder_that_has(outcome.get("missing", []), path):
        outcome = _run_compiler(path, function, interpreter, folder, other)
    elif "error" in outcome and Path.cwd() in path.parent.parents:
        # A glob or a test for existence misses a file without naming it.
        from_here = _run_compiler(path, function, interpreter, folder, Path.cwd())
        outcome = outcome if "error" in from_here else from_here
    if "error" in outcome:
        raise InputError(one_line(outcome["error"], 2000))
    for line in outcome["prevented"][:_MOST_WARNINGS]:
        logging.getLogger(__name__).warning("While compiling %s", one_line(line, 1000))
    return Compiled(read_bytes(folder / "pipeline.yaml", f"{path}, compiled"), outcome["seconds"])


def _folder_that_has(missing: list[str], path: Path) -> Path | None:
    """Where a file that failed in its own folder is meant to be run: the current folder, or its project's root."""
    roots = [each for each in path.parents if any(os.path.exists(each / mark) for mark in _PROJECT_MARKS)]
    relative = [name for name in missing if not os.path.exists(path.parent / name)]
    candidates = [Path.cwd(), *roots] if relative else []
    return next((each for each in candidates if any(os.path.exists(each / name) for name in relative)), None)


def _environment(withheld: list[str], folder: Path) -> dict[str, str]:
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    if entries := environment.get("PYTHONPATH"):
        # They are relative to our folder, which isn't the compiler's.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, entries.split(os.pathsep)))
    return environment | {"TMPDIR": str(folder)}


def _run_compiler(path: Path, function: str, interpreter: str, folder: Path, cwd: Path) -> dict[str, Any]:
    withheld = list(filter(_CREDENTIAL.fullmatch, os.environ))
    (folder / "outcome.json").unlink(missing_ok=True)
    with (folder / "stderr").open("w+b") as stderr:
        process = subprocess.Popen(
            [interpreter, str(_SCRIPT), str(path), function, str(folder), str(TIME_LIMIT), *withheld],
            cwd=cwd,
            env=_environment(withheld, folder),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            status = process.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"{path}: compiling took more than {duration(TIME_LIMIT)}. Move what waits "
                'under `if __name__ == "__main__":`, or compile it yourself and give the YAML.'
            ) from None
        finally:
            # Also ends whatever the file started.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        stderr.seek(0)
        last_error = one_line(stderr.read(4096).decode(errors="replace").strip().rpartition("\n")[2])

    try:
        outcome: dict[str, Any] = json.loads((folder / "outcome.json").read_bytes())
    except (FileNotFoundError, ValueError):
        ending = f"signal {-status}" if status < 0 else f"exit code {status}"
        raise InputError(
            f"{path}: the compiler ended early, with {ending}{last_error and f' ({last_error})'}. "
            f"Check that {interpreter} is Python 3.7 or later and can import this file."
        ) from None
    return outcome
