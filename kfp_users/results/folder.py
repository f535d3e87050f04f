"""A test's results folder. A failing disk causes a warning, and never stops the test or its cleanup."""

import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from kfp_users.errors import InputError
from kfp_users.results.batch import BATCH_FILE
from kfp_users.results.exports import RUN_COLUMNS, csv_text
from kfp_users.results.store import RESULT_FILE, write_atomically

RUNS_FILE = "runs.csv"
JUNIT_FILE = "junit.xml"
REPORT_FILE = "report.html"
_FILES = (RESULT_FILE, RUNS_FILE, JUNIT_FILE, REPORT_FILE, BATCH_FILE)


def set_earlier_aside(folder: Path) -> None:
    """Moves an earlier test's files to a folder of their own, so that nobody takes them for this test's."""
    if not (earlier := [name for name in _FILES if (folder / name).exists()]):
        return
    found = None
    if RESULT_FILE in earlier:
        with open(folder / RESULT_FILE, "rb") as file:
            found = re.search(rb'"test_id": ?"([\w-]{1,60})"', file.read(1000))
    aside = folder / (found[1].decode() if found else "earlier")
    if aside.exists():
        aside = Path(tempfile.mkdtemp(prefix=f"{aside.name}-", dir=folder))
    aside.mkdir(exist_ok=True)
    for name in earlier:
        os.replace(folder / name, aside / name)


class Folder:
    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        """Raises InputError if it can't be written to. An earlier test's files move to a folder inside it."""
        self.path = path
        self._warn = warn
        self._runs = bytearray(csv_text([RUN_COLUMNS]).encode())
        self._runs_saved = 0
        self._made = not os.path.exists(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            set_earlier_aside(path)
            # A real write, since permissions don't show a full disk.
            write_atomically(path / ".kfp-load-check", b"\n")
            (path / ".kfp-load-check").unlink()
        except OSError as error:
            raise InputError(f"--results: can't write to {path} ({error.strerror}). Name another folder.") from None

    def add_run(self, row: list[object]) -> None:
        self._runs += csv_text([row]).encode()

    def save(self, files: dict[str, bytes]) -> bool:
        """Writes the files and the runs so far, to a temporary folder if this one fails. Safe in a thread."""
        for last_resort in (False, True):
            try:
                self._write(files)
            except OSError as error:
                failed = self.path
                if last_resort or not self._move_to_temporary():
                    self._warn(f"The results could not be saved to {failed}: {error.strerror}.")
                    return False
                self._warn(f"{failed} can't be written to ({error.strerror}), so the results go to {self.path}.")
            else:
                return True
        return False

    def discard_if_empty(self) -> None:
        if self._made and self.path.is_dir() and not any(self.path.iterdir()):
            self.path.rmdir()

    def _write(self, files: dict[str, bytes]) -> None:
        """What was measured goes first. The report is far larger, and can be made again."""
        write_atomically(self.path / RESULT_FILE, files[RESULT_FILE])
        new = bytes(self._runs[self._runs_saved :])
        with open(self.path / RUNS_FILE, "ab" if self._runs_saved else "wb") as file:
            file.write(new)
        self._runs_saved += len(new)
        for name in (JUNIT_FILE, REPORT_FILE):
            if name in files:
                write_atomically(self.path / name, files[name])

    def _move_to_temporary(self) -> bool:
        try:
            self.path, self._runs_saved = Path(tempfile.mkdtemp(prefix="kfp-load-results-")), 0
        except OSError:
            return False
        return True
