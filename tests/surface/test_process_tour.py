"""One test through Locust's web UI, with a user's own locustfile and operations, and all that it leaves behind."""

import csv
import json
import sys
from datetime import datetime, timedelta
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.loopback import fetch, free_port
from tests.surface.harness import (
    EXIT_CODES,
    PATIENCE,
    RELEASED,
    differences,
    field_types,
    once_it_works,
    released,
    signature_changes,
    simulator,
    started,
)

TEST_ID = "260131-0915-k7xq"
THEN = released("results/tour.json")
RUN_COLUMNS = (
    "run_id,name,operation,pipeline,namespace,stage,warmup,due_at,outcome,state,recovered,"
    "submit_s,wait_s,execution_s,lag_s,end_to_end_s,peak_pods,simulated"
)
# Each family's type and labels.
METRICS = {
    "kfp_load_test_info": ("gauge", {"test_id", "scenario", "simulated"}),
    "kfp_load_test_running": ("gauge", set()),
    "kfp_load_users": ("gauge", set()),
    "kfp_load_calls_scheduled_total": ("counter", {"operation"}),
    "kfp_load_calls_total": ("counter", {"operation", "outcome"}),
    "kfp_load_errors_total": ("counter", {"operation", "class"}),
    "kfp_load_latency_seconds_bucket": ("histogram", {"operation", "le"}),
    "kfp_load_runs_accepted_total": ("counter", set()),
    "kfp_load_runs_active": ("gauge", set()),
    "kfp_load_runs_ended_total": ("counter", {"outcome"}),
    "kfp_load_run_seconds_bucket": ("histogram", {"pipeline", "le"}),
}
# The maps of a result whose keys depend on what happened.
DATA_KEYS = (
    *("operations", "buckets", "errors", "drops", "series", "runs_by_pipeline", "runs_by_namespace"),
    *("team-a", "team-b", "other_requests", "deleted"),
)


def take_tour(folder):
    port, load = free_port(), RELEASED / "load"
    web = f"http://127.0.0.1:{port}"
    variables = {"LOCUST_SCENARIO": load / "tour.yaml", "LOCUST_RESULTS": "out", "LOCUST_TEST_ID": TEST_ID}
    locust = [sys.executable, "-m", "locust", "-f", load / "listeners.py", "--web-port", port]
    with (
        simulator("run_seconds=0.2", "multi_user=true") as url,
        started(*locust, "-H", url, cwd=folder, env=variables) as process,
    ):
        once_it_works(lambda: fetch(web), process)
        assert json.loads(fetch(f"{web}/swarm", "user_count=7&spawn_rate=100"))["success"]
        heard = json.loads(once_it_works((folder / "heard.json").read_text, process))
        pages = {path: fetch(web + path) for path in ("/stats/requests", "/metrics", "/kfp/report")}
        pages["/stop"] = fetch(f"{web}/stop", "")
        process.terminate()
        code = process.wait(PATIENCE)
    result = json.loads((folder / "out" / "result.json").read_text(encoding="utf-8"))
    return SimpleNamespace(folder=folder, heard=heard, pages=pages, code=code, result=result)


@pytest.fixture(scope="module")
def tour(tmp_path_factory, slow):
    return take_tour(tmp_path_factory.mktemp("tour"))


@pytest.fixture(scope="module")
def seen(tour):
    assert (tour.folder / "seen.json").exists(), tour.result["errors"]
    return json.loads((tour.folder / "seen.json").read_text())


def test_a_user_has_its_members(seen):
    expected = {"greeting": "hello", "page": [1, True], "next_page": 1, "failure": ["http 404", 404, "str"]}
    assert differences(seen, expected | dict.fromkeys(("experiment", "version", "run", "request"), True)) == []
    assert seen["namespace"] in ("team-a", "team-b")
    assert all(name.startswith(f"kfp-load-{TEST_ID}-") for name in seen["names"])


def test_the_client_keeps_its_methods(seen):
    assert signature_changes(seen["signatures"], released("client.json")) == []


def test_the_events_fire_with_their_arguments(tour):
    assert tour.heard["judged"] == [TEST_ID, tour.result["verdict"], "done", True]
    runs = tour.heard["runs"]
    assert {("wide", "succeeded", 3)} <= {(run["pipeline"], run["outcome"], len(run["tasks"])) for run in runs}
    assert ("fail", "failed") in {(run["pipeline"], run["outcome"]) for run in runs}
    calls = tour.result["operations"]["list_runs"]
    assert tour.heard["requests"].count(["KFP", "list_runs"]) >= calls["ok"] > 0


def test_a_new_result_has_every_released_field(tour):
    # The release had a note on the runs that are meant to fail. Now the tour calls for none.
    then = THEN | {"notes": []}
    assert sorted(field_types(then, DATA_KEYS) - field_types(tour.result, DATA_KEYS)) == []


