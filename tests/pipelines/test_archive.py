import gzip
import os
import tracemalloc
import zipfile

import pytest

from kfp_users.pipelines import archive
from kfp_users.scenario.model import MAX_UPLOAD
from tests.pipelines.samples import ARGO, V2, load, refusal, write
from tests.support.archives import tarred, zipped
from tests.support.messages import names

both = pytest.mark.parametrize("pack", [zipped, tarred])


@both
@pytest.mark.parametrize(
    "members",
    [
        {"other.yaml": ARGO, "README": "", "pipeline.yaml": V2},
        {"any name.yml": V2, "other.yaml": ARGO},
        {"./": "", "./._pipeline.yaml": b"\0\5", "./other.txt": "", "./pipeline.yaml": V2, "./x.yaml": ARGO},
        {"._train.yaml": b"\0\5", "README": "", "../train.yaml": V2},
        {"pipeline.yaml": V2.encode("utf-16")},
    ],
)
def test_the_pipeline_is_found(tmp_path, pack, members):
    assert load(write(tmp_path, pack(members), "train.bin")) == load(write(tmp_path, V2))
    assert sorted(os.listdir(tmp_path)) == ["train.bin", "train.yaml"]


@both
def test_an_unclear_choice_names_the_members(tmp_path, pack):
    path = write(tmp_path, pack({"README": "", "a.yaml": V2, "b.yaml": V2}))
    assert "it contains README, a.yaml, b.yaml" in refusal(path)
    assert "it contains nothing" in refusal(write(tmp_path, pack({})))


@both
def test_an_error_names_the_member(tmp_path, pack):
    assert "train.yaml (a.yaml):2:" in refusal(write(tmp_path, pack({"a.yaml": "a:\n\tb: 1"})))


@both
def test_a_damaged_archive_is_refused_or_read_right(tmp_path, pack):
    data = pack({"pipeline.yaml": V2})
    assert "the archive can't be read" in refusal(write(tmp_path, data[: len(data) // 2]))
    for index in range(2, len(data)):
        damaged = data[:index] + bytes([data[index] ^ 0xFF]) + data[index + 1 :]
        try:
            assert archive.unpack(damaged, "here")[0] == V2.encode()
        except archive.InputError as error:
            assert str(error).startswith("here")


def refusal_and_memory(path):
    tracemalloc.start()
    try:
        return refusal(path), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@both
def test_a_huge_member_is_refused_without_being_held(tmp_path, pack):
    message, memory = refusal_and_memory(write(tmp_path, pack({"pipeline.yaml": bytes(MAX_UPLOAD + 1)})))
    assert "(32 MiB) at most" in message
    assert memory < 4_000_000


@pytest.mark.slow
def test_a_tar_that_expands_without_end_is_refused(tmp_path):
    message, memory = refusal_and_memory(write(tmp_path, gzip.compress(bytes(2**20)) * 1000))
    assert names(message, "expands", "128 MiB")
    assert memory < 4_000_000


@both
def test_too_many_members_are_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 5)
    assert "more than 5 members" in refusal(write(tmp_path, pack({f"{n}.yaml": V2 for n in range(6)})))


def test_a_method_that_the_server_lacks_is_refused(tmp_path):
    assert "other than deflate" in refusal(write(tmp_path, zipped({"pipeline.yaml": V2}, zipfile.ZIP_BZIP2)))


def test_a_huge_file_and_a_pipe_are_refused_unread(tmp_path):
    os.truncate(write(tmp_path, V2), MAX_UPLOAD + 1)
    os.mkfifo(tmp_path / "pipe.yaml")
    assert "33,554,433 bytes" in refusal(tmp_path / "train.yaml")
    assert names(refusal(tmp_path / "pipe.yaml"), "pipe.yaml", "device")
