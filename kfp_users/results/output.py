"""The files that a user asks for. Each is written whole or not at all, and a failure ends the command with exit 2."""

import os
import sys
from pathlib import Path

from kfp_users.errors import InputError
from kfp_users.results.store import why_not_writable, write_atomically
from kfp_users.text import one_line


def check_writable(path: Path | str) -> None:
    """Raises InputError now, for what `write_output` would refuse after minutes of work. Creates nothing."""
    if not path:
        raise InputError("An output's path is empty. Is a shell variable unset?")
    if path != "-" and (why := why_not_writable(path)):
        raise InputError(f"{one_line(str(path))} can't be written: {why}. Name another file.")


def write_output(path: Path | str, data: bytes) -> None:
    """`-` is standard output. Missing folders are made. Raises InputError, and then an earlier file is as it was."""
    try:
        if path == "-":
            sys.stdout.buffer.write(data)
        elif is_stream(path):
            Path(path).write_bytes(data)
        else:
            target = Path(os.path.realpath(path))
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, data)
    except OSError as error:
        raise InputError(
            f"{one_line(str(path))} can't be written: {error.strerror}. Name another file, or free some space."
        ) from None


def is_stream(path: Path | str) -> bool:
    """A pipe or a device, such as /dev/stdout, must be written to and not replaced."""
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))
