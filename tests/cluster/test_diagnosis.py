"""Statuses that a one-node cluster without a registry can't produce, and a connection that comes and goes."""

import socket

import pytest
import yaml

from kfp_users.cluster import diagnosis, layout, watching
from kfp_users.cluster.kube import ClusterError, Kube
from kfp_users.errors import InputError
from tests.cluster.support import invoke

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


def test_a_missing_image_is_final_and_said_once_as_plain_text():
    (found,) = diagnosis.obstacles([], [pod(NO_PULL), pod(NO_PULL)], [])
    assert found.final
    assert "example/kfp-load:1 was not found" in found.text
    assert found.text.isprintable()


def test_a_failed_pull_is_waited_out_when_another_pod_has_the_image():
    assert [each.final for each in diagnosis.obstacles([], [pod(NO_PULL), pod(RUNNING)], [])] == [False]


def test_an_autoscaler_gets_time_to_add_a_node():
    condition = {"reason": "Unschedulable", "message": "0/3 nodes are available: 3 Insufficient cpu. preemption: no"}
    (found,) = diagnosis.obstacles([], [pod({}, conditions=[condition])], [])
    assert not found.final
    assert "3 Insufficient cpu. Check" in found.text


def test_events_count_only_for_our_pods_that_still_wait():
    def event(uid):
        return {"involvedObject": {"uid": uid}, "reason": "FailedMount", "message": f'secret "{uid}" not found'}

    found = diagnosis.obstacles(
        [], [pod({}, "waits"), pod(RUNNING, "runs")], [*map(event, ["waits", "runs", "theirs"])]
    )
    assert ['secret "waits" not found' in each.text for each in found] == [True]


def test_an_image_without_kfp_load_is_named():
    message = "python: Error while finding module specification for 'kfp_users.cluster.pod' (ModuleNotFoundError)"
    (found,) = diagnosis.obstacles([], [pod({"terminated": {"exitCode": 1, "message": message}})], [])
    assert found.final
    assert "can't run kfp-load" in found.text


def test_a_pod_has_ended_when_our_container_has():
    killed = pod({"terminated": {"exitCode": 137, "reason": "OOMKilled"}}, phase="Running")
    assert diagnosis.has_ended(killed)
    assert diagnosis.how_it_ended(killed) == "ran out of memory. Raise --worker-memory"


def test_overlapping_reads_of_a_log_show_each_line_once():
    class Replies:
        reads = iter([["1 a", "2 same"], [], ["2 same", "3 same", "4 \x1b[2Jplain", "5 "]])

        def log(self, *_, **__):
            return next(self.reads)

    shown = []
    log = watching.Log(Replies(), shown.append)
    for _ in range(3):
        log.show_new("pod")
    assert shown == ["a", "same", "same", "plain", ""]


def test_an_outage_is_waited_out_but_a_refusal_is_not(monkeypatch):
    monkeypatch.setattr(watching, "POLL_S", 0)
    errors, said = [ClusterError("Refused.", 403), ClusterError("Busy.", 503), ClusterError("Silent.")], []

    def step():
        raise errors.pop()

    with pytest.raises(ClusterError, match="Refused"):
        watching.patiently(step, said.append, lambda: False)
    assert said == ["Silent. Trying again for 5m."]


@pytest.fixture
def unreachable(tmp_path):
    """A kubeconfig for a port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        config = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "namespace": "team"}}],
            "clusters": [{"name": "lab", "cluster": {"server": f"http://127.0.0.1:{held.getsockname()[1]}"}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        yield str(tmp_path / "config")


def test_the_context_gives_the_namespace_and_is_named_in_advice(unreachable):
    assert Kube.connect(unreachable, None, None).options == [
        "-n",
        "team",
        "--kubeconfig",
        unreachable,
        "--context",
        "lab",
    ]


def test_a_cluster_that_does_not_answer_is_named(unreachable):
    with pytest.raises(ClusterError, match=r"Kubernetes at http://127\.0\.0\.1:\d+ doesn't answer"):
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
