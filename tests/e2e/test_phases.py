"""A test from start to end, on a healthy server."""

import csv
import json
from xml.etree import ElementTree

import pytest

from kfp_users.scenario.loader import shipped_scenarios
from kfp_users.scenario.operations import OPERATIONS
from tests.e2e.counts import assert_equal_to_the_server, check
from tests.support.loopback import fetch, free_port
from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.sim import Sim
from tests.support.waiting import wait_until


def test_plain_locust_runs_the_default_scenario_on_the_simulator(product):
    test = product.locust("--headless", "-u", 200, "-r", 100, "-t", "4s", "--csv", product.folder / "s").ends_with(0)
    result = test.result
    assert list(result["operations"]) == ["create_pipeline", "upload_version", "start_run", "list_metrics"]
    assert all(calls["ok"] for calls in result["operations"].values())
    assert result["runs"]["succeeded"] == result["operations"]["start_run"]["ok"] == 1
    assert result["simulated"] and "Verdict: passed (simulated)" in test.stdout
    for name in ("runs.csv", "junit.xml", "report.html"):
        assert "simulated" in (test.results / name).read_text().lower()
    with (product.folder / "s_stats.csv").open() as file:
        counts = {row["Name"]: int(row["Request Count"]) for row in csv.DictReader(file)}
    calls = {name: each["ok"] for name, each in result["operations"].items()}
    assert counts == calls | {"noop": 1, "Aggregated": sum(calls.values())}


def test_runs_have_their_own_row_in_locusts_statistics_and_stay_out_of_aggregated(product, sim):
    scenario = {"duration": "2s", "load": {"start_run": {"rate": "5/s", "pipeline": {"noop": 1, "fail": 1}}}}
    test = product.run(scenario, "-H", sim.url, "--json", "--html", product.folder / "locust.html").ends_with(0)
    rows = {(row["method"], row["name"]): row for row in json.loads(test.stdout)}
    assert rows["KFP", "start_run"]["num_requests"] == 10
    assert (rows["RUN", "noop"]["num_requests"], rows["RUN", "fail"]["num_failures"]) == (5, 5)
    assert '"name": "Aggregated", "num_failures": 0, "num_requests": 10' in (product.folder / "locust.html").read_text()


@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["local", "two workers"])
def test_every_operation_works_and_the_counts_equal_the_servers(product, sim, processes):
    # test_steps.py has run_step, which needs another flavour.
    operations = [name for name in OPERATIONS if name != "run_step"]
    load = dict.fromkeys(operations, "2/s") | {
        "create_recurring_run": {"rate": "1/s", "interval": "1s", "slots": 2},
        "pause_recurring_run": {"rate": "1/s", "interval": "1s", "slots": 2},
        "archive_experiment": {"rate": "1/s", "runs": 2},
        "walk_runs": {"rate": "2/s", "page_size": 3},
    }
    scenario = {"users": 1, "duration": "3s", "preload": {"runs": 7, "pipelines": 2}, "load": load}
    result = product.run(scenario, "-H", sim.url, *processes).ends_with(0).result
    expected = dict.fromkeys(operations, 6) | {
        "create_recurring_run": 3,
        "pause_recurring_run": 3,
        "archive_experiment": 3,
    }
    assert {name: calls["ok"] for name, calls in result["operations"].items()} == expected
    assert result["runs"]["accepted"] == result["runs"]["succeeded"] == 6 + 2 * 3 * 2
    assert {each["name"]: each["status"] for each in result["checks"]} == dict.fromkeys(
        ("effects", "metrics", "pages", "readable", "slots", "runs"), "passed"
    ) | {"pipeline metrics": "not available"}
    assert_equal_to_the_server(result, sim)
    assert leftovers(sim) == {}


@pytest.mark.parametrize(
    "name",
    sorted(
        set(shipped_scenarios())
        - {"capacity", "history", "large-history", "parallelism", "pod-startup", "steps", "steps-capacity"}
    ),
)
def test_a_shipped_scenario_runs_with_no_parameter_but_a_shorter_time(product, name):
    seconds = {"pipelines": "6s", "recurring": "1s"}.get(name, "3s")
    # At its own rates, so short a test would leave an expectation without samples.
    denser = ["--scale", "10", "--set", "arrivals=even"] if name == "ui" else []
    result = product.run(name, "-t", seconds, *denser).ends_with(0).result
    assert result["scenario"]["name"] == name and result["cleanup"]["status"] == "done"


