"""However a test ends, the counts are the server's and nothing of ours stays."""

import signal
import socket
import time

import psutil
import pytest

from kfp_users.cli.target import open_session
from kfp_users.pipelines.loader import load_package
from kfp_users.provision.fixtures import launch_of, store_pipeline
from kfp_users.scenario.model import Pipeline
from tests.e2e.counts import assert_balanced, assert_equal_to_the_server
from tests.support.loopback import free_port
from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.sim import Sim
from tests.support.waiting import wait_until

LOAD = {"start_run": "8/s", "create_pipeline": "4/s", "list_runs": "10/s"}


@pytest.fixture
def busy():
    """Calls are always in flight, and runs outlast the test."""
    with Sim(run_seconds=3, route_latency={"create_run": 0.4, "upload_pipeline": 0.4}) as sim:
        yield sim


def seed_others(sim, into=None):
    """Someone else's objects, with names that are nearly ours."""
    kfp, package = (
        open_session(sim.url, [], False).kfp("setup", ""),
        load_package("n", Pipeline(source="noop"), will_run=True),
    )
    experiment = (
        kfp.list_experiments(named=into).items[0] if into else kfp.create_experiment("my-kfp-load-261225-0654-abcd-x")
    )
    kfp.create_run(
        "kfp-load-demo", experiment.id, launch_of(package, store_pipeline(kfp, "kfp-load-balancer", package))
    )
    return leftovers(sim)


def under_way(sim, runs=8):
    wait_until(lambda: sim.counts()["create_run"] >= runs, "the load")


def assert_whole(test, sim):
    result = test.result
    assert_equal_to_the_server(result, sim)
    assert result["runs"]["succeeded"] == result["operations"]["start_run"]["ok"] == sim.counts()["create_run"]
    assert leftovers(sim) == {}
    assert (test.results / "report.html").exists()


