import pytest

from kfp_users.errors import InputError
from kfp_users.scenario.batch import BatchEntry, is_batch_config, read_batch_config
from tests.support.golden import golden
from tests.support.messages import naming

CONFIG = """\
pipeline_scripts:
  - name: first
    path: samples/a.py
    copies: 3
  - path: beside.tar.gz
  - here.py:main
  - {path: missing.py, name: 010, copies: }
  - Fanout
"""
DIRTY = CONFIG.replace("pipeline_scripts", "Pipeline Scripts").replace("path", "PATH").replace(" 3", '\u00a0"3"')


@pytest.mark.parametrize("content", [CONFIG.encode(), DIRTY.replace("\n", "\r\n").encode("utf-16")], ids=range(2))
def test_paths_start_at_the_config_then_here_then_a_parent(content, tmp_path, monkeypatch):
    for name in ("repo/samples/a.py", "repo/sdk/beside.tar.gz", "cwd/beside.tar.gz", "cwd/here.py", "repo/here.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "repo/sdk/config.yaml").write_bytes(content)
    monkeypatch.chdir(tmp_path / "cwd")
    assert is_batch_config("../repo/sdk/config.yaml")
    assert read_batch_config("../repo/sdk/config.yaml") == [
        BatchEntry("first", f"{tmp_path}/repo/samples/a.py", 3),
        BatchEntry("beside", f"{tmp_path}/repo/sdk/beside.tar.gz", 1),
        BatchEntry("main", f"{tmp_path}/cwd/here.py:main", 1),
        BatchEntry("010", f"{tmp_path}/repo/sdk/missing.py", 1),
        BatchEntry("fanout", "fanout", 1),
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'{"pipeline_scripts": []}', True),
        (b"pipeline_scripts:\n\t- path: a", True),
        (b"pipelineInfo: {name: a}\nroot:\n  pipeline_scripts: x", False),
        (b"\x1f\x8b\x08\x00\x81", False),
        (b"", False),
    ],
)
def test_a_config_is_told_from_a_pipeline(content, expected, tmp_path):
    (tmp_path / "f.yaml").write_bytes(content)
    assert is_batch_config(tmp_path / "f.yaml") is expected
    assert not is_batch_config(tmp_path / "missing.yaml")


def test_problems_come_together(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.yaml").write_text("pipeline_scripts:\n- name: a\n- {path: a, copies: 0}\n- {path: a, copise: 2}")
    with pytest.raises(InputError) as refusal:
        read_batch_config("c.yaml")
    golden("problems/batch.txt", f"{refusal.value}\n")


def test_an_empty_config_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("pipeline_scripts:")
    with pytest.raises(InputError, match=naming("c.yaml", "no pipeline")):
        read_batch_config(tmp_path / "c.yaml")
