"""Records a server's replies to a fixed tour, as the fixtures in recorded/.

    python -m tests.contract.record URL
    KFP_TOKEN=... python -m tests.contract.record URL ALLOWED_NAMESPACE DENIED_NAMESPACE

The first form takes a single-user server, the second a multi-user one. The tour removes what it creates.
"""

import json
import shutil
import sys
import time
from pathlib import Path

from tests.contract.plain import MISSING, VERSIONS, Kfp, ok, stamp
from tests.support.waiting import wait_until

RECORDED = Path(__file__).parent / "recorded"


def slim(body):
    """Drops the compiled templates from embedded Workflows, which are nine tenths of a v1beta1 run."""
    for key, value in body.items():
        if key.endswith("_manifest") and '"status":' in value:
            workflow = json.loads(value)
            workflow["metadata"].pop("managedFields", None)
            body[key] = json.dumps(workflow | {"spec": {}})
    return body


def exchange(reply):
    try:
        body = reply.json(object_hook=slim)
    except ValueError:
        body = reply.text
    return {
        "method": reply.request.method,
        "path": reply.request.path_url,
        "status": reply.status_code,
        "content_type": reply.headers.get("Content-Type"),
        "body": body,
    }


def pipelines(kfp):
    yield "healthz", kfp.get("healthz")
    yield "unknown_route", kfp.get("nothing")
    name = kfp.unique()
    yield "upload_pipeline", (reply := kfp.upload(name))
    pipeline = kfp.id(ok(reply), "pipeline")
    yield "upload_pipeline_duplicate", kfp.upload(name)
    yield "upload_pipeline_long_name", kfp.upload("x" * 200)
    yield "upload_pipeline_bad_spec", kfp.upload(content="not: a pipeline")
    yield "upload_pipeline_bad_filename", kfp.upload(filename="pipeline.txt")
    yield "get_pipeline", kfp.get(f"pipelines/{pipeline}")
    yield "get_pipeline_missing", kfp.get(f"pipelines/{MISSING}")
    yield "list_pipelines", kfp.get("pipelines", filter=kfp.where("name", "EQUALS", string_value=name))
    yield "upload_version", (reply := kfp.upload(pipeline=pipeline))
    version = kfp.version_path(pipeline, kfp.id(ok(reply), "pipeline_version"))
    yield "upload_version_duplicate", kfp.upload(name, pipeline=pipeline)
    yield "upload_version_missing_pipeline", kfp.upload(pipeline=MISSING)
    yield "get_version", kfp.get(version)
    yield "list_versions", kfp.get_versions(pipeline, page_size=1)
    yield "list_versions_missing_pipeline", kfp.get_versions(MISSING)
    yield "delete_pipeline_with_versions", kfp.delete(f"pipelines/{pipeline}")
    yield "delete_version", kfp.delete(version)
    yield "delete_version_missing", kfp.delete(version)
    yield "delete_pipeline_missing", kfp.delete(f"pipelines/{MISSING}")


def experiments(kfp):
    name = kfp.unique()
    yield "create_experiment", (reply := kfp.create_experiment(name))
    experiment = kfp.id(ok(reply), "experiment")
    yield "create_experiment_duplicate", kfp.create_experiment(name)
    yield "create_experiment_no_name", kfp.create_experiment("")
    yield "create_experiment_long_name", kfp.create_experiment("x" * 200)
    yield "create_experiment_unknown_field", kfp.post("experiments", {"colour": "red"})
    yield "list_experiments", kfp.get("experiments", filter=kfp.where("name", "EQUALS", string_value=name))
    yield "archive_experiment", kfp.act("experiments", experiment, "archive")
    yield "get_experiment", kfp.get(f"experiments/{experiment}")
    yield "delete_experiment", kfp.delete(f"experiments/{experiment}")
    yield "delete_experiment_missing", kfp.delete(f"experiments/{experiment}")
    yield "list_runs_missing_experiment", kfp.get("runs", **kfp.scope(experiment))


def runs(kfp):
    experiment, source = kfp.experiment(), kfp.source()
    scope = kfp.scope(experiment)
    yield "list_runs_empty", kfp.get("runs", **scope)
    yield "list_runs_bad_filter", kfp.get("runs", **scope, filter=kfp.where("colour", "EQUALS", string_value="red"))
    yield "list_runs_bad_sort", kfp.get("runs", **scope, sort_by="colour")
    yield "list_runs_bad_token", kfp.get("runs", **scope, page_token="nonsense")
    yield "list_runs_bad_page_size", kfp.get("runs", **scope, page_size=-1)
    yield "create_run_no_name", kfp.post("runs", kfp.run_body(experiment, source, "", seconds=0))
    yield "create_run_missing_parameter", kfp.post("runs", kfp.run_body(experiment, source))
    yield "create_run_missing_version", kfp.post("runs", kfp.run_body(experiment, (source[0], MISSING), seconds=0))
    yield "create_run_missing_experiment", kfp.post("runs", kfp.run_body(MISSING, source, seconds=0))
    yield "create_run", (reply := kfp.post("runs", kfp.run_body(experiment, source, seconds=0)))
    run, long_run = kfp.id(ok(reply), "run"), kfp.start(experiment, source, seconds=300)
    for each, state in ((run, "SUCCEEDED"), (long_run, "RUNNING")):
        _wait_for_tasks(kfp, each, state)
        yield f"get_run_{state.lower()}", kfp.get(f"runs/{each}")
    yield "get_run_missing", kfp.get(f"runs/{MISSING}")
    yield "terminate_run", kfp.act("runs", long_run, "terminate")
    yield "terminate_run_finished", kfp.act("runs", run, "terminate")
    yield "retry_run_succeeded", kfp.act("runs", run, "retry")
    _wait_for_tasks(kfp, long_run, "FAILED")
    yield "list_runs", kfp.get("runs", **scope, page_size=1)
    yield "archive_run", kfp.act("runs", long_run, "archive")
    yield "get_run_terminated", kfp.get(f"runs/{long_run}")
    if kfp.v1:
        metric = {"name": "accuracy", "node_id": "step", "number_value": 0.5, "format": "RAW"}
        metrics = {"metrics": [metric, metric, {**metric, "name": "not valid"}]}
        yield "report_metrics", kfp.post(f"runs/{run}:reportMetrics", metrics)
        yield "report_metrics_missing_run", kfp.post(f"runs/{MISSING}:reportMetrics", metrics)
        yield "list_runs_with_metrics", kfp.get("runs", **scope, filter=kfp.where("id", "EQUALS", string_value=run))
    yield "delete_run", kfp.delete(f"runs/{run}")
    yield "delete_run_missing", kfp.delete(f"runs/{run}")


