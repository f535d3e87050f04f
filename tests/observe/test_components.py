"""The components' observer, on pages recorded from KFP 2.17 with Argo 4.0.5 and a mock Kubernetes."""

import json
import re
import shlex
import time
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import msgspec
import pytest

from kfp_users.exposition import samples
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.cluster import Cluster
from kfp_users.observe.base import Context
from kfp_users.observe.components import timeline
from kfp_users.observe.components.gaps import interruptions
from kfp_users.observe.components.observer import MAX_NODES, ComponentObserver, pause_after
from kfp_users.observe.components.sources import Cost
from kfp_users.results.installation import Installation, Replica, Workload
from kfp_users.scenario.model import Scenario
from tests.observe.test_cluster import namespace  # noqa: F401
from tests.support.messages import names
from tests.support.results import make_result
from tests.support.waiting import wait_until

PAGES = Path(__file__).parent / "pages"
RESOURCE = (PAGES / "kubelet-resource.txt").read_text()
CADVISOR = (PAGES / "kubelet-cadvisor.txt").read_text()
ARGO = (PAGES / "argo-4.0.txt").read_text()
SERVER, CONTROLLER = "ml-pipeline-6d8b648dd5-k24ct", "workflow-controller-75dfb9c9bf-4k6jw"
# Just after the recorded pages' newest sample.
RECORDED = 1798225309.0

KUBELET = "/api/v1/nodes/node/proxy/metrics/"
PODS = "/api/v1/namespaces/kubeflow/pods/"
ARGO_PATH = f"{PODS}https:{CONTROLLER}:9090/proxy/metrics"
POD_METRICS = "/apis/metrics.k8s.io/v1beta1/namespaces/kubeflow/pods"
NODE_METRICS = "/apis/metrics.k8s.io/v1beta1/nodes/node"
NODE = {"status": {"capacity": {"cpu": "2", "memory": "8Gi"}, "allocatable": {"cpu": "1", "memory": "4Gi"}}}


class MockKube:
    """Answers by path with a page, an object or a status. Anything else is 404."""

    host, context = "https://cluster", "test"
    unexpected_reply = Kube.unexpected_reply

    def __init__(self, replies, proxy):
        self.replies, self.proxy, self.asked = {"/api/v1/nodes/node": NODE} | replies, proxy, []

    def get_text(self, path, **query):
        self.asked.append(path)
        reply = self.replies.get(path, 404)
        if isinstance(reply, KubeError):
            raise reply
        if isinstance(reply, int):
            reason = 'User "ann" cannot get that' if reply == 403 else f"status {reply}"
            raise KubeError(reason, reply, reason)
        return reply

    def get(self, path, **query):
        return msgspec.json.encode(self.get_text(path))

    def may(self, verb, resource, **where):
        assert (verb, resource, where) == ("get", "nodes/proxy", {"namespace": None})
        return self.proxy


def installation(servers=(SERVER,), limits=None, restarts=0, where="kubeflow"):
    def workload(role, container, pods, **more):
        replicas = [Replica(name=name, node="node", restarts=restarts) for name in pods]
        return Workload(role=role, namespace=where, name=container, container=container, pods=replicas, **more)

    return Installation(
        workloads=[
            workload("api-server", "ml-pipeline-api-server", servers, limits=limits or {}),
            workload("workflow-controller", "workflow-controller", [CONTROLLER]),
            workload("other", "ml-pipeline-persistenceagent", ["ml-pipeline-persistenceagent-fb6b7b8cd-nptt6"]),
        ]
    )


def context_for(cluster, now):
    scenario = msgspec.convert({"name": "test", "load": []}, Scenario)
    return Context(scenario, namespaces=[], now=now, scrape=bytes, prometheus=None, cluster=cluster)


