"""The servers that the simulator can pose as."""

import json

import pytest

ARGO = {
    "apiVersion": "argoproj.io/v1alpha1",
    "kind": "Workflow",
    "metadata": {"generateName": "kfp-load-fanout-"},
    "spec": {
        "entrypoint": "main",
        "arguments": {"parameters": [{"name": "seconds", "value": "5"}, {"name": "width", "value": "2"}]},
        "templates": [
            {
                "name": "main",
                "parallelism": 2,
                "dag": {
                    "tasks": [
                        {"name": "nap", "template": "nap", "withSequence": {"count": "{{workflow.parameters.width}}"}}
                    ]
                },
            },
            {"name": "nap", "container": {"image": "busybox"}},
        ],
    },
}
LOOP = {"iterateParam": "item", "parallelism": 2, "pipelineSpec": {"tasks": [{"name": "inner"}]}}
TEKTON = {
    "apiVersion": "tekton.dev/v1beta1",
    "kind": "PipelineRun",
    "metadata": {"name": "loop"},
    "spec": {
        "pipelineSpec": {
            "tasks": [
                {"name": "first"},
                {
                    "name": "loop",
                    "runAfter": ["first"],
                    "params": [{"name": "item", "value": "[1, 2, 3]"}],
                    "taskSpec": {"kind": "PipelineLoop", "spec": LOOP},
                },
            ]
        }
    },
}


def start_v1(sim, workflow, **parameters):
    given = [{"name": name, "value": value} for name, value in parameters.items()]
    source = {"pipeline_id": sim.upload(workflow, name=f"at-{sim.now}").json["id"], "parameters": given}
    return sim.post("runs", name="run", pipeline_spec=source).json["run"]["id"]


def engine_status(sim, run):
    return json.loads(sim.run(run)["pipeline_runtime"]["workflow_manifest"])["status"]


@pytest.mark.parametrize(
    ("flavour", "statuses"),
    [("2.17", [200, 200, 404]), ("1.8", [200, 404, 404]), ("tekton", [200, 404, 404]), ("next", [404, 200, 200])],
)
def test_each_flavour_has_its_routes_with_and_without_the_ui(bench, flavour, statuses):
    http = bench(flavour=flavour).http
    for prefix in ("", "/pipeline"):
        paths = ("v1beta1/runs", "v2beta1/runs", "v2beta1/artifacts")
        assert [http.get(f"{prefix}/apis/{path}").status_code for path in paths] == statuses


def test_the_ui_has_its_own_health_and_refuses_metrics(sim):
    assert sim.http.get("/pipeline/apis/v2beta1/healthz").json["apiServerTagName"] == "simulator"
    assert sim.get("healthz").json["tag_name"] == "simulator"
    assert sim.http.post(f"/pipeline/apis/v1beta1/runs/{sim.start()}:reportMetrics", json={}).status_code == 403


def test_1_8_runs_argo_workflows_and_cascades(bench):
    sim = bench(flavour="1.8")
    run = start_v1(sim, ARGO, width="3")
    sim.wait(9)
    pods = [node for node in engine_status(sim, run)["nodes"].values() if node["type"] == "Pod"]
    assert [pod["phase"] for pod in pods] == ["Succeeded", "Succeeded", "Running"]
    assert sim.upload(TEKTON).status_code == 500
    assert sim.delete(f"pipelines/{sim.get('pipelines').json['pipelines'][0]['id']}").status_code == 200
    assert sim.state()["counts"]["versions"] == 0


def test_tekton_has_task_runs_and_its_own_end_states(bench):
    sim = bench(flavour="tekton", succeeded_status="Completed")
    completed = start_v1(sim, TEKTON)
    sim.wait(10)
    cancelled = start_v1(sim, TEKTON)
    sim.post(f"runs/{cancelled}/terminate")
    sim.wait(10)
    status = engine_status(sim, completed)
    assert [each["pipelineTaskName"] for each in status["taskRuns"].values()] == ["first", *["inner"] * 3]
    assert [each["pipelineTaskName"] for each in status["runs"].values()] == ["loop"]
    assert [run["status"] for run in sim.runs()] == ["Completed", "Cancelled"]


