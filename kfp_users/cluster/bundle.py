"""Packs a scenario with the files that it uses, and nothing else, so that a stock image can run it."""

import io
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kfp_users.errors import InputError
from kfp_users.pipelines.loader import load_package
from kfp_users.scenario.custom import CustomOperations
from kfp_users.scenario.loader import shipped_scenarios
from kfp_users.scenario.model import Pipeline, Scenario
from kfp_users.scenario.operations import ADDS_RUNS, BUILT_IN_PIPELINES
from kfp_users.scenario.paths import split_function
from kfp_users.scenario.words import Invalid
from kfp_users.text import one_line, size

ENTRY = "scenario.resolved.json"
# All of it is stored in the cluster's etcd while the test lasts.
MAX_BYTES = 32_000_000


class Bundle(Struct, frozen=True):
    # What the master passes to `kfp-load run`.
    entry: str
    archive: bytes = b""


def pack(scenario: Scenario, include: Sequence[Path] = ()) -> Bundle:
    """Check every pipeline, and compile the Python ones here, where their imports are."""
    if not include and Path(scenario.path) in shipped_scenarios().values():
        return Bundle(Path(scenario.path).stem)
    members: dict[str, bytes] = {}
    pipelines = {}
    for number, (name, pipeline) in enumerate(scenario.pipelines.items()):
        # Its position in the file, without the local folders.
        pipelines[name] = replace(pipeline, origin=os.path.basename(pipeline.origin))
        if file := _pipeline_file(name, pipeline, _will_run(scenario, name)):
            member = f"pipelines/{number}/{file[0]}"
            members[member] = file[1]
            pipelines[name] = replace(pipelines[name], source=member, python=None)
    archive_names = _archive_names([*_python_files(scenario.users_from), *include])
    members |= {member: _read(path) for path, member in archive_names.items()}
    users_from = [archive_names[Path(os.path.abspath(path))] for path in scenario.users_from]
    moved = replace(scenario, path=ENTRY, pipelines=pipelines, users_from=users_from)
    return Bundle(ENTRY, _zip(members | {ENTRY: msgspec.json.encode(moved)}))


def _will_run(scenario: Scenario, name: str) -> bool:
    """Whether its parameters are surely needed. The master checks the other cases."""
    return any(name in load.pipeline and load.has(ADDS_RUNS) for load in scenario.load)


def _pipeline_file(name: str, pipeline: Pipeline, will_run: bool) -> tuple[str, bytes] | None:
    # The master pads it; padding doesn't compress.
    package = load_package(name, replace(pipeline, pad_to=None), will_run=will_run)
    if pipeline.source in BUILT_IN_PIPELINES:
        return None
    file = Path(split_function(pipeline.source)[0])
    return (package.filename, package.data) if file.suffix.lower() == ".py" else (file.name, _read(file))


def _python_files(users_from: list[str]) -> list[Path]:
    """Those files, and the local modules that they import."""
    found = CustomOperations()
    try:
        for path in users_from:
            found.read(Path(path))
    except Invalid as error:
        raise InputError(f"users_from: {error}") from None
    return sorted(found.files)


def _archive_names(files: list[Path]) -> dict[Path, str]:
    """Each file's name in the archive. Relative paths between the files stay the same."""
    paths = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    return {path: f"files/{path.relative_to(root).as_posix()}" for path in paths}


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(4 * MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{one_line(str(path))} can't be read: {error.strerror}. Name a file that you can read."
        ) from None
    if len(data) > 4 * MAX_BYTES:
        raise InputError(
            f"{one_line(str(path))} is over {size(4 * MAX_BYTES)}, too large to send. Put it into your image."
        )
    return data


def _zip(members: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(members.items()):
            # A bare ZipInfo has a fixed date, so the same files give the same manifests.
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        largest = max(archive.infolist(), key=lambda member: member.compress_size)
    if buffer.tell() > MAX_BYTES:
        raise InputError(
            f"The scenario's files are {size(buffer.tell())} compressed, and at most {size(MAX_BYTES)} can be sent "
            f"through the cluster's API. The largest is {one_line(Path(largest.filename).name)}. "
            "Put it into your image, or use `pad_to` to test large uploads."
        )
    return buffer.getvalue()