class Observed:
    def __init__(self, replies, *, proxy=False, verified=True, skew=0, **installed):
        self.kube, self.at = MockKube(replies, proxy), 0.0
        cluster = Cluster("file", None, simulated=False)
        cluster.connect = lambda: self.kube
        context = context_for(cluster, lambda: self.at)
        self.seen = context.observations
        self.seen.installation, self.seen.cluster_verified = installation(**installed), verified
        self.observer = ComponentObserver(context, lambda: RECORDED + self.at + skew)
        self.observer.sample()

    def sample(self, at, replies=None):
        self.at = at
        self.kube.replies |= replies or {}
        return self.observer.sample()

    def points(self, name):
        return [(round(at, 1), round(value, 3)) for at, value in self.seen.readings[name].values]

    def notes(self):
        result = make_result(1)
        self.observer.add_to(result)
        return result.notes


def later(page, seconds=0, **rises):
    """The page with later timestamps, and with an amount added to each series of the named metrics."""

    def change(line):
        stamp = f" {int(line[4]) + seconds * 1000}" if line[4] else ""
        return f"{line[1]}{line[2] or ''} {float(line[3]) + rises.get(line[1], 0)}{stamp}"

    return re.sub(r"^(\w+)(\{.*\})? (\S+)(?: (\d+))?$", change, page, flags=re.MULTILINE)


def metrics_server(second):
    when = {"timestamp": datetime.fromtimestamp(RECORDED + second, UTC).isoformat(), "window": "1m0.5s"}
    containers = [
        {"name": "istio-proxy", "usage": {"cpu": "9", "memory": "9Gi"}},
        {"name": "ml-pipeline-api-server", "usage": {"cpu": "250000000n", "memory": "2048Ki"}},
    ]
    pod = {"metadata": {"name": SERVER, "namespace": "kubeflow"}, "containers": containers} | when
    node = {"metadata": {"name": "node"}, "usage": {"cpu": "1500m", "memory": "2Gi"}} | when
    return {POD_METRICS: {"items": [pod]}, NODE_METRICS: node}


BUSY = later(RESOURCE, 20, container_cpu_usage_seconds_total=5, node_cpu_usage_seconds_total=36)


def test_the_kubelets_rates_use_its_own_timestamps_and_a_cached_page_adds_nothing():
    test = Observed({f"{KUBELET}resource": RESOURCE}, proxy=True)
    test.sample(5)
    test.sample(24, {f"{KUBELET}resource": BUSY})
    test.sample(29)
    assert test.points(f"api-server/{SERVER}/cpu") == [(3.3, 0.25)]
    assert test.points(f"api-server/{SERVER}/memory") == [(13.3, 52711424)]
    assert test.points("node/node/cpu_share") == [(1.1, 0.9)]
    assert test.points("node/node/memory_share") == [(11.1, 0.285)]
    readings = test.seen.readings
    assert (readings["node/node/cpu_share"].label, readings["node/node/cpu_share"].unit) == (
        "Node CPU in use (node)",
        "share",
    )
    assert not [name for name in readings if "persistenceagent" in name or "noop" in name]
    assert "usage" not in test.seen.missing_access
    assert test.kube.asked.count(POD_METRICS) == test.kube.asked.count(NODE_METRICS) == 1
    assert f"{KUBELET}cadvisor" not in test.kube.asked


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_node_whose_clock_differs_gives_the_same_rate_within_the_test(skew):
    test = Observed({f"{KUBELET}resource": RESOURCE}, proxy=True, skew=skew)
    test.sample(60, {f"{KUBELET}resource": BUSY})
    ((at, cores),) = test.points(f"api-server/{SERVER}/cpu")
    assert (20 <= at <= 50, cores) == (True, 0.25)


def test_no_rate_spans_a_restart():
    test = Observed({f"{KUBELET}resource": RESOURCE}, proxy=True)
    test.sample(24, {f"{KUBELET}resource": later(BUSY, container_start_time_seconds=100)})
    assert f"api-server/{SERVER}/cpu" not in test.seen.readings


def throttled_test():
    page = re.sub(r" \d+$", f" {int(RECORDED * 1000)}", CADVISOR, flags=re.MULTILINE)
    (pod,) = set(re.findall(r'pod="(ml-pipeline-.*?)"', page))
    test = Observed({f"{KUBELET}cadvisor": page}, proxy=True, servers=[pod], limits={"cpu": "50m"})
    lines = page.splitlines(keepends=True)
    of_pod, of_container = ("".join(x for x in lines if ('container=""' in x) == wanted) for wanted in (True, False))
    return test, f"api-server/{pod}/throttled", of_pod, of_container


