import pytest
from msgspec.structs import replace

from kfp_users.diagnose.room import ARGO, NODES, QUOTAS, TRUE_LENGTHS, room, shortening
from kfp_users.results.installation import UNLIMITED, ClusterNode, Installation, Quota, Setting, Workload
from kfp_users.scenario.model import Load, Pipeline, Rate, Recorded, RecordedRun, Scenario
from kfp_users.scenario.scaling import scaled
from kfp_users.scenario.sustained import sustained
from tests.support.messages import names

TRUE = RecordedRun(run_time=304, pods=3, pod_time=288, step_time=274, requests={}, limits={})
LINE = Load(name="start_run", do="start_run", rate=Rate(1 / 60), pipeline={"a": 1})
NODE = ClusterNode(
    name="n", allocatable={"cpu": "8", "memory": "32Gi", "pods": "110"}, used_by_others={"pods": 14, "cpu": 2}
)


def site(true=TRUE, load=(LINE,), seconds=120, **recorded):
    pipeline = Pipeline(source="sleep", params={"seconds": seconds}, recorded=true)
    return Scenario(name="site", load=list(load), pipelines={"a": pipeline}, recorded=Recorded(period="p", **recorded))


def installed(quotas=(), nodes=(NODE,), **settings):
    values = dict.fromkeys(("parallelism", "namespaceParallelism", "resourceRateLimit"), UNLIMITED) | {"--qps": "20"}
    argo = {name: Setting(value) for name, value in (values | settings).items()}
    workloads = [
        Workload(role="workflow-controller", namespace="k", name="argo", settings=argo),
        Workload(role="api-server", namespace="k", name="api", settings={"CLIENTQPS": Setting("5")}),
    ]
    return Installation(workloads=workloads, quotas=list(quotas), nodes=list(nodes), node_count=len(nodes))


def quota(hard, others=None, **more):
    return Quota(namespace="k", name="q", hard=hard, used={"pods": "99"}, used_by_others=others or {}, **more)


def multiples(found):
    return {each.limit: round(each.multiple, 2) for each in found.bounds}


def test_the_true_length_bounds_the_load_whatever_the_substitute_took():
    found = room(installed(parallelism="6"), site(), {"a": 150})
    assert list(multiples(found).items()) == [
        ("parallelism 6", 1.18),
        ("the nodes' room (pods 110)", 20),
        ("CLIENTQPS 5", 100),
        ("--qps 20", 200),
    ]
    assert names(found.bounds[0].arithmetic, "5m4s", "1/min", 5.07)
    assert (found.unread, found.untimed) == ([], [])
    assert multiples(room(installed(parallelism="6"), scaled(site(), 2)))["parallelism 6"] == 0.59


def test_a_pipeline_that_is_not_recorded_needs_a_measured_length():
    plain = replace(site(None), recorded=None)
    assert multiples(room(installed(parallelism="6"), plain, {"a": 150}))["parallelism 6"] == 2.4
    unmeasured = room(installed(parallelism="6"), plain)
    assert list(multiples(unmeasured)) == ["CLIENTQPS 5", "--qps 20"]
    assert unmeasured.untimed == ["a"]


def test_scheduled_runs_and_recurring_bursts_count():
    schedules = replace(LINE, name="s", do="create_recurring_run", options={"slots": 2})
    burst = replace(LINE, name="burst", rate=None, count=60)
    scenario = site(load=[LINE, schedules, burst], bursts_every=3600)
    assert multiples(room(installed(parallelism="24"), scenario))["parallelism 24"] == 1.18
    assert sustained(sustained(scenario)).load[0].rate.per_second == pytest.approx(2 / 60)


def test_a_limit_for_each_namespace_meets_the_busiest_one():
    installation = installed(namespaceParallelism="6")
    assert multiples(room(installation, site(), namespaces=4))["namespaceParallelism 6"] == 4.74
    assert multiples(room(installation, site(busiest_namespace=0.5), namespaces=4))["namespaceParallelism 6"] == 2.37


def test_argos_rate_limit_counts_the_true_pods():
    found = room(installed(resourceRateLimit="1"), site(replace(TRUE, pods=30)))
    assert multiples(found)["resourceRateLimit 1"] == 2


def test_quotas_and_nodes_leave_what_other_pods_dont_take():
    true = replace(TRUE, requests={"cpu": 0.5}, limits={"cpu": 1})
    quotas = [quota({"pods": "14", "cpu": "7", "limits.cpu": "24", "services": "1"}, {"pods": 8, "cpu": 1})]
    found = room(installed(quotas, [NODE, replace(NODE, tainted=True), replace(NODE, schedulable=False)]), site(true))
    assert list(multiples(found).items())[:4] == [
        ("quota k/q (pods 14)", 1.25),
        ("quota k/q (cpu 7)", 2.5),
        ("the nodes' room (cpu 8)", 2.5),
        ("quota k/q (limits.cpu 24)", 5),
    ]
    assert not found.unread


@pytest.mark.parametrize(
    ("installation", "true", "unread"),
    [
        (None, TRUE, [ARGO, QUOTAS, NODES]),
        (installed(parallelism=None), TRUE, [ARGO]),
        (replace(installed(), quotas_unread=["b"]), TRUE, [QUOTAS]),
        (replace(installed(), node_count=300), TRUE, [NODES]),
        (installed([quota({"pods": "5"}, scoped=True)]), TRUE, ["quota k/q, which counts only some pods"]),
        (installed([quota({"cpu": "5"})]), TRUE, ["what the runs take of cpu in quota k/q"]),
        (installed([quota({"count/pods": "500"})]), TRUE, ["how long finished runs count against quota k/q"]),
        (installed(nodes=[replace(NODE, used_by_others=None)]), TRUE, ["what other pods take on the nodes"]),
        (installed(), replace(TRUE, requests=None), ["what the runs' pods request of the nodes"]),
    ],
)
def test_what_cant_be_worked_out_is_named(installation, true, unread):
    assert room(installation, site(true)).unread == unread


def test_shortening_is_the_lesser_of_runs_and_pods():
    assert shortening(site(), {"a": 150}) == pytest.approx(134 / 288)
    assert shortening(site(), {"a": 130}) == pytest.approx(130 / 304)
    assert shortening(site(), {}) == pytest.approx(120 / 274)
    assert shortening(site(RecordedRun(run_time=300)), {"a": 30}) == pytest.approx(0.1)
    assert shortening(site(seconds=274), {"a": 290}) == 1
    assert shortening(replace(site(None), recorded=None), {"a": 150}) == 1


def test_a_recorded_file_without_true_lengths_supports_no_claim_about_them():
    found = room(installed(parallelism="6"), site(None), {"a": 150})
    assert "parallelism 6" not in multiples(found)
    assert found.unread == [TRUE_LENGTHS]
    assert shortening(site(None), {"a": 150}) == 0