def recurring_runs(kfp):
    experiment, source = kfp.experiment(), kfp.source()
    body = kfp.schedule_body(experiment, source, enabled=True, start_time=stamp(time.time() - 3600))
    yield "create_recurring_run_no_concurrency", kfp.post(kfp.schedules, {**body, "max_concurrency": 0})
    yield (
        "create_recurring_run_bad_cron",
        kfp.post(kfp.schedules, {**body, "trigger": {"cron_schedule": {"cron": "x"}}}),
    )
    yield "create_recurring_run", (reply := kfp.post(kfp.schedules, body))
    schedule = kfp.id(ok(reply), "recurring_run")
    (run,) = wait_until(lambda: kfp.runs(experiment))
    _wait_for_tasks(kfp, kfp.id(run, "run"), "SUCCEEDED")
    yield "list_runs_scheduled", kfp.get("runs", **kfp.scope(experiment))
    yield "disable_recurring_run", kfp.act(kfp.schedules, schedule, "disable")
    yield "get_recurring_run", kfp.get(f"{kfp.schedules}/{schedule}")
    yield "list_recurring_runs", kfp.get(kfp.schedules, **kfp.scope(experiment))
    yield "delete_recurring_run", kfp.delete(f"{kfp.schedules}/{schedule}")
    yield "delete_recurring_run_missing", kfp.delete(f"{kfp.schedules}/{schedule}")


def multi_user(kfp, denied_namespace):
    yield "healthz", kfp.get("healthz")
    yield "create_experiment", (reply := kfp.create_experiment())
    experiment = kfp.id(ok(reply), "experiment")
    yield "upload_pipeline", kfp.upload()
    source = kfp.source()
    yield "create_run", kfp.post("runs", kfp.run_body(experiment, source, seconds=0))
    yield "create_run_no_experiment", kfp.post("runs", kfp.run_body("", source, seconds=0))
    yield "list_runs_no_namespace", kfp.get("runs")
    yield "list_experiments_no_namespace", kfp.get("experiments")
    yield "list_runs_missing_experiment", kfp.get("runs", **kfp.scope(MISSING))
    yield "get_run_missing", kfp.get(f"runs/{MISSING}")
    yield "get_pipeline_missing", kfp.get(f"pipelines/{MISSING}")
    with Kfp(kfp.url, kfp.version) as nowhere:
        yield "create_experiment_no_namespace", nowhere.create_experiment()
    with Kfp(kfp.url, kfp.version, denied_namespace) as denied:
        yield "list_runs_denied", denied.get("runs", **denied.scope())
        yield "upload_pipeline_denied", denied.upload()
    with Kfp(kfp.url, kfp.version, kfp.namespace) as anonymous:
        del anonymous.session.headers["Authorization"]
        yield "list_runs_no_token", anonymous.get("runs", **anonymous.scope())


def _wait_for_tasks(kfp, run, state):
    """Tasks are stored after the run's own state."""

    def settled():
        tasks = new.run(run).get("run_details", {}).get("task_details", [])
        return len(tasks) > 1 and all((task.get("state") == "RUNNING") <= (state == "RUNNING") for task in tasks)

    kfp.wait(run, state)
    with Kfp(kfp.url) as new:
        wait_until(settled)


def tour(url, namespace="", denied_namespace=""):
    """Each exchange, by its file's name under recorded/."""
    exchanges = {}
    for version in VERSIONS:
        with Kfp(url, version, namespace) as kfp:
            if namespace:
                folder, parts = f"{version}-multi-user", [multi_user(kfp, denied_namespace)]
            else:
                folder, parts = version, [part(kfp) for part in (pipelines, experiments, runs, recurring_runs)]
            exchanges |= {f"{folder}/{name}.json": exchange(reply) for part in parts for name, reply in part}
    return exchanges


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    recorded = {RECORDED / name: content for name, content in tour(*sys.argv[1:]).items()}
    for directory in {path.parent for path in recorded}:
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
    for path, content in recorded.items():
        path.write_text(json.dumps(content, indent=1) + "\n")
    print(f"Recorded {len(recorded)} replies in {RECORDED}")
