"""Statuses that a one-node cluster without a registry can't produce, and an unreliable connection."""

import itertools

import pytest
import yaml

from kfp_users.cluster import commands, deployment, diagnosis, layout, logs, result_transfer, retry
from kfp_users.cluster.monitor import Monitor
from kfp_users.cluster.namespace import Namespace
from kfp_users.errors import InputError
from kfp_users.interrupts import Interrupts
from kfp_users.kube.client import KubeError
from tests.cluster.support import invoke, one, render
from tests.support.loopback import closed_port
from tests.support.messages import names, naming

RUNNING = {"running": {}}
NO_PULL = {"waiting": {"reason": "ErrImagePull", "message": "manifest unknown\n\x1b[31m"}}


def pod(state, uid="pod", **status):
    containers = [
        {"name": "istio-proxy", "image": "proxy", "state": RUNNING},
        {"name": layout.CONTAINER, "image": "example/kfp-load:1", "state": state},
    ]
    return {
        "metadata": {"uid": uid, "labels": layout.labels("test", "worker")},
        "spec": {"containers": [{"image": "example/kfp-load:1"}]},
        "status": {"containerStatuses": containers, **status},
    }


def test_a_missing_image_is_fatal_and_reported_once_as_plain_text():
    (found,) = diagnosis.startup_problems([], [pod(NO_PULL), pod(NO_PULL)], [])
    assert found.fatal
    assert "example/kfp-load:1 was not found" in found.text
    assert found.text.isprintable()


def test_a_failed_pull_is_retried_when_another_pod_has_the_image():
    assert [each.fatal for each in diagnosis.startup_problems([], [pod(NO_PULL), pod(RUNNING)], [])] == [False]


def test_an_image_that_runs_as_root_gets_its_fix():
    waiting = {
        "reason": "CreateContainerConfigError",
        "message": "container has runAsNonRoot and image will run as root",
    }
    (found,) = diagnosis.startup_problems([], [pod({"waiting": waiting})], [])
    assert found.fatal and "--run-as-user" in found.text


def test_an_autoscaler_gets_time_to_add_a_node():
    message = "0/3 nodes are available: 3 Insufficient cpu. preemption: no"
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    (found,) = diagnosis.startup_problems([], [pod({}, conditions=[condition])], [])
    assert not found.fatal
    assert "3 Insufficient cpu. Check" in found.text


def test_events_count_only_for_our_pods_that_still_wait():
    def event(uid):
        return {"involvedObject": {"uid": uid}, "reason": "FailedMount", "message": f'secret "{uid}" not found'}

    found = diagnosis.startup_problems(
        [], [pod({}, "waits"), pod(RUNNING, "runs")], [*map(event, ["waits", "runs", "theirs"])]
    )
    assert ['secret "waits" not found' in each.text for each in found] == [True]


def test_an_image_without_kfp_load_is_named():
    message = "python: Error while finding module specification for 'kfp_users.cluster.pod' (ModuleNotFoundError)"
    (found,) = diagnosis.startup_problems([], [pod({"terminated": {"exitCode": 1, "message": message}})], [])
    assert found.fatal
    assert "can't run kfp-load" in found.text


def test_a_pod_has_ended_when_our_container_has():
    killed = pod({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, phase="Running")
    assert diagnosis.has_ended(killed)
    assert names(diagnosis.how_it_ended(killed), "--worker-memory")
    killed["metadata"]["labels"] = layout.labels("test", "cleanup")
    assert diagnosis.how_it_ended(killed).endswith("--master-memory")


class DeadNode(Namespace):
    """A cluster that holds one test, whose master's node is unreachable. The cleanup pod succeeds elsewhere."""

    def __init__(self, evicted):
        self.name, self.options, self.cleaned = "load", [], False
        self.objects = render()
        for each in self.objects:
            each["metadata"] |= {"uid": each["metadata"]["name"], "creationTimestamp": "2026-01-01T00:00:00Z"}
        self.test_id = self.objects[0]["data"]["TEST_ID"] = "261225-0000-abcd"
        conditions = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]
        master = self._add_pod(one(self.objects, "Job", "master"), pod(RUNNING, conditions=conditions))
        master["metadata"] |= {"deletionTimestamp": "2026-01-01T00:06:00Z"} if evicted else {}

    def _add_pod(self, job, made):
        labels = job["metadata"]["labels"] | {layout.JOB_UID_LABEL: job["metadata"]["uid"]}
        self.objects.append(made | {"kind": "Pod", "metadata": job["metadata"] | {"labels": labels}})
        return self.objects[-1]

    def create(self, body):
        self.cleaned = True
        body["metadata"] |= {"name": "cleanup", "uid": "cleanup"}
        self._add_pod(body, pod({"terminated": {"exitCode": 0}}))
        return body

    def find(self, kind, labels="", fields="", namespace=""):
        wanted = {tuple(pair.split("=")) for pair in labels.split(",") if pair}
        return [each for each in self.objects if each["kind"] == kind and wanted <= each["metadata"]["labels"].items()]

    def delete(self, kind, name, namespace=""):
        self.objects = [each for each in self.objects if each["metadata"]["name"] != name]

    def log(self, pod, **options):
        assert pod == "cleanup", "a dead node's logs only time out"
        return []

    read = annotate = lambda *_: None