def throttled_for(page, stopped):
    return later(page, 10, container_cpu_cfs_periods_total=100, container_cpu_cfs_throttled_periods_total=stopped)


def test_throttling_is_the_share_of_the_intervals_periods_and_an_idle_container_has_none():
    test, name, of_pod, of_container = throttled_test()
    page = throttled_for(of_pod + of_container, 75)
    test.sample(12, {f"{KUBELET}cadvisor": page})
    test.sample(17)
    test.sample(22, {f"{KUBELET}cadvisor": later(page, 10)})
    assert test.points(name) == [(5, 0.75), (15, 0)]
    assert "throttling" not in test.seen.missing_access


@pytest.mark.parametrize(("pod", "container", "share"), [(100, 45, 1), (67, 95, 0.95), (0, 80, 0.8), (None, 80, 0.8)])
def test_throttling_that_the_kernel_counted_for_the_pod_is_the_containers_too(pod, container, share):
    test, name, of_pod, of_container = throttled_test()
    page = throttled_for(of_container, container) + ("" if pod is None else throttled_for(of_pod, pod))
    test.sample(12, {f"{KUBELET}cadvisor": page})
    assert test.points(name) == [(5, share)]


def test_throttling_waits_until_the_kubelet_has_renewed_both_the_pod_and_the_container():
    test, name, of_pod, of_container = throttled_test()
    test.sample(12, {f"{KUBELET}cadvisor": of_pod + throttled_for(of_container, 45)})
    assert name not in test.seen.readings
    test.sample(22, {f"{KUBELET}cadvisor": throttled_for(of_pod, 100) + throttled_for(of_container, 45)})
    assert test.points(name) == [(5, 1)]


def test_the_gaps_of_two_namespaces_make_one_note():
    source = SimpleNamespace(replies=9, failures=1, error=SimpleNamespace(reason="status 503"))
    sources = SimpleNamespace(tried={("pod metrics", name): source for name in ("kubeflow", "argo")})
    assert [names(note, "2 of 20", "status 503") for note in interruptions(sources)] == [True]


def test_metrics_server_comes_first_and_its_outage_leaves_a_gap():
    test = Observed(metrics_server(-5), proxy=True)
    test.sample(50, metrics_server(40))
    test.sample(55)
    test.sample(60, {POD_METRICS: 503})
    test.sample(65, metrics_server(60))
    assert test.points(f"api-server/{SERVER}/cpu") == [(9.8, 0.25), (29.8, 0.25)]
    assert test.points(f"api-server/{SERVER}/memory") == [(40, 2**21), (60, 2**21)]
    assert test.points("node/node/cpu_share")[0] == (9.8, 0.75)
    assert test.points("node/node/memory_share")[0] == (40, 0.25)
    assert not [path for path in test.kube.asked if path.startswith(KUBELET) or "8888" in path]
    assert [names(note, "1 of 5", "status 503") for note in test.notes()] == [True]


def test_without_either_source_each_replica_of_the_api_server_reports_its_own_process():
    page = "process_cpu_seconds_total 1\nprocess_resident_memory_bytes 9e+07\nprocess_start_time_seconds 5\n"
    a, b = (f"{PODS}http:{name}:8888/proxy/metrics" for name in "ab")
    test = Observed({a: page, b: page}, servers=["gone", "a", "b"], limits={"cpu": "1"})
    test.sample(10, {a: later(page, process_cpu_seconds_total=2), b: later(page, process_cpu_seconds_total=7)})
    assert [test.points(f"api-server/{name}/cpu") for name in "ab"] == [[(5, 0.2)], [(5, 0.7)]]
    assert test.points("api-server/b/memory")[-1] == (10, 9e7)
    assert not [path for path in test.kube.asked if path.startswith(KUBELET)]
    usage, throttling = (test.seen.missing_access[each] for each in ("usage", "throttling"))
    assert "no metrics-server" in usage.why
    assert usage.fix.startswith("Install metrics-server.")
    assert names(throttling.fix, "control", "every node")
    # Nothing was refused, so the account's name is not known.
    assert "nodes/proxy" in throttling.fix and not throttling.commands


