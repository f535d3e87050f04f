"""The reader against a real Kubernetes, with small Deployments that are named as KFP's are."""

import uuid
from datetime import UTC, datetime

import pytest

from kfp_users.installation.health import current_faults
from kfp_users.installation.reader import Reader
from kfp_users.installation.snapshot import describe
from kfp_users.kube.client import Kube
from kfp_users.kube.cluster import KfpServer
from tests.support.fake_kube import deployment, env, no_metrics
from tests.support.waiting import wait_until

pytestmark = pytest.mark.cluster


def test_a_real_clusters_settings_and_faults(kubeconfig, request):
    from kubernetes import client, config

    image = request.config.getoption("--image") or pytest.skip("no image named: pass --image")
    api = config.new_client_from_config(kubeconfig, persist_config=False)
    core, apps, name = client.CoreV1Api(api), client.AppsV1Api(api), f"kfp-load-inspect-{uuid.uuid4().hex[:8]}"
    core.create_namespace({"metadata": {"name": name}})
    request.addfinalizer(lambda: core.delete_namespace(name))

    def deploy(workload, script, **more):
        body = deployment(workload, image, name, command=["sh", "-c", script], imagePullPolicy="Never", **more)
        body["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0
        apps.create_namespaced_deployment(name, body)

    def serve(service, **spec):
        body = {"metadata": {"name": service}, "spec": {"ports": [{"port": 8888}]} | spec}
        return core.create_namespaced_service(name, body).spec.cluster_ip

    core.create_namespaced_config_map(name, {"metadata": {"name": "limits"}, "data": {"qps": "33"}})
    core.create_namespaced_resource_quota(name, {"metadata": {"name": "q"}, "spec": {"hard": {"pods": "9"}}})
    deploy("ml-pipeline", "sleep 600", env=env(CLIENTQPS={"configMapKeyRef": {"name": "limits", "key": "qps"}}))
    deploy("ml-pipeline-persistenceagent", "true", replicas=0)
    deploy("workflow-controller", "exit 3")
    serve("mysql")
    server = KfpServer(host=serve("ml-pipeline", selector={"app": "ml-pipeline"}), scrape=no_metrics)
    reader = Reader(Kube(kubeconfig, None), server)

    def faults():
        found = current_faults(reader.read([name]), datetime.now(UTC))
        return {each.role: "code 3" in each.message or each.reason for each in found if each.role != "node"}

    expected = {"persistence-agent": "ScaledToZero", "workflow-controller": True, "database": "NoEndpoints"}
    wait_until(lambda: faults() == expected, "the three faults", 120)
    installation = describe(reader.read([name]))
    assert reader.location.proof == "the host is its Service ml-pipeline"
    assert installation.setting("api-server", "CLIENTQPS").value == "33"
    assert [pod.ready for pod in installation.workload("api-server").pods] == [True]
    assert [(each.hard, each.used) for each in installation.quotas] == [({"pods": "9"}, {"pods": "2"})]
    assert installation.node_count == len(installation.nodes) > 0
    assert reader.gaps(confirmed=True) == []
