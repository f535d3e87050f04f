import base64
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_users.api.failures import CallFailed
from kfp_users.api.tasks import workflow_in_v1
from kfp_users.kube.workflows import step_name
from kfp_users.observe.runs.api_reader import ApiReader
from kfp_users.observe.runs.breakdown import break_down
from kfp_users.observe.runs.timings import MOST_INTERVALS, Timings
from kfp_users.results import figures
from kfp_users.results.measurements import Measurements
from kfp_users.results.model import RunRecord
from tests.observe.runs.recordings import RECORDED, Observed, node, recorded, workflow
from tests.support import pods as fakes

AROUND = {"submit": 0.5, "reporting": 1.5}
CHAIN = AROUND | {"controller_wait": 40, "drivers": 20, "pod_overhead": 22, "user_code": 10}
CHAIN_WITHOUT_PODS = AROUND | {"controller_wait": 40, "drivers": 20, "step_pods": 32}


def broken_down(documents, end_to_end, submit=0.5, **follow):
    seen = Observed()
    run = seen.follow(**follow)
    seen.see(*documents)
    return break_down(run, end_to_end, submit, pulls_known=True)


def nonzero(parts):
    return {part: seconds for part, seconds in parts.items() if seconds}


def record(pipeline="p", seconds=1.0, **more):
    fields = {"run_id": str(seconds), "name": "", "operation": "", "start": 0, "outcome": "succeeded"}
    return RunRecord(pipeline=pipeline, end_to_end_s=seconds, **fields, **more)


def test_a_chain():
    document, pods = recorded("chain")
    found = broken_down([document, *pods], 94, seconds=5)
    assert (nonzero(found.parts), found.handovers) == (CHAIN, [5, 3, 11, 12, 9])
    assert [(name, sum(parts.values())) for name, parts in found.steps] == [("step", 36), ("step-2", 42)]


def test_an_iteration_that_waited_for_a_slot_follows_the_one_that_freed_it():
    document, pods = recorded("fanout")
    found = broken_down([document, *pods], 134, seconds=5)
    assert nonzero(found.parts) == AROUND | {"controller_wait": 71, "drivers": 40, "pod_overhead": 11, "user_code": 10}
    ran = {each.step: each.critical for each in found.intervals if each.part == "user_code"}
    assert ran == {"step[0]": False, "step[1]": True, "step[2]": True}
    assert [name for name, _ in found.steps] == ["step"] * 3


def test_without_pods_a_steps_parts_are_one():
    assert broken_down([recorded("chain")[0]], 94).parts == CHAIN_WITHOUT_PODS


@pytest.mark.parametrize("stored", ["compressed", "offloaded"])
def test_nodes_that_argo_keeps_elsewhere_give_the_same_parts(stored):
    document, pods = recorded("chain")
    nodes = json.dumps(document["status"].pop("nodes")).encode()
    if stored == "compressed":
        document["status"]["compressedNodes"], pods = base64.b64encode(gzip.compress(nodes)).decode(), []
    assert nonzero(broken_down([document, *pods], 94, seconds=5).parts) == (CHAIN if pods else CHAIN_WITHOUT_PODS)


def test_a_server_without_v1beta1_gives_its_task_details():
    class Server:
        asked = 0

        def request(self, *args, **kwargs):
            self.asked += 1
            raise CallFailed("404", "Not Found", status=404)

        def get_run_json(self, run_id):
            return (RECORDED / "chain-v2beta1.json").read_bytes()

    server, seen = Server(), Observed(cluster=False)
    run, reader = seen.follow(), ApiReader(lambda namespace: server)
    for _ in range(3):
        seen.store.workflow_reported(run, reader.read(run.record, ["step", "step-2"]))
    found = break_down(run, 94, 0.5, pulls_known=False)
    assert (found.parts, [name for name, _ in found.steps], server.asked) == (CHAIN_WITHOUT_PODS, ["step", "step-2"], 1)


def from_manifest(manifest):
    return workflow_in_v1(json.dumps({"pipeline_runtime": {"workflow_manifest": manifest}}).encode())


def test_tektons_manifest_is_not_taken_for_a_workflow():
    assert from_manifest('{"kind": "PipelineRun", "status": {}}') is None


@pytest.mark.parametrize(("task_status", "reason"), [("False", "train: exited with code 137"), ("True", "timed out")])
def test_tekton_says_why_a_run_failed(task_status, reason):
    task = {
        "pipelineTaskName": "train",
        "status": {"conditions": [{"status": task_status, "message": "exited with code 137"}]},
    }
    status = {"conditions": [{"status": "False", "message": "timed out"}], "taskRuns": {"run-train": task}}
    failed = from_manifest(json.dumps({"kind": "PipelineRun", "status": status}))
    assert (failed.status.phase, failed.status.message) == ("Failed", reason)


