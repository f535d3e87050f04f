"""Sending a scenario into a pod through ConfigMaps."""

import base64
import json
import random
from pathlib import Path

import pytest

from kfp_users.cluster import bundle
from kfp_users.cluster.pod import unpack_files
from kfp_users.errors import InputError
from kfp_users.pipelines.loader import load_package
from kfp_users.scenario.loader import load_scenario
from tests.cluster.support import render

PIPELINE = """
from kfp import dsl
from words import WORD

@dsl.container_component
def say(times: int):
    return dsl.ContainerSpec(image="alpine", command=["echo", WORD], args=[times])

@dsl.pipeline
def hello(times: int):
    say(times=times)
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "scenario.yaml"


def deliver(objects, folder):
    """Mounts and unpacks the files, as the kubelet and the pod do. Returns the folder in which the master starts."""
    mounted = folder / "mounted"
    (mounted / "..data").mkdir(parents=True)
    for each in objects:
        for key, data in each.get("binaryData", {}).items():
            (mounted / key).write_bytes(base64.b64decode(data))
    unpack_files(mounted, folder / "pod")
    return folder / "pod"


def test_a_shipped_scenario_is_sent_by_name():
    objects = render(scenario="smoke")
    assert objects[0]["data"]["SCENARIO"] == "smoke"
    assert not any("binaryData" in each for each in objects)


@pytest.mark.slow
def test_python_is_compiled_here_and_runs_the_same_there(tmp_path):
    text = "pipelines: {mine: {source: 'é x/hello.py:hello', params: {times: 2}, pad_to: 50kB}}\n"
    text += "load: {start_run: {rate: 1/s, pipeline: mine}}"
    files = {"scenario.yaml": text, "é x/hello.py": PIPELINE, "é x/words.py": "WORD = 'marmalade'"}
    pod = deliver(render(scenario=write(tmp_path / "local", files)), tmp_path)

    arrived = load_scenario(str(pod / bundle.ENTRY))
    package = load_package("mine", arrived.pipelines["mine"], will_run=True)
    assert (package.parameters, len(package.data), b"marmalade" in package.data) == ({"times": 2}, 50_000, True)
    assert not list(pod.rglob("*.py"))
    assert str(tmp_path) not in (pod / bundle.ENTRY).read_text()


def test_user_classes_bring_what_they_import_and_nothing_else(tmp_path):
    files = {
        "scenario.yaml": "users_from: users/auditor.py\nload: {list_runs: 1/s}",
        "users/auditor.py": "import json\nfrom helpers.filters import FAILED",
        "users/helpers/__init__.py": "",
        "users/helpers/filters.py": "from . import states\nFAILED = states.FAILED",
        "users/helpers/states.py": "FAILED = 'FAILED'",
        "users/unused.py": "",
        "users/.env": "KFP_TOKEN=hunter2",
        "data/states.json": "[]",
    }
    scenario = write(tmp_path / "local", files)
    pod = deliver(render("--include", scenario.parent / "data/states.json", scenario=scenario), tmp_path)

    arrived = {path.relative_to(pod / "files").as_posix() for path in (pod / "files").rglob("*") if path.is_file()}
    assert arrived == files.keys() - {"scenario.yaml", "users/unused.py", "users/.env"}
    assert [Path(path) for path in load_scenario(str(pod / bundle.ENTRY)).users_from] == [
        pod / "files/users/auditor.py"
    ]


@pytest.mark.slow
def test_a_bundle_past_a_config_maps_limit_is_split_so_that_kubectl_apply_takes_it(tmp_path):
    data = random.Random(0).randbytes(2_500_000)
    scenario = write(tmp_path / "local", {"scenario.yaml": "load: {list_runs: 1/s}", "big.bin": data})
    options = ["--name", "big", "--include", scenario.parent / "big.bin"]
    objects = render(*options, scenario=scenario)
    assert max(len(json.dumps(each)) for each in objects) < 256 * 1024
    assert (deliver(objects, tmp_path) / "files" / "big.bin").read_bytes() == data
    assert render(*options, scenario=scenario) == objects


def test_an_oversized_bundle_is_refused_and_its_largest_file_named(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_BYTES", 10_000)
    files = {"scenario.yaml": "load: {list_runs: 1/s}", "big.bin": random.Random(0).randbytes(20_000)}
    with pytest.raises(InputError, match=r"The largest is big\.bin"):
        render("--include", tmp_path / "big.bin", scenario=write(tmp_path, files))


def test_a_broken_pipeline_is_refused_locally(tmp_path):
    files = {"scenario.yaml": "load: {start_run: {rate: 1/s, pipeline: bad.yaml}}", "bad.yaml": "just: text"}
    with pytest.raises(InputError, match=r"bad\.yaml"):
        render(scenario=write(tmp_path, files))