@pytest.mark.parametrize("arrivals", ["even", "poisson"])
def test_the_load_is_the_same_on_any_number_of_workers(product, sim, arrivals):
    scenario = {
        "users": 4,
        "arrivals": arrivals,
        "seed": 3,
        "warmup": "1s",
        "stages": [{"duration": "2s"}, {"duration": "1s", "scale": 3}],
        "load": {
            "list_runs": "10/s",
            "list_pipelines": "2/s/user",
            "burst": {"do": "list_experiments", "count": 7, "at": "2s"},
        },
    }
    tests = [product.run(scenario, "-H", sim.url, *options) for options in ((), ("--processes", 3))]
    alone, three = (test.ends_with(0).result for test in tests)

    def counts(result):
        return [{name: calls["scheduled"] for name, calls in each["operations"].items()} for each in result["stages"]]

    assert counts(alone) == counts(three)
    assert [worker["calls"] > 0 for worker in three["generator"]["workers"]] == [True] * 3
    if arrivals == "even":
        assert counts(alone) == [
            {"list_runs": 20, "list_pipelines": 16},
            {"list_runs": 30, "list_pipelines": 24, "burst": 7},
        ]
        assert alone["operations"]["list_runs"]["latency_ms"]["count"] == 40


def test_a_stall_delays_no_arrival_and_shows_in_the_latency(product):
    with Sim(stall=[1, 3], stall_trigger="get_pipeline") as sim:
        scenario = {"users": 2, "duration": "4s", "load": {"get_pipeline": "50/s"}}
        calls = product.run(scenario, "-H", sim.url).ends_with(0).result["operations"]["get_pipeline"]
        assert calls["ok"] == sim.counts()["get_pipeline"] == 200
        # A closed loop would have had two slow calls, one for each user.
        assert calls["latency_ms"]["p90"] > 1000


@pytest.mark.parametrize("processes", [(), ("--processes", 3)], ids=["local", "three workers"])
def test_the_limit_on_active_runs_is_exact(product, processes):
    with Sim(run_seconds=60) as sim:
        scenario = {"duration": "2s", "drain": "0s", "load": {"start_run": "10/s"}, "limits": {"active_runs": 2}}
        result = product.run(scenario, "-H", sim.url, *processes).ends_with(1).result
        assert result["operations"]["start_run"]["drops"] == {"limits.active_runs": 18}
        assert sim.state()["peak_active_runs"] == result["runs"]["unfinished"] == 2
        assert leftovers(sim) == {}


def test_a_slow_operation_fills_only_its_own_share_of_the_calls_in_flight(product):
    with Sim(route_latency={"list_pipelines": 3}) as sim:
        load = {"list_pipelines": "20/s", "list_experiments": "5/s"}
        test = product.run({"duration": "2s", "load": load, "limits": {"in_flight": 24}}, "-H", sim.url).ends_with(1)
        slow, quick = test.result["operations"].values()
        assert (slow["ok"], slow["drops"], quick["ok"]) == (21, {"limits.in_flight": 19}, 10)


def test_runs_are_polled_in_batches_and_timed_in_parts(product):
    with Sim(run_seconds=3, report_lag=1) as sim:
        scenario = {"load": {"start_run": {"count": 250}}, "limits": {"active_runs": 250}}
        test = product.run(scenario, "-H", sim.url).ends_with(0, 3)
        runs = test.result["runs"]
        assert runs["succeeded"] == len(test.rows()) == 250
        assert sim.counts()["get_run"] == 0 and test.result["generator"]["other_requests"]["polling"] < 60
        assert 2 <= runs["execution_s"]["p50"] <= 3 and runs["lag_s"]["p50"] == 1 and runs["end_to_end_s"]["min"] >= 4


def test_a_missed_expectation_fails_the_test_in_every_file(product, sim):
    expect = {"list_runs": "p50 < 0.001ms", "run": "p95 < 1m", "list_pipelines": "p99 < 1m"}
    scenario = {"duration": "1s", "load": {"list_runs": "5/s", "list_pipelines": "5/s", "start_run": "1/s"}}
    sim.set(faults=[{"kind": "status", "status": 400, "routes": ["create_run"]}])
    test = product.run(scenario | {"expect": expect}, "-H", sim.url).ends_with(1)
    judged = {each["subject"]: each for each in test.result["expectations"] if not each["default"]}
    assert [each["passed"] for each in judged.values()] == [False, False, True]
    assert judged["run"]["shown"] == "no samples" and "needs 100" in judged["list_pipelines"]["note"]
    suite = ElementTree.parse(test.results / "junit.xml").find("testsuite")
    assert suite.get("failures") == "4" and "Verdict: failed" in test.stdout


