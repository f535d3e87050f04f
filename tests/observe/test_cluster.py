"""The pod watcher and `wait_for` against a real Kubernetes, with real pods."""

import contextlib
import json
import socket
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pytest
import yaml

from kfp_users.results.pods import PodRecord, peak, summarise_pods, task_spans
from tests.observe.master import Master
from tests.support.waiting import wait_until

pytestmark = pytest.mark.cluster

PODS = {"observe": {"pods": True}}


class Namespace:
    def __init__(self, kubeconfig, image):
        from kubernetes import client, config

        api = config.new_client_from_config(kubeconfig, persist_config=False)
        self.core, self.apps = client.CoreV1Api(api), client.AppsV1Api(api)
        self.name = f"kfp-load-observe-{uuid.uuid4().hex[:8]}"
        self._image = image
        self.core.create_namespace({"metadata": {"name": self.name}})
        wait_until(lambda: self.core.list_namespaced_service_account(self.name).items)

    def spec(self, script, **container):
        main = {"name": "main", "image": self._image, "imagePullPolicy": "Never", "command": ["sh", "-c", script]}
        return {"containers": [main | container], "terminationGracePeriodSeconds": 0}

    def start_pod(self, name, script="true", run="run", **container):
        metadata = {"name": name, "labels": {"pipeline/runid": run}}
        spec = self.spec(script, **container) | {"restartPolicy": "Never"}
        self.core.create_namespaced_pod(self.name, {"metadata": metadata, "spec": spec})

    def wait_until_done(self, name):
        wait_until(lambda: self.core.read_namespaced_pod(name, self.name).status.phase == "Succeeded")


class Cable:
    """A TCP relay to the Kubernetes API that a test can pull out and plug in again."""

    def __init__(self, kubeconfig, folder):
        config = yaml.safe_load(Path(kubeconfig).read_text())
        context = next(each["context"] for each in config["contexts"] if each["name"] == config["current-context"])
        cluster = next(each["cluster"] for each in config["clusters"] if each["name"] == context["cluster"])
        for entry in [cluster, *(each["user"] for each in config["users"])]:
            for key in entry.keys() & {"certificate-authority", "client-certificate", "client-key"}:
                entry[key] = str(Path(kubeconfig).parent / entry[key])
        server = urlsplit(cluster["server"])
        self._target = server.hostname, server.port or 443
        self.listener = socket.create_server(("127.0.0.1", 0))
        cluster.setdefault("tls-server-name", server.hostname)
        cluster["server"] = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))
        self.plugged = True
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def pull(self):
        self.plugged = False
        while self._sockets:
            with self._sockets.pop() as each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                if not self.plugged:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


def records(master, condition):
    """Our run's pods by name, once they meet the condition."""

    def named(pods):
        return {each["name"]: msgspec.convert(each, PodRecord) for each in pods["run"]}

    return named(master.until("pods", lambda pods: condition(named(pods))))


def finished(count):
    return lambda pods: sum(pod.finished is not None for pod in pods.values()) == count


@pytest.fixture
def namespace(kubeconfig, request):
    made = Namespace(kubeconfig, request.config.getoption("--image") or "localhost/python:3.11")
    yield made
    made.core.delete_namespace(made.name)


@pytest.fixture
def cable(kubeconfig, tmp_path):
    made = Cable(kubeconfig, tmp_path)
    yield made
    made.pull()
    made.listener.close()
    made.kubeconfig.unlink()


