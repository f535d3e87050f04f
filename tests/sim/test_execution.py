"""How runs and their tasks take time, on a clock that the tests move."""

import json

import pytest

from kfp_users.sim.status import parse_stamp, stamp


def offset(run, text):
    return parse_stamp(text) - parse_stamp(run["created_at"])


def executors(run):
    """When each user task started and ended, in seconds since the run was created."""
    tasks = [task for task in run["run_details"]["task_details"] if task["display_name"] == "executor(0)"]
    return sorted((offset(run, task["start_time"]), offset(run, task["end_time"])) for task in tasks)


def test_a_run_takes_run_seconds_whatever_its_shape(bench):
    sim = bench(run_seconds=6)
    run = sim.start(sim.chain(3))
    sim.wait(5.9)
    assert sim.run(run)["state"] == "RUNNING"
    sim.wait(100)
    assert executors(sim.run(run)) == [(0, 2), (2, 4), (4, 6)]


def test_a_built_in_pipeline_takes_its_seconds_for_each_task(sim):
    spec = sim.chain(2, "kfp-load-chain")
    by_default, given = sim.start(spec), sim.start(spec, runtime_config={"parameters": {"seconds": 3}})
    sim.wait(100)
    assert executors(sim.run(by_default)) == [(0, 10), (10, 20)]
    assert executors(sim.run(given)) == [(0, 3), (3, 6)]


@pytest.mark.parametrize(
    ("settings", "limit", "starts"),
    [
        ({}, 0, [0, 0, 0, 0]),
        ({}, 3, [0, 0, 0, 10]),
        ({"ignore_parallelism": True}, 1, [0, 0, 0, 0]),
        ({"task_slots": 2}, 3, [0, 0, 10, 10]),
        ({"task_start_rate": 0.25}, 0, [0, 4, 8, 12]),
    ],
)
def test_what_holds_a_fan_out_back(bench, settings, limit, starts):
    sim = bench(**settings)
    run = sim.start(sim.fanout(4, limit))
    sim.wait(100)
    assert executors(sim.run(run)) == [(start, start + 10) for start in starts]


def test_nodes_are_named_and_linked_as_argo_does(sim):
    loop, chain = sim.start(sim.fanout(1)), sim.start(sim.chain(2))
    sim.wait(100)

    def nodes(run):
        manifest = sim.http.get(f"/apis/v1beta1/runs/{run}").json["pipeline_runtime"]["workflow_manifest"]
        return json.loads(manifest)["status"]["nodes"]

    pods = [node["name"].partition(".")[2] for node in nodes(loop).values() if node["type"] == "Pod"]
    assert pods == [
        "root-driver(0)",
        "root(0).for-loop-1(0).iteration-driver(0)",
        "root(0).for-loop-1(0).iteration-iterations(0:0)(0).step-0-driver(0)",
        "root(0).for-loop-1(0).iteration-iterations(0:0)(0).step-0(0).executor(0)",
    ]
    linked = nodes(chain)
    first = next(node for node in linked.values() if node["name"].endswith("step-0(0).executor(0)"))
    assert [linked[child]["displayName"] for child in first["children"]] == ["step-1-driver"]


def test_runs_wait_for_a_slot_and_a_deleted_run_frees_its_own(bench):
    sim = bench(run_slots=1, run_seconds=10, task_slots=1)
    first, second, third = (sim.start() for _ in range(3))
    sim.wait(4)
    assert [sim.run(run)["state"] for run in (first, second, third)] == ["RUNNING", "PENDING", "PENDING"]
    sim.delete(f"runs/{first}")
    sim.wait(100)
    assert [executors(sim.run(run)) for run in (second, third)] == [[(4, 14)], [(14, 24)]]
    state = sim.state()
    assert (state["runs_created"], state["peak_active_runs"], state["active_runs"]) == (3, 3, 0)


