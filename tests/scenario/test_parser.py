import os
import sys

import pytest

from kfp_users.scenario.model import Abort, Limits, Load, Observe, Preload, Rate, Scenario, Stage, Workload
from kfp_users.scenario.operations import OPERATIONS, Operation, WholeNumber
from kfp_users.scenario.schema import schema
from tests.scenario.samples import FULL, LOAD
from tests.support.golden import golden


def test_only_load_is_required(load, folder):
    scenario = load("load: {list_runs: 2/s}")
    line = Load(name="list_runs", do="list_runs", rate=Rate(2), options={"page_size": 20, "scope": "namespace"})
    assert scenario == Scenario(name="s", path=str(folder / "s.yaml"), load=[line])


def test_the_whole_language(load, folder):
    scenario = load(FULL)
    assert (scenario.users, scenario.spawn_rate, scenario.warmup, scenario.seed) == (200, 10, 60, 7)
    assert (scenario.arrivals, scenario.namespaces) == ("poisson", ["team-a", "team-b"])
    inherited = Preload(pipelines=500, versions_per_pipeline=3, runs=1000, metrics_per_run=20)
    assert scenario.stages == [Stage(duration=600), Stage(duration=300, scale=2, preload=inherited)]
    assert scenario.users_from == [str(folder / "auditor.py")]
    sources = {name: pipeline.source for name, pipeline in scenario.pipelines.items()}
    assert sources == {"hello": "noop", "wide": "fanout", "train": str(folder / "train.py"), "noop": "noop"}
    assert scenario.pipelines["wide"].origin == f"{folder}/s.yaml:15"
    assert scenario.load[1].pipeline == {"hello": 9, "train": 1}
    assert scenario.load[2] == Load(name="burst", do="start_run", count=10, at=300, pipeline={"wide": 1})
    assert scenario.limits == Limits(active_runs=300)
    assert scenario.observe == Observe(pods=True, apiserver=True)
    assert len(scenario.expect) == 7


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("limits: {polling: 30/min, when_full: Wait}", "limits", Limits(polling=0.5, when_full="wait")),
        ("abort: {failed: 20%}", "abort", Abort(failed=0.2)),
        ("abort: never", "abort", None),
        ("checks: no", "checks", False),
        ("cleanup: no", "cleanup", "never"),
        ("drain: 0", "drain", 0),
        ("spawn_rate: 30 users/min", "spawn_rate", 0.5),
        ("namespaces: no, 010", "namespaces", ["no", "010"]),
        ("stages: [{duration: 1m, scale: 0}]", "stages", [Stage(duration=60, scale=0)]),
        ("wait_for: DaemonSet/kube-system/a.b", "wait_for", [Workload("DaemonSet", "kube-system", "a.b")]),
        ("wait_for: [deploy/a/b]", "wait_for", [Workload("Deployment", "a", "b")]),
        ("observe: [pods, {db: 'max(a, b)'}]", "observe", Observe(pods=True, queries={"db": "max(a, b)"})),
        ("observe: {pods: false, apiserver: yes, db: up}", "observe", Observe(apiserver=True, queries={"db": "up"})),
        ("expect:\nlimits:\npreload:\nstages:\nobserve:", "preload", None),
    ],
)
def test_settings(load, text, key, value):
    assert getattr(load(LOAD + text), key) == value


def test_a_new_operation_and_its_option_need_only_a_row(load, problems, monkeypatch):
    monkeypatch.setitem(OPERATIONS, "list_tasks", Operation("RunBrowser", {"depth": WholeNumber(2, "Levels.", high=5)}))
    assert load("load: {list_tasks: {rate: 1/s, depth: 5}}").load[0].options == {"depth": 5}
    assert len(problems("load: {list_tasks: {rate: 1/s, depth: 6}}")) == 1
    depth = schema()["properties"]["load"]["properties"]["list_tasks"]["anyOf"][1]["properties"]["depth"]
    assert depth == {"description": "Levels.", "type": "integer", "minimum": 1, "maximum": 5, "default": 2}


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gets_its_defaults_and_its_pipelines(load, name):
    operation, scenario = OPERATIONS[name], load(f"load: {{{name}: 1/s}}")
    assert scenario.load[0].options == operation.options
    assert scenario.load[0].pipeline == ({"noop": 1} if operation.pipeline else {})
    assert set(scenario.pipelines) == {operation.acts_on, operation.pipeline and "noop"} - {None}


def test_the_run_to_terminate_is_long_unless_the_scenario_has_its_own_sleep(load):
    line = "load:\n  terminate_run: 1/s\n"
    assert load(line).pipelines["sleep"].params == {"seconds": 120}
    assert load(line + "pipelines: {Sleep: {params: {seconds: 9}}}").pipelines["sleep"].params == {"seconds": 9}
    assert load(line + "  start_run: {rate: 1/s, pipeline: sleep}").pipelines["sleep"].params == {}


