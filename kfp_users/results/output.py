"""The files that a user asks for. Each is written whole or not at all, and a failure ends the command with exit 2."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from kfp_users.errors import InputError
from kfp_users.results.store import why_not_writable, write_atomically
from kfp_users.text import one_line

# Locust's own options that name a file to write, each with its attribute in the parsed options.
OUTPUT_OPTIONS = {"--csv": "csv_prefix", "--html": "html_file", "--json-file": "json_file", "--logfile": "logfile"}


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
            _replace(path, data)
    except OSError as error:
        raise InputError(not_written(path, error)) from None


def not_written(path: Path | str, error: OSError) -> str:
    return f"{one_line(str(path))} can't be written: {error.strerror}. Name another file, or free some space."


def is_stream(path: Path | str) -> bool:
    """A pipe or a device, such as /dev/stdout, must be written to and not replaced."""
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path))


class GrowingFile:
    """Rows that are added as they come. After a failed write the file has whole rows, and the next write catches up."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved = 0

    def save(self, content: bytes | bytearray) -> None:
        """`content` is everything so far. Only what is new is written. Raises OSError."""
        new, stream = bytes(content[self._saved :]), is_stream(self.path)
        if stream or (self._saved and self.path.exists()):
            try:
                with self.path.open("ab") as file:
                    file.write(new)
            except OSError:
                with suppress(OSError):
                    os.truncate(self.path, self._saved)
                raise
            self._saved += len(new)
        else:
            whole = bytes(content)
            _replace(self.path, whole)
            self._saved = len(whole)

    def discard(self) -> None:
        """So that nobody takes the rows so far for all of them."""
        if self._saved and not is_stream(self.path):
            with suppress(OSError):
                os.unlink(os.path.realpath(self.path))
            self._saved = 0


def _replace(path: Path | str, data: bytes) -> None:
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, data)
