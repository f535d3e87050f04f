"""Opening the results that a command names, and checking where its outputs go."""

import os
from collections.abc import Sequence
from pathlib import Path

from kfp_users.compare.comparability import Test
from kfp_users.errors import InputError
from kfp_users.results.output import check_writable
from kfp_users.results.store import RESULT_FILE, load_result, result_file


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
    check_writable(path)
    is_input = any(os.path.realpath(path) == os.path.realpath(result_file(given)) for given in inputs)
    if is_input or (Path(path).name == RESULT_FILE and os.path.exists(path)):
        raise InputError(f"{path} is a saved result, and would be overwritten. Name another file.")
