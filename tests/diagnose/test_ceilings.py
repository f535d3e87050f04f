import pytest

from kfp_users.diagnose.ceilings import ceilings
from kfp_users.results.installation import ClusterNode, Installation, Quota, Setting, Workload, parse_quantity
from kfp_users.text import go_seconds
from tests.support.messages import names


def installed(role, settings, replicas=1):
    settings = {name: Setting(value) for name, value in settings.items()}
    return Installation(workloads=[Workload(role=role, namespace="k", name="a", replicas=replicas, settings=settings)])


def figures(installation, **options):
    return [(each.setting, round(each.value, 2), each.unit) for each in ceilings(installation, **options)]


def test_the_api_servers_client_limit_counts_for_each_replica():
    assert figures(installed("api-server", {"CLIENTQPS": "5"})) == [("CLIENTQPS", 1.67, "runs_per_s")]
    assert figures(installed("api-server", {"CLIENTQPS": "6"}, replicas=2), multi_user=True) == [
        ("CLIENTQPS", 4, "runs_per_s"),
        ("CLIENTQPS", 12, "calls_per_s"),
    ]


def test_argos_limits_come_lowest_first():
    settings = {"--qps": "12", "resourceRateLimit": "9", "parallelism": "8", "namespaceParallelism": "2"}
    settings |= {"workflowDefaults.parallelism": "4", "DEFAULT_REQUEUE_TIME": "2s"}
    assert figures(installed("workflow-controller", settings)) == [
        ("--qps", 2, "runs_per_s"),
        ("resourceRateLimit", 3, "runs_per_s"),
        ("namespaceParallelism", 2, "runs"),
        ("parallelism", 8, "runs"),
        ("workflowDefaults.parallelism", 4, "pods_per_run"),
        ("DEFAULT_REQUEUE_TIME", 4, "seconds_per_step"),
    ]


@pytest.mark.parametrize("value", [None, "unlimited", "0"])
def test_a_setting_that_is_unknown_or_unlimited_gives_no_ceiling(value):
    assert ceilings(installed("workflow-controller", dict.fromkeys(("parallelism", "--qps"), value))) == []
    assert ceilings(installed("api-server", {"CLIENTQPS": value})) == []


def test_a_quota_of_no_pods_is_a_ceiling():
    quota = Quota(namespace="a", name="q", hard={"pods": "0", "cpu": "1"}, used={"pods": "4"})
    [ceiling] = ceilings(Installation(quotas=[quota]))
    assert ceiling.value == 0 and names(ceiling.arithmetic, "a/q", 0, 4)


def test_nodes_give_a_ceiling_only_when_all_were_read():
    nodes = [ClusterNode(name=name, allocatable={"pods": "110"}, schedulable=name != "c") for name in "abc"]
    assert figures(Installation(nodes=nodes, node_count=3)) == [("pods", 220, "pods")]
    assert figures(Installation(nodes=nodes, node_count=3000)) == []


def test_durations_and_quantities():
    assert [go_seconds(each) for each in ("1m30s", "500ms", "10", "")] == [90, 0.5, None, None]
    quantities = ("500m", "2Gi", "1k", "1e3", "2E", "1.5", "x", "1e999", None)
    assert list(map(parse_quantity, quantities)) == [0.5, 2**31, 1000, 1000, 2e18, 1.5, None, None, None]


@pytest.mark.parametrize(
    ("hard", "used", "share"),
    [
        ({"pods": "10", "requests.cpu": "2"}, {"pods": "2", "requests.cpu": "1500m"}, 0.75),
        ({"pods": "10", "services.loadbalancers": "0"}, {"pods": "1", "services.loadbalancers": "0"}, 0.1),
        ({"pods": "0"}, {"pods": "0"}, 1),
        ({"pods": "10"}, {}, None),
    ],
)
def test_a_quotas_share_is_that_of_its_fullest_resource(hard, used, share):
    assert Quota(namespace="a", name="q", hard=hard, used=used).used_share() == share
