"""Reads a pipeline's file, and takes the pipeline out of a .zip or .tar.gz. Nothing is extracted to disk."""

import gzip
import io
import tarfile
import zipfile
import zlib
from itertools import islice
from pathlib import Path, PurePosixPath

from kfp_users.errors import InputError
from kfp_users.scenario.model import MAX_UPLOAD
from kfp_users.text import one_line

MAX_MEMBERS = 10_000
# A tar has to be expanded from its start to reach a member.
MAX_TAR = 128 * 2**20

_REPACK = "Give the pipeline's YAML itself, or pack it alone as pipeline.yaml."


def read_bytes(path: Path, where: str | None = None) -> bytes:
    where = where or str(path)
    try:
        # Opening a pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise InputError(f"{where}: this is a folder or a device. Name a pipeline's file.")
        with path.open("rb") as file:
            size = path.stat().st_size
            _check_size(size, where)
            return file.read(size)
    except FileNotFoundError:
        raise InputError(f"{where}: there is no such file. Check the path.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{where}: can't be read ({reason}). Check the path and its permissions.") from None


def unpack(data: bytes, where: str) -> tuple[bytes, str]:
    """The pipeline's bytes, and their place for messages. Like the server, it tells an archive by its first bytes."""
    try:
        if data.startswith(b"PK"):
            return _unzip(data, where)
        if data.startswith(b"\x1f\x8b"):
            return _untar(data, where)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, OSError, EOFError, ValueError, RuntimeError) as error:
        reason = one_line(str(error), 100) or "it is cut short"
        raise InputError(f"{where}: the archive can't be read ({reason}). {_REPACK}") from None
    return data, where


def _unzip(data: bytes, where: str) -> tuple[bytes, str]:
    # Counted by their signature, because opening the archive already builds an object for each.
    _check_count(data.count(b"PK\x01\x02"), where)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        member = members[_choose([member.filename for member in members], where)]
        where = f"{where} ({one_line(member.filename, 100)})"
        # The server knows no other method, and for the others zipfile can't bound what one read expands to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
            raise InputError(f"{where}: it is encrypted, or compressed with something other than deflate. {_REPACK}")
        _check_size(member.file_size, where)
        with archive.open(member) as file:
            return file.read(member.file_size), where


def _untar(data: bytes, where: str) -> tuple[bytes, str]:
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as expanded:
        # A first pass that keeps nothing, since tarfile reads a header of any length into memory.
        if expanded.seek(MAX_TAR + 1) > MAX_TAR:
            raise InputError(f"{where}: the archive expands past the limit of {MAX_TAR >> 20} MiB. {_REPACK}")
        expanded.seek(0)
        with tarfile.open(fileobj=expanded, mode="r:") as archive:
            entries = list(islice(archive, MAX_MEMBERS + 1))
            _check_count(len(entries), where)
            members = [member for member in entries if member.isfile()]
            member = members[_choose([member.name for member in members], where)]
            where = f"{where} ({one_line(member.name, 100)})"
            _check_size(member.size, where)
            file = archive.extractfile(member)
            return file.read() if file else b"", where


def _choose(names: list[str], where: str) -> int:
    """The server's rule (pipeline.yaml, else a YAML file in first place), then whatever is still unambiguous."""
    paths = {index: PurePosixPath(name) for index, name in enumerate(names)}
    # macOS adds a ._ file of metadata beside each real one.
    usable = [index for index, path in paths.items() if not path.name.startswith("._")]
    yamls = [index for index in usable if names[index].lower().endswith((".yaml", ".yml"))]
    for found in (
        [index for index in yamls if names[index] == "pipeline.yaml"][:1],
        [index for index in yamls if index == 0],
        [index for index in yamls if paths[index].name == "pipeline.yaml"],
        yamls or [index for index in usable if names[index].lower().endswith(".json")],
    ):
        if len(found) == 1:
            return found[0]
    members_shown = one_line(", ".join(names[:20]), 200) or "nothing"
    raise InputError(f"{where}: the archive has no pipeline.yaml; it contains {members_shown}. {_REPACK}")


def _check_count(count: int, where: str) -> None:
    if count > MAX_MEMBERS:
        raise InputError(f"{where}: the archive has more than {MAX_MEMBERS:,} members. {_REPACK}")


def _check_size(size: int, where: str) -> None:
    if size > MAX_UPLOAD:
        raise InputError(
            f"{where}: it is {size:,} bytes, and the server takes {MAX_UPLOAD:,} (32 MiB) at most. "
            "Move embedded code and data into an image."
        )
