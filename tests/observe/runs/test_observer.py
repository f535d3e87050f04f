"""The observer as it lives in the master, on a web server that answers as Kubernetes did."""

import json
import os

import pytest

from tests.observe.master import Master
from tests.observe.runs.recordings import RECORDED, recorded
from tests.support.loopback import web_server
from tests.support.pods import write_kubeconfig

pytestmark = pytest.mark.slow


def cluster(name, refused=()):
    document, pods = recorded(name)

    def answer(path, query, headers):
        resource = path.rpartition("/")[2]
        if resource in refused:
            return 403, {"message": f'{resource} is forbidden: User "ann" cannot list resource'}
        if resource == "log":
            return 200, (RECORDED / "exit3.log").read_bytes()
        if query.get("resourceVersion") != "1":
            return 200, b"" if "watch" in query else {"metadata": {"resourceVersion": "1"}}
        items = {"workflows": [document], "pods": pods}.get(resource, [])
        events = ({"type": "ADDED", "object": each} for each in items)
        return 200, b"".join(json.dumps(event).encode() + b"\n" for event in events)

    return web_server(answer)


def test_a_cluster_at_hand_is_used_unasked_and_a_closed_run_is_forgotten(tmp_path):
    with cluster("exit3") as url, Master({}, kubeconfig=write_kubeconfig(tmp_path, url), reported={}) as master:
        master.call("start")
        master.call("follow", "run")
        master.until("evidence", lambda seen: any("exit code 3" in line for line in seen["said"]))
        master.call("close", "run", "failed")
        master.until("readings", lambda readings: readings.keys() >= {"pods.running", "persistence-agent/all/lag"})
        master.call("stop")
        seen = master.call("evidence")
        assert [(each["exit_code"], each["runs_by_stage"]) for each in seen["problems"]] == [(3, {"0": 1})]
        assert (seen["verified"], seen["namespaces"], seen["missing"]) == (True, ["kubeflow"], {})
        assert {run: each["exit_code"] for run, each in seen["by_run"].items()} == {"run": 3}
        assert (seen["runs_kept"], master.call("pods"), master.call("notes")) == (0, None, [])


def test_refused_rights_come_with_their_commands_and_the_api_gives_the_workflow(tmp_path):
    with (
        cluster("exit3", refused=["workflows", "log"]) as url,
        Master(
            {}, namespaces=["a"], kubeconfig=write_kubeconfig(tmp_path, url), reported={"run": recorded("exit3")[0]}
        ) as master,
    ):
        master.call("start")
        master.call("follow", "run")
        master.until("evidence", lambda seen: seen["verified"])
        master.call("close", "run", "failed")
        master.call("stop")
        seen = master.call("evidence")
        assert [(each["step"], each["log"]) for each in seen["problems"]] == [("step", None)]
        assert "-n a create rolebinding kfp-load-workflows" in seen["missing"]["workflows"]["commands"][1]
        assert "pods/log" in seen["missing"]["logs"]["commands"][0]
        assert master.call("notes") == []


def test_a_cluster_without_our_runs_gives_no_evidence(tmp_path):
    with cluster("image") as url, Master({}, kubeconfig=write_kubeconfig(tmp_path, url), reported={}) as master:
        master.call("start")
        master.call("follow", "elsewhere")
        master.until("evidence", lambda seen: seen["runs_kept"] == 2)
        master.call("stop")
        seen = master.call("evidence")
        assert (seen["verified"], seen["problems"], master.call("readings")) == (False, [], {})
        assert "none of this test's runs" in seen["missing"]["pods"]["why"]


def test_without_a_kubeconfig_a_bounded_sample_is_read_from_the_api_quietly():
    runs = [str(number) for number in range(100)]
    reported = dict.fromkeys(runs, recorded("chain")[0])
    with Master({}, reported=reported, kubeconfig=os.devnull, interval=600) as master:
        master.call("start")
        for run in runs:
            master.call("follow", run)
            master.call("close", run, "succeeded")
        master.call("stop")
        seen = master.call("evidence")
        assert 10 <= seen["api_requests"] <= 11 and seen["runs_kept"] == 0
        assert (seen["breakdown"]["step_pods"], seen["missing"], master.call("notes")) == (32, {}, [])
