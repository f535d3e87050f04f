"""Opening the results that a command names, and writing its output files."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kfp_users.compare.likeness import Test
from kfp_users.errors import InputError
from kfp_users.results.store import RESULT_FILE, load_result, result_file, why_not_writable, write_atomically


def open_tests(paths: Sequence[str]) -> list[Test]:
    """A result that is named twice, or copied, counts once: it is not a repeat."""
    tests: dict[tuple[str, float], Test] = {}
    for path in paths:
        if not path:
            raise InputError("A result's path is empty. Is a shell variable unset?")
        result = load_result(path)
        tests.setdefault((result.test_id, result.started_at), Test(path, result))
    return list(tests.values())


def check_output(path: str, inputs: Sequence[str]) -> None:
    if not path:
        raise InputError("An output's path is empty. Is a shell variable unset?")
    if path != "-" and (why := why_not_writable(path)):
        raise InputError(f"{path} can't be written: {why}. Name another file.")
    is_input = any(os.path.realpath(path) == os.path.realpath(result_file(given)) for given in inputs)
    if is_input or (Path(path).name == RESULT_FILE and os.path.exists(path)):
        raise InputError(f"{path} is a saved result, and would be overwritten. Name another file.")


def write_output(path: str, data: bytes) -> None:
    try:
        if path == "-":
            sys.stdout.buffer.write(data)
        elif os.path.exists(path) and not os.path.isfile(path):
            # A pipe or a device, such as /dev/stdout, must be written to and not replaced.
            Path(path).write_bytes(data)
        else:
            target = Path(os.path.realpath(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, data)
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror}. Name another file, or free some space.") from None
