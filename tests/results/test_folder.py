"""The results folder among other programs' files, and on a disk that fills up."""

import errno
import os
import resource
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from kfp_users.errors import InputError
from kfp_users.report.html import report_page
from kfp_users.results.exports import junit_xml
from kfp_users.results.folder import TEST_FILES, Folder, set_earlier_aside
from kfp_users.results.output import GrowingFile, write_output
from kfp_users.results.store import load_result, result_json
from tests.support.messages import names, naming

RESULT = load_result(Path(__file__).with_name("format-1"))


@pytest.fixture(scope="module")
def files():
    return {"result.json": result_json(RESULT), "junit.xml": junit_xml(RESULT), "report.html": report_page(RESULT)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "asked").mkdir()
    return tmp_path / "asked"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def largest_file(size):
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", TEST_FILES)
@pytest.mark.parametrize("content", [b"", b'<testsuite name="pytest"/>', b'{"test_id": "theirs"}'])
def test_a_folder_with_another_programs_file_is_refused_and_unchanged(folder, name, content):
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=naming(folder, name)):
        Folder(folder, print)
    assert contents(folder) == {name: content}


def test_only_our_own_files_are_set_aside(folder, files):
    Folder(folder, print).save(files)
    (folder / "batch.csv").write_bytes(b"theirs")
    set_earlier_aside(folder)
    assert set(contents(folder)) == {"batch.csv", *(f"{RESULT.test_id}/{name}" for name in TEST_FILES)}


def test_a_file_that_another_program_writes_during_the_test_stays(folder, files):
    said = []
    results = Folder(folder, said.append)
    (folder / "junit.xml").write_bytes(b"theirs")
    assert results.save(files) and not results.as_asked and names(said[0], "junit.xml")
    assert contents(folder)["junit.xml"] == b"theirs" and set(contents(results.path)) == set(TEST_FILES)


def test_a_folder_that_recovers_gets_everything(folder, files):
    results = Folder(folder, lambda _: None)
    results.save(files)
    shutil.rmtree(folder)
    results.add_run(["a run"])
    assert results.save(files) and not results.as_asked
    folder.mkdir()
    assert results.save(files) and results.as_asked and results.path == folder
    assert contents(folder)["runs.csv"].splitlines()[1:] == [b"a run"]


def test_an_outdated_file_does_not_stay_beside_newer_ones(folder, files):
    results = Folder(folder, lambda _: None)
    results.save(files)
    (folder / "junit.xml").unlink()
    (folder / "junit.xml").mkdir()
    assert results.save(files) and set(contents(folder)) == {"result.json", "runs.csv"}


def test_a_growing_file_has_only_whole_rows_and_catches_up(folder):
    file = GrowingFile(folder / "rows.csv")
    file.save(b"header\n")
    with largest_file(10), pytest.raises(OSError):
        file.save(b"header\nfirst\n")
    assert contents(folder) == {"rows.csv": b"header\n"}
    file.save(b"header\nfirst\nsecond\n")
    assert contents(folder) == {"rows.csv": b"header\nfirst\nsecond\n"}


@pytest.mark.parametrize("before", [{}, {"out": b"old"}])
def test_an_output_that_does_not_fit_changes_nothing(folder, before):
    for name, content in before.items():
        (folder / name).write_bytes(content)
    with largest_file(10), pytest.raises(InputError, match=naming(folder / "out", os.strerror(errno.EFBIG))):
        write_output(folder / "out", bytes(11))
    assert contents(folder) == before
