"""The look at existing runs, on a web server that answers as Kubernetes does."""

import time
from email.utils import formatdate
from unittest.mock import patch

import pytest

from kfp_users.kube.client import Kube
from kfp_users.observe.runs import survey as module
from kfp_users.results.installation import Installation
from tests.observe.runs.recordings import RECORDED, node, workflow
from tests.observe.runs.test_progress import STEP, done, pod, refused, running
from tests.support.loopback import web_server
from tests.support.pods import EPOCH, stamp, write_kubeconfig

DRIVER = "wf.root-driver"


def stored(run="run", phase="Failed", finished=0, **more):
    failed = node(STEP, "Failed", end=finished, message="main: Error (exit code 1)")
    document = workflow(run, phase, [failed] * (phase == "Failed"), finished)
    document["metadata"]["labels"]["pipeline/persistedFinalState"] = "true"
    document["metadata"]["generateName"] = "kfp-load-noop-"
    return document | more


def list_of(document):
    """A word of the only selector that finds it."""
    phase = document["status"]["phase"]
    if "pipeline/persistedFinalState" in document["metadata"]["labels"]:
        return phase
    return "!pipeline" if phase in ("Succeeded", "Failed") else "!=true"


@pytest.fixture
def look(tmp_path):
    def look(documents, at, events=(), refuse=(), slow=()):
        pods = [each for each in documents if "uid" in each["metadata"]]
        workflows = {each["metadata"]["name"]: each for each in documents if each not in pods}

        def reply(name, query):
            if name == "log":
                return (RECORDED / "exit3.log").read_bytes()
            if name in workflows:
                return workflows[name]
            listed = [each for each in workflows.values() if list_of(each) in query.get("labelSelector", "")]
            items, limit = {"pods": pods, "events": events, "workflows": listed}[name], int(query["limit"])
            return {"items": items[:limit], "metadata": {"continue": "more" * (len(items) > limit)}}

        def answer(path, query, headers):
            name = path.rpartition("/")[2]
            time.sleep(3 * (name in slow))
            return (403, {"message": "forbidden"}) if name in refuse else (200, reply(name, query))

        date = formatdate(EPOCH + at, usegmt=True)
        with web_server(answer) as url, patch("http.server.BaseHTTPRequestHandler.date_time_string", lambda _: date):
            return module.survey(Kube(write_kubeconfig(tmp_path, url), None), ["ns"], Installation(), str)

    return look


def test_runs_in_progress_old_failures_and_terminated_runs_are_no_problem(look):
    ended = [stored("old", finished=-1000), stored("stopped", spec={"activeDeadlineSeconds": 0})]
    documents = [*running("a"), *running("b", DRIVER), *done("c"), *ended, stored("d", "Succeeded")]
    assert look(documents, at=15) == (5, [])


@pytest.mark.parametrize(
    ("documents", "state", "since", "stuck_at"),
    [
        ([workflow(phase="")], "NotStarted", 0, 60),
        (done(), "NotAdvanced", 2, 62),
        ([workflow(phase="Succeeded", finished=5)], "NotReported", 5, 95),
        ([refused()], "PodNotCreated", 0, 120),
        (running(name=DRIVER), "Running", 1, 121),
    ],
)
def test_a_wait_is_as_old_as_its_objects_on_the_servers_clock(look, documents, state, since, stuck_at):
    for at, effect in ((stuck_at - 1, "delayed"), (stuck_at, "stuck")):
        count, (problem,) = look(documents, at)
        assert (count, problem.effect, problem.state, problem.still_waiting) == (1, effect, state, 1)
        assert problem.seconds_by_stage == {0: at - since}


def test_a_recent_failure_has_its_pipeline_and_its_log(look):
    failed = pod(phase="Failed", scheduled=0, started=1, finished=2)
    failed["status"]["containerStatuses"][0]["state"]["terminated"] |= {"exitCode": 1, "reason": "Error"}
    _, (problem,) = look([stored(), failed], at=100)
    assert (problem.effect, problem.pipeline, problem.built_in) == ("failed", "kfp-load-noop", True)
    assert (problem.exit_code, problem.runs_by_stage, problem.log[0]) == (3, {0: 1}, "reading input")


def test_a_pods_events_say_why_it_waits(look):
    waiting = pod(scheduled=0)
    del waiting["status"]["containerStatuses"][1]
    event = {"involvedObject": {"uid": waiting["metadata"]["uid"]}, "reason": "FailedMount", "message": "no secret"}
    _, (problem,) = look([workflow(nodes=[node(STEP, "Pending")]), waiting], at=30, events=[event])
    assert (problem.state, problem.message) == ("FailedMount", "no secret")


def test_a_recent_failure_is_found_behind_many_old_ones(look):
    documents = [*(stored(str(number), finished=-5000) for number in range(200)), stored("new")]
    events = [{"involvedObject": {"name": "wf-new"}, "lastTimestamp": stamp(0)}]
    count, (problem,) = look(documents, at=10, events=events)
    assert (count, problem.run_ids) == (1, ["new"])


def test_without_workflows_there_is_no_count_and_without_pods_argos_messages_tell(look):
    assert look([refused()], at=30, refuse=["workflows"]) == (None, [])
    _, problems = look([refused(), *running("long")], at=300, refuse=["pods"])
    assert [each.state for each in problems] == ["PodNotCreated"]


@pytest.mark.slow
def test_a_slow_server_gets_only_the_time_allowed(look, monkeypatch):
    monkeypatch.setattr(module, "_SECONDS", 1.0)
    _, problems = look([running()[0], pod(unschedulable="no room"), refused("other")], at=30, slow=["pods"])
    assert [each.state for each in problems] == ["PodNotCreated"]