def test_what_is_refused_is_asked_for_once_and_comes_with_the_command_that_grants_it():
    test = Observed(
        dict.fromkeys([POD_METRICS, "/api/v1/nodes/node", ARGO_PATH, PODS + f"http:{SERVER}:8888/proxy/metrics"], 403)
    )
    assert test.sample(5).requests == 0
    missing = test.seen.missing_access
    assert set(missing) == {"usage", "controller"}
    roles = [json.loads(shlex.split(each)[1]) for access in missing.values() for each in access.commands[::2]]
    assert [(role["kind"], *rule["apiGroups"], *rule["resources"]) for role in roles for rule in role["rules"]] == [
        ("Role", "metrics.k8s.io", "pods"),
        ("ClusterRole", "", "nodes"),
        ("ClusterRole", "metrics.k8s.io", "nodes"),
        ("Role", "", "pods/proxy"),
    ]
    assert "--user=ann" in missing["controller"].commands[-1]


def test_istios_refusal_of_the_controllers_metrics_gets_no_role_as_its_fix():
    test = Observed({ARGO_PATH: KubeError("Forbidden", 403, "Forbidden")})
    test.sample(5)
    assert not test.seen.missing_access["controller"].commands


def test_a_pod_is_told_the_option_that_allows_reading_the_kubelets():
    test = Observed({}, limits={"cpu": "1"})
    test.kube.context = ""
    test.sample(5)
    assert "--allow-node-proxy" in test.seen.missing_access["throttling"].fix


def test_a_reply_that_is_not_metrics_servers_leaves_the_job_to_the_kubelet():
    test = Observed({POD_METRICS: [], NODE_METRICS: {}, f"{KUBELET}resource": RESOURCE}, proxy=True)
    test.sample(24, {f"{KUBELET}resource": BUSY})
    assert test.points("node/node/cpu_share") == [(1.1, 0.9)]


@pytest.mark.parametrize(("scheme", "depth"), [("https", "queue_depth_gauge"), ("http", "queue_depth_count")])
def test_the_controllers_queue_is_read_from_old_and_new_versions(scheme, depth):
    path, page = ARGO_PATH.replace("https", scheme), ARGO.replace("queue_depth_gauge", depth)
    test = Observed({ARGO_PATH: 503, path: page})
    rises = {
        depth: 7,
        "workers_busy_count": 3,
        "queue_latency_sum": 6,
        "queue_latency_count": 4,
        "k8s_request_total": 5,
    }
    test.sample(10, {path: later(page, **{f"argo_workflows_{name}": rise for name, rise in rises.items()})})
    test.sample(20)
    name = f"workflow-controller/{CONTROLLER}/"
    assert test.points(f"{name}queue_depth") == [(0, 0), (10, 7), (20, 7)]
    assert test.points(f"{name}busy_workers")[1] == (10, 3)
    assert test.points(f"{name}queue_latency") == [(5, 1.5)]
    assert test.points(f"{name}requests") == [(5, page.count("k8s_request_total") / 2), (15, 0)]
    assert f"{name}client_wait" not in test.seen.readings
    assert test.kube.asked.count(ARGO_PATH) == (3 if scheme == "https" else 1)
    assert "controller" not in test.seen.missing_access


def test_the_wait_for_the_client_limit_is_recorded_where_argo_exports_it():
    name = "argo_workflows_client_rate_limiter_latency"
    test = Observed({ARGO_PATH: ARGO})
    test.sample(10, {ARGO_PATH: f"{ARGO}{name}_sum 5\n{name}_count 20\n"})
    assert test.points(f"workflow-controller/{CONTROLLER}/client_wait") == [(5, 0.25)]


def test_a_controller_that_is_not_the_leader_has_no_queue():
    test = Observed({ARGO_PATH: ""})
    test.sample(10)
    assert [name for name in test.seen.readings if CONTROLLER in name] == [f"workflow-controller/{CONTROLLER}/restarts"]
    assert "controller" not in test.seen.missing_access


