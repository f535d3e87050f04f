"""The KFP pipeline that load-tests KFP, its steps run with the command lines that KFP would use."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.cluster.support import ENVIRONMENT, ROOT
from tests.support.sim import Sim


@pytest.fixture(scope="module")
def spec(tmp_path_factory, slow):
    path = tmp_path_factory.mktemp("pipeline") / "load-test.yaml"
    subprocess.run([sys.executable, ROOT / "deploy/pipeline/load_test.py", "example/kfp-load:1", path], check=True)
    return yaml.safe_load(path.read_text())


def run_step(spec, name, parameters, folder):
    declared = spec["components"][f"comp-{name}"].get("outputDefinitions", {})
    outputs = {
        "artifacts": {
            key: {"artifacts": [{"name": key, "type": value["artifactType"], "uri": str(folder / key)}]}
            for key, value in declared.get("artifacts", {}).items()
        },
        "parameters": {key: {"outputFile": str(folder / key)} for key in declared.get("parameters", {})},
        "outputFile": str(folder / "output.json"),
    }
    container = spec["deploymentSpec"]["executors"][f"exec-{name}"]["container"]
    given = json.dumps({"inputs": {"parameterValues": parameters}, "outputs": outputs})
    command = [given if word == "{{$}}" else word for word in container["command"] + container["args"]]
    return subprocess.run(command, env=os.environ | ENVIRONMENT, cwd=folder, timeout=120).returncode


def test_its_steps_use_our_image_as_it_is_and_are_never_cached(spec):
    for executor in spec["deploymentSpec"]["executors"].values():
        assert executor["container"]["image"] == "example/kfp-load:1"
        assert "pip install" not in " ".join(executor["container"]["command"])
    assert [task["cachingOptions"] for task in spec["root"]["dag"]["tasks"].values()] == [{}, {}]


def test_a_failed_test_publishes_its_verdict_metrics_and_report_and_then_fails_the_run(spec, tmp_path):
    scenario = "users: 1\nload: {list_runs: 5/s}\nexpect: {list_runs: p50 < 1ms}"
    with Sim(latency=0.01) as sim:
        assert run_step(spec, "load-test", {"host": sim.url, "scenario": scenario, "options": "-t 2s"}, tmp_path) == 0

    output = json.loads((tmp_path / "output.json").read_text())
    verdict = output["parameterValues"]["Output"]
    assert verdict == json.loads((tmp_path / "results" / "result.json").read_text())["verdict"] != "passed"
    metrics = output["artifacts"]["metrics"]["artifacts"][0]["metadata"]
    assert (metrics["list_runs.ok"], metrics["list_runs.p95_ms"] > 10) == (10, True)
    assert "<html" in (tmp_path / "report").read_text()
    assert run_step(spec, "require-pass", {"verdict": verdict}, tmp_path) == 1
