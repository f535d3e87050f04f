from datetime import datetime

import pytest

from kfp_users.installation.snapshot import describe
from tests.support.fake_kube import SERVICE_IP, MockKube, deployment, env, recorded, thing
from tests.support.messages import names


def located(kube, *arguments, namespaces=(), **options):
    reader = kube.reader(*arguments, **options)
    reader.read(namespaces)
    return reader.location.namespace, reader.location.proof is not None


def metrics(kube, later_by):
    running = kube.find("Pod", "ml-pipeline")["status"]["containerStatuses"][0]["state"]["running"]
    started = datetime.fromisoformat(running["startedAt"]).timestamp() + later_by
    return lambda: f"process_start_time_seconds {started}\n".encode()


@pytest.fixture
def two():
    """A cluster with two KFPs."""
    return MockKube([deployment("ml-pipeline", namespace="another"), *recorded()])


def test_the_address_of_the_api_servers_service_is_proof(two):
    assert located(two, SERVICE_IP) == ("kubeflow", True)
    assert located(two, two.find("Service", "mysql")["spec"]["clusterIP"]) == ("", False)


def test_the_start_of_the_process_is_proof_through_a_port_forward(two):
    assert located(two, "localhost", metrics(two, 0.4)) == ("kubeflow", True)
    assert located(two, "localhost", metrics(two, 60)) == ("", False)


def test_a_pod_of_one_of_the_servers_runs_is_proof_through_a_gateway(two):
    two.objects.append(thing("Pod", "step", "another", {"pipeline/runid": "r1"}))
    assert located(two, "kfp.example.com", has_run="r1".__eq__) == ("another", True)
    assert located(two, "kfp.example.com", has_run="r2".__eq__) == ("", False)


def test_our_own_call_in_the_api_servers_log_is_proof_through_a_gateway(two):
    def logs_it(run_id):
        two.log += f"GetRun call failed: Run {run_id} not found\n"

    assert located(two, "kfp.example.com", has_run=logs_it) == ("kubeflow", True)
    assert located(two, "kfp.example.com", has_run=lambda run_id: False) == ("", False)


def test_the_clusters_dns_is_proof_only_in_a_pod(two):
    two.namespace = "another"
    assert located(two, "ml-pipeline") == ("", False)
    two.context = ""
    assert located(two, "ml-pipeline") == ("another", True)
    assert located(two, "ml-pipeline.kubeflow.svc.cluster.local") == ("kubeflow", True)
    assert located(two, "localhost") == located(two, "kfp.example.com") == ("", False)


def test_of_several_kfps_the_runs_namespace_chooses_one(two):
    reader = two.reader("localhost")
    assert reader.read([]).components is None
    assert names(reader.gaps(confirmed=True)[0].why, "kubeflow", "another")
    assert reader.read(["another"]).namespace == "another"


@pytest.mark.parametrize(("multi_user", "namespace"), [("false", ""), ("true", "kubeflow")])
def test_the_only_visible_kfp_is_not_taken_for_one_whose_runs_are_elsewhere(multi_user, namespace):
    objects = [deployment("ml-pipeline", env=env(MULTIUSER=multi_user))]
    kube = MockKube(objects, lambda namespace, resource: namespace == "kubeflow")
    assert located(kube, "localhost", namespaces=["team"]) == (namespace, False)


def test_argo_in_another_namespace():
    others = deployment("workflow-controller", namespace="team", args=["--namespaced"])
    ours = deployment("workflow-controller", namespace="ci", args=["--namespaced", "--managed-namespace=kubeflow"])
    limits = thing("ConfigMap", "workflow-controller-configmap", "ci", data={"parallelism": "7"})
    installation = MockKube([deployment("ml-pipeline"), others, ours, limits]).installation()
    assert installation.setting("workflow-controller", "parallelism").value == "7"


