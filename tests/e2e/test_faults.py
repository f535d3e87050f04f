"""A server that misbehaves. FAULT_SEEDS=1,2,3 runs the mixed faults with more seeds."""

import errno
import os
import resource
import shutil
import time
from pathlib import Path

import pytest

from tests.e2e.counts import assert_balanced, assert_equal_to_the_server, check
from tests.support.messages import names
from tests.support.product import KFP_LOAD, leftovers
from tests.support.sim import Sim
from tests.support.waiting import wait_until

SEEDS = [int(seed) for seed in os.environ.get("FAULT_SEEDS", "1").split(",")]


def test_each_kind_of_bad_reply_is_a_failure_of_its_own_class(product, sim):
    planted = {
        "get_pipeline": ({"kind": "login_page"}, "login page"),
        "create_pipeline": ({"kind": "redirect"}, "redirect"),
        "upload_version": ({"kind": "cut_json"}, "bad reply"),
        "list_experiments": ({"kind": "hang"}, "timeout"),
        "list_versions": ({"kind": "trickle", "seconds": 5}, "timeout"),
        "start_run": ({"kind": "reset"}, "connection reset"),
        "list_pipelines": ({"kind": "status", "status": 429}, "http 429"),
        "create_experiment": ({"kind": "status", "status": 502}, "http 502"),
        "get_run": ({"kind": "status", "status": 401}, "auth"),
    }
    routes = {"create_pipeline": "upload_pipeline", "start_run": "create_run"}
    load = {name: {"count": 3, "at": "2s"} for name in planted} | {"list_recurring_runs": "5/s"}
    test = product.run({"duration": "3s", "load": load, "limits": {"timeout": "1s"}}, "-H", sim.url, "--keep")
    test.wait_for("load 0")
    before = sim.counts()
    sim.set(faults=[fault | {"routes": [routes.get(name, name)]} for name, (fault, _) in planted.items()])
    operations = test.ends_with(1).result["operations"]
    for name, (_, error_class) in planted.items():
        assert (operations[name]["ok"], operations[name]["errors"]) == (0, {error_class: 3}), name
        assert operations[name]["latency_ms"] is None and operations[name]["failed_latency_ms"]["count"] == 3
    sent = sim.counts() - before
    # Polling, the check of the login and the heartbeat use these routes as well.
    counted = [name for name in planted if name not in ("get_run", "list_experiments", "create_experiment")]
    assert [sent[routes.get(name, name)] for name in counted] == [3] * 6


@pytest.mark.parametrize("kind", ["create_then_error", "create_then_hang"])
def test_a_run_whose_create_call_failed_is_found_and_tracked(product, sim, kind):
    sim.set(faults=[{"kind": kind, "share": 0.5}])
    test = product.run({"duration": "2s", "load": {"start_run": "10/s"}, "limits": {"timeout": "1s"}}, "-H", sim.url)
    result = test.ends_with(1).result
    assert result["runs"]["accepted"] == result["runs"]["succeeded"] == 20
    assert [row["recovered"] for row in test.rows()].count("true") == result["operations"]["start_run"]["failed"] > 0
    assert_equal_to_the_server(result, sim)
    assert leftovers(sim) == {}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_counts_add_up_under_mixed_faults(product, sim, seed):
    load = {"start_run": "10/s", "upload_version": "5/s", "create_pipeline": "5/s", "list_metrics": "5/s"}
    scenario = {"duration": "4s", "arrivals": "poisson", "seed": seed, "load": load, "limits": {"timeout": "1s"}}
    test = product.run(scenario, "-H", sim.url, "--processes", 2)
    wait_until(lambda: sim.counts()["create_run"])
    faults = [{"kind": "status", "status": status} for status in (429, 502, 504)]
    faults += [{"kind": kind, "seconds": 1.5} for kind in ("reset", "trickle", "cut_json", "create_then_error")]
    sim.set(seed=seed, faults=[fault | {"share": 0.03} for fault in faults])
    result = test.ends_with(1).result
    assert_equal_to_the_server(result, sim)
    assert result["runs"]["succeeded"] == result["runs"]["accepted"]
    assert leftovers(sim) == {}


def test_a_test_aborts_itself_when_most_calls_keep_failing(product, sim):
    sim.set(faults=[{"kind": "status", "status": 503, "routes": ["get_pipeline"]}])
    scenario = {"duration": "10m", "load": {"get_pipeline": "10/s", "start_run": "1/s"}, "abort": {"after": "2s"}}
    result = product.run(scenario, "-H", sim.url).ends_with(1).result
    assert result["ended_by"] == "aborted" and "http 503" in result["reasons"][0]
    assert_balanced(result)
    assert leftovers(sim) == {}