def test_the_default_image_and_format_reach_built_ins_only(load):
    pipelines = load(LOAD + "image: a:1\nformat: Argo\npipelines: {x: {source: fail, image: b}, y: train.py}").pipelines
    settings = {name: (pipeline.image, pipeline.format) for name, pipeline in pipelines.items()}
    assert settings == {"x": ("b", "argo"), "y": (None, None), "noop": ("a:1", "argo")}


def test_files_of_one_name_stay_different_pipelines(load, folder):
    (folder / "other").mkdir()
    (folder / "other/train.py").touch()
    (folder / "noop.yaml").touch()
    scenario = load(
        "load:\n  start_run: {rate: 1/s, pipeline: [train.py, other/train.py, noop.yaml, 'train.py:main']}\n"
        "  upload_version: {rate: 1/s, pipeline: ./other/train.py}"
    )
    assert [line.pipeline for line in scenario.load] == [
        {"train": 1, "train-2": 1, "noop-2": 1, "main": 1},
        {"train-2": 1},
    ]
    assert scenario.pipelines["main"].source == f"{folder}/train.py:main"


def test_an_interpreter_is_not_followed_out_of_its_environment(load, folder):
    (folder / "venv/bin").mkdir(parents=True)
    os.symlink(sys.executable, folder / "venv/bin/python")
    for typed in ("venv", "venv/bin/python"):
        scenario = load(LOAD + f"pipelines: {{x: {{source: train.py, python: {typed}}}}}")
        assert scenario.pipelines["x"].python == str(folder / "venv/bin/python")


def test_params_keep_what_was_meant(load):
    texts = ["no", "on", "1:30", "010", "0x1F", "2024-01-31", "1_000", ".nan", "1e999", "9" * 30]
    others = "[1, -2, 1.5, 1e3, true, False, null, '5', !!str 6, {Key: [a], key: ''}]"
    scenario = load(LOAD + f"pipelines: {{noop: {{params: {{a: [{', '.join(texts)}], b: {others}}}}}}}")
    assert scenario.pipelines["noop"].params["a"] == texts
    expected = [1, -2, 1.5, 1000.0, True, False, None, "5", "6", {"Key": ["a"], "key": ""}]
    assert repr(scenario.pipelines["noop"].params["b"]) == repr(expected)


def test_a_number_that_may_be_text_keeps_its_spelling(load):
    scenario = load(LOAD + "pipelines: {noop: {params: {a: 3.10, b: 3.1, c: [0.50], d: 12e3, e: +44}}}")
    assert scenario.pipelines["noop"].params == {"a": "3.10", "b": 3.1, "c": [0.5], "d": "12e3", "e": "+44"}


def test_anchors_and_merge_keys(load):
    scenario = load(
        "load:\n  list_runs: &a {rate: &r 2/s, page_size: 5}\n  walk_runs: {<<: *a, Page-Size: 7}\n  get_run: *r\n"
        "  list_pipelines: {<<: [{page_size: 9}, *a]}"
    )
    assert [(line.rate, line.options.get("page_size")) for line in scenario.load] == [
        (Rate(2), size) for size in (5, 7, None, 9)
    ]