@pytest.mark.parametrize(("evicted", "force", "state"), [(False, True, "node is unreachable"), (True, False, "lost")])
def test_a_test_whose_masters_node_died_is_shown_cleaned_and_removed(monkeypatch, tmp_path, evicted, force, state):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    namespace, said = DeadNode(evicted), []
    assert commands.status(namespace, namespace.test_id, said.append) == 0
    assert state in said[1]
    assert commands.stop(namespace, namespace.test_id, tmp_path, force, said.append) == 0
    assert (namespace.cleaned, namespace.objects) == (True, [])


def test_results_that_a_master_stores_while_it_is_removed_are_removed_too(monkeypatch, tmp_path):
    namespace = DeadNode(evicted=True)
    late = result_transfer.id_config_map(namespace.objects[0]["data"]["INSTANCE"], "key", namespace.test_id)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(Monitor, "_await_removal", lambda _: namespace.objects.append(late))
    commands.stop(namespace, namespace.test_id, tmp_path, False, print)
    assert namespace.objects == []


@pytest.mark.parametrize("reads_before", range(5))
def test_a_stop_says_why_results_wait_in_the_pod_whenever_the_master_writes_it(monkeypatch, reads_before):
    namespace, said, reads = DeadNode(evicted=False), [], itertools.count()
    namespace.objects[-1]["status"]["conditions"] = []

    def log(_, timestamps="", **__):
        lines = ["Too large.", layout.RESULTS_IN_POD] if next(reads) >= reads_before else []
        return [f"time {line}" if timestamps else line for line in lines]

    namespace.log = log
    monkeypatch.setattr("kfp_users.cluster.monitor._POLL_S", 0)
    monitor = Monitor(deployment.find(namespace, namespace.test_id), said.append, Interrupts(listen=False), False)
    monitor.stop()
    monitor.follow()
    assert said.count("Too large.") == 1


def test_overlapping_reads_of_a_log_show_each_line_once():
    class Replies:
        reads = iter([["1 a", "2 same"], [], ["2 same", "3 same", "4 \x1b[2Jplain", "5 "]])

        def log(self, *_, **__):
            return next(self.reads)

    shown = []
    log = logs.LogPrinter(Replies(), shown.append)
    for _ in range(3):
        log.show_new("pod")
    assert shown == ["a", "same", "same", "plain", ""]


def test_an_outage_is_retried_but_a_refusal_is_not(monkeypatch):
    monkeypatch.setattr(retry, "INTERVAL_S", 0)
    errors, said = [KubeError("Refused.", 403), KubeError("Busy.", 503), KubeError("Silent.")], []

    def step():
        raise errors.pop()

    with pytest.raises(KubeError, match="Refused"):
        retry.with_retries(step, said.append, lambda: False)
    assert len(said) == 1 and names(said[0], "Silent", "5m")


@pytest.fixture
def unreachable(tmp_path):
    """A kubeconfig for a port of ours on which nothing listens."""
    with closed_port() as port:
        config = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "namespace": "team"}}],
            "clusters": [{"name": "lab", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        yield str(tmp_path / "config")


def test_the_context_gives_the_namespace_and_is_named_in_advice(unreachable):
    assert Namespace(unreachable, None, None).options == [
        "-n",
        "team",
        "--kubeconfig",
        unreachable,
        "--context",
        "lab",
    ]


def test_a_cluster_that_does_not_answer_is_named(unreachable):
    with pytest.raises(KubeError, match=naming("Kubernetes", "http://127.0.0.1", "answer")):
        invoke("status", "--kubeconfig", unreachable)


@pytest.mark.parametrize("options", [["--context", "absent"], ["--context", ""], ["--kubeconfig", ""], ["-n", ""]])
def test_a_wrong_or_empty_name_never_falls_back_to_the_current_one(unreachable, options):
    with pytest.raises(InputError):
        invoke("status", "--kubeconfig", unreachable, *options)


@pytest.mark.parametrize("content", [None, "", "- a", "token: hunter2: [", "\0\1"])
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, content):
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(InputError, match="can't be used") as raised:
        invoke("status", "--kubeconfig", tmp_path / "config")
    assert "hunter2" not in str(raised.value)
