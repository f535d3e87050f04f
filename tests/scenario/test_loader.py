import os
import subprocess
import sys

import msgspec
import pytest

from kfp_users.errors import InputError
from kfp_users.scenario import loader
from kfp_users.scenario.loader import load_scenario, shipped_scenarios
from kfp_users.scenario.relocate import relocated
from tests.scenario.samples import FULL, LOAD
from tests.support.messages import naming


@pytest.mark.parametrize("name", shipped_scenarios())
def test_a_shipped_scenario_loads_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    assert load_scenario(name.upper()).name == load_scenario(name).name == name


def test_a_file_wins_over_a_shipped_name_and_a_slip_gets_a_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loader, "shipped_scenarios", lambda: {"smoke": tmp_path / "elsewhere.yaml"})
    (tmp_path / "smoke").write_text(LOAD)
    (tmp_path / "nightly.yaml").write_text(LOAD)
    assert load_scenario("smoke").path == str(tmp_path / "smoke")
    for typed, says in (("smoek", "`smoke`"), ("nightly", "`nightly.yaml`"), (" ", "is empty"), (".", "a folder")):
        with pytest.raises(InputError, match=says):
            load_scenario(typed)


def test_a_resolved_scenario_moves_with_its_folder(load, folder, tmp_path):
    scenario = load(FULL.replace("./train.py", "./train.py:main"))
    stored = tmp_path / "s.resolved.json"
    stored.write_bytes(msgspec.json.encode(relocated(scenario, os.path.basename)))
    moved = load_scenario(str(stored))
    assert moved.pipelines["train"].source == f"{tmp_path}/train.py:main"
    assert moved.pipelines["wide"].source == "fanout"
    assert (moved.users_from, moved.path) == ([f"{tmp_path}/auditor.py"], f"{tmp_path}/s.yaml")
    assert relocated(moved, lambda path: path.replace(str(tmp_path), str(folder))) == scenario


def test_a_file_named_like_a_built_in_stays_a_file_when_moved(load, folder, tmp_path):
    (folder / "noop").touch()
    stored = tmp_path / "s.resolved.json"
    stored.write_bytes(msgspec.json.encode(relocated(load(LOAD + "pipelines: {x: ./noop}"), os.path.basename)))
    assert load_scenario(str(stored)).pipelines["x"].source == f"{tmp_path}/noop"


def test_a_damaged_resolved_scenario_is_refused(tmp_path):
    (tmp_path / "s.resolved.json").write_text('{"name": "s", "load": 5}')
    with pytest.raises(InputError, match=naming(tmp_path / "s.resolved.json")):
        load_scenario(str(tmp_path / "s.resolved.json"))


@pytest.mark.slow
@pytest.mark.parametrize(("module", "absent"), [("model", "yaml"), ("loader", "locust gevent kfp kubernetes rich")])
def test_imports_are_light(module, absent):
    code = f"import sys, kfp_users.scenario.{module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not set(absent.split()) & set(loaded)


@pytest.mark.parametrize(
    ("name", "content"), [("train.py", "def f(a: int): ..."), ("p.yaml", "pipelineInfo: {name: a}\nroot: {}")]
)
def test_a_pipeline_in_place_of_a_scenario_is_sent_to_batch(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=r"^[^\n]*not a scenario[^\n]*kfp-load batch[^\n]*$"):
        load_scenario(str(tmp_path / name))
