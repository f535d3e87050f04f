"""The observers' roles: what is rendered, and what happens when Kubernetes refuses some of them."""

import shlex

import pytest

from kfp_users.cluster import creation, layout
from kfp_users.cluster.read_roles import is_read_role
from kfp_users.kube.client import KubeError
from tests.cluster.support import render, rights
from tests.support.messages import names


def test_the_roles_only_read_and_reach_neither_secrets_nor_kubelets():
    granted = rights(render())
    assert {verb for _, verb, _ in granted} == {"get", "list", "watch"}
    assert not {resource for _, _, resource in granted} & {"secrets", "nodes/proxy", "pods/exec", "*"}
    assert {resource for where, _, resource in granted if not where} == {
        *("nodes", "nodes.metrics.k8s.io", "namespaces", "endpointslices.discovery.k8s.io"),
        *(f"{kind}webhookconfigurations.admissionregistration.k8s.io" for kind in ("mutating", "validating")),
    }
    assert {each for each in granted if each[0] not in ("", "kubeflow")} == {("default", "list", "events")}


def test_only_the_option_grants_reading_the_kubelets():
    assert rights(render("--allow-node-proxy")) - rights(render()) == {("", "get", "nodes/proxy")}


@pytest.mark.parametrize("options", [["--no-cluster"], ["--", "--no-cluster"]])
def test_no_cluster_leaves_the_roles_out_and_reaches_the_master(options):
    objects = render(*options)
    assert not list(filter(is_read_role, objects))
    assert shlex.split(objects[0]["data"]["OPTIONS"]) == ["--no-cluster"]


@pytest.mark.parametrize(
    ("host", "namespace"),
    [
        ("ml-pipeline:8888", "load"),
        ("ml-pipeline.ml:8888", "ml"),
        ("ds-pipeline-a.team.svc.cluster.local:8888", "team"),
        ("istio-ingressgateway.istio-system.svc/pipeline", "kubeflow"),
        ("https://pipelines.example.com", "kubeflow"),
        ("https://pipelines.example", "kubeflow"),
        ("10.0.0.1:8888", "kubeflow"),
    ],
)
def test_components_are_read_only_in_kfps_namespace(host, namespace):
    assert [where for where, _, resource in rights(render("-H", host)) if resource == "pods/proxy"] == [namespace]


def test_multi_user_runs_are_read_in_their_own_namespace():
    granted = rights(render("--multi-user"))
    assert {where for where, _, resource in granted if resource == "workflows.argoproj.io"} == {"load"}


class MockNamespace:
    name = "load"

    def __init__(self, lacks=lambda verb, resource, where: False, fails=lambda body: None):
        self.lacks, self.fails, self.stored, self.said = lacks, fails, {}, []

    def may(self, verb, group, resource, namespace=None, name=""):
        return not self.lacks(verb, f"{resource}.{group}".rstrip("."), self.name if namespace is None else namespace)

    def create(self, body):
        if status := self.fails(body):
            raise KubeError("Refused.", status)
        if is_read_role(body) and any(self.lacks(verb, what, where) for where, verb, what in rights([body])):
            raise KubeError("That grants rights which you don't have.", 403)
        metadata = body["metadata"] | {"uid": "1", "creationTimestamp": ""}
        self.stored[body["kind"], metadata["name"], metadata.get("namespace", "")] = body
        return body | {"metadata": metadata}

    def read(self, kind, name):
        return {"metadata": {"name": name, "uid": "1"}}

    def delete(self, kind, name, namespace=""):
        if self.lacks("delete", f"{kind.lower()}s.{layout.RBAC_GROUP}", namespace):
            raise KubeError("Refused.", 403)
        self.stored.pop((kind, name, namespace), None)

    def start(self):
        return creation.create_all(self, render("--name", "a"), self.said.append)

    def granted(self):
        return rights(self.stored.values())


def test_a_role_is_cut_down_to_the_rights_that_the_user_has():
    cluster = MockNamespace(lambda verb, resource, where: resource == "pods.metrics.k8s.io")
    cluster.start()
    assert rights(render()) - cluster.granted() == {("kubeflow", "list", "pods.metrics.k8s.io")}
    (said,) = cluster.said
    assert names(said, "kubeflow", "pods.metrics.k8s.io", "administrator")


def test_a_role_that_could_not_be_removed_is_not_created():
    cluster = MockNamespace(lambda verb, resource, where: (verb, where) == ("delete", ""))
    test = cluster.start()
    assert {where for where, _, _ in cluster.granted()} == {"kubeflow", "default"}
    assert ["of the nodes" in each for each in cluster.said] == [True, False, False]
    assert (test.remove_read_roles(), cluster.granted()) == ([], set())


def test_the_test_goes_on_where_kfps_namespace_was_guessed_wrongly():
    cluster = MockNamespace(fails=lambda body: 404 if body["metadata"].get("namespace") == "kubeflow" else None)
    cluster.start()
    assert [names(each, "no namespace kubeflow") for each in cluster.said] == [True, True]
    assert ("Job", "kfp-load-a-worker", "load") in cluster.stored


@pytest.mark.parametrize("kind", ["ClusterRoleBinding", "Job"])
def test_a_failed_start_leaves_no_role(kind):
    cluster = MockNamespace(fails=lambda body: 500 if body["kind"] == kind else None)
    with pytest.raises(KubeError, match="Nothing is left"):
        cluster.start()
    assert cluster.stored == {}


def test_another_user_who_stops_the_test_is_told_which_role_is_left():
    cluster = MockNamespace()
    test = cluster.start()
    cluster.lacks = lambda verb, resource, where: not where
    assert test.remove_read_roles() == [
        f"kubectl delete clusterrolebinding,clusterrole kfp-load-a-read-{part}.load --ignore-not-found"
        for part in ("nodes", "webhooks", "api")
    ]


def test_an_edited_annotation_cannot_make_stop_delete_other_roles():
    cluster = MockNamespace()
    test = cluster.start()
    cluster.stored["ClusterRole", "admin", ""] = {}
    test.read_roles = ("/admin",)
    test.remove_read_roles()
    assert ("ClusterRole", "admin", "") in cluster.stored
