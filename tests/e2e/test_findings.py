"""Each planted fault gets its finding, or fails its check, and a healthy server gets none."""

import pytest

from tests.e2e.counts import check
from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.sim import Sim

HISTORY = {
    "find": "history",
    "stages": [
        {"duration": "1s", "preload": {"runs": 20, "pipelines": 2}},
        {"duration": "1s", "preload": {"runs": 150, "pipelines": 5, "versions_per_pipeline": 2}},
    ],
    "load": {
        "by_namespace": {"do": "list_runs", "rate": "8/s"},
        "by_experiment": {"do": "list_runs", "rate": "8/s", "scope": "experiment"},
    },
}


@pytest.mark.parametrize(("per_run", "cause"), [(0.0, None), (0.004, "history")])
def test_history_tells_which_list_slows_down(product, per_run, cause):
    with Sim(run_seconds=0.1, route_latency={"list_runs": 0.1}, latency_per_stored_run=per_run) as sim:
        result = product.run(HISTORY, "-H", sim.url).ends_with(0).result
        assert leftovers(sim) == {}
    assert [stage["stored"]["runs"] for stage in result["stages"]] == [20, 150]
    (finding,) = result["findings"]
    assert finding["cause"] == cause
    assert cause is None or (
        finding["headline"].startswith("by_namespace") and names(finding["headline"], "by_experiment did not")
    )


def test_a_preload_is_resumed_and_reused_by_later_tests(product, sim):
    one_stage = {"stages": HISTORY["stages"][:1], "load": HISTORY["load"]}
    first = product.run(one_stage, "-H", sim.url, "--keep").ends_with(0).result
    walk = {"walk_runs": {"rate": "2/s", "page_size": 40}, "start_run": "1/s"}
    both_stages = {"stages": HISTORY["stages"], "load": walk}
    for added in (130, 0):
        result = product.run(both_stages, "-H", sim.url, "--reuse", first["test_id"]).ends_with(0).result
        assert result["setup_runs"] == added and check(result, "pages")["status"] == "passed"
        assert len(leftovers(sim)["runs"]) == 150 and result["test_id"] not in str(leftovers(sim))
    product.command("cleanup", "-H", sim.url, "--test-id", first["test_id"]).ends_with(0)
    assert leftovers(sim) == {}


@pytest.mark.parametrize(("limit", "code", "kept"), [(None, 0, 300), (37, 1, 37)])
def test_metrics_gives_the_count_at_which_read_back_breaks(product, sim, limit, code, kept):
    sim.set(metrics_limit=limit)
    stages = [{"duration": "1s", "preload": {"runs": 2, "metrics_per_run": count}} for count in (5, 50, 300)]
    scenario = {"find": "metrics", "stages": stages, "load": {"list_metrics": "2/s"}}
    result = product.run(scenario, "-H", sim.url).ends_with(code).result
    assert result["findings"][0]["figures"]["metrics_kept"] == kept
    assert len(result["stages"]) == (2 if limit else 3)


WALK = {"preload": {"runs": 12}, "load": {"walk_runs": {"count": 3, "at": "1s", "page_size": 5}}}
SLOTS = {"load": {"create_recurring_run": {"count": 3, "interval": "1s", "slots": 3}}}


@pytest.mark.parametrize(
    ("name", "fault", "scenario", "words"),
    [
        ("metrics", {"metrics_limit": 15}, {"load": {"report_metrics": {"count": 20}}}, "0 came back"),
        ("pages", {"list_fault": "repeat"}, WALK, "listed twice"),
        ("pages", {"list_fault": "skip"}, WALK, "of the 12 preloaded runs"),
        ("readable", {"unreadable_share": 1}, {"load": {"create_experiment": {"count": 2, "at": "1s"}}}, "not found"),
        ("slots", {"slot_doubled_share": 0.5}, SLOTS, "made 2 runs for its slot"),
        ("slots", {"slot_missed_share": 0.5}, SLOTS, "of its 3 slots"),
        ("runs", {"vanish_share": 0.5}, {"load": {"start_run": {"count": 10}}}, "is gone"),
    ],
)
def test_a_wrong_answer_fails_its_check_and_the_test(product, sim, name, fault, scenario, words):
    after_set_up = name in ("pages", "readable")
    sim.set(**{} if after_set_up else fault)
    test = product.run(scenario, "-H", sim.url)
    test.wait_for("load 0")
    sim.set(**fault)
    result = test.ends_with(1).result
    assert [each["name"] for each in result["checks"] if each["status"] == "failed"] == [name]
    assert words in check(result, name)["detail"]


def test_misordered_rows_fail_the_page_check(product, sim):
    sim.set(list_fault="misorder")
    load = {"start_run": "1/s", "walk_runs": {"count": 1, "at": "4s", "page_size": 5}}
    result = product.run({"duration": "5s", "load": load}, "-H", sim.url).ends_with(1).result
    assert check(result, "pages")["status"] == "failed" and names(check(result, "pages")["detail"], "created")