def test_an_outage_in_the_drain_and_another_in_the_cleanup_are_waited_out(product, sim):
    sim.set(run_seconds=2, route_latency={"delete_run": 0.3})
    test = product.run({"load": {"start_run": {"count": 20}}}, "-H", sim.url)
    for moment in (lambda: "drain" in test.stdout, lambda: sim.counts()["delete_run"]):
        wait_until(moment)
        sim.set(faults=[{"kind": "reset"}])
        time.sleep(3)
        sim.set(faults=[])
    assert test.ends_with(0).result["runs"]["succeeded"] == 20
    assert leftovers(sim) == {}


def test_a_server_that_restarts_without_our_runs_has_lost_them(product):
    with Sim(run_seconds=600) as sim:
        test = product.run({"duration": "5s", "load": {"start_run": {"count": 3}, "list_runs": "10/s"}}, "-H", sim.url)
        wait_until(lambda: sim.counts()["list_runs"] > 5 and sim.counts()["create_run"] == 3)
    time.sleep(0.5)
    with Sim(port=sim.port):
        result = test.ends_with(1).result
    assert result["runs"]["lost"] == check(result, "runs")["violations"] == 3
    assert result["operations"]["list_runs"]["errors"]["connection refused"] > 0
    assert_balanced(result)


def test_a_server_that_stays_down_leaves_the_figures_and_the_cleanup_command(product):
    with Sim(run_seconds=600) as sim:
        test = product.run({"load": {"start_run": {"count": 3}}, "abort": {"after": "4s"}}, "-H", sim.url)
        test.wait_for("drain")
    # On a loopback address, and with no cluster to read, it may as well be a port-forward that ended.
    result = test.ends_with(3).result
    assert (result["ended_by"], result["runs"]["unfinished"]) == ("aborted", 3)
    assert result["stages"][0]["cut_off"] and "protect the server" not in test.output
    assert f"kfp-load cleanup -H {sim.url} --test-id {result['test_id']}" == result["cleanup"]["command"]
    assert result["cleanup"]["command"] in test.stdout


def test_a_token_that_expires_gives_auth_failures_and_the_cleanup_command(product):
    with Sim(tokens=["first"]) as sim:
        scenario = {"duration": "3s", "load": {"get_pipeline": "10/s"}}
        test = product.run(scenario, "-H", sim.url, env={"KFP_TOKEN": "first"})
        wait_until(lambda: sim.counts()["get_pipeline"])
        sim.set(tokens=["second"])
        result = test.ends_with(3).result
        assert set(result["operations"]["get_pipeline"]["errors"]) == {"auth"}
        assert result["stages"][0]["cut_off"] and result["causes"][0]["component"] == "gateway"
        product.command(*result["cleanup"]["command"].split()[1:], env={"KFP_TOKEN": "second"}).ends_with(0)
        assert leftovers(sim) == {}


def test_results_that_cannot_be_written_go_to_a_temporary_folder(product, sim):
    test = product.run(
        {"duration": "3s", "load": {"start_run": "3/s"}}, "-H", sim.url, env={"TMPDIR": str(product.folder)}
    )
    wait_until((test.results / "runs.csv").exists)
    shutil.rmtree(test.results)
    test.results.mkdir()
    # Every write to it fails as on a full disk.
    (test.results / "runs.csv").symlink_to("/dev/full")
    assert os.strerror(errno.ENOSPC) in test.ends_with(2).stdout
    test.results = Path(test.stdout.partition("Report: ")[2].splitlines()[0]).parent
    assert test.result["runs"]["succeeded"] == len(test.rows()) == 9
    assert leftovers(sim) == {}


def test_a_disk_with_no_room_for_the_result(product, sim):
    scenario = {"duration": "3s", "load": {"start_run": "3/s"}}
    test = product.run(scenario, "-H", sim.url, env={"TMPDIR": str(product.folder)})
    wait_until((test.results / "runs.csv").exists)
    resource.prlimit(test.process.pid, resource.RLIMIT_FSIZE, (4_000, 4_000))
    assert os.strerror(errno.EFBIG) in test.ends_with(2).stdout
    assert "Report: " not in test.stdout and not test.result["complete"]
    assert leftovers(sim) == {}


def test_a_short_stall_of_the_generator_is_reported(product, sim):
    test = product.run({"duration": "6s", "load": {"get_pipeline": "1.5/s"}}, "-H", sim.url)
    wait_until(lambda: sim.counts()["get_pipeline"])
    test.freeze(1.3)
    # On a busy machine the stall can grow until calls are skipped.
    result = test.ends_with(0, 3).result
    assert result["generator"]["saturated"] or any("generator stalled" in note for note in result["notes"])