def test_partial_rights_give_a_partial_record_and_the_commands():
    kube = MockKube(recorded(), lambda *asked: asked in (("kubeflow", "deployments"), ("kubeflow", "services")))
    reader = kube.reader()
    installation = describe(reader.read([]))
    assert (installation.nodes, installation.quotas, installation.workload("api-server").pods) == (None, None, None)
    assert installation.setting("workflow-controller", "parallelism").value is None
    assert installation.setting("workflow-controller", "--qps").value == "20"
    [missing] = reader.gaps(confirmed=True)
    assert names(missing.why, "statefulsets, pods, endpointslices, configmaps, resourcequotas", "kubeflow", "nodes")
    assert ["--user=ann" in each for each in missing.commands] == [False, True] * 2 and len(missing.undo) == 2
    kube.paths.clear()
    reader.read([])
    assert [path.rpartition("/")[2] for path in kube.paths] == ["deployments", "services"]


def test_an_account_without_rights_is_told_both_possibilities():
    reader = MockKube(recorded(), lambda *asked: False).reader("example.com")
    reader.read([])
    cluster, rights = reader.gaps(confirmed=False)
    assert cluster.evidence == "cluster" and names(cluster.why, "no KFP", "account")
    assert rights.commands[1].startswith("kubectl --context test -n kubeflow create rolebinding")


def test_a_cluster_without_kfp_asks_for_no_rights():
    reader = MockKube([], lambda namespace, resource: resource != "nodes").reader()
    reader.read([])
    assert [each.evidence for each in reader.gaps(confirmed=False)] == ["cluster"]


@pytest.mark.slow
def test_a_reading_of_a_huge_cluster_takes_few_requests():
    teams = [f"team-{number}" for number in range(40)]
    objects = [deployment(f"app-{number}", namespace="apps") for number in range(2100)] + recorded()
    objects += [thing("Node", f"n{number}") for number in range(2999)]
    objects += [thing("ResourceQuota", "q", team) for team in teams]
    kube = MockKube(objects, lambda *asked: asked != ("", "resourcequotas"))
    reader = kube.reader()
    first = describe(reader.read(teams))
    assert (len(first.workloads), len(first.nodes), first.node_count) == (4, 200, 3000)
    for _ in range(7):
        kube.paths.clear()
        latest = reader.read(teams)
        assert len(kube.paths) <= 11
    assert len(latest.quotas) == 40


def pod(name, namespace, labels=None, phase="Running", init=(), **requests):
    spec = {"nodeName": "n", "containers": [{"resources": {"requests": requests}}], "initContainers": list(init)}
    return thing("Pod", name, namespace, labels, spec=spec, status={"phase": phase})


def occupied():
    setup = {"resources": {"requests": {"cpu": "2"}}}
    sidecar = {"resources": {"requests": {"cpu": "100m"}}, "restartPolicy": "Always"}
    hard = {"pods": "10", "cpu": "4", "limits.memory": "1Gi"}
    return [
        *(each for each in recorded() if each["kind"] != "Node"),
        thing("Node", "n", status={"allocatable": {"cpu": "8", "pods": "110"}}),
        thing("Node", "control", spec={"taints": [{"effect": "NoSchedule"}]}),
        thing("ResourceQuota", "q", "team", spec={"hard": hard}, status={"used": {"pods": "3"}}),
        pod("notebook", "team", init=[sidecar], cpu="500m"),
        pod("step", "team", {"pipeline/runid": "a"}, cpu="1"),
        pod("done", "team", phase="Succeeded", cpu="1"),
        pod("kfp-load-master", "team", cpu="1"),
        pod("web", "apps", init=[setup], cpu="1"),
    ]


def test_what_other_pods_take_leaves_out_the_runs_and_is_read_once():
    kube = MockKube(occupied())
    reader = kube.reader()
    reader.read(["team"])
    found = describe(reader.read(["team"]))
    assert found.quotas[0].used_by_others == {"pods": 1, "cpu": 0.6}
    assert [(node.tainted, node.used_by_others) for node in found.nodes] == [
        (False, {"cpu": 2.6, "pods": 2}),
        (True, {}),
    ]
    assert kube.paths.count("/api/v1/pods") == 1


def test_without_the_whole_clusters_pods_a_quotas_own_are_read():
    refused = [("", "pods"), ("closed", "resourcequotas")]
    found = MockKube(occupied(), lambda *asked: asked not in refused).installation(["team", "closed"])
    assert found.quotas[0].used_by_others == {"pods": 1, "cpu": 0.6}
    assert (found.nodes[0].used_by_others, found.quotas_unread) == (None, ["closed"])