def test_a_parallel_branch_that_ends_in_between_is_not_on_the_path_and_a_retry_is():
    nodes = [
        node("wf.a", "Succeeded", 0, 10, children=["wf.b"]),
        node("wf.other", "Succeeded", 0, 18),
        node("wf.b", "Succeeded", 20, 50, type="Retry", children=["wf.b(0)", "wf.b(1)"]),
        node("wf.b(0)", "Failed", 20, 25),
        node("wf.b(1)", "Succeeded", 30, 45),
    ]
    found = broken_down([workflow("run", "Succeeded", nodes, 50)], 52, v2=False)
    assert found.parts == AROUND | {"controller_wait": 20, "step_pods": 30}


def test_a_refusal_scheduling_and_a_pull_are_told_apart():
    seen = Observed()
    run = seen.follow(v2=False)
    times = {"created": 30, "scheduled": 50, "started": 60, "finished": 100}
    pod = fakes.pod(annotations={"workflows.argoproj.io/node-name": "wf.a"}, **times)
    seen.see(workflow("run", "Succeeded", [node("wf.a", "Succeeded", 0, 101)], 105), pod)
    seen.event(pod, "Pulled", 'Successfully pulled image "a" in 7s')
    found = break_down(run, 107, 0.5, pulls_known=True)
    waits = {"controller_wait": 34, "scheduling": 20, "image_pull": 7}
    assert (found.parts, found.handovers) == (AROUND | waits | {"pod_overhead": 4, "user_code": 40}, [4])
    assert "image_pull" not in break_down(run, 107, 0.5, pulls_known=False).parts


@pytest.mark.parametrize(
    ("name", "v2", "expected"),
    [
        ("wf(0).root-driver(0)", True, ("root", "root", True)),
        ("wf.root.loop.iteration-iterations(2:2)(0).iteration-item-driver", True, ("loop", "loop[2]", True)),
        ("wf.root.loop.iteration-iterations(2:2).iteration-item.fit.executor(1)", True, ("fit", "fit[2]", False)),
        ("wf[1].spark-driver(3:a.csv)", False, ("spark-driver", "spark-driver[3]", False)),
    ],
)
def test_steps_have_the_names_that_users_gave_them(name, v2, expected):
    step = step_name(name, v2=v2)
    assert (step.name, step.label, step.driver) == expected


SECOND = st.integers(0, 100)
PODS = st.lists(
    st.tuples(st.lists(SECOND, min_size=6, max_size=6), st.lists(st.integers(0, 7), max_size=3)), max_size=8
)


@given(PODS.filter(bool), SECOND, st.floats(0, 200), st.floats(0, 200), st.none() | st.floats(0, 50))
def test_parts_add_up_and_are_never_negative_whatever_the_clocks_say(pods, finished, end_to_end, submit, seconds):
    nodes, documents = [], []
    for index, ((asked, end, *times), children) in enumerate(pods):
        name = f"wf.{index}{'-driver' * (asked % 2)}"
        nodes.append(node(name, "Succeeded", asked, end, children=[f"wf.{child}" for child in children]))
        stamps = dict(zip(("created", "scheduled", "started", "finished"), times, strict=True))
        documents.append(fakes.pod(name, annotations={"workflows.argoproj.io/node-name": name}, **stamps))
    found = broken_down(
        [workflow("run", "Succeeded", nodes, finished), *documents], end_to_end, submit, seconds=seconds
    )
    assert sum(found.parts.values()) == pytest.approx(end_to_end, abs=1e-6)
    assert min(found.parts.values()) >= 0
    assert all(0 <= each.start < each.end <= end_to_end + 1e-6 for each in found.intervals)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.floats(1, 1000), st.booleans(), st.booleans()), min_size=1))
def test_the_means_add_up_to_the_mean_time_though_only_a_sample_has_parts(runs):
    measurements = Measurements()
    for pipeline, seconds, sampled, warmup in runs:
        measurements.close_run(run := record(pipeline, seconds, warmup=warmup))
        if sampled:
            measurements.add_breakdown(run, {"submit": seconds / 3, "user_code": seconds * 2 / 3}, [1.0, 2.0])
    whole = figures.runs(measurements, figures.everything)
    assert bool(whole.breakdown_s) == any(sampled and not warmup for *_, sampled, warmup in runs)
    for result in (whole, *figures.runs_by_pipeline(measurements, figures.everything).values()):
        if result.breakdown_s:
            assert sum(result.breakdown_s.values()) == pytest.approx(result.end_to_end_s.mean, abs=0.0011)
            assert result.handovers == 2


def test_the_typical_and_the_slowest_run_are_kept_with_bounded_intervals():
    timings = Timings()
    wide = workflow("run", "Succeeded", [node(f"wf.a({index}:x)", "Succeeded", 1, 9) for index in range(500)], 10)
    for seconds in (12, 90, 30, 500, 20):
        timings.add(record(seconds=seconds), seconds, broken_down([wide], seconds, v2=False))
    typical, slowest = timings.waterfalls(30)
    assert [(each.kind, each.end_to_end_s) for each in (typical, slowest)] == [("typical", 30), ("slowest", 500)]
    assert len(slowest.intervals) == MOST_INTERVALS
    assert sum(each.end - each.start for each in slowest.intervals if each.critical) == 500
    (step,) = timings.steps()
    assert (step.step, step.count, step.breakdown_s) == ("a", 2500, {"controller_wait": 1, "step_pods": 8})