def test_all_problems_come_together_in_the_order_of_the_file(problems):
    found = problems("user: 5\nload:\n  start_run: 10\n  list_rnus: 1/s\nexpect:\n  start_run: p95 < 500\n")
    golden("problems/scenario.txt", "\n".join([*found, ""]))


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("host: http://x", "pass it with -H"),
        ("Token: abc", "set KFP_TOKEN"),
        ("LOAD: {get_run: 1/s}", "already given on line 1"),
        ("{spawn_rate: 1}: 2", "no templating"),
        ("limits: {inflight: 1, in_flight: 2}", "already given on line 2"),
        ("users: 0", "from 1 to"),
        ("users:", "value is missing"),
        ("users: [1]", "single value"),
        ("users: !env 5", "the tag `!env`"),
        ("arrivals: poison", "Did you mean `poisson`?"),
        ("limits: [a]", "not a mapping"),
        ("limits: {timeout:5s}", "space after the colon"),
        ("limits: {<<: 5}", "only merge a mapping"),
        ("limits: {polling: 1/s/user}", "Remove `/user`"),
        ("preload: {runs: 1,000}", "a comma ends the value"),
        ("abort: {failed: 0.5}", "isn't a share"),
        ("abort: {failed: 100%}", "`abort: never`"),
        ("duration: 1m\nstages: [{duration: 1m}]", "Remove `duration` or `stages`"),
        ("warmup: 1m\nduration: 1m", "nothing to measure"),
        ("warmup: 3m\nstages: [{duration: 1m}, {duration: 1m}]", "nothing to measure"),
        ("stages: [{scale: 2}]", "no duration"),
        ("stages: [{duration: 1m, scale: -1}]", "negative"),
        ("stages: [{duration: 1m, preload: {runs: 5}}]\npreload: {runs: 9}", "counts are totals"),
        ("namespaces: [a, A]", "already given"),
        ("namespaces: a_b", "can't be a namespace"),
        ("wait_for: daemonset/x", "daemonset/NAMESPACE/NAME"),
        ("observe: pod", "Did you mean `pods`?"),
        ("observe: {pod: true}", "Did you mean `pods`?"),
        ("observe: {start_run: up}", "also a name in `load`"),
        ("users_from: missing.py", "there is no file missing.py"),
        ("pipelines: {x: trian.py}", "Did you mean `train.py`?"),
        ("pipelines: {x: fanuot}", "Did you mean `fanout`?"),
        ("pipelines: {x: ./}", "isn't a file"),
        ("pipelines: {x: 'https://example.com/a.yaml'}", "Download it"),
        ("pipelines: {x: {params: {}}}", "no source"),
        ("pipelines: {x: {source: train.py, image: a}}", "only built-in"),
        ("pipelines: {noop: {python: train.py}}", "only a Python source"),
        ("pipelines: {noop: {params: {a: 1, a: 2}}}", "already given"),
        ("pipelines: {noop: {pad_to: 34MB}}", "to `32MiB`"),
    ],
)
def test_a_bad_setting_is_one_problem_on_its_line(problems, text, says):
    [problem] = problems(LOAD + text)
    assert problem.startswith("s.yaml:2: ")
    assert says in problem


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("start_run: {rate: 1/s, count: 2}", "both `rate` and `count`"),
        ("start_run: {pipeline: noop}", "neither `rate` nor `count`"),
        ("start_run: {rate: 1/s, at: 1s}", "only a burst"),
        ("start_run: {count: 1, at: 1m}", "isn't before the end"),
        ("start_run: {rate: 1/s, pipeline: slep}", "Did you mean `sleep`?"),
        ("start_run: {rate: 1/s, pipeline: {noop: 0}}", "weight of 0"),
        ("start_run: {rate: 1/s, pipeline: [noop, NOOP]}", "named twice"),
        ("start_run: {rate: 1/s, pipeline: []}", "no pipeline is named"),
        ("list_runs: {rate: 1/s, pipeline: noop}", "isn't a key of `list_runs`"),
        ("list_runs: {rate: 1/s, page_size: 201}", "from 1 to 200"),
        ("list_runs: {rate: 1/s, scope: all}", "namespace, experiment"),
        ("create_recurring_run: {rate: 1/s, interval: 500ms}", "whole seconds"),
        ("x: {do: strat_run, rate: 1/s}", "Did you mean `start_run`?"),
        ("create_run: 1/s", "Did you mean `start_run`?"),
        ("start_run: 1/s, pipeline: noop", "a key of an operation, not of `load`"),
        ("start_run: {rate: 1/s, params: {a: 1}}", "belong to a pipeline"),
        ("API: {do: get_run, rate: 1/s}", "Choose another name"),
        ("run.noop: {do: get_run, rate: 1/s}", "Choose another name"),
        ("get_run: 1/s, GetRun: 2/s", "already given"),
        ("", "no operation"),
    ],
)
def test_a_bad_line_of_load_is_one_problem(problems, line, says):
    [problem] = problems(f"duration: 1m\nload: {{{line}}}")
    assert problem.startswith("s.yaml:2: ")
    assert says in problem


def test_a_refusal_repeats_no_secret_and_no_escape_code(problems):
    said = "".join(problems(LOAD + 'password: hunter2\n"\\e[2J": 1\narrivals: "\\e[2J"'))
    assert "hunter2" not in said
    assert "\x1b" not in said


def test_custom_operations_are_found_without_running_their_file(load, problems):
    head = "users_from: [auditor.py]\nload:\n"
    [line] = load(head + "  List-Failed: {rate: 1/s, page-size: 500, state: no}").load
    assert (line.do, line.pipeline, line.options) == ("list_failed", {"noop": 1}, {"page_size": 500, "state": "no"})
    assert "Did you mean `list_failed`?" in problems(head + "  list_faild: 1/s")[0]
    assert "isn't an operation" in problems(head + "  helper: 1/s")[0]
    assert load("load: {mine: 1/s}", ["mine"]).load[0].do == "mine"


def test_custom_operations_are_followed_into_neighbours(load, problems, folder):
    (folder / "team").mkdir()
    (folder / "team/__init__.py").write_text("from .users import Mine")
    (folder / "team/users.py").write_text(
        "import team\nfrom kfp_users import operation as op\nclass Mine:\n  @op()\n  def audit(self): ..."
    )
    (folder / "mine.py").write_text("import numpy\nfrom team import Mine")
    assert load("users_from: mine.py\nload: {audit: 1/s}").load[0].do == "audit"
    assert "Did you mean `audit`?" in problems("users_from: mine.py\nload: {audti: 1/s}")[0]


def test_classes_from_an_installed_package_may_have_any_operation(load, folder):
    (folder / "far.py").write_text("from company.users import Auditor")
    assert load("users_from: far.py\nload: {audit: 1/s}").load[0].do == "audit"


def test_a_broken_users_file_is_the_only_problem(problems, folder):
    (folder / "broken.py").write_text("\ndef (:\n")
    [problem] = problems("users_from: broken.py\nload: {audit: 1/s}")
    assert problem.startswith("s.yaml:1: users_from: broken.py:2 isn't valid Python")