def test_a_new_result_has_the_released_strings(tour):
    result = tour.result
    assert differences(result, {key: THEN[key] for key in ("format", "test_id", "simulated", "ended_by")}) == []
    assert {line["name"] for line in result["scenario"]["load"]} <= set(result["operations"])
    assert {each["name"] for each in THEN["checks"]} <= {each["name"] for each in result["checks"]}
    assert set(THEN["cleanup"]["deleted"]) <= set(result["cleanup"]["deleted"])
    assert set(THEN["generator"]["other_requests"]) <= set(result["generator"]["other_requests"])
    assert list(result["operations"]["missing_run"]["errors"]) == ["http 404"]
    assert result["series"]["apiserver.memory"]["unit"] == "bytes"


def test_the_exit_code_is_the_verdicts(tour):
    assert tour.code == EXIT_CODES[tour.result["verdict"]] != 0


def test_runs_csv_keeps_its_columns(tour):
    text = (tour.folder / "out" / "runs.csv").read_text(encoding="utf-8")
    assert f"{text.splitlines()[0]},".startswith(f"{RUN_COLUMNS},")
    rows = list(csv.DictReader(text.splitlines()))
    assert len(rows) == tour.result["runs"]["accepted"]
    row = next(row for row in rows if row["pipeline"] == "wide")
    expected = {"operation": "start_run", "stage": "0", "warmup": "false", "recovered": "false", "simulated": "true"}
    assert differences(row, expected | {"outcome": "succeeded", "state": "SUCCEEDED"}) == []
    assert datetime.fromisoformat(row["due_at"]).utcoffset() == timedelta(0) and float(row["end_to_end_s"]) > 0


def test_junit_xml_keeps_its_suite_properties_and_cases(tour):
    root = ElementTree.parse(tour.folder / "out" / "junit.xml").getroot()
    (suite,) = root
    assert (root.tag, suite.tag, suite.get("name")) == ("testsuites", "testsuite", "kfp-load tour (simulated)")
    assert {"time", "tests", "failures", "errors", "skipped"} <= set(suite.attrib)
    verdict = tour.result["verdict"]
    properties = {each.get("name"): each.get("value") for each in suite.iter("property")}
    assert differences(properties, {"test_id": TEST_ID, "verdict": verdict, "simulated": "true"}) == []
    cases = {(case.get("classname"), case.get("name")): [each.tag for each in case] for case in suite.iter("testcase")}
    assert cases["kfp-load.verdict", "verdict"] == ["failure" if verdict == "failed" else "error"]
    assert cases["kfp-load.expectations", "missing_run: failed == 0"] == ["failure"]
    assert cases["kfp-load.expectations", "list_runs: p50 < 5m"] == ["system-out"]
    assert sum(group == "kfp-load.checks" for group, _ in cases) == len(tour.result["checks"])


def test_prometheus_metrics_keep_their_names_labels_and_buckets(tour):
    families = list(text_string_to_metric_families(tour.pages["/metrics"]))
    samples = [(family.type, sample) for family in families for sample in family.samples]
    for name, (kind, labels) in METRICS.items():
        assert any((each.name, now) == (name, kind) and labels <= set(each.labels) for now, each in samples), name

    def values(name, label):
        return {each.labels[label] for _, each in samples if each.name == f"kfp_load_{name}"}

    assert {"ok", "failed", "dropped"} <= values("calls_total", "outcome")
    assert {"succeeded", "failed", "lost"} <= values("runs_ended_total", "outcome")
    calls, runs = (set(map(float, values(f"{name}_seconds_bucket", "le"))) for name in ("latency", "run"))
    assert {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60} <= calls
    assert {1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600} <= runs


def test_locusts_statistics_name_rows_by_line_request_and_pipeline(tour):
    rows = {(row["method"], row["name"]) for row in json.loads(tour.pages["/stats/requests"])["stats"]}
    sent = {name for name, each in tour.result["operations"].items() if each["ok"] or each["failed"]}
    assert {"failing_run", "get_experiment"} <= sent
    assert {("KFP", name) for name in sent} | {("RUN", "wide"), ("RUN", "fail")} <= rows


def test_the_web_ui_serves_the_tab_and_the_report(tour):
    tabs = {tab["key"]: tab["data"] for tab in json.loads(tour.pages["/stats/requests"])["extended_stats"]}
    assert {"what", "target", "measured", "detail"} <= set(tabs["kfp"][0])
    assert TEST_ID in tour.pages["/kfp/report"] and (tour.folder / "out" / "report.html").exists()
    assert json.loads(tour.pages["/stop"])["success"]
