"""The parallelism and pod-startup questions from the command line to the result, on the simulator."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from kfp_users.scenario.loader import shipped_scenarios
from tests.support.sim import Sim

pytestmark = pytest.mark.slow

COMMAND = Path(sys.executable).with_name("kfp-load")

FAULTS = {
    None: {},
    "pod start rate": {"task_start_rate": 2},
    "parallelism cap": {"task_slots": 6},
    "limit ignored": {"ignore_parallelism": True},
}


def run(folder, scenario, *options, **settings):
    path = folder / "scenario.yaml"
    path.write_text(yaml.safe_dump(scenario))
    with Sim(**settings) as sim:
        command = [COMMAND, "run", path, "-H", sim.url, "--results", folder / "out", *options]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=folder, check=False)
        state = sim.state()
    assert (folder / "out" / "result.json").exists(), done.stdout + done.stderr
    return json.loads((folder / "out" / "result.json").read_text()), state


def shipped(name):
    return yaml.safe_load(shipped_scenarios()[name].read_text())


def small_fanouts():
    """The shipped scenario, narrower and with shorter tasks."""
    scenario = shipped("parallelism") | {"expect": {"run.long": "peak_pods == 12", "run.limited": "peak_pods <= 2"}}
    scenario["width"] = 12
    del scenario["pipelines"]["medium"], scenario["load"]["medium"]
    scenario["pipelines"]["short"]["params"] |= {"seconds": 2}
    scenario["pipelines"]["long"]["params"] |= {"seconds": 4}
    scenario["pipelines"]["limited"]["params"] |= {"seconds": 2}
    return scenario


def test_each_planted_fault_is_found_and_a_healthy_server_gets_none(tmp_path_factory):
    folders = {cause: tmp_path_factory.mktemp("parallelism") for cause in FAULTS}
    # Side by side, as each mostly waits.
    with ThreadPoolExecutor() as pool:
        outcomes = pool.map(lambda cause: run(folders[cause], small_fanouts(), **FAULTS[cause]), FAULTS)
    for cause, (result, state) in zip(FAULTS, outcomes, strict=True):
        (finding,) = result["findings"]
        assert finding["cause"] == cause, finding
        assert result["verdict"] == ("passed" if cause is None else "failed")
        assert state["peak_active_runs"] == 1
        assert max(row["peak"] for row in result["parallelism"]) == pytest.approx(state["peak_tasks"], abs=1)
        assert {row["source"] for row in result["parallelism"]} == {"tasks"}


def test_observed_figures_reach_the_timeline_and_the_expectations(tmp_path):
    scenario = {
        "duration": "5s",
        "load": {"list_runs": "2/s"},
        "observe": ["apiserver", {"connections": "sum(connections)"}],
        "expect": {"apiserver.memory": ["max < 2GB", "max < 500MB"], "connections": "max < 100"},
    }
    result, _ = run(tmp_path, scenario, memory_bytes=10**9)
    assert {highest for _, _, highest in result["series"]["apiserver.memory"]["points"]} == {1e9}
    judged = {each["text"]: each["passed"] for each in result["expectations"] if not each["default"]}
    assert judged == {"max < 2GB": True, "max < 500MB": False, "max < 100": False}
    assert any("--prometheus" in note for note in result["notes"])
