import json
import os
import urllib.error
import urllib.request

import pytest

from tests.observe.master import Master
from tests.observe.test_prometheus import vector
from tests.support.loopback import web_server
from tests.support.messages import names
from tests.support.pods import pod, write_kubeconfig
from tests.support.sim import Sim

pytestmark = pytest.mark.slow

PODS = {"observe": {"pods": True}}
WAIT = {"wait_for": [{"kind": "Deployment", "namespace": "a", "name": "b"}]}


class Cluster:
    """Allows only the given collections, and has one pod in each."""

    def __init__(self, *allowed):
        self.allowed = allowed

    def __call__(self, path, query, headers):
        assert headers["Authorization"] == "Bearer secret-token"
        if path.removeprefix("/api/v1/") not in self.allowed:
            return 403, {"message": f"{path} is forbidden"}
        if "watch" not in query:
            return 200, {"metadata": {"resourceVersion": "1"}, "items": []}
        if query["resourceVersion"] != "1":
            return 200, b""
        pulled = {"involvedObject": {"uid": "uid-a"}, "message": 'Successfully pulled image "a" in 2s'}
        item = pulled | {"metadata": {"resourceVersion": "2"}} if "events" in path else pod(version=2)
        return 200, json.dumps({"type": "ADDED", "object": item}).encode() + b"\n"


def test_the_api_server_is_sampled_and_an_outage_leaves_a_gap_not_zeros():
    with (
        Sim(memory_bytes=5_000_000, cpu_cores=4) as sim,
        Master({"observe": {"apiserver": True}}, metrics=f"{sim.url}/metrics") as master,
    ):
        master.call("start")
        master.until("readings", lambda readings: "apiserver.cpu" in readings)
        assert master.call("notes") == []
        sim.set(faults=[{"kind": "status", "status": 503, "routes": ["metrics"]}])
        (note,) = master.until("notes", bool)
        assert "has gaps" in note
        assert "503" in note
        readings = master.call("readings")
        assert (set(readings["apiserver.memory"]), set(readings["apiserver.cores"])) == ({5e6}, {4})
        assert not master.call("imported_kubernetes")


def test_each_observer_that_lacks_access_says_so_at_once_and_the_others_go_on(capfd):
    def answer(path, query, headers):
        return (200, b"<html>") if path == "/metrics" else (200, vector(*["7"] * int(query["query"])))

    observe = {"pods": True, "apiserver": True, "queries": {"one": "1", "none": "0"}}
    with web_server(answer) as url, Master({"observe": observe}, metrics=f"{url}/metrics", prometheus=url) as master:
        master.call("start")
        notes = master.until("notes", lambda notes: len(notes) == 3)
        about = [("Pods", os.devnull), ("/metrics", "process metrics"), ("query none", "no series")]
        assert [sum(names(note, *each) for note in notes) for each in about] == [1, 1, 1]
        assert {name: set(values) for name, values in master.until("readings", bool).items()} == {"one": {7}}
        assert master.call("pods") is None
        master.until("readings", lambda readings: len(readings["one"]) > 15)
    logged = capfd.readouterr().err
    assert [logged.count(words) for words in ("Pods are", "none fails", "query one")] == [1, 1, 0]


def test_a_simulated_test_never_touches_the_usual_cluster(tmp_path):
    asked = []
    with web_server(lambda *request: asked.append(request)) as url:
        env = os.environ | {"KUBECONFIG": write_kubeconfig(tmp_path, url)}
        with Master(PODS | WAIT, simulated=True, env=env) as master:
            assert names(master.call("wait_for"), "simulator")
            master.call("start")
            master.call("stop")
            assert all("simulator" in note for note in master.call("notes"))
            assert not master.call("imported_kubernetes")
    assert asked == []


def test_a_single_user_servers_pods_are_looked_for_where_access_allows(tmp_path):
    cluster = Cluster("namespaces/mine/pods", "namespaces/mine/events")
    with web_server(cluster) as url, Master(PODS, kubeconfig=write_kubeconfig(tmp_path, url)) as master:
        master.call("start")
        master.call("follow", "run")
        master.until("pods", lambda pods: pods["run"][0]["pull_s"] == 2)
        master.until("readings", lambda readings: readings["pods.waiting"][-1] == 1)
        master.call("stop")
        assert master.call("notes") == []


def test_refusals_are_named_and_seeing_no_pod_is_not_zero_pods(tmp_path):
    cluster = Cluster("namespaces/a/pods")
    with (
        web_server(cluster) as url,
        Master(PODS, namespaces=["a", "b"], kubeconfig=write_kubeconfig(tmp_path, url)) as master,
    ):
        master.call("start")
        master.call("follow", "elsewhere")
        master.until("notes", lambda notes: len(notes) == 2)
        master.call("stop")
        about = [("Pods", "namespace b"), ("`list`", "`watch`", "events"), ("none", "namespace a")]
        assert all(any(names(note, *each) for note in master.call("notes")) for each in about)
        assert (master.call("pods"), master.call("readings")) == (None, {})


def test_the_masters_own_metrics_are_served_before_there_is_a_result():
    with Master({}) as master:
        url = f"http://127.0.0.1:{master.call('serve_metrics')}"
        with urllib.request.urlopen(f"{url}/metrics") as reply:
            assert (reply.headers.get_content_type(), reply.read()) == ("text/plain", b"")
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(url)
