"""Settings, and the planted faults that need no socket."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from kfp_users.errors import InputError
from kfp_users.sim.faults import Delays
from kfp_users.sim.listing import Query, Table
from kfp_users.sim.model import Row
from kfp_users.sim.next_routes import NEXT_PATHS
from kfp_users.sim.routes import PATHS
from kfp_users.sim.settings import ROUTES, Fault, SimSettings, from_assignments
from kfp_users.sim.store import Store


def test_values_are_read_as_people_type_them():
    words = ["flavour=1.8", "multi_user=true", "namespaces=a, b", "stall=4,7", "dex_password=123", "run_slots=null"]
    settings = from_assignments([*words, "faults={kind: status, status: 502}"])
    assert settings == SimSettings(
        flavour="1.8",
        multi_user=True,
        namespaces=["a", "b"],
        stall=(4, 7),
        dex_password="123",
        faults=[Fault("status", status=502)],
    )


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("latancy=1", "Did you mean latency?"),
        ("latency", "key=value"),
        ("latency=-1", "latency: Expected `float` >= 0"),
        ("latency=nan", "latency: Expected"),
        ("flavour=3", "Choose from: 2.17, 1.8, tekton, next"),
        ("faults=[{kind: explode}]", "faults: Invalid enum value 'explode'"),
        ("faults=[{kind: hang, routes: [start_run]}]", "no route 'start_run'"),
        ("faults=[{", "not valid JSON"),
        ("stall=7,4", "ends before it starts"),
    ],
)
def test_a_bad_setting_is_named(word, message):
    with pytest.raises(InputError, match=re.escape(message)):
        from_assignments([word])


def test_a_bad_live_change_changes_nothing(sim):
    reply = sim.http.post("/sim/settings", json={"run_seconds": 9, "latency": "slow"})
    assert (reply.status_code, "latency" in reply.json["error"]) == (400, True)
    assert sim.http.post("/sim/settings", data="[1]").status_code == 400
    assert sim.http.get("/sim/settings").json["run_seconds"] == 2


def test_every_route_has_a_name():
    assert set(ROUTES) == {*PATHS, *NEXT_PATHS, "metrics"}


@pytest.mark.parametrize(
    ("words", "arrivals", "expected"),
    [
        (["latency=1", "route_latency={get_run: 3}"], [(0, "list_runs"), (0, "get_run")], [1, 3]),
        (["create_rate=2"], [(0, "create_run")] * 3 + [(0, "get_run"), (9, "create_run")], [0, 0.5, 1, 0, 0]),
        (["create_rate=1", "create_burst=3"], [(0, "create_run")] * 5, [0, 0, 0, 1, 2]),
        (["stall=4,7"], [(3, "get_run"), (4, "get_run"), (6, "get_run"), (8, "get_run")], [0, 3, 1, 0]),
        (["stall=1,3", "stall_trigger=get_run"], [(2, "healthz"), (10, "get_run"), (12, "healthz")], [0, 0, 1]),
        (["stall_until=105"], [(1, "get_run"), (6, "get_run")], [4, 0]),
    ],
)
def test_how_long_requests_are_delayed(words, arrivals, expected):
    store = Store(from_assignments(words), 100)
    delays, found = Delays(store), []
    for time, route in arrivals:
        store.timeline.advance(100 + time)
        found.append(delays.seconds_for(route))
    assert found == expected


def test_only_namespace_wide_lists_slow_down_with_history(bench, monkeypatch):
    sim, slept = bench(latency_per_stored_run=0.5), []
    monkeypatch.setattr("gevent.sleep", slept.append)
    run, _ = sim.start(), sim.start()
    sim.runs(experiment_id=sim.run(run)["experiment_id"])
    sim.runs(filter=json.dumps({"predicates": [{"key": "run_id", "operation": "EQUALS", "string_value": run}]}))
    sim.runs()
    assert slept == [1.0]


def test_faults_are_seeded_and_keep_to_their_routes(bench):
    def statuses(seed):
        sim = bench(seed=seed, faults=[{"kind": "status", "status": 429, "share": 0.3, "routes": ["list_runs"]}])
        assert {sim.get("experiments").status_code for _ in range(20)} == {200}
        return [sim.get("runs").status_code for _ in range(100)]

    assert statuses(1) == statuses(1) != statuses(2)
    assert 15 < statuses(1).count(429) < 45


def walk(table, sort_by="", size=2, fault=None):
    page = table.page({}, Query(sort_by=sort_by, page_size=size), fault)
    rows = list(page.rows)
    while page.next_token:
        page = table.page({}, Query(page_size=size, page_token=page.next_token), fault)
        rows += page.rows
    return rows


def table_of(pairs):
    table = Table("Row", (), {})
    for number, (name, created_at) in enumerate(pairs):
        table.add(Row(id=str(number), name=name, created_at=created_at))
    return table


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 3)), max_size=20),
    st.sampled_from(["name", "created_at"]),
    st.booleans(),
    st.integers(1, 5),
)
def test_a_walk_gives_every_row_in_order(pairs, key, descending, size):
    table = table_of(pairs)
    expected = sorted(table.rows.values(), key=lambda row: (getattr(row, key), row.id), reverse=descending)
    assert walk(table, f"{key} desc" if descending else key, size) == expected


@pytest.mark.parametrize(("fault", "names"), [("repeat", "abccde"), ("skip", "abce"), ("misorder", "cbaed")])
def test_planted_list_faults(fault, names):
    table = table_of(zip("abcde", range(5), strict=True))
    assert "".join(row.name for row in walk(table, size=3, fault=fault)) == names


def test_metrics_vanish_past_the_limit_with_status_200(bench):
    sim = bench(metrics_limit=2)
    run, read_back = sim.start(), []
    for name in "abc":
        metrics = {"metrics": [{"name": name, "node_id": "node", "number_value": 1}]}
        assert (
            sim.http.post(f"/apis/v1beta1/runs/{run}:reportMetrics", json=metrics).json["results"][0]["status"] == "OK"
        )
        read_back.append(len(sim.http.get("/apis/v1beta1/runs").json["runs"][0].get("metrics", [])))
    assert read_back == [1, 2, 0]


def test_an_unreadable_object_can_still_be_cleaned_up(bench):
    sim = bench(unreadable_share=1)
    run = sim.start()
    assert (sim.get(f"runs/{run}").status_code, len(sim.runs()), sim.delete(f"runs/{run}").status_code) == (404, 1, 200)


def test_accepted_runs_vanish(bench):
    sim = bench(vanish_share=1)
    assert sim.get(f"runs/{sim.start()}").status_code == 404
    assert (sim.runs(), sim.state()["runs_created"], sim.state()["active_runs"]) == ([], 1, 0)


def test_prometheus_shows_a_busy_server_and_its_handling_times(bench):
    sim = bench(cpu_cores=4, cpu_share=0.5, memory_bytes=123)
    sim.start()
    sim.wait(10)
    sim.set(cpu_share=1)
    sim.wait(10)
    families = text_string_to_metric_families(sim.http.get("/metrics").text)
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["process_cpu_seconds_total"].value == 60
    assert samples["process_resident_memory_bytes"].value == 123
    assert samples["go_sched_gomaxprocs_threads"].value == 4
    count = samples["grpc_server_handling_seconds_count"]
    assert (count.labels["grpc_method"], count.value) == ("CreateRun", 1)


def test_counts_stay_exact_when_the_log_is_cut(bench, monkeypatch):
    monkeypatch.setattr("kfp_users.sim.record.LOG_LENGTH", 2)
    sim = bench()
    for _ in range(5):
        sim.get("runs/none")
    log = sim.http.get("/sim/log").json
    assert log["counts"] == {"get_run": 5}
    assert [(each["route"], each["status"]) for each in log["requests"]] == [("get_run", 404)] * 2
