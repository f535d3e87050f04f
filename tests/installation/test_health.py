from datetime import timedelta

import pytest

from kfp_users.installation.health import FaultHistory, current_faults, recent_restarts
from tests.support.fake_kube import NOW, MockKube, deployment, env, recorded, thing
from tests.support.messages import names

AGENT = "ml-pipeline-persistenceagent"
KILLED = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2029-12-31T23:55:00Z"}}


@pytest.fixture
def kube():
    return MockKube(recorded())


def brief(faults):
    return [(each.role, each.object, each.state, each.reason) for each in faults]


def faults_of(kube):
    return current_faults(kube.reader().read([]), NOW)


def container_of(kube, app):
    return kube.find("Pod", app)["status"]["containerStatuses"][0]


def make_unready(kube, app, state, ready_replicas=0):
    kube.find("Deployment", app)["status"]["readyReplicas"] = ready_replicas
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": "2029-12-31T23:59:50Z"}
    kube.find("Pod", app)["status"]["conditions"] = [condition]
    container_of(kube, app)["state"] = state


def test_a_healthy_installation_has_no_fault(kube):
    assert faults_of(kube) == []


def test_a_role_that_is_scaled_to_zero_is_down_but_a_spare_copy_is_not(kube):
    kube.objects += [deployment("cache-server", replicas=0), deployment("old", "a/kfp-api-server:2", replicas=0)]
    kube.find("Deployment", AGENT)["spec"]["replicas"] = 0
    assert brief(faults_of(kube)) == [("persistence-agent", f"deployment/{AGENT}", "down", "ScaledToZero")]


def test_a_crash_loop_has_kubernetes_message_and_not_the_log(kube):
    make_unready(kube, AGENT, {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s"}})
    container_of(kube, AGENT)["lastState"] = {"terminated": KILLED["terminated"] | {"message": "password=hunter2"}}
    [fault] = faults_of(kube)
    assert (fault.state, fault.reason) == ("down", "CrashLoopBackOff")
    assert names(fault.message, 137, "OOMKilled", "back-off 5m0s")


def test_a_rolling_update_is_no_fault_until_it_is_stuck(kube):
    kube.find("Deployment", "ml-pipeline")["spec"]["replicas"] = 4
    make_unready(kube, "ml-pipeline", {"waiting": {"reason": "ContainerCreating"}}, ready_replicas=3)
    assert faults_of(kube) == []
    [later] = current_faults(kube.reader().read([]), NOW + timedelta(minutes=5))
    assert (later.state, later.message) == ("degraded", "3 of 4 replicas ready")


def test_a_backend_without_endpoints_is_down_unless_it_is_an_external_name(kube):
    kube.find("EndpointSlice", "mysql")["endpoints"] = [{"conditions": {"ready": False}}]
    kube.find("EndpointSlice", "seaweedfs")["endpoints"] = None
    kube.objects.remove(kube.find("EndpointSlice", "metadata-grpc-service"))
    assert brief(faults_of(kube)) == [
        ("database", "service/mysql", "down", "NoEndpoints"),
        ("object-store", "service/seaweedfs", "down", "NoEndpoints"),
        ("metadata-store", "service/metadata-grpc-service", "down", "NoEndpoints"),
    ]
    kube.find("Service", "mysql")["spec"] = {"type": "ExternalName"}
    assert "database" not in [each.role for each in faults_of(kube)]


@pytest.mark.parametrize(("host", "count"), [("mysql.kubeflow.svc.cluster.local", 2), ("db.example.com", 0)])
def test_a_database_that_the_api_server_does_not_use_is_no_fault(host, count):
    objects = [deployment("ml-pipeline", env=env(DBCONFIG_HOST="mysql", DBCONFIG_MYSQLCONFIG_HOST=host))]
    objects += [deployment("mysql", replicas=0), thing("Service", "mysql", spec={"selector": {"app": "mysql"}})]
    faults = faults_of(MockKube(objects, lambda namespace, resource: bool(namespace)))
    assert [each.role for each in faults] == ["database"] * count


def test_a_missing_controller_is_a_fault_only_if_the_whole_cluster_was_listed(kube):
    kube.objects.remove(kube.find("Deployment", "workflow-controller"))
    kube.objects.remove(kube.find("Deployment", "ml-pipeline-scheduledworkflow"))
    assert brief(faults_of(kube)) == [("workflow-controller", "deployment/workflow-controller", "down", "NotInstalled")]
    assert faults_of(MockKube(kube.objects, lambda namespace, resource: namespace == "kubeflow")) == []
    assert faults_of(MockKube([*kube.objects, deployment("tekton-pipelines-controller", namespace="tekton")])) == []


def test_nodes(kube):
    def node(name, kind, status, **spec):
        return thing("Node", name, spec=spec, status={"conditions": [{"type": kind, "status": status}]})

    kube.objects += [node("a", "Ready", "True", unschedulable=True), node("b", "DiskPressure", "True")]
    kube.objects += [node("c", "Ready", "Unknown")]
    assert [each[1:] for each in brief(faults_of(kube))] == [
        ("node/c", "down", "NotReady"),
        ("node/a", "degraded", "Cordoned"),
        ("node/b", "degraded", "DiskPressure"),
    ]


def test_only_restarts_during_the_test_are_its_faults(kube):
    container_of(kube, AGENT).update(restartCount=3, lastState=KILLED)
    reader, history = kube.reader(), FaultHistory()
    for at, count in ((0, 3), (10, 3), (20, 4), (30, 4)):
        container_of(kube, AGENT)["restartCount"] = count
        history.add(reader.read([]), at, NOW)
    [fault] = history.faults
    assert (fault.state, fault.reason, fault.start, fault.end) == ("restarted", "OOMKilled", 20, 20)
    assert names(fault.message, 137, "1 restart")
    [recent] = recent_restarts(reader.read([]), NOW, timedelta(hours=1))
    assert recent.message.endswith("5m ago (4 restarts in all)")
    assert recent_restarts(reader.read([]), NOW, timedelta(minutes=1)) == []


def test_each_outage_is_one_fault_with_its_times(kube):
    reader, history = kube.reader(), FaultHistory()
    for step, replicas in enumerate((1, 0, 0, 0, 1, 0)):
        kube.find("Deployment", AGENT)["spec"]["replicas"] = replicas
        history.add(reader.read([]), step * 10, NOW)
    assert [(each.start, each.end) for each in history.faults] == [(10, 30), (50, 50)]


def test_what_is_deleted_or_evicted_during_the_test(kube):
    reader, history = kube.reader(), FaultHistory()
    history.add(reader.read([]), 0, NOW)
    kube.objects.remove(kube.find("Deployment", AGENT))
    kube.objects.remove(kube.find("Service", "mysql"))
    kube.find("Pod", "ml-pipeline")["status"].update(phase="Failed", reason="Evicted")
    history.add(reader.read([]), 10, NOW)
    assert brief(history.faults) == [
        ("persistence-agent", f"deployment/{AGENT}", "down", "Deleted"),
        ("database", "service/mysql", "down", "Deleted"),
        ("api-server", "deployment/ml-pipeline", "restarted", "Evicted"),
    ]


def test_a_backend_that_no_service_selects_is_down():
    store = deployment("metadata-grpc-deployment") | {"status": {"readyReplicas": 1}}
    kube = MockKube([*(each for each in recorded() if "metadata-grpc" not in each["metadata"]["name"]), store])
    assert brief(faults_of(kube)) == [("metadata-store", "deployment/metadata-grpc-deployment", "down", "NoService")]
