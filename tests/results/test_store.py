import errno
import json
import os
import resource
import signal

import pytest

from kfp_users.errors import InputError
from kfp_users.results.store import load_result, why_not_writable, write_atomically
from tests.support.messages import naming
from tests.support.results import full_result, make_result, save_result


@pytest.fixture
def saved(tmp_path):
    return save_result(make_result(duration=20), tmp_path)


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


def test_a_result_comes_back_as_it_was_saved(tmp_path):
    result = full_result("ü <b>")
    path = save_result(result, tmp_path / "new" / "folder")
    assert load_result(path) == result
    assert load_result(str(path.parent)) == result
    assert os.listdir(path.parent) == ["result.json"]


def test_text_that_is_not_unicode_does_not_cost_the_result(tmp_path):
    save_result(make_result(duration=20, notes=["caf\udce9.yaml"]), tmp_path)
    assert load_result(tmp_path).notes == ["caf?.yaml"]


def test_a_write_that_runs_out_of_room_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "result.json"
    write_atomically(path, b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            write_atomically(path, bytes(2_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert raised.value.errno == errno.EFBIG
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["result.json"]


def test_a_result_is_as_readable_as_any_other_new_file(saved):
    other = saved.with_name("other")
    other.touch()
    assert saved.stat().st_mode == other.stat().st_mode


def test_unknown_fields_are_ignored(saved):
    edit(saved, lambda content: (content.update(later=1), content["server"].update(later=[2])))
    assert load_result(saved) == make_result(duration=20)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_again_on_windows_is_read(saved, encoding):
    saved.write_text(saved.read_text("utf-8"), encoding)
    assert load_result(saved) == make_result(duration=20)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format=2, verdict={"new": "shape"}), "has format 2.*upgrade kfp-load"),
        (lambda c: c.update(format=2) or c.pop("test_id"), "has format 2.*upgrade kfp-load"),
        (lambda c: c.update(format=0), "is damaged"),
        (lambda c: c.pop("format"), "is not a kfp-load result"),
        (lambda c: c.pop("server"), "is damaged.*server"),
        (lambda c: c.update(verdict="fine"), "is damaged.*verdict"),
        (lambda c: c.update(started_at=1e30), "is damaged.*started_at"),
        (lambda c: c["timeline"].update(step_s=0), "is damaged.*step_s"),
        (lambda c: c["operations"]["get_run"]["measured"]["latency"].update(count=1), "is damaged.*histogram"),
        (lambda c: c["operations"]["get_run"]["measured"]["latency"].pop("max"), "is damaged.*histogram"),
        (lambda c: c["operations"]["get_run"]["measured"]["latency"].update(max=-7), "is damaged.*histogram"),
        (lambda c: c["operations"]["get_run"]["measured"]["latency"].update(min=1e308), "is damaged.*histogram"),
    ],
)
def test_wrong_content_is_explained(saved, change, message):
    edit(saved, change)
    with pytest.raises(InputError, match=message) as raised:
        load_result(saved)
    assert str(saved) in str(raised.value)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("result.json", b"", "is damaged: it is empty"),
        ("result.json", b'{"format": 1, "test_id": "t", "verdict": "pas', "is damaged"),
        ("result.json", b"\xff\xfe\x00", "is damaged"),
        ("result.json", b'{"a":' * 100_000, "is damaged"),
        ("result.json", b"[1, 2]", "is not a kfp-load result"),
        ("report.html", b"<!doctype html>", "is not a kfp-load result"),
        ("comparison.json", b'{"format": 1, "verdict": "slower"}', "is not a kfp-load result"),
    ],
    ids=range(7),
)
def test_other_files_are_explained(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=message):
        load_result(tmp_path / name)


def test_missing_results_are_explained(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_result(tmp_path / "nothing")
    with pytest.raises(InputError, match=r"contains no result\.json"):
        load_result(tmp_path)
    save_result(make_result(duration=20), tmp_path / "monday")
    with pytest.raises(InputError, match=naming(tmp_path / "monday")):
        load_result(tmp_path)


def test_an_unwritable_path_is_explained_and_nothing_is_created(tmp_path):
    file = tmp_path / "file"
    file.touch()
    assert why_not_writable(file) is None
    assert why_not_writable(tmp_path / "new" / "file") is None
    assert why_not_writable(tmp_path, folder=True) is None
    assert why_not_writable(tmp_path) == "it is a folder"
    assert why_not_writable(file, folder=True) == "it is not a folder"
    assert why_not_writable(file / "below").startswith(f"{file} ")
    assert list(tmp_path.iterdir()) == [file]
