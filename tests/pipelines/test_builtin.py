import json
import subprocess
import sys

import pytest

from kfp_users.pipelines.builtin import PARAMETERS
from kfp_users.scenario.operations import BUILT_IN_PIPELINES
from tests.pipelines.samples import load, refusal, uploaded
from tests.support.golden import golden
from tests.support.messages import names

FORMATS = ["v2", "argo", "tekton"]
SHAPES = [
    *({"source": name} for name in BUILT_IN_PIPELINES),
    {"source": "noop", "image": "example.org/sh:1", "resources": {"nvidia.com/gpu": 2}},
    {"source": "sleep", "params": {"seconds": 0.25}},
    {"source": "chain", "params": {"length": 1}},
    {"source": "chain", "params": {"length": 12, "seconds": 0}, "resources": {"aws.amazon.com/neuron": 1}},
    {"source": "chain", "caching": True},
    {"source": "chain", "params": {"length": 3, "branches": 3, "total": 6}},
    {"source": "fanout", "params": {"after": 2}, "caching": True},
    {"source": "fanout", "params": {"width": 1}, "caching": True},
    {"source": "fanout", "params": {"width": 50, "parallelism": 9, "seconds": 3}, "image": "example.org/sh:1"},
]
COMPILE = """
import json, sys
from kfp_users.pipelines.builtin import configure
from kfp_users.pipelines.sdk.definitions import compile_builtin
from kfp_users.scenario.model import Pipeline
json.dump([compile_builtin(configure(Pipeline(**shape))) for shape in json.load(sys.stdin)], sys.stdout)
"""


@pytest.mark.slow
def test_each_shape_equals_what_the_sdk_compiles():
    output = subprocess.check_output([sys.executable, "-c", COMPILE], input=json.dumps(SHAPES), text=True, timeout=120)
    for shape, compiled in zip(SHAPES, json.loads(output), strict=True):
        assert uploaded(load(**shape)) | {"sdkVersion": ""} == compiled | {"sdkVersion": ""}, shape


def test_the_scenario_language_knows_the_same_names():
    assert tuple(PARAMETERS) == BUILT_IN_PIPELINES


