"""`find: capacity`, with stages and as a search, against a simulator with a known limit."""

from tests.support.product import leftovers
from tests.support.waiting import wait_until

CAPACITY = {
    "find": "capacity",
    "observe": ["apiserver"],
    "stages": [{"duration": "3s", "scale": 1}, {"duration": "6s", "scale": 5}, {"duration": "3s", "scale": 6}],
    "load": {"start_run": "2/s", "list_experiments": "1/s"},
    "expect": {"start_run": "p95 < 1s"},
}


def capacity(product, sim, *codes, **changes):
    result = product.run(CAPACITY | changes, "-H", sim.url).ends_with(*codes).result
    assert leftovers(sim) == {}
    return result, result["findings"][0]


def test_a_healthy_server_gets_no_cause(product, sim):
    result, finding = capacity(product, sim, 0)
    assert finding["cause"] is None and "at least 720 runs" in finding["headline"]
    assert [stage["backlog_flat"] for stage in result["stages"]] == [True] * 3
    assert result["causes"] == result["unexplained"] == []


def test_stages_end_at_the_first_that_fails_and_its_probe_leaves_the_rates_alone(product, sim):
    sim.set(create_rate=5, cpu_share=0.05)
    result, finding = capacity(product, sim, 1)
    assert [(stage["scale"], stage["probe"]) for stage in result["stages"][:2]] == [(1, False), (5, False)]
    assert [list(stage["operations"]) for stage in result["stages"][2:]] == [["start_run"]]
    figures = finding["figures"]
    assert (figures["rate.start_run"], figures["sustained_rate"], figures["failing_rate"]) == (2, 3, 15)
    assert figures["achieved_when_failing"] <= 5.2
    assert result["operations"]["list_experiments"]["target_rate"] == round((3 + 30) / 9, 6)


def test_a_server_out_of_cpu_is_named(product, sim):
    sim.set(create_rate=5, cpu_share=0.97)
    result, finding = capacity(product, sim, 1)
    assert finding["cause"] == "resources" and "CPU" in result["causes"][0]["summary"]
    assert result["causes"][0]["component"] == "api-server"


def test_an_operation_that_always_fails_is_a_bug(product, sim):
    sim.set(faults=[{"kind": "status", "status": 500, "routes": ["create_run"]}])
    _, finding = capacity(product, sim, 1)
    assert finding["cause"] == "bug" and not finding["figures"].get("sustained_rate")


def test_runs_that_pile_up_fail_a_stage_and_get_no_cause_without_evidence(product, sim):
    sim.set(run_slots=1, run_seconds=0.3)
    result, finding = capacity(product, sim, 1)
    assert [stage["backlog_flat"] for stage in result["stages"][:2]] == [True, False]
    assert (finding["figures"]["stage"], finding["cause"]) == (0, "can't tell")
    assert result["causes"] == [] and result["unexplained"]


def test_a_generator_that_falls_behind_is_blamed(product, sim):
    test = product.run(CAPACITY, "-H", sim.url)
    wait_until(lambda: sim.counts()["create_run"] > 8)
    test.freeze(2)
    assert test.ends_with(3).result["findings"][0]["cause"] == "generator"


def test_a_search_sets_a_broken_line_aside_and_goes_on_with_the_others(product, sim):
    sim.set(run_seconds=0.2, faults=[{"kind": "status", "status": 500, "routes": ["get_pipeline"]}])
    scenario = {
        "find": "capacity",
        "duration": "60s",
        "search": {"max_scale": 2},
        "load": {"start_run": "2/s", "get_pipeline": "1/s"},
    }
    result = product.run(scenario, "-H", sim.url).ends_with(1).result
    (finding,) = result["findings"]
    assert result["stages"][0]["runs"]["accepted"] == 1
    assert finding["figures"]["sustained_rate"] == 4 and "get_pipeline fails even alone" in finding["headline"]
    assert list(result["stages"][-1]["operations"]) == ["start_run"]
    assert leftovers(sim) == {}
