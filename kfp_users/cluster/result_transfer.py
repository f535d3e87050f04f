"""Transfers the results folder: the master zips it into ConfigMaps, and `kfp-load cluster` unpacks them.

ConfigMaps outlast the pod, its log and its node, and need no volume. What is too large for etcd stays in the pod.
"""

import base64
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from kfp_users.api.names import checked_test_id
from kfp_users.cluster import layout
from kfp_users.cluster.layout import Object
from kfp_users.errors import InputError, KfpLoadError

# A ConfigMap holds 1 MiB.
PART_BYTES = 1_000_000
MAX_STORED_BYTES = 32_000_000


class Outcome(Struct, frozen=True):
    exit_code: int
    # Whether the test may have left something on KFP.
    left_over: bool
    parts: int = 0


def write_archive(folder: Path, outcome: Outcome | None, output: IO[bytes]) -> None:
    """`outcome` is None while the test is running."""
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.comment = msgspec.json.encode(outcome)
        for path in sorted(folder.rglob("*")):
            # Hidden files are saves in progress.
            if path.is_file() and not path.name.startswith("."):
                archive.write(path, path.relative_to(folder))


def unpack(source: IO[bytes], folder: Path) -> tuple[list[str], Outcome | None]:
    """The names of the files written, and the outcome. A damaged archive changes nothing."""
    try:
        with zipfile.ZipFile(source) as archive:
            names = archive.namelist()
            if archive.testzip() or not all(
                (folder / name).resolve().is_relative_to(folder.resolve()) for name in names
            ):
                raise zipfile.BadZipFile
            outcome = msgspec.json.decode(archive.comment, type=Outcome | None)
            for name in names:
                _extract(archive, name, folder / name)
            return names, outcome
    except (zipfile.BadZipFile, zlib.error, EOFError, msgspec.DecodeError):
        raise KfpLoadError("The fetched results are damaged. Fetch them again.") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written: {error.strerror}. Fetch again with another --results.") from None


def _extract(archive: zipfile.ZipFile, name: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with archive.open(name) as member, temporary.open("wb") as file:
            shutil.copyfileobj(member, file)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def id_name(key: str) -> str:
    return layout.object_name(key, "id")


def record_name(key: str) -> str:
    return layout.object_name(key, "ending")


def part_name(key: str, number: int) -> str:
    return layout.object_name(key, f"results-{number}")


def _config_map(name: str, instance: str, content: Object) -> Object:
    metadata = {"name": name, "labels": layout.labels(instance, "results")}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, **content}


def id_config_map(instance: str, key: str, test_id: str) -> Object:
    """For a master that chooses its own ID: a later cleanup needs that ID."""
    return _config_map(id_name(key), instance, {"data": {"test-id": test_id}})


def config_maps(archive: IO[bytes], outcome: Outcome, instance: str, key: str) -> Iterator[Object]:
    """The parts, and then the record, whose presence says that they are all there."""
    count = 0
    while data := archive.read(PART_BYTES):
        yield _config_map(part_name(key, count), instance, {"binaryData": {"part": base64.b64encode(data).decode()}})
        count += 1
    record = msgspec.json.encode(msgspec.structs.replace(outcome, parts=count)).decode()
    yield _config_map(record_name(key), instance, {"data": {"ending": record}})


def read_id(config_map: Object) -> str:
    return checked_test_id(config_map["data"]["test-id"], f"The ConfigMap {config_map['metadata']['name']}")


def read_record(record: Object) -> Outcome:
    return msgspec.json.decode(record["data"]["ending"], type=Outcome)


def read_part(part: Object) -> bytes:
    return base64.b64decode(part["binaryData"]["part"])
