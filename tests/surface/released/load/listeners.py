"""A locustfile of a user's own, with a plain task. It writes down the events."""

import json
from pathlib import Path

from locust import constant, events, task

from kfp_users import (  # noqa: F401
    KfpUser,
    MetricsReader,
    PipelineAuthor,
    RunBrowser,
    RunSubmitter,
    ScheduleOwner,
    run_finished,
    test_judged,
)

RUN_FIELDS = (
    *("run_id", "name", "namespace", "operation", "pipeline", "stage", "warmup", "start", "end", "outcome", "state"),
    *("recovered", "submit_s", "wait_s", "execution_s", "lag_s", "end_to_end_s", "peak_pods"),
)
heard = {"runs": [], "requests": []}


class Visitor(KfpUser):
    wait_time = constant(1)

    @task
    def visit(self):
        self.kfp.get_experiment(self.experiment_id)


@events.request.add_listener
def on_request(request_type, name, **kwargs):
    heard["requests"].append([request_type, name])


@run_finished.add_listener
def on_run_finished(environment, run, tasks, **kwargs):
    tasks = [[each.name, each.start, each.end] for each in tasks or ()]
    heard["runs"].append({name: getattr(run, name) for name in RUN_FIELDS} | {"tasks": tasks})


@test_judged.add_listener
def on_test_judged(environment, result, folder, **kwargs):
    heard["judged"] = [result.test_id, result.verdict, result.cleanup.status, (folder / "result.json").exists()]
    Path("heard.tmp").write_text(json.dumps(heard))
    Path("heard.tmp").rename("heard.json")