def test_next_shows_tasks_only_in_the_full_view(bench):
    sim = bench(flavour="next")
    run = sim.start(sim.fanout(2))
    sim.wait(100)
    (light,), (full,) = sim.runs(), sim.runs(view="FULL")
    assert light["task_count"] == 4
    assert not {"tasks", "run_details"} & set(light)
    root, loop, *steps = full["tasks"]
    assert [task["type"] for task in full["tasks"]] == ["ROOT", "LOOP", "RUNTIME", "RUNTIME"]
    assert [task["type_attributes"] for task in steps] == [{"iteration_index": "0"}, {"iteration_index": "1"}]
    assert loop["parent_task_id"] == root["task_id"]
    assert sim.get(f"runs/{run}/tasks", parent_id=loop["task_id"]).json == {"tasks": steps, "total_size": 2}


def test_next_keeps_metrics_as_artifacts(bench):
    sim = bench(flavour="next")
    run, other = sim.start(), sim.start()
    task = sim.post(f"runs/{run}/tasks", name="seed", type="RUNTIME").json["task_id"]
    metric = {"name": "loss", "type": "Metric", "number_value": 0.0, "namespace": "kubeflow"}
    body = {"run_id": run, "task_id": task, "producer_key": "metrics", "artifact": metric}
    made = sim.post("artifacts", **body).json
    assert made["number_value"] == 0
    assert sim.get("artifacts").json["artifacts"] == [made]
    assert sim.get(f"runs/{run}", view="FULL").json["tasks"][-1]["outputs"]["artifacts"][0]["artifacts"] == [made]
    assert [sim.get("artifact_tasks", run_ids=ids).json.get("total_size") for ids in ([run, other], other)] == [1, None]
    assert sim.post("artifacts", **body | {"producer_key": ""}).status_code == 400
    sim.delete(f"runs/{run}")
    assert sim.state()["artifacts"] == 1


def test_the_kubernetes_store_wants_dns_names_and_has_no_v1_list(bench):
    sim = bench(pipeline_store="kubernetes")
    assert sim.get("healthz").json["pipeline_store"] == "kubernetes"
    assert [sim.upload(sim.chain(1), name).status_code for name in ("Not_DNS", "dns")] == [400, 200]
    assert sim.http.get("/apis/v1beta1/pipelines").status_code == 500


@pytest.mark.parametrize(
    ("content", "filename"),
    [
        (b"", "a.yaml"),
        (b"[1, 2", "a.yaml"),
        (b"\xff\xfe", "a.yaml"),
        (b"kind: Workflow\nspec: 3", "a.yaml"),
        (b"PK\x03\x04 cut off", "a.zip"),
        (b"\x1f\x8b cut off", "a.tar.gz"),
    ],
)
def test_a_broken_upload_is_refused(sim, content, filename):
    assert sim.upload(content, filename=filename).status_code == 400
    assert sim.state()["counts"]["pipelines"] == 0


def test_tokens_and_cookies(bench):
    sim = bench(tokens=["good"], cookies=["session=good"])
    http = sim.simulator.app.test_client(use_cookies=False)
    offered = [{}, {"Authorization": "Bearer bad"}, {"Authorization": "Bearer good"}, {"Cookie": "a=b; session=good"}]
    assert [http.get(f"{sim.api}/runs", headers=each).status_code for each in offered] == [401, 401, 200, 200]
    assert sim.get("healthz").status_code == 200
    assert [each["credentials"] for each in http.get("/sim/log").json["requests"]] == [False, True, True, True, False]


def test_a_dex_session_begins_at_the_form_and_expires(bench):
    sim = bench(dex_user="user@example.com", dex_password="right", session_seconds=60)
    form = sim.http.get("/pipeline/apis/v2beta1/runs", follow_redirects=True)
    assert (form.status_code, form.mimetype) == (200, "text/html")

    def log_in(password):
        given = {"login": "user@example.com", "password": password}
        return sim.http.post(form.request.full_path, data=given, follow_redirects=True).status_code

    assert (log_in("wrong"), sim.get("runs").status_code) == (401, 302)
    assert (log_in("right"), sim.get("runs").status_code) == (200, 200)
    sim.wait(61)
    assert sim.get("runs").status_code == 302
