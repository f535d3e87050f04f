import json

import pytest

from kfp_users.errors import ServerError
from kfp_users.kube.client import KubeError
from kfp_users.provision import workloads
from kfp_users.scenario.model import Workload

PLUGIN = Workload("DaemonSet", "kube-system", "plugin")


def daemon_set(wanted=2, updated=2, available=2, observed=1):
    status = {"desiredNumberScheduled": wanted, "updatedNumberScheduled": updated, "numberAvailable": available}
    return json.dumps({"metadata": {"generation": 1}, "status": status | {"observedGeneration": observed}}).encode()


def deployment(wanted=2, total=2, updated=2, available=2):
    status = {"replicas": total, "updatedReplicas": updated, "availableReplicas": available}
    return json.dumps({"metadata": {}, "spec": {"replicas": wanted}, "status": status}).encode()


@pytest.mark.parametrize(
    ("kind", "body", "missing"),
    [
        ("DaemonSet", daemon_set(), None),
        ("DaemonSet", daemon_set(available=1), "1 of 2 pods ready"),
        ("DaemonSet", daemon_set(updated=0), "0 of 2 pods ready"),
        ("DaemonSet", daemon_set(0, 0, 0), "no node matches it"),
        ("DaemonSet", daemon_set(observed=0), "its controller hasn't seen the latest change"),
        ("Deployment", deployment(), None),
        ("Deployment", deployment(total=3), "1 old pod left"),
        ("Deployment", deployment(0, 0, 0, 0), "it is scaled to 0"),
    ],
)
def test_ready_means_rolled_out_and_available(kind, body, missing):
    assert workloads.not_ready(kind, body) == missing


class Answers:
    host = "https://cluster"

    def __init__(self, *answers):
        self.left = list(answers)

    def get(self, path):
        assert path == "/apis/apps/v1/namespaces/kube-system/daemonsets/plugin"
        if isinstance(answer := self.left.pop(0), Exception):
            raise answer
        return answer


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(workloads.gevent, "sleep", lambda seconds: None)


def test_each_change_is_printed_once_and_a_timeout_is_retried():
    said = []
    kube = Answers(*[daemon_set(available=0)] * 3, KubeError("timed out"), daemon_set())
    workloads.wait_for(kube, [PLUGIN], lambda: False, said.append)
    assert said == [f"Waiting for DaemonSet kube-system/plugin: {why}" for why in ("0 of 2 pods ready", "timed out")]
    assert not kube.left


def test_stopping_the_test_ends_the_wait():
    kube = Answers(daemon_set(available=0), daemon_set(available=0))
    workloads.wait_for(kube, [PLUGIN], lambda: len(kube.left) == 1, print)
    assert len(kube.left) == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (KubeError("no", 404), "DaemonSet kube-system/plugin doesn't exist"),
        (KubeError("no", 403), "needs `get` on daemonsets in kube-system"),
        (KubeError("can't be reached"), "can't be reached. Check --kubeconfig"),
        (b"<html>", "doesn't answer as Kubernetes does"),
        (daemon_set(available=1), "still not ready after 0 s: DaemonSet kube-system/plugin: 1 of 2 pods ready"),
    ],
)
def test_a_permanent_problem_ends_the_test(answer, message):
    with pytest.raises(ServerError, match=message):
        workloads.wait_for(Answers(answer), [PLUGIN], lambda: False, print, timeout=0)
