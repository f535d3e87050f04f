"""A test's results folder. A failing disk never stops the test or its cleanup, and others' files are never touched."""

import errno
import os
import re
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from kfp_users.errors import InputError
from kfp_users.results.batch import BATCH_FILE
from kfp_users.results.exports import RUN_COLUMNS, csv_text
from kfp_users.results.output import GrowingFile
from kfp_users.results.store import RESULT_FILE, write_atomically

RUNS_FILE = "runs.csv"
JUNIT_FILE = "junit.xml"
REPORT_FILE = "report.html"
TEST_FILES = (RESULT_FILE, RUNS_FILE, JUNIT_FILE, REPORT_FILE)
# What the start of each file has if kfp-load wrote it.
_SIGNATURES = {
    RESULT_FILE: rb'\A\s*\{\s*"format":\s*\d+,\s*"test_id":\s*"([\w-]{1,60})"',
    RUNS_FILE: rb"\Arun_id,name,operation,pipeline,",
    JUNIT_FILE: rb'<testsuite name="kfp-load ',
    REPORT_FILE: " · kfp-load</title>".encode(),
    BATCH_FILE: rb"\A[^\n]*Time_With_No_Task_Running",
}


def _signature(path: Path) -> re.Match[bytes] | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return re.search(_SIGNATURES[path.name], file.read(8000))
    return None


def _is_foreign(path: Path) -> bool:
    return os.path.lexists(path) and not _signature(path)


def refuse_foreign_files(folder: Path, names: Iterable[str] = TEST_FILES, option: str = "--results") -> None:
    """Raises InputError if writing these files would replace another program's."""
    if foreign := [name for name in names if _is_foreign(folder / name)]:
        example = f"folder, such as {folder / 'kfp-load'}" if option == "--results" else "file"
        raise InputError(
            f"{folder} has {' and '.join(foreign)}, which kfp-load did not write and will not replace. "
            f"With {option}, name another {example}."
        )


def set_earlier_aside(folder: Path) -> None:
    """Moves an earlier test's files to a folder of their own, so that nobody takes them for this test's."""
    if not (earlier := {name: found for name in _SIGNATURES if (found := _signature(folder / name))}):
        return
    aside = folder / (earlier[RESULT_FILE][1].decode() if RESULT_FILE in earlier else "earlier")
    if aside.exists():
        aside = Path(tempfile.mkdtemp(prefix=f"{aside.name}-", dir=folder))
    aside.mkdir(exist_ok=True)
    for name in earlier:
        os.replace(folder / name, aside / name)


class _Place:
    """One folder, and what this test has written to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._runs = GrowingFile(path / RUNS_FILE)
        self._written: set[str] = set()
        self._outdated: set[str] = set()

    def write(self, files: dict[str, bytes], runs: bytearray) -> None:
        """What was measured goes first. The report is far larger, and can be made again. Raises OSError."""
        self._outdated = set(self._written)
        for name in (each for each in TEST_FILES if each in files or each == RUNS_FILE):
            if name not in self._written and _is_foreign(self.path / name):
                raise OSError(errno.EEXIST, f"another program has written {name} there")
            if name == RUNS_FILE:
                self._runs.save(runs)
            else:
                write_atomically(self.path / name, files[name])
            self._written.add(name)
            self._outdated.discard(name)

    def remove_outdated(self) -> None:
        """The files that the latest write did not reach."""
        for name in self._outdated:
            self._written.discard(name)
            if name == RUNS_FILE:
                self._runs.discard()
            else:
                with suppress(OSError):
                    (self.path / name).unlink()


class Folder:
    def __init__(self, path: Path, warn: Callable[[str], None]) -> None:
        """Raises InputError if it can't be written to. An earlier test's files move to a folder inside it."""
        # Where the latest files are, and whether that is the folder that was asked for.
        self.path, self.as_asked = path, True
        self._asked = _Place(path)
        self._temporary: _Place | None = None
        self._warn = warn
        self._warned: set[str] = set()
        self._runs = bytearray(csv_text([RUN_COLUMNS]).encode())
        self._made = not os.path.exists(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            set_earlier_aside(path)
            refuse_foreign_files(path)
            # A real write, since permissions don't show a full disk.
            write_atomically(path / ".kfp-load-check", b"\n")
            (path / ".kfp-load-check").unlink()
        except OSError as error:
            raise InputError(f"--results: can't write to {path} ({error.strerror}). Name another folder.") from None

    def add_run(self, row: list[object]) -> None:
        self._runs += csv_text([row]).encode()

    def save(self, files: dict[str, bytes]) -> bool:
        """Writes the files and the runs so far, to a temporary folder if this one fails. Safe in a thread."""
        asked = self._asked
        try:
            asked.write(files, self._runs)
        except OSError as error:
            self.as_asked = False
            return self._save_elsewhere(files, f"{asked.path} can't be written to ({error.strerror})")
        self.path, self.as_asked = asked.path, True
        return True

    def discard_if_empty(self) -> None:
        if self._made and self.path.is_dir() and not any(self.path.iterdir()):
            self.path.rmdir()

    def _save_elsewhere(self, files: dict[str, bytes], why: str) -> bool:
        try:
            self._temporary = self._temporary or _Place(Path(tempfile.mkdtemp(prefix="kfp-load-results-")))
            self._temporary.write(files, self._runs)
        except OSError as error:
            where = self._temporary.path if self._temporary else "a temporary folder"
            self._warn_once(f"{why}, and not everything can be written to {where} either ({error.strerror}).")
            return False
        self.path = self._temporary.path
        self._asked.remove_outdated()
        self._warn_once(f"{why}, so the results go to {self.path}.")
        return True

    def _warn_once(self, failure: str) -> None:
        if failure not in self._warned:
            self._warned.add(failure)
            self._warn(failure)
