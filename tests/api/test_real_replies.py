"""Every reply recorded from a real server, through the client's method that would get it."""

import json
import re
from types import SimpleNamespace

import pytest

from kfp_users.api.client import Launch
from kfp_users.api.objects import VersionRef, unix_time
from kfp_users.api.v1 import KfpV1
from kfp_users.api.v2 import KfpV2
from tests.api.test_server import examine
from tests.contract.record import RECORDED
from tests.support.messages import names
from tests.support.raw_http import client, failure, reply, routes

NAMES = sorted(path.relative_to(RECORDED).as_posix().removesuffix(".json") for path in RECORDED.glob("*/*.json"))
PACKAGE = SimpleNamespace(filename="pipeline.yaml", data=b"{}")
LAUNCH = Launch(version=VersionRef("p", "v"))
KINDS = ("pipeline_version", "recurring_run", "experiment", "pipeline", "run")


def load(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def served(recorded):
    return reply(recorded["body"], recorded["status"], f"Content-Type: {recorded['content_type']}")


def replay(serve, name):
    recorded, step = load(name), name.partition("/")[2]
    mock = serve(served(recorded))
    kfp = client(mock.url, KfpV1 if name.startswith("v1") else KfpV2)
    method = max((each for each in dir(kfp) if step.startswith(each)), key=len, default="request")
    ids = re.findall(r"[0-9a-f]{8}-[0-9a-f-]{27}", recorded["path"])
    arguments = {
        "request": ("GET", recorded["path"]),
        "upload_pipeline": ("name", PACKAGE),
        "upload_version": ("p", "name", PACKAGE),
        "create_experiment": ("name",),
        "create_run": ("name", "e", LAUNCH),
        "create_recurring_run": ("name", "e", LAUNCH),
        "get_version": ["p", *ids][-2:],
        "delete_version": ["p", *ids][-2:],
        "list_runs": (),
        "list_recurring_runs": (),
        "report_metrics": (*ids, {"a": 1, "b": 2, "c": 3}),
    }.get(method, ids)
    options = {"interval": 60, "start": 1, "end": 2} if method == "create_recurring_run" else {}
    try:
        return getattr(kfp, method)(*arguments, **options)
    finally:
        (seen,) = mock.seen
        assert (seen.method, seen.path.partition("?")[0]) == (recorded["method"], recorded["path"].partition("?")[0])


def identity(raw, name):
    raw = raw.get("run", raw)
    kind = next(kind for kind in KINDS if kind.removeprefix("pipeline_") in name.partition("/")[2])
    return raw.get("id") or raw[f"{kind}_id"], raw.get("display_name") or raw["name"], raw["created_at"]


@pytest.mark.parametrize("name", [name for name in NAMES if load(name)["status"] != 200])
def test_an_error_has_its_class_and_the_servers_words(serve, name):
    status, body = load(name)["status"], load(name)["body"]
    failed = failure(replay, serve, name)
    assert failed.error_class == ("auth" if name.endswith(("_denied", "_no_token")) else f"http {status}")
    words = body if isinstance(body, str) else body.get("message") or body["error_message"]
    assert failed.status == status and words[:40] in failed.message


@pytest.mark.parametrize("name", [name for name in NAMES if load(name)["status"] == 200])
def test_a_success_has_its_value(serve, name):
    body, (folder, _, step) = load(name)["body"], name.partition("/")
    if step == "healthz":
        table = {
            load(name)["path"]: served(load(name)),
            load(name)["path"].replace("healthz", "experiments"): reply({}),
        }
        server = examine(serve(routes(table)), ["team-a"])
        assert (server.version, server.multi_user, server.api) == ("2.17.0", "multi" in folder, folder[:7])
    elif step == "report_metrics":
        # One of its three metrics was refused, under status 200.
        assert names(failure(replay, serve, name).message, "2 of 3", "INVALID_ARGUMENT")
    elif step.startswith("list_"):
        page, rows = replay(serve, name), next((value for value in body.values() if isinstance(value, list)), [])
        assert [(each.id, each.name, each.created_at) for each in page.items] == [identity(row, name) for row in rows]
        assert (page.total_size, page.next_page_token) == (body.get("total_size", 0), body.get("next_page_token", ""))
    elif body:
        found = replay(serve, name)
        assert (found.id, found.name, found.created_at) == identity(body, name)
    else:
        assert replay(serve, name) is None


@pytest.mark.parametrize("api", ["v1beta1", "v2beta1"])
def test_a_runs_state_and_references(serve, api):
    steps = ("create_run", "get_run_running", "get_run_succeeded", "get_run_terminated")
    runs = [replay(serve, f"{api}/{step}") for step in steps]
    assert [(run.ended, run.succeeded) for run in runs] == [(False, False), (False, False), (True, True), (True, False)]
    assert all((unix_time(run.finished_at) is not None) == run.ended for run in runs)
    assert all(run.pipeline_version_reference.pipeline_version_id for run in runs)
    (scheduled,) = replay(serve, f"{api}/list_runs_scheduled").items
    assert scheduled.recurring_run_id == replay(serve, f"{api}/create_recurring_run").id


def test_a_runs_metrics(serve):
    (run,) = replay(serve, "v1beta1/list_runs_with_metrics").items
    assert [(metric.name, metric.number_value) for metric in run.metrics] == [("accuracy", 0.5)]
