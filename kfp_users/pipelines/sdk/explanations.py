"""Words for why a user's file didn't compile. Like compiler.py, it keeps to Python 3.7 and the standard library."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

UNDER_MAIN = 'under `if __name__ == "__main__":`'
_V1_SIGNS = ("kfp_tekton", "ContainerOp", "_from_func", "func_to_container_op", "from 'kfp", "module 'kfp", "'kfp.")


class Refusal(Exception):
    """Its text gives the cause and the fix."""


def package_root(path: Path) -> Path:
    """The folder from which the file is imported: the one above its outermost package."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    return root


def users_line(frames: Iterable[traceback.FrameSummary], path: Path) -> str:
    """The innermost line of the user's own code."""
    own = [frame for frame in frames if _is_users(frame.filename, path)]
    return f"{own[-1].filename}:{own[-1].lineno}" if own else str(path)


def _is_users(file: str, path: Path) -> bool:
    """A virtual environment, Python itself or kfp-load may be installed below the user's folder."""
    folders = Path(file).parents
    installed = "site-packages" in Path(file).parts or Path(os.__file__).parent in folders
    nearby = package_root(path) in folders or Path.cwd() in folders
    return file == str(path) or (nearby and not installed and Path(__file__).parent not in folders)


def unset_variable(error: BaseException) -> str | None:
    """The name that os.environ lacked, if that is the error."""
    frames = list(traceback.walk_tb(error.__traceback__))
    from_environ = isinstance(error, KeyError) and frames and frames[-1][0].f_locals.get("self") is os.environ
    return str(error.args[0]) if from_environ else None


def _usage_error(error: SystemExit) -> str | None:
    """What argparse printed before it ended the program."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") == "argparse" and frame.f_code.co_name == "error":
            return str(frame.f_locals["message"])
    return None


def explain(error: BaseException, path: Path, v1: bool) -> str:
    """The place, the cause and a fix."""
    if isinstance(error, Refusal):
        return f"{path}: {error}"
    place, said = users_line(traceback.extract_tb(error.__traceback__), path), str(error)
    if isinstance(error, SyntaxError) and _is_users(error.filename or "", path):
        place, said = f"{error.filename}:{error.lineno or 1}", error.msg
    cause, fix = f"{type(error).__name__}{said and ': '}{said}", "Correct the file."
    variable, usage = unset_variable(error), _usage_error(error) if isinstance(error, SystemExit) else None
    if variable:
        cause, fix = f"the variable {variable} is not set", "Set it in kfp-load's environment."
    elif usage:
        cause, fix = usage, f"The file gets no arguments: give them defaults, or parse them {UNDER_MAIN}."
    elif isinstance(error, SystemExit):
        fix = f"Move what ends the program {UNDER_MAIN}."
    elif isinstance(error, EOFError):
        fix = f"The file gets no input: move what asks for it {UNDER_MAIN}."
    elif isinstance(error, FileNotFoundError):
        fix = f"The file ran in {Path.cwd()}. Correct the path, or start kfp-load in the folder that it is relative to."
    elif isinstance(error, ImportError) and ("'kfp.kubernetes'" in said or "'kubernetes' from 'kfp'" in said):
        fix = f"Install kfp-kubernetes for {sys.executable}, or set `python` to an interpreter that has it."
    elif not v1 and isinstance(error, (ImportError, AttributeError)) and any(sign in said for sign in _V1_SIGNS):
        fix = "If it is written for the 1.8 SDK or kfp-tekton, set `python` to an interpreter that has it."
    elif isinstance(error, ImportError):
        fix = (
            f"Install what is missing for {sys.executable}, set `python` to an interpreter that has it, "
            f"or add its folder to PYTHONPATH. The file ran in {Path.cwd()}."
        )
    return f"{place}: {' '.join(cause.split())[:500].rstrip('.')}. {fix}"