def test_at_the_time_limit(product, busy):
    master, workers = product.workers({"load": LOAD}, "-H", busy.url, "-t", "2s")
    assert_whole(master.ends_with(0), busy)
    assert master.result["operations"]["start_run"]["ok"] == 16
    for worker in workers:
        worker.ends_with(0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
@pytest.mark.parametrize("whom", ["one process", "the master", "the whole group"])
def test_on_a_signal(product, busy, number, whom):
    processes = () if whom == "one process" else ("--processes", 2)
    test = product.run({"load": LOAD}, "-H", busy.url, *processes, "--html", product.folder / "locust.html")
    under_way(busy)
    test.signal(number, group=whom == "the whole group")
    assert_whole(test.ends_with(0), busy)
    assert (product.folder / "locust.html").exists()


def test_on_the_web_uis_stop_and_again_after_a_new_start(product, busy):
    web = product.web({"load": LOAD}, "-H", busy.url, "--processes", 2)
    wait_until(lambda: web.stats()["worker_count"] == 2)
    accepted = 0
    for _ in range(2):
        assert web.post("/swarm", user_count=4, spawn_rate=4)["success"]
        under_way(busy, accepted + 8)
        web.post("/stop")
        result = web.process.result
        assert_balanced(result)
        accepted += result["runs"]["succeeded"]
        assert (result["verdict"], accepted, leftovers(busy)) == ("passed", busy.counts()["create_run"], {})
        wait_until(lambda: web.stats()["state"] == "stopped")
    web.process.signal(signal.SIGINT, group=True)
    web.process.ends_with(0)


def test_a_timed_test_that_is_stopped_early_is_invalid(product, busy):
    test = product.run({"duration": "10m", "load": LOAD}, "-H", busy.url)
    under_way(busy)
    test.signal(signal.SIGINT)
    assert_whole(test.ends_with(3), busy)
    assert "before its end" in test.result["reasons"][0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_second_signal_skips_the_drain_and_still_cleans_up(product, busy, number):
    busy.set(run_seconds=600)
    test = product.run({"load": LOAD}, "-H", busy.url, "--processes", 2)
    under_way(busy)
    test.signal(number)
    test.wait_for("drain")
    test.signal(number)
    result = test.ends_with(3).result
    assert result["verdict"] == "invalid" and any(names(reason, "stopped") for reason in result["reasons"])
    assert_balanced(result)
    assert result["runs"]["unfinished"] == result["runs"]["accepted"] > 0
    assert leftovers(busy) == {}


@pytest.mark.parametrize("presses", [1, 2])
def test_signals_during_preload(product, busy, presses):
    test = product.run({"load": LOAD, "preload": {"runs": 500}}, "-H", busy.url, "--processes", 2)
    under_way(busy)
    for _ in range(presses):
        test.signal(signal.SIGINT, group=True)
        time.sleep(0.1)
    assert "nothing was measured" in test.ends_with(2).stderr
    assert leftovers(busy) == {}


def test_two_signals_leave_cleanup_alone_and_a_third_gives_the_command(product, busy):
    busy.set(route_latency={"delete_run": 1}, run_seconds=0.1)
    test = product.run({"load": {"start_run": {"count": 40}}}, "-H", busy.url)
    wait_until(lambda: busy.counts()["delete_run"])
    for _ in range(2):
        test.signal(signal.SIGTERM)
        time.sleep(0.1)
    deleted = busy.counts()["delete_run"]
    wait_until(lambda: busy.counts()["delete_run"] > deleted)
    test.signal(signal.SIGINT)
    cleanup = test.ends_with(3).result["cleanup"]
    assert cleanup["status"] == "incomplete" and cleanup["command"] in test.stdout
    busy.set(route_latency={})
    product.command(*cleanup["command"].split()[1:]).ends_with(0)
    assert leftovers(busy) == {}


@pytest.mark.parametrize("pause", [0, 3], ids=["while Locust is imported", "while it waits for its master"])
def test_ctrl_c_before_a_worker_has_begun(product, pause):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        worker = product.command("worker", "--master-port", silent.getsockname()[1])
        wait_until(lambda: "locustfile" in " ".join(psutil.Process(worker.process.pid).cmdline()))
        time.sleep(pause)
        worker.signal(signal.SIGINT)
        assert "nothing was measured" in worker.ends_with(2).stderr


def test_a_signal_while_waiting_for_workers(product):
    master = product.run("smoke", "--master", "--master-bind-port", free_port())
    master.wait_for("Waiting for 1 worker.")
    time.sleep(0.5)
    master.signal(signal.SIGINT)
    assert "nothing was measured" in master.ends_with(2).stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=["killed", "ended", "frozen"])
def test_a_lost_worker_makes_the_test_invalid_and_its_runs_are_still_counted(product, busy, number):
    master, workers = product.workers({"duration": "8s", "load": LOAD}, "-H", busy.url)
    under_way(busy)
    workers[0].signal(number)
    result = master.ends_with(3).result
    assert [worker["lost"] for worker in result["generator"]["workers"]].count(True) == 1
    assert result["runs"]["accepted"] == result["runs"]["succeeded"] == busy.state()["runs_created"]
    assert leftovers(busy) == {}


def test_losing_the_last_worker_ends_the_test(product, busy):
    master, (worker,) = product.workers({"duration": "10m", "load": LOAD}, "-H", busy.url, workers=1)
    under_way(busy)
    worker.signal(signal.SIGKILL)
    assert "was lost" in master.ends_with(3).result["reasons"][0]
    assert leftovers(busy) == {}


def test_a_worker_that_joins_late_shares_the_load_without_adding_to_it(product, sim):
    master, _ = product.workers({"duration": "8s", "load": {"get_pipeline": "50/s"}}, "-H", sim.url, workers=1)
    wait_until(lambda: sim.counts()["get_pipeline"])
    late = product.worker(master)
    result = master.ends_with(0).result
    assert result["operations"]["get_pipeline"]["ok"] == sim.counts()["get_pipeline"] == 400
    assert [worker["calls"] > 0 for worker in result["generator"]["workers"]] == [True, True]
    late.ends_with(0)


def test_after_the_master_is_killed_workers_stop_and_cleanup_removes_only_ours(product, busy):
    others = seed_others(busy)
    load = LOAD | {"create_recurring_run": {"rate": "1/s", "interval": "1s", "slots": 3}, "upload_version": "2/s"}
    master, _ = product.workers({"load": load}, "-H", busy.url)
    wait_until(lambda: (master.results / "result.json").exists())
    under_way(busy, 24)
    master.signal(signal.SIGKILL)

    def quiet():
        before = busy.counts().total()
        time.sleep(2)
        return busy.counts().total() == before

    wait_until(quiet, "the workers to stop sending", seconds=30)
    (command,) = (line.partition("kfp-load ")[2] for line in master.stdout.splitlines() if "is killed" in line.lower())
    before = leftovers(busy)
    listed = product.command(*command.split(), "--dry-run").ends_with(0)
    assert "recurring run\t" in listed.stdout and leftovers(busy) == before
    product.command(*command.split()).ends_with(0)
    assert leftovers(busy) == others
    assert master.result["verdict"] == "invalid"


def test_cleanup_all_removes_every_tests_objects_and_nobody_elses(product, sim):
    others = seed_others(sim)
    scenario = {"load": {"start_run": {"count": 2}, "create_pipeline": {"count": 2}}}
    kept = [test.ends_with(0).result for test in [product.run(scenario, "-H", sim.url, "--keep") for _ in range(3)]]
    product.command("cleanup", "-H", sim.url, "--test-id", kept[0]["test_id"]).ends_with(0)
    assert [result["test_id"] in str(leftovers(sim)) for result in kept] == [False, True, True]
    assert "either --test-id" in product.command("cleanup", "-H", sim.url).ends_with(2).stderr
    product.command("cleanup", "-H", sim.url, "--all").ends_with(0)
    assert leftovers(sim) == others


def test_cleanup_keeps_an_experiment_that_someone_else_has_put_a_run_in(product, sim):
    result = product.run({"load": {"start_run": {"count": 1}}}, "-H", sim.url, "--keep").ends_with(0).result
    (ours,) = leftovers(sim)["experiments"]
    seed_others(sim, into=ours)
    cleanup = product.command("cleanup", "-H", sim.url, "--test-id", result["test_id"]).ends_with(1)
    assert names(cleanup.stderr, ours, "kfp-load-demo")
    assert leftovers(sim)["runs"] == ["kfp-load-demo"] and ours in leftovers(sim)["experiments"]


def test_a_terminal_that_closes_stops_the_test_cleanly(product, busy):
    # Under nohup this process ignores the signal, and so would the test.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    test = product.run({"load": LOAD}, "-H", busy.url, "--processes", 2)
    signal.signal(signal.SIGHUP, before)
    under_way(busy)
    test.signal(signal.SIGHUP, group=True)
    assert_whole(test.ends_with(0), busy)