def test_restarts_count_from_the_start_of_the_test():
    test = Observed({}, restarts=4)
    for at, restarts in [(10, 6), (20, 1)]:
        test.seen.installation = installation([SERVER, "new"], restarts=restarts)
        test.sample(at)
    assert test.points(f"api-server/{SERVER}/restarts") == [(0, 0), (10, 2), (20, 3)]
    assert test.points("api-server/new/restarts")[0] == (10, 6)


def test_nothing_is_recorded_until_the_cluster_is_verified_and_little_is_kept(monkeypatch):
    monkeypatch.setattr(timeline, "MAX_KEPT_BACK", 30)
    test = Observed({ARGO_PATH: ARGO}, verified=False)
    for at in range(1, 50):
        test.sample(at, {ARGO_PATH: 503 if at == 5 else ARGO})
    assert (test.notes(), test.seen.readings, test.seen.missing_access) == ([], {}, {})
    test.seen.cluster_verified = True
    test.sample(50)
    assert [at for at, _ in test.points(f"workflow-controller/{CONTROLLER}/queue_depth")] == list(range(44, 51))


def test_samples_of_another_kfp_in_the_cluster_are_dropped():
    test = Observed({ARGO_PATH: ARGO}, verified=False)
    test.seen.installation, test.seen.cluster_verified = installation(where="real"), True
    test.sample(10)
    assert not [name for name in test.seen.readings if name.endswith("queue_depth")]


def test_the_requests_stay_within_their_budget_however_many_nodes_run_pods():
    test = Observed({f"/api/v1/nodes/n{number}": NODE for number in range(500)}, proxy=True)
    test.seen.run_nodes |= {f"n{number}" for number in range(500)}
    test.sample(5)
    test.seen.run_nodes.add("a")
    test.kube.asked.clear()
    cost = test.sample(10)
    kubelets = [path.split("/")[4] for path in test.kube.asked if path.endswith("/metrics/resource")]
    assert (len(kubelets), kubelets[0], "a" in kubelets) == (MAX_NODES, "node", False)
    assert pause_after(cost) == cost.requests == len(test.kube.asked)
    assert pause_after(Cost(requests=1, size=5_000_000)) == 20


def test_only_whole_names_and_finite_values_are_samples():
    page = 'a_b 1\na{x="}\\" y",z="1"} 2.5e3 1500\na NaN\na 1e999\n# a 4\na 5'
    assert [(each.labels.get("z"), each.value, each.taken) for each in samples(page, "a")] == [
        ("1", 2500, 1.5),
        (None, 5, None),
    ]


@pytest.mark.cluster
def test_a_real_container_at_its_cpu_limit_shows_that_use_and_is_throttled(namespace, kubeconfig):  # noqa: F811
    namespace.start_pod("busy", "timeout 150 sh -c 'while :; do :; done'", resources={"limits": {"cpu": "50m"}})
    wait_until(lambda: namespace.core.read_namespaced_pod("busy", namespace.name).status.phase == "Running")
    node = namespace.core.read_namespaced_pod("busy", namespace.name).spec.node_name
    began = time.monotonic()
    context = context_for(Cluster(kubeconfig, None, simulated=False), lambda: time.monotonic() - began)
    workload = Workload(role="database", namespace=namespace.name, name="busy", container="main", limits={"cpu": "50m"})
    workload.pods = [Replica(name="busy", node=node)]
    seen = context.observations
    seen.installation, seen.cluster_verified = Installation(workloads=[workload]), True
    observer = ComponentObserver(context)
    names = [f"database/busy/{each}" for each in ("cpu", "throttled", "memory")] + [f"node/{node}/cpu_share"]
    # On a busy machine, the kubelet may stamp one reading of a counter late.
    while not all(name in seen.readings for name in names) or len(seen.readings[names[0]].values) < 3:
        assert time.monotonic() - began < 120, (list(seen.readings), seen.missing_access)
        observer.sample()
        time.sleep(2)
    cpu, throttled, memory, share = (median(each for _, each in seen.readings[name].values) for name in names)
    assert 0.025 < cpu < 0.07
    assert 0.5 < throttled <= 1
    assert 10_000 < memory < 100_000_000
    assert 0 < share < 1.1
    assert seen.missing_access == {}