def test_a_generator_that_stalls_gives_invalid_and_sends_no_burst_afterwards(product, sim):
    test = product.run({"duration": "7s", "load": {"get_pipeline": "20/s"}}, "-H", sim.url)
    wait_until(lambda: sim.counts()["get_pipeline"])
    test.freeze(4)
    result = test.ends_with(3).result
    assert result["generator"]["saturated"] and names(result["reasons"][0], "generator")
    assert result["operations"]["get_pipeline"]["drops"]["generator too late"] >= 30
    assert_equal_to_the_server(result, sim)


def test_a_master_that_freezes_gives_invalid_not_failed(product, sim):
    master, _ = product.workers({"duration": "10s", "load": {"get_pipeline": "10/s"}}, "-H", sim.url, workers=1)
    wait_until(lambda: sim.counts()["get_pipeline"])
    master.freeze(6)
    result = master.ends_with(3).result
    assert names(result["reasons"][0], "frozen")
    assert_equal_to_the_server(result, sim)


@pytest.mark.parametrize(("most", "code"), [(150, 3), (1000, 0)], ids=["a hard limit", "a soft one"])
def test_a_low_limit_on_open_files_is_never_blamed_on_the_server(product, most, code):
    with Sim(route_latency={"get_pipeline": 2}) as sim:
        scenario = product.scenario({"duration": "3s", "load": {"get_pipeline": "80/s"}})
        limited = ("bash", "-c", f'ulimit -Sn 150 && ulimit -Hn {most} && exec "$@"', "-")
        test = product.spawn(*limited, *KFP_LOAD, "run", scenario, "-H", sim.url, "--results", "{results}")
        result = test.ends_with(code).result
        assert_equal_to_the_server(result, sim)
    assert result["operations"]["get_pipeline"]["failed"] == 0
    assert ("ulimit -n" in test.stdout) == bool(code)


def test_a_slow_server_never_makes_a_test_invalid(product):
    with Sim(route_latency={"get_pipeline": 3}) as sim:
        scenario = {"duration": "2s", "load": {"get_pipeline": "100/s"}, "expect": {"api": "p95 < 1s"}}
        result = product.run(scenario, "-H", sim.url).ends_with(1).result
    assert result["operations"]["get_pipeline"]["ok"] == 200 and not result["generator"]["saturated"]


def test_cleanup_waits_out_deletes_that_fail_while_lists_work(product, sim):
    sim.set(faults=[{"kind": "status", "status": 503, "routes": ["delete_run"]}])
    test = product.run({"load": {"start_run": {"count": 2}}}, "-H", sim.url)
    wait_until(lambda: sim.counts()["delete_run"] > 40)
    sim.set(faults=[])
    assert test.ends_with(0).result["cleanup"]["status"] == "done" and leftovers(sim) == {}


def test_creates_that_complete_after_their_timeout_stay_within_the_run_limit_and_are_cleaned_up(product, sim):
    load = {"start_run": "3/s", "create_pipeline": {"count": 3, "at": "3s"}}
    sim.set(route_latency={"create_run": 5}, run_seconds=5)
    test = product.run({"duration": "4s", "load": load, "limits": {"active_runs": 3, "timeout": "1s"}}, "-H", sim.url)
    test.wait_for("load 0")
    sim.set(route_latency={"create_run": 5, "upload_pipeline": 11})
    result = test.ends_with(1).result
    assert sim.state()["runs_created"] == result["runs"]["succeeded"] == 3
    assert result["cleanup"]["deleted"]["pipelines"] == 4 and leftovers(sim) == {}
    assert names(test.stdout, "6 calls", result["cleanup"]["command"])


def test_an_unanswered_create_in_an_operations_own_set_up_is_reported(product, sim):
    sim.set(faults=[{"kind": "status", "status": 504, "routes": ["upload_pipeline"]}])
    test = product.run({"load": {"delete_pipeline": {"count": 1}}}, "-H", sim.url).ends_with(1)
    assert names(test.stdout, f"{sim.counts()['upload_pipeline']} calls", test.result["cleanup"]["command"])


def test_failures_in_an_operations_own_set_up_count_towards_the_abort(product, sim):
    sim.set(faults=[{"kind": "status", "status": 503, "routes": ["create_run"]}])
    scenario = {"duration": "10m", "load": {"terminate_run": "5/s"}, "abort": {"after": "2s"}}
    assert product.run(scenario, "-H", sim.url).ends_with(1).result["ended_by"] == "aborted"
