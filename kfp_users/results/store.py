"""Saving and opening result.json."""

import os
import secrets
from pathlib import Path

import msgspec

from kfp_users.errors import InputError
from kfp_users.results.model import FORMAT, Result
from kfp_users.text import one_line

RESULT_FILE = "result.json"


class _Header(msgspec.Struct):
    """What every format has, so that a newer file is told from a damaged one."""

    format: int
    test_id: str


def write_atomically(path: Path | str, data: bytes) -> None:
    """Replace a file in one step. On OSError, such as a full disk, the old file is whole and nothing is left over."""
    path = Path(path)
    # Not tempfile: its files are private, and a result is read by other users, such as a CI job's uploader.
    temporary = path.parent / f".kfp-load-{secrets.token_hex(6)}.tmp"
    try:
        with temporary.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def save_result(result: Result, folder: Path | str) -> Path:
    """Write result.json, making the folder if need be. Raises OSError."""
    path = Path(folder) / RESULT_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(result) + b"\n")
    return path


def result_file(folder_or_file: Path | str) -> Path:
    path = Path(folder_or_file)
    return path / RESULT_FILE if os.path.isdir(path) else path


def load_result(folder_or_file: Path | str) -> Result:
    """Open a saved result. Fields that this version doesn't know are ignored."""
    path = result_file(folder_or_file)
    data = _read(path, Path(folder_or_file))
    try:
        header = msgspec.json.decode(data, type=_Header)
    except msgspec.ValidationError:
        raise InputError(f"{path} is not a kfp-load result. Name a result folder, or its {RESULT_FILE}.") from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        if not data.lstrip().startswith(b"{") and path.name != RESULT_FILE:
            raise InputError(f"{path} is not a kfp-load result. Name a result folder, or its {RESULT_FILE}.") from None
        raise _damaged(path, error if data.strip() else "it is empty") from None
    if header.format > FORMAT:
        raise InputError(
            f"{path} has format {header.format}, and this kfp-load reads format {FORMAT}. "
            "It was written by a newer version: upgrade kfp-load."
        )
    if header.format < 1:
        raise _damaged(path, f"there is no format {header.format}")
    try:
        return msgspec.json.decode(data, type=Result)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise _damaged(path, error) from None


def _read(path: Path, named: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        if path == named:
            raise InputError(f"{named} does not exist. Name the folder that a test wrote its results to.") from None
        inside = sorted(named.glob(f"*/{RESULT_FILE}"))
        hint = f"Name a folder inside it, such as {inside[-1].parent}." if inside else "Name a test's result folder."
        raise InputError(f"{named} holds no {RESULT_FILE}. {hint}") from None
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}. Check the path and its permissions.") from None


def _damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged: {one_line(str(why))}. Restore it from a copy, or run the test again.")
