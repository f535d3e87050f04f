"""A node of 4 cores rests at half a core. Each run takes 6 core-seconds of it, 1 of them in the database."""

import pytest
from msgspec.structs import replace

from kfp_users.diagnose.sizing import size_for
from kfp_users.observe.components.figures import Capacity, Figure
from kfp_users.observe.components.totals import Totals
from kfp_users.results.cost import OWN_PODS
from kfp_users.results.installation import ClusterNode, Installation
from kfp_users.results.model import RunRecord, RunsResult
from tests.diagnose.test_recorded import recorded
from tests.support.results import make_result

NODES = {"n": Capacity(4, 16e9)}
STARTS = range(0, 100, 10)


def cost(until=130, run_nodes=("n",), rest=0.5):
    runs = [RunRecord(run_id=str(at), name="", operation="", pipeline="", start=at, end=at + 30) for at in STARTS]
    result = replace(make_result(duration=100), run_sample=runs, runs=RunsResult(accepted=10, succeeded=10))
    result.installation = Installation(nodes=[ClusterNode(name="n")], node_count=1)
    totals = Totals()

    def figures(active, at, cores_at_rest=0.5):
        yield Figure("node", "n", "cpu_share", (cores_at_rest + active * 6 / 30) / 4, at, 10)
        yield Figure("node", "n", "memory_share", (2e9 + active * 50e6) / 16e9, at, 10)
        yield Figure("database", "a", "cpu", 0.1 + active / 30, at, 10)

    totals.at_rest.add(figures(0, 0, rest), 0)
    for at in range(10, until + 1, 10):
        for figure in figures(sum(start < at <= start + 30 for start in STARTS), at):
            totals.add(figure, at)
    return totals.cost(result, NODES, run_nodes)


@pytest.mark.parametrize("until", [130, 60])
def test_a_run_costs_what_was_used_beyond_rest_however_far_the_figures_reach(until):
    found = cost(until)
    assert {name: use.core_seconds for name, use in found.parts.items()} == {"database": 1, OWN_PODS: 5}
    assert found.parts[OWN_PODS].memory_bytes == 50e6
    assert (found.rate, found.cpu_allows) == (0.1, pytest.approx((4 - 0.5) / 6))


def test_a_busy_moment_before_the_load_is_not_taken_for_rest():
    assert cost(rest=3).core_seconds == 6


def test_pods_on_a_node_that_was_not_measured_are_not_available():
    found = cost(run_nodes=("n", "other"))
    assert (list(found.parts), found.core_seconds, found.cpu_allows) == (["database"], None, None)


def test_a_rate_needs_cores_by_its_cost_and_slots_by_littles_law():
    result = replace(recorded("limit-parallelism"), cost=cost())
    result.runs_by_pipeline = {"noop": result.runs}
    sizing, seconds = size_for(result, 2.0), result.runs.end_to_end_s.min
    needs = {each.name: (each.needs, each.has) for each in sizing.needs}
    assert needs["cores"] == (0.5 + 1.25 * 2 * 6, 4)
    assert needs["workflow-controller/parallelism"] == (pytest.approx(1.25 * 2 * seconds, abs=1), 2)
    assert needs["api-server/CLIENTQPS"] == (8, 5)
    assert sizing.measured_rate < 0.5 and needs["nodes/pods"][0] > 0


@pytest.mark.parametrize(("core_seconds", "needs"), [(0.112, 0.014), (0.113, 0.015), (0.002, 0.001), (0, 0.001)])
def test_a_small_need_of_cpu_is_rounded_up_to_a_millicore(core_seconds, needs):
    result = replace(recorded("limit-parallelism"), cost=cost())
    result.runs_by_pipeline = {"noop": result.runs}
    result.cost.parts["api-server"] = replace(result.cost.parts["database"], core_seconds=core_seconds)
    next(each for each in result.installation.workloads if each.role == "api-server").limits["cpu"] = "12m"
    need = next(each for each in size_for(result, 0.1).needs if each.name == "api-server/limits.cpu")
    assert (need.needs, need.is_short) == (needs, needs > 0.012)


def test_a_setting_that_bounds_both_runs_and_calls_is_listed_once_with_the_larger_need():
    result = recorded("limit-parallelism")
    result.runs_by_pipeline = {"noop": result.runs}
    result.server.multi_user = True
    assert [each.needs for each in size_for(result, 2.0).needs if each.name == "api-server/CLIENTQPS"] == [8]


def test_without_a_cost_the_cores_are_unknown_and_not_zero():
    result = recorded("limit-parallelism")
    result.runs_by_pipeline = {"noop": result.runs}
    sizing = size_for(result, 2.0)
    assert "cores" not in [each.name for each in sizing.needs] and "CPU" in sizing.unknown[0]
