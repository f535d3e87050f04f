"""The roles and the warnings that follow from what is found of an installation."""

import pytest
import yaml

from kfp_users.cluster import pod
from kfp_users.kube.client import Kube
from tests.cluster.support import HOST, invoke, rights
from tests.support.fake_kube import MockKube, deployment, env, from_map, thing
from tests.support.pods import write_kubeconfig

APPLICATION = "DataSciencePipelinesApplication"
OPENSHIFT_HOST = "https://ds-pipeline-a.project.svc:8888"


def with_helm_argo(namespace="workflows"):
    return [
        deployment("ml-pipeline", envFrom=[{"configMapRef": {"name": "pipeline-api-server-config-dc9"}}]),
        deployment("notebooks", env=env(A=from_map("not-kfps", "a"))),
        deployment("argo-workflow-controller", namespace=namespace, args=["--configmap", "argo-settings"]),
    ]


def openshift_ai(project):
    ours = {"podSelector": {"matchLabels": {"app": "minio-a", "component": "data-science-pipelines"}}}
    workbenches = {"podSelector": {"matchLabels": {"opendatahub.io/workbenches": "true"}}}
    rules = [{"ports": [{"port": 8443}]}, {"ports": [{"port": 8888}], "from": [ours, workbenches]}]
    policy = {"podSelector": {"matchLabels": {"app": "ds-pipeline-a"}}, "policyTypes": ["Ingress"], "ingress": rules}
    controller = "ds-pipeline-workflow-controller-a"
    server, owner = deployment("ds-pipeline-a", namespace=project), thing(APPLICATION, "a", project)
    server["metadata"]["ownerReferences"] = [{"kind": APPLICATION, "name": "a", "controller": True}]
    return [
        server,
        owner,
        deployment(controller, namespace=project, args=["--configmap", controller, "--namespaced"]),
        thing("Service", "ds-pipeline-a", project, spec={"selector": {"app": "ds-pipeline-a"}}),
        thing("NetworkPolicy", "ds-pipelines-a", project, spec=policy),
    ]


@pytest.fixture
def render(tmp_path):
    def against(kube, *options, host=HOST, namespace="load", scenario="smoke"):
        with kube.served() as url:
            where = ["-n", namespace, "--kubeconfig", write_kubeconfig(tmp_path, url)]
            done = invoke("render", scenario, "-H", host, "--image", "i", *where, *options)
        return list(yaml.safe_load_all(done.stdout)), done.stderr

    return against


def config_maps(objects):
    return {
        role["metadata"]["namespace"]: rule.get("resourceNames", "any")
        for role in objects
        for rule in role.get("rules", ())
        if (rule["resources"], rule["verbs"]) == (["configmaps"], ["get"])
    }


def test_argo_is_read_in_its_own_namespace_and_only_the_components_config_maps_are(render):
    objects, said = render(MockKube(with_helm_argo()), "--multi-user")
    assert config_maps(objects) == {"kubeflow": ["pipeline-api-server-config-dc9"], "workflows": ["argo-settings"]}
    assert {resource for where, _, resource in rights(objects) if where == "workflows"} == {
        *("deployments.apps", "replicasets.apps", "configmaps", "events"),
        *("pods", "pods/log", "pods/proxy", "pods.metrics.k8s.io"),
    }
    assert (objects[0]["data"]["COMPONENT_NAMESPACES"], said) == ("kubeflow,workflows", "")


def test_components_without_config_maps_get_none_and_not_all(render):
    assert config_maps(render(MockKube([deployment("ml-pipeline")]))[0]) == {}


def test_runs_are_read_where_kfp_is_found_behind_a_gateway(render):
    objects, _ = render(MockKube([deployment("ml-pipeline", namespace="ml")]), host="https://kfp.example.com")
    assert {where for where, _, _ in rights(objects)} == {"", "default", "ml"}


@pytest.mark.parametrize(
    "kube",
    [MockKube(with_helm_argo(), allow=lambda *_: False), MockKube([deployment("ml-pipeline", namespace="other")])],
    ids=["no rights", "another KFP"],
)
def test_where_the_hosts_kfp_is_not_found_the_roles_are_the_stock_ones(render, kube):
    objects, said = render(kube)
    assert config_maps(objects) == {"kubeflow": ["pipeline-install-config", "workflow-controller-configmap"]}
    assert said


def test_on_openshift_ai_only_the_hosts_project_is_read(render):
    kube = MockKube(openshift_ai("other") + openshift_ai("project"))
    objects, _ = render(kube, host=OPENSHIFT_HOST, namespace="project")
    assert config_maps(objects) == {"project": ["ds-pipeline-workflow-controller-a"]}
    assert {where for where, _, _ in rights(objects)} == {"", "default", "project"}
    rules = [rule for role in objects for rule in role.get("rules", ())]
    assert [rule["resourceNames"] for rule in rules if rule["resources"] == [f"{APPLICATION.lower()}s"]] == [["a"]]


def test_the_label_that_a_network_policy_asks_for_is_named_and_ends_the_warning(render):
    kube, where = MockKube(openshift_ai("project")), {"host": OPENSHIFT_HOST, "namespace": "project"}
    option = render(kube, **where)[1].rpartition("Add ")[2].rstrip(".\n").split()
    assert option == ["--pod-label", "opendatahub.io/workbenches=true"]
    assert render(kube, *option, **where)[1] == ""
    elsewhere = render(kube, *option, host=OPENSHIFT_HOST)[1]
    assert "ds-pipelines-a" in elsewhere and "--pod-label" not in elsewhere


@pytest.mark.parametrize(("namespace", "warned"), [("kubeflow", True), ("load", False)])
def test_a_quota_that_the_pods_would_share_with_the_runs_is_named(render, namespace, warned):
    kube = MockKube([*with_helm_argo(), thing("ResourceQuota", "ten-pods", namespace, spec={"hard": {"pods": "10"}})])
    assert ("ten-pods" in render(kube, namespace=namespace)[1]) == warned


@pytest.mark.parametrize(
    ("scenario", "store", "held", "expected"),
    [
        ("smoke", [], True, {"get artifacts", "list artifacts"}),
        ("steps", [], True, {"get artifacts", "list artifacts", "create artifacts", "update runs"}),
        ("steps", [], False, set()),
        ("steps", [deployment("metadata-grpc-deployment")], True, set()),
    ],
)
def test_the_task_apis_rights_are_granted_only_where_they_exist(render, monkeypatch, scenario, store, held, expected):
    monkeypatch.setattr(Kube, "may", lambda *_, **__: held)
    objects, _ = render(MockKube([deployment("ml-pipeline"), *store]), "--multi-user", scenario=scenario)
    rules = [rule for role in objects for rule in role.get("rules", ())]
    granted = {f"{verb} {resource}" for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}
    assert {each for each in granted if "artifacts" in each or "update" in each} == expected


def test_the_clusters_own_ca_is_trusted_only_for_a_services_name(tmp_path):
    assert pod.service_ca(OPENSHIFT_HOST, tmp_path) == ""
    (tmp_path / "service-ca.crt").touch()
    assert pod.service_ca(OPENSHIFT_HOST, tmp_path) == str(tmp_path / "service-ca.crt")
    assert pod.service_ca("https://ds-pipeline-a.apps.example.com", tmp_path) == ""
