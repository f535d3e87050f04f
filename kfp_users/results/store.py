"""Saving and opening result.json."""

import json
import os
import secrets
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import msgspec

from kfp_users.errors import InputError
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import FORMAT, Result
from kfp_users.results.verdict import stage_name
from kfp_users.scenario.model import Stage
from kfp_users.text import one_line

RESULT_FILE = "result.json"
# 1.01 to this power is beyond any time or size.
_LAST_BUCKET = 5000


class _Header(msgspec.Struct):
    """What every format has, so that a newer file is told from a damaged one."""

    format: int
    test_id: object = None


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


def why_not_writable(path: Path | str, *, folder: bool = False) -> str | None:
    """Why this file, or files in this folder, can't be written, even with missing folders made. Creates nothing."""
    path = Path(path).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    needs_folder = folder or nearest != path
    subject = "it" if nearest == path else one_line(str(nearest))
    if nearest.is_dir() != needs_folder:
        return f"{subject} is not a folder" if needs_folder else "it is a folder"
    return None if os.access(nearest, os.W_OK | os.X_OK if needs_folder else os.W_OK) else f"{subject} is read-only"


def result_json(result: Result) -> bytes:
    try:
        return msgspec.json.encode(result) + b"\n"
    except UnicodeEncodeError:
        # A file name that isn't UTF-8, or half a character in a server's message, must not lose the result.
        return json.dumps(msgspec.to_builtins(result), ensure_ascii=False).encode(errors="replace") + b"\n"


def result_file(folder_or_file: Path | str) -> Path:
    path = Path(folder_or_file)
    return path / RESULT_FILE if os.path.isdir(path) else path


def load_result(folder_or_file: Path | str) -> Result:
    """Open a saved result. Fields that this version doesn't know are ignored."""
    path = result_file(folder_or_file)
    data = _read(path, Path(folder_or_file))
    try:
        content = data.decode(json.detect_encoding(data))
        header = msgspec.json.decode(content, type=_Header)
    except msgspec.ValidationError:
        raise _not_a_result(path) from None
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        if b'"format"' not in data[:100] and not data.lstrip().startswith(b"{") and path.name != RESULT_FILE:
            raise _not_a_result(path) from None
        raise _damaged(path, error if data.strip() else "it is empty") from None
    if header.format > FORMAT:
        raise InputError(
            f"{path} has format {header.format}, and this kfp-load reads format {FORMAT}. "
            "It was written by a newer version: upgrade kfp-load."
        )
    if header.test_id is None:
        raise _not_a_result(path)
    if header.format < 1:
        raise _damaged(path, f"there is no format {header.format}")
    try:
        result = msgspec.json.decode(content, type=Result)
        _check(result)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise _damaged(path, error) from None
    return _migrated(result)


def _migrated(result: Result) -> Result:
    """The one place that knows how earlier releases' results differ from today's."""
    stages = result.stages
    # `find: capacity` without `stages` once ran a single stage, and perhaps a probe after it. Now it means a search.
    own = [stage for stage in stages if not stage.probe]
    if result.scenario.searches and len(own) == 1 and not (stages[0].probe or stages[0].trial):
        only = Stage(duration=own[0].end - own[0].start)
        result.scenario = msgspec.structs.replace(result.scenario, duration=None, stages=[only])
    # A search's trials were once numbered as stages.
    for finding, index in product(result.findings, range(len(stages)) if result.scenario.searches else ()):
        old, new = f"Stage {index + 1}, ", f"{stage_name(result, index).capitalize()}, "
        finding.evidence = [line.replace(old, new, 1) if line.startswith(old) else line for line in finding.evidence]
    return result


def _check(result: Result) -> None:
    """Raise ValueError for values that have the right type but that no test can have written."""
    if not 0 <= result.started_at < 1e11:
        raise ValueError("started_at is not a date")
    if not 1e-3 <= result.timeline.step_s < 1e9:
        raise ValueError("timeline.step_s is not a length of time")
    if not 0 <= result.duration_s < 1e9:
        raise ValueError("duration_s is not a length of time")
    for histogram in _histograms(result):
        buckets = histogram.buckets
        bounded = histogram.min is not None and histogram.max is not None and histogram.min <= histogram.max < 1e18
        sane = not buckets or (bounded and min(buckets.values()) > 0 and max(buckets) < _LAST_BUCKET)
        if not sane or sum(buckets.values()) != histogram.count:
            raise ValueError("a histogram's buckets don't agree with its count and bounds")


def _histograms(value: object) -> Iterator[Histogram]:
    if isinstance(value, Histogram):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _histograms(list(msgspec.structs.astuple(value)))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, msgspec.Struct | dict | list):
                yield from _histograms(item)


def _read(path: Path, named: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        if path == named:
            raise InputError(f"{named} does not exist. Name the folder that a test wrote its results to.") from None
        inside = sorted(named.glob(f"*/{RESULT_FILE}"))
        hint = f"Name a folder inside it, such as {inside[-1].parent}." if inside else "Name a test's result folder."
        raise InputError(f"{named} contains no {RESULT_FILE}. {hint}") from None
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}. Check the path and its permissions.") from None


def _not_a_result(path: Path) -> InputError:
    return InputError(f"{path} is not a kfp-load result. Name a result folder, or its {RESULT_FILE}.")


def _damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged: {one_line(str(why))}. Restore it from a copy, or run the test again.")