@pytest.mark.slow
def test_loading_neither_imports_nor_starts_the_sdk():
    script = """
import sys
from kfp_users.pipelines.loader import load_package
from kfp_users.scenario.model import Pipeline
events = []
sys.addaudithook(lambda event, _: events.append(event))
load_package("wide", Pipeline(source="fanout"), will_run=True)
print("kfp" in sys.modules, "subprocess.Popen" in events)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "False False\n"


@pytest.mark.parametrize(("form", "pods", "seconds"), [("v2", 17, 90.0), ("argo", 5, "90.0"), ("tekton", 5, "90.0")])
def test_a_fanout_describes_itself(form, pods, seconds):
    package = load("fanout", params={"Width": "5", "parallelism": 2, "seconds": "1m30s"}, server_format=form)
    assert (package.format, package.pods, package.parameters) == (form, pods, {"seconds": seconds})
    assert (package.width, package.parallelism, package.seconds, package.task_names) == (5, 2, 90, ["step"])


@pytest.mark.parametrize(("form", "pods"), [("v2", 7), ("argo", 3), ("tekton", 3)])
def test_a_chain_describes_itself(form, pods):
    package = load("chain", server_format=form)
    assert (package.pods, package.width, package.task_names) == (pods, None, ["step", "step-2", "step-3"])


def test_a_v1_chain_runs_in_order():
    argo = uploaded(load("chain", format="argo"))["spec"]["templates"][0]["dag"]["tasks"]
    tekton = uploaded(load("chain", format="tekton"))["spec"]["pipelineSpec"]["tasks"]
    order = [None, ["step"], ["step-2"]]
    assert [task.get("dependencies") for task in argo] == [task.get("runAfter") for task in tekton] == order


@pytest.mark.parametrize(
    ("source", "params", "order", "pods"),
    [
        ("chain", {"length": 2, "branches": 2}, [None, ["step"], None, ["step-3"]], (9, 4)),
        ("chain", {"branches": 3, "total": 6}, [None, ["step"], ["step-2"], None, None, ["step-4"]], (13, 6)),
        ("fanout", {"width": 4, "after": 2}, [None, ["for-loop"], ["step-2"]], (18, 6)),
    ],
)
def test_branches_and_steps_after_a_loop(source, params, order, pods):
    v2, argo, tekton = (load(source, params=params, format=form) for form in FORMATS)
    assert (v2.pods, argo.pods) == (pods[0], tekton.pods) == pods
    assert [task.get("dependencies") for task in uploaded(argo)["spec"]["templates"][0]["dag"]["tasks"]] == order
    assert [task.get("runAfter") for task in uploaded(tekton)["spec"]["pipelineSpec"]["tasks"]] == order


@pytest.mark.parametrize("params", [{"total": 4}, {"branches": 3, "total": 4}, {"length": 100, "branches": 11}])
def test_a_chain_whose_steps_do_not_fit_is_refused(params):
    assert "Change `total`, `length` or `branches`" in refusal("chain", params=params)


def test_the_pipelines_own_format_wins_over_the_servers():
    package = load("noop", format="argo", server_format="tekton")
    assert uploaded(package)["metadata"] == {"generateName": "kfp-load-noop-"}


def test_v1_takes_several_extended_resources_and_v2_one():
    resources = {"nvidia.com/gpu": 1, "example.org/fpga": 2}
    limits = {"limits": {"nvidia.com/gpu": "1", "example.org/fpga": "2"}}
    argo = uploaded(load("noop", format="argo", resources=resources))
    tekton = uploaded(load("noop", format="tekton", resources=resources))
    assert argo["spec"]["templates"][1]["container"]["resources"] == limits
    assert tekton["spec"]["pipelineSpec"]["tasks"][0]["taskSpec"]["steps"][0]["resources"] == limits
    assert names(refusal("noop", resources=resources), "extended resource", 2)


@pytest.mark.parametrize("form", FORMATS)
def test_caching_is_on_only_when_asked_for(form):
    sign = b"enableCache: true" if form == "v2" else b"max_cache_staleness: P0D"
    off, on = (load("chain", format=form, caching=caching).data for caching in (False, True))
    assert (sign in off, sign in on) == ((False, True) if form == "v2" else (True, False))


def run_step(name, **options):
    container = uploaded(load(name))["deploymentSpec"]["executors"]["exec-step"]["container"]
    return subprocess.run([*container["command"], "0.05"], capture_output=True, text=True, timeout=30, **options)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "status"), [("sleep", 0), ("fail", 1)])
def test_a_step_prints_its_own_times(name, status):
    step = run_step(name)
    start_word, start, end_word, end = step.stdout.split()
    assert (step.returncode, start_word, end_word) == (status, "start", "end")
    assert 1e9 < float(start) <= float(end)


@pytest.mark.slow
@pytest.mark.parametrize("nanoseconds", ["", "N", "%N"])
def test_a_date_without_nanoseconds_gives_whole_seconds(tmp_path, nanoseconds):
    date = tmp_path / "date"
    date.write_text(f'#!/bin/sh\n[ "$1" = +%s ] && echo 17 || echo "17.{nanoseconds}"\n')
    date.chmod(0o755)
    assert run_step("noop", env={"PATH": f"{tmp_path}:/bin:/usr/bin"}).stdout == "start 17\nend 17\n"


def test_every_bad_parameter_is_reported_with_a_fix():
    lines = refusal("fanout", params={"widht": 5, "parallelism": -1, "seconds": "soon"}).split("\n")
    golden("problems/parameters.txt", "".join(line.partition("mine: ")[2] + "\n" for line in lines))
    assert names(refusal("noop", params={"seconds": 1}), "seconds", "none")
