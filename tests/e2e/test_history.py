"""The options for a large history that need no database."""

from urllib.parse import unquote

from kfp_users.api.v2 import KfpV2
from kfp_users.provision.history_cost import pile_ups
from kfp_users.scenario.loader import load_scenario
from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.raw_http import caller
from tests.support.sim import Sim


def test_no_call_outside_the_load_reads_every_stored_run(product, sim):
    scenario = {"preload": {"runs": 2}, "load": {"start_run": {"count": 2}}}
    product.command("plan", product.scenario(scenario), "-H", sim.url).ends_with(0)
    product.run(scenario, "-H", sim.url).ends_with(0)
    lists = [unquote(entry["path"]) for entry in sim.log("list_runs")]
    indexed = ("experiment_id", '"run_id"', "sort_by=id")
    assert lists and [path for path in lists if not any(word in path for word in indexed)] == []
    assert leftovers(sim) == {}


def test_lists_can_name_an_existing_experiment(product, sim):
    kfp = KfpV2(caller(sim.url))
    experiment = kfp.create_experiment("Nightly training")
    load = {
        "list_runs": {"count": 2, "experiment": experiment.name},
        "walk_runs": {"count": 1, "experiment": experiment.id},
    }
    product.run({"preload": {"runs": 1}, "load": load}, "-H", sim.url).ends_with(0)
    assert sum(f"experiment_id={experiment.id}" in entry["path"] for entry in sim.log("list_runs")) == 3
    test = product.run({"load": {"list_runs": {"count": 1, "experiment": "Daily"}}}, "-H", sim.url).ends_with(2)
    assert names(test.stderr, "experiment", "Daily")
    assert leftovers(sim) == {"experiments": ["Nightly training"]}


def test_a_line_caps_its_own_calls_in_flight(product):
    with Sim(latency=0.5) as sim:
        load = {"list_runs": {"count": 6, "in_flight": 2}, "list_pipelines": {"count": 6}}
        operations = product.run({"load": load}, "-H", sim.url).ends_with(1).result["operations"]
    assert (operations["list_runs"]["drops"], operations["list_pipelines"]["ok"]) == ({"the line's in_flight": 4}, 6)


def test_in_flight_limits_a_custom_operation_that_takes_any_argument(product, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from kfp_users import KfpUser, operation\n"
        "class Mine(KfpUser):\n    @operation\n    def mine(self, **options): ...\n"
    )
    load = {"mine": {"rate": "1/s", "in_flight": 3}}
    (line,) = load_scenario(product.scenario({"users_from": "mine.py", "load": load})).load
    assert (line.in_flight, line.options) == (3, {})


def test_plan_gives_the_size_of_copies_and_a_simulator_takes_none(product):
    assert " GB. InnoDB keeps that space" in product.command("plan", "large-history").ends_with(0).output
    assert names(product.run("large-history").ends_with(2).stderr, "real", "database")


def test_lists_that_would_pile_up_are_warned_of(product):
    load = {
        "list_runs": "1/s",
        "capped": {"do": "list_runs", "rate": "1/s", "in_flight": 1},
        "indexed": {"do": "list_runs", "rate": "1/s", "scope": "experiment"},
    }
    scenario = load_scenario(product.scenario({"load": load}))
    (warning,) = pile_ups(scenario, 40_000)
    assert names(warning, "list_runs", "in_flight") and list(pile_ups(scenario, 500)) == []


def test_runs_that_a_reusing_test_sets_up_go_with_that_test(product, sim):
    first = product.run({"preload": {"runs": 1}, "load": {"list_runs": {"count": 1}}}, "-H", sim.url, "--keep")
    test_id, kept = first.ends_with(0).result["test_id"], leftovers(sim)
    load = {"open_run_page": {"count": 1}, "retry_run": {"count": 1}}
    product.run({"load": load}, "-H", sim.url, "--reuse", test_id).ends_with(0)
    assert leftovers(sim)["runs"] == kept["runs"]