def test_raising_the_slots_releases_waiting_runs(bench):
    sim = bench(run_slots=0)
    run = sim.start()
    sim.wait(50)
    sim.set(run_slots=None)
    sim.wait(50)
    assert executors(sim.run(run)) == [(50, 52)]


def test_the_end_is_visible_only_after_the_report_lag(bench):
    sim = bench(run_seconds=2, report_lag=5)
    run = sim.start()
    sim.wait(6)
    assert (sim.run(run)["state"], sim.run(run)["finished_at"]) == ("RUNNING", stamp(0))
    sim.wait(1)
    ended = sim.run(run)
    history = [(each["state"], offset(ended, each["update_time"])) for each in ended["state_history"]]
    assert history == [("PENDING", 0), ("RUNNING", 5), ("SUCCEEDED", 7)]
    assert offset(ended, ended["finished_at"]) == 2


def test_a_pipeline_named_fail_fails_in_its_last_task(sim):
    run = sim.start(sim.chain(2, "will-fail"))
    sim.wait(10)
    states = {task["display_name"]: task["state"] for task in sim.run(run)["run_details"]["task_details"]}
    assert sim.run(run)["state"] == "FAILED"
    assert (states["step-0"], states["step-1-driver"], states["step-1"]) == ("SUCCEEDED", "SUCCEEDED", "FAILED")


def test_a_run_that_outlives_its_experiment_cannot_be_removed(sim):
    experiment = sim.post("experiments", display_name="short-lived").json["experiment_id"]
    run = sim.start(experiment_id=experiment)
    sim.delete(f"experiments/{experiment}")
    assert (sim.post(f"runs/{run}:terminate").status_code, sim.delete(f"runs/{run}").status_code) == (404, 404)
    assert sim.state()["counts"]["runs"] == 1


def schedule(sim, trigger, **fields):
    body = {"max_concurrency": 10, "mode": "ENABLE", "pipeline_spec": sim.chain(1), "trigger": trigger, **fields}
    return sim.post("recurringruns", display_name="schedule", **body).json["recurring_run_id"]


def slots(sim, start):
    return sorted(parse_stamp(run["scheduled_at"]) - start for run in sim.runs())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [10, 20, 30]), ({"slot_doubled_share": 1}, [10, 10, 20, 20, 30, 30]), ({"slot_missed_share": 1}, [])],
)
def test_a_schedule_fills_its_slots_until_its_end(bench, settings, expected):
    sim = bench(**settings)
    start = sim.now
    schedule(sim, {"periodic_schedule": {"interval_second": "10", "end_time": stamp(start + 30)}})
    sim.wait(1000)
    assert slots(sim, start) == expected


@pytest.mark.parametrize(
    ("cron", "expected"), [("*/45 * * * * *", [45, 60, 105, 120]), ("5,7 1 * * *", [65, 67]), ("0 0 0 30 2 *", [])]
)
def test_cron_starts_with_seconds(sim, cron, expected):
    start = sim.now
    schedule(sim, {"cron_schedule": {"cron": cron}})
    sim.wait(130)
    assert slots(sim, start) == expected


@pytest.mark.parametrize(("no_catchup", "expected"), [(False, [10, 20, 30]), (True, [10, 30, 60])])
def test_a_schedule_at_its_concurrency_falls_behind(bench, no_catchup, expected):
    sim = bench(run_seconds=25)
    start = sim.now
    schedule(sim, {"periodic_schedule": {"interval_second": 10}}, max_concurrency=1, no_catchup=no_catchup)
    sim.wait(70)
    assert slots(sim, start) == expected


@pytest.mark.parametrize(("query", "state"), [("", "RUNNING"), ("?propagation_policy=ORPHAN", "SUCCEEDED")])
def test_deleting_a_schedule_strands_its_active_runs(sim, query, state):
    recurring = schedule(sim, {"periodic_schedule": {"interval_second": 10}})
    sim.wait(11)
    sim.delete(f"recurringruns/{recurring}{query}")
    sim.wait(100)
    assert [run["state"] for run in sim.runs()] == [state]