def test_class_names_and_tags_choose_among_the_operations(product, sim):
    options = ("--headless", "-H", sim.url, "-t", 1)
    by_class = product.locust(*options, "PipelineAuthor")
    by_tag = product.locust(*options, "--tags", "list_metrics")
    none = product.locust(*options, "ScheduleOwner")
    assert set(by_class.ends_with(0).result["operations"]) == {"create_pipeline", "upload_version"}
    assert set(by_tag.ends_with(0).result["operations"]) == {"list_metrics"}
    assert names(none.ends_with(2).stderr, "classes", "create_pipeline", "start_run")


def test_an_earlier_result_in_the_folder_is_kept(product, sim):
    folder, scenario = product.folder / "out", product.scenario({"load": {"list_runs": {"count": 1}}})
    ids = []
    for _ in range(2):
        product.command("run", scenario, "-H", sim.url, "--results", folder).ends_with(0)
        ids.append(json.loads((folder / "result.json").read_text())["test_id"])
    earlier = json.loads((folder / ids[0] / "result.json").read_text())
    assert earlier["test_id"] == ids[0] != ids[1] and earlier["ended_by"] == "last burst"
    product.command("run", "nonesuch", "--results", folder).ends_with(2)
    assert sorted(path.name for path in folder.iterdir()) == sorted(ids)


def test_a_test_id_in_use_is_refused_and_its_objects_stay(product, sim):
    options = ({"load": {"start_run": {"count": 1}}}, "-H", sim.url, "--test-id", "261225-0700-aaaa")
    product.run(*options, "--keep").ends_with(0)
    kept = leftovers(sim)
    assert "--reuse" in product.run(*options).ends_with(2).stderr
    assert leftovers(sim) == kept


def test_a_failed_set_up_leaves_the_folder_that_it_was_given(product, sim):
    sim.set(faults=[{"kind": "status", "status": 400, "routes": ["upload_pipeline"]}])
    (here := product.folder / "empty").mkdir()
    test = product.command("run", "smoke", "-H", sim.url, "--results", ".", cwd=here).ends_with(2)
    assert names(test.stderr, "upload", "noop", 400) and here.is_dir() and leftovers(sim) == {}


def test_the_result_and_the_live_figures_are_there_while_the_test_goes_on(product, sim):
    port = free_port()
    test = product.run({"load": {"list_runs": "5/s"}}, "-H", sim.url, "--metrics-port", port)
    wait_until((test.results / "result.json").exists)
    assert (test.result["complete"], test.result["verdict"]) == (False, "invalid")
    assert test.result["ended_by"] == "" and test.result["cleanup"]["command"].endswith(test.result["test_id"])
    assert test.result["test_id"] in fetch(f"http://127.0.0.1:{port}/metrics")


def test_plan_says_what_would_happen_and_creates_nothing(product, sim):
    scenario = {"users": 20, "duration": "5m", "load": {"start_run": "10/min", "list_metrics": "6/min/user"}}
    said = product.command("plan", product.scenario(scenario), "-H", sim.url).ends_with(0).stdout
    assert "600 calls" in said and "Runs: 50 (50 of noop)" in said and "Pods: about 150" in said
    assert {entry["method"] for entry in sim.log()} == {"GET"}


@pytest.mark.parametrize(
    ("scenario", "options", "words"),
    [
        ("load:\n  start_run: 10\n", (), ".yaml:2: "),
        ("load:\n  start_run: 10\n", ("--processes", 2), "has no unit"),
        ("nonesuch", (), "no such file or shipped scenario"),
        ("smoke", ("-H", ""), "--host is empty"),
        ("smoke", ("-u", 0), "at least 1"),
        ("smoke", ("-t", 0), "--run-time is 0"),
        ("smoke", ("--results", "/proc/nowhere"), "can't write"),
        ("smoke", ("--reuse", "261225-0654-aaaa"), "has no experiment with the runs of test"),
        ("warmup: 1m\nload: {list_runs: 1/s}", ("-t", "30s"), "within the scenario's warm-up"),
    ],
)
def test_bad_input_measures_nothing_and_says_why(product, scenario, options, words):
    test = product.run(scenario, *options).ends_with(2)
    assert words in test.stderr
    assert not (test.results / "result.json").exists()


def test_checks_that_have_nothing_to_check_are_not_available_and_never_passed(product, sim):
    result = (
        product.run({"duration": "1s", "load": {"list_metrics": "2/s"}}, "-H", f"{sim.url}/pipeline")
        .ends_with(0)
        .result
    )
    assert check(result, "metrics")["status"] == "not available"
