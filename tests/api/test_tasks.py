import json

import pytest

from kfp_users.api.tasks import Task, parse_tasks
from tests.support.pods import EPOCH, stamp


def details(*nodes):
    entries = [
        {"display_name": name, "start_time": stamp(start), "end_time": stamp(end), "state": "SUCCEEDED", **dict(*more)}
        for name, start, end, *more in nodes
    ]
    return json.dumps({"run_details": {"task_details": entries}}).encode()


def manifest(**status):
    return json.dumps({"run": {}, "pipeline_runtime": {"workflow_manifest": json.dumps({"status": status})}}).encode()


def times(body, *names):
    return [(task.start - EPOCH, task.end - EPOCH) for task in parse_tasks(body, names)]


V2 = [("p-x7", 0, 60), ("root-driver", 0, 5), ("root", 10, 60), ("train-driver", 10, 15), ("train", 20, 50)]


def test_a_v2_task_is_its_executor_and_not_its_driver_or_its_dag():
    assert times(details(*V2, ("executor", 20, 30), ("executor", 21, 31)), "train") == [(20, 30), (21, 31)]


def test_under_argos_default_retry_strategy_each_pod_counts_once():
    nodes = [(name + suffix, start, end) for name, start, end in V2 for suffix in ("", "(0)")]
    assert times(details(*nodes, ("executor", 20, 40), ("executor(0)", 20, 30)), "train") == [(20, 30)]


def test_a_retried_task_beside_a_plain_one_gives_its_attempts():
    nodes = [("executor", 20, 25), ("executor", 20, 50), ("executor(0)", 20, 30), ("executor(1)", 40, 50)]
    assert times(details(*V2, *nodes), "train") == [(20, 25), (20, 30), (40, 50)]


@pytest.mark.parametrize("retry", [False, True])
def test_a_v1_loop_gives_its_iterations(retry):
    pods = [("nap(0:a(0))", 0, 9), ("nap(1:b)", 1, 8)]
    if retry:
        pods = [node for name, start, end in pods for node in ((name, start, 20), (f"{name}(0)", start, end))]
    assert times(details(("p-x7", 0, 20), ("nap", 0, 20), *pods), "nap") == [(0, 9), (1, 8)]


def test_a_v1_task_may_be_called_executor():
    assert times(details(("executor", 0, 1), ("other", 2, 3)), "executor", "other") == [(0, 1), (2, 3)]


@pytest.mark.parametrize(
    "change",
    [{"state": "SKIPPED"}, *({"end_time": end} for end in (None, "0001-01-01T00:00:00Z", "1970-01-01T00:00:00Z"))],
)
def test_skipped_and_unfinished_tasks_are_left_out(change):
    assert times(details(*V2, ("executor", 20, 30, change)), "train") == []


def test_an_argo_manifest_gives_its_pods():
    def node(name, kind):
        return {"displayName": name, "type": kind, "startedAt": stamp(1), "finishedAt": stamp(4)}

    nodes = {"1": node("nap", "TaskGroup"), "2": node("nap(0:0)", "Retry"), "3": node("nap(0:0)(0)", "Pod")}
    assert parse_tasks(manifest(nodes=nodes), []) == [Task("nap", EPOCH + 1, EPOCH + 4)]
    nodes = {"1": node("root-driver(0)", "Pod"), "2": node("nap-driver", "Pod"), "3": node("executor(0)", "Pod")}
    assert [task.name for task in parse_tasks(manifest(nodes=nodes), [])] == ["executor"]


def test_a_tekton_manifest_tells_task_runs_from_custom_runs():
    def run(name, start):
        return {"pipelineTaskName": name, "status": {"startTime": stamp(start), "completionTime": stamp(9)}}

    body = manifest(taskRuns={"p-a": run("a", 1), "p-b": {"pipelineTaskName": "b"}}, runs={"p-loop": run("loop", 2)})
    assert [(task.name, task.kind) for task in parse_tasks(body, [])] == [("a", "task"), ("loop", "custom")]


def test_a_full_view_gives_the_runtime_tasks_that_were_not_cached():
    kinds = [("ROOT", "SUCCEEDED"), ("LOOP", "SUCCEEDED"), ("RUNTIME", "CACHED"), ("RUNTIME", "FAILED")]
    when = {"create_time": stamp(2), "end_time": stamp(7)}
    body = json.dumps({"tasks": [{"name": "nap", "type": kind, "state": state, **when} for kind, state in kinds]})
    assert parse_tasks(body.encode(), ["nap"]) == [Task("nap", EPOCH + 2, EPOCH + 7)]


@pytest.mark.parametrize(
    "body", [b"", b"<html>", b"[]", b"{}", b'{"tasks": 3}', b'{"run_details": {}}', manifest(), details(("who", 0, 1))]
)
def test_a_reply_that_does_not_tell_is_not_zero_tasks(body):
    assert parse_tasks(body, ["train"]) is None
