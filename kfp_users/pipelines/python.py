"""Compiles a Python source in a process of its own, once."""

import json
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
from typing import NamedTuple

from kfp_users.errors import InputError
from kfp_users.pipelines.archive import read_bytes
from kfp_users.text import duration, one_line

TIME_LIMIT = 120.0

_SCRIPT = Path(__file__).parent / "sdk" / "compiler.py"
# Ours, the SDK's and those of kfp-tekton's script. The SDK's other KFP_ variables steer the compiler, and stay.
_CREDENTIAL = re.compile(
    r"(KFP|KF_PIPELINES)_.*(TOKEN|COOKIE|USERNAME|PASSWORD|SECRET|CA_FILE).*|USER_INFO|CONNECT_SID"
)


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
    key = (path, function, interpreter, read_bytes(path))
    with _locks.setdefault(key, threading.Lock()):
        if key not in _compiled:
            try:
                with tempfile.TemporaryDirectory(prefix="kfp-load-", ignore_cleanup_errors=True) as folder:
                    _compiled[key] = _compile(path, function, interpreter, Path(folder))
            except OSError as error:
                raise InputError(
                    f"{path}: the compiler can't be run ({error}). Check `python`, and that TMPDIR can be written to."
                ) from None
        return _compiled[key]


def find_interpreter(python: str | None) -> str:
    if python is None:
        return sys.executable
    # A virtual environment's python is a link, and following it would leave the environment.
    if found := shutil.which(python) or shutil.which(os.path.join(python, "bin", "python")):
        return os.path.abspath(found)
    raise InputError(f"`python` is {python}, which isn't a program. Give an interpreter, such as venv/bin/python.")


def _compile(path: Path, function: str, interpreter: str, folder: Path) -> Compiled:
    with (folder / "stderr").open("w+b") as stderr:
        process = subprocess.Popen(
            [interpreter, str(_SCRIPT), str(path), function, str(folder), str(TIME_LIMIT)],
            cwd=path.parent,
            env={name: value for name, value in os.environ.items() if not _CREDENTIAL.fullmatch(name)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            status = process.wait(TIME_LIMIT)
        except subprocess.TimeoutExpired:
            raise InputError(
                f"{path}: compiling took more than {duration(TIME_LIMIT)}. Move what waits or starts runs "
                'under `if __name__ == "__main__":`, or compile it yourself and give the YAML.'
            ) from None
        finally:
            # Also ends whatever the file started.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        stderr.seek(0)
        complaint = one_line(stderr.read(4096).decode(errors="replace").strip().rpartition("\n")[2])

    try:
        outcome = json.loads((folder / "outcome.json").read_bytes())
    except (FileNotFoundError, ValueError):
        ending = f"signal {-status}" if status < 0 else f"exit code {status}"
        raise InputError(
            f"{path}: the compiler ended early, with {ending}{complaint and f' ({complaint})'}. "
            f"Check that {interpreter} is Python 3.7 or later and can import this file."
        ) from None
    if "error" in outcome:
        raise InputError(one_line(outcome["error"], 2000))
    return Compiled(read_bytes(folder / "pipeline.yaml", f"{path}, compiled"), outcome["seconds"])