def test_pods_are_tied_to_their_run_and_timed_as_their_own_clocks_have_it(namespace, kubeconfig):
    with Master(PODS, kubeconfig=kubeconfig) as master:
        master.call("start")
        namespace.start_pod("theirs", run="another")
        for name in ("a", "b", "c"):
            namespace.start_pod(name, "date +%s; sleep 4; date +%s")
        master.call("follow", "run")
        pods = records(master, finished(3))
        assert (list(master.call("pods")), master.call("notes")) == (["run"], [])
    clocks = {name: namespace.core.read_namespaced_pod_log(name, namespace.name).split() for name in pods}
    for name, (start, end) in clocks.items():
        assert pods[name].created <= pods[name].scheduled <= pods[name].started
        assert abs(pods[name].started - int(start)) <= 2
        assert abs(pods[name].finished - int(end)) <= 2
        assert pods[name].seen_running > pods[name].seen_created
    truth = max(sum(start <= moment < end for start, end in clocks.values()) for moment, _ in clocks.values())
    assert abs(peak(task_spans(pods.values())) - truth) <= 1


def test_pods_that_never_start_are_counted_with_their_reasons(namespace, kubeconfig):
    with Master(PODS, namespaces=[namespace.name], kubeconfig=kubeconfig) as master:
        master.call("start")
        master.call("follow", "run")
        namespace.start_pod("no-device", resources={"limits": {"example.com/absent": "1"}})
        namespace.start_pod("no-image", image="localhost/absent:1")
        expected = {"Unschedulable (Insufficient example.com/absent)": 1, "ErrImageNeverPull": 1}
        pods = records(master, lambda pods: summarise_pods(pods.values()).waiting == expected)
        assert summarise_pods(pods.values()).startup_s is None
        master.until("readings", lambda seen: (seen["pods.waiting"][-1], seen["pods.unschedulable"][-1]) == (2, 1))


@pytest.mark.parametrize("expired", [False, True], ids=["disconnected", "expired"])
def test_the_watch_catches_up_after_a_break(namespace, cable, expired):
    with Master(PODS, namespaces=[namespace.name], kubeconfig=str(cable.kubeconfig)) as master:
        master.call("start")
        master.call("follow", "run")
        namespace.start_pod("before", resources={"limits": {"example.com/absent": "1"}})
        records(master, lambda pods: pods["before"].unschedulable)
        cable.pull()
        master.until("notes", lambda notes: "The pod watch was interrupted" in notes[0])
        if expired:
            master.call("expire")
        namespace.core.delete_namespaced_pod("before", namespace.name)
        namespace.start_pod("during")
        namespace.wait_until_done("during")
        cable.plugged = True
        records(master, finished(2))
        time.sleep(1)
        namespace.start_pod("after")
        pods = records(master, finished(3))
    # Only a listing misses the deletion itself, which shows that the server really answered 410.
    assert ("during a break" in pods["before"].waiting) is expired
    assert pods["during"].startup_s == pods["during"].started - pods["during"].created
    assert pods["after"].seen_running is not None


def test_wait_for_holds_the_test_until_both_kinds_are_ready(namespace, kubeconfig):
    wanted = [{"kind": kind, "namespace": namespace.name, "name": "plugin"} for kind in ("DaemonSet", "Deployment")]
    with Master({"wait_for": wanted}, kubeconfig=kubeconfig) as master:
        assert f"DaemonSet {namespace.name}/plugin doesn't exist" in master.call("wait_for")
        # The pods can't start until this ConfigMap exists.
        spec = namespace.spec("sleep 600", envFrom=[{"configMapRef": {"name": "go"}}])
        creators = {"ds": namespace.apps.create_namespaced_daemon_set, "d": namespace.apps.create_namespaced_deployment}
        for app, create in creators.items():
            template = {"metadata": {"labels": {"app": app}}, "spec": spec}
            body = {"selector": {"matchLabels": {"app": app}}, "template": template}
            create(namespace.name, {"metadata": {"name": "plugin"}, "spec": body})
        master.call("begin_waiting")
        held = master.until("waiting", lambda state: sum(": 0 of " in line for line in state["said"]) == 2)
        assert held["outcome"] is None
        namespace.core.create_namespaced_config_map(namespace.name, {"metadata": {"name": "go"}})
        assert master.until("waiting", lambda state: state["outcome"])["outcome"] == "ready"
