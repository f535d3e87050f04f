"""A run's life, and how runs are listed."""

import json
import re
import time

import pytest

from tests.contract.plain import MISSING, NEVER, ok, reference, spec, stamp
from tests.support.waiting import wait_until

LONG = 300


def ids(kfp, runs):
    return [kfp.id(run, "run") for run in runs]


def test_a_run_goes_from_pending_to_succeeded(kfp, experiment, source):
    created = ok(kfp.post("runs", kfp.run_body(experiment, source, seconds=1)))
    created = created.get("run", created)
    assert (created["status" if kfp.v1 else "state"].upper(), created["finished_at"]) == ("PENDING", NEVER)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", created["created_at"])
    assert created["scheduled_at"] == created["created_at"]
    run = kfp.id(created, "run")
    assert kfp.wait(run) == "SUCCEEDED"
    ended = kfp.run(run)
    assert ended["finished_at"] > ended["created_at"]
    if not kfp.v1:
        first, *_, last = ended["state_history"]
        assert (first["state"], last["state"]) == ("PENDING", "SUCCEEDED")
        assert last["update_time"] >= ended["finished_at"]
    assert kfp.act("runs", run, "terminate").status_code == 400
    assert kfp.act("runs", run, "retry").status_code == 409


def test_a_failed_run_is_retried_under_its_own_id(kfp, experiment):
    run = kfp.start(experiment, kfp.source(json.dumps(spec("kfp-load-fail", exit_code=1))), seconds=1)
    assert kfp.wait(run) == "FAILED"
    first_end = kfp.run(run)["finished_at"]
    assert ok(kfp.act("runs", run, "retry")) == {}
    wait_until(lambda: kfp.run(run)["finished_at"] > first_end)
    assert kfp.wait(run) == "FAILED"
    assert ids(kfp, kfp.runs(experiment)) == [run]


def test_a_terminated_run_ends_failed(kfp, experiment, source):
    run = kfp.start(experiment, source, seconds=LONG)
    kfp.wait(run, "RUNNING")
    assert ok(kfp.act("runs", run, "terminate")) == {}
    assert kfp.state(run) in ("CANCELING", "FAILED")
    assert kfp.wait(run) == "FAILED"


def test_an_active_run_can_be_deleted(kfp, experiment, source):
    run = kfp.start(experiment, source, seconds=LONG)
    assert ok(kfp.delete(f"runs/{run}")) == {}
    assert (kfp.get(f"runs/{run}").status_code, kfp.delete(f"runs/{run}").status_code) == (404, 404)
    assert ok(kfp.get("runs", **kfp.scope(experiment))) == {}


def test_a_repeated_request_makes_a_second_run_and_both_are_found_by_name(kfp, experiment, source):
    name = kfp.unique()
    twins = {kfp.start(experiment, source, name) for _ in range(2)}
    kfp.start(experiment, source, f"{name}-other")
    assert len(twins) == 2
    assert set(ids(kfp, kfp.runs(filter=kfp.where(kfp.name_key, "EQUALS", string_value=name)))) == twins
    assert len(kfp.runs(filter=kfp.where(kfp.name_key, "IS_SUBSTRING", string_value=name))) == 3


@pytest.mark.parametrize("parameters", [{}, {"seconds": "1"}, {"seconds": 1, "extra": 1}])
def test_parameters_are_checked(kfp, experiment, source, parameters):
    assert kfp.post("runs", kfp.run_body(experiment, source, **parameters)).status_code == 400
    assert kfp.runs(experiment) == []


def test_a_spec_can_be_sent_inline(kfp, experiment, source):
    body = kfp.run_body(experiment, source, seconds=0)
    if kfp.v1:
        body["pipeline_spec"]["pipeline_manifest"] = json.dumps(spec())
        body["resource_references"] = [reference("EXPERIMENT", experiment)]
    else:
        del body["pipeline_version_reference"]
        body["pipeline_spec"] = spec()
    run = kfp.run(kfp.id(ok(kfp.post("runs", body)), "run"))
    assert "kfp-load-sleep" in json.dumps(run["pipeline_spec"])


def test_polling_by_id_tells_finished_from_active_and_gone(kfp, experiment, source):
    active, finished, _ = (kfp.start(experiment, source, seconds=seconds) for seconds in (LONG, 0, LONG))
    kfp.wait(finished)
    wanted = kfp.where("id" if kfp.v1 else "run_id", "IN", string_values={"values": [active, finished, MISSING]})
    assert set(ids(kfp, kfp.runs(filter=wanted))) == {active, finished}
    state, succeeded = ("status", "Succeeded") if kfp.v1 else ("state", "SUCCEEDED")
    for ended in (
        kfp.where("finished_at", "GREATER_THAN", long_value=0),
        kfp.where("finished_at", "GREATER_THAN", timestamp_value=stamp(1)),
        kfp.where(state, "EQUALS", string_value=succeeded),
        kfp.where(state, "IN", string_values={"values": [succeeded]}),
    ):
        both = json.dumps({"predicates": json.loads(wanted)["predicates"] + json.loads(ended)["predicates"]})
        assert ids(kfp, kfp.runs(filter=both)) == [finished], ended


def test_a_walk_meets_every_run_once_and_in_order(kfp, experiment, source):
    for name in "cabed":
        kfp.start(experiment, source, name, seconds=LONG)
    oldest_first = sorted(kfp.runs(experiment), key=lambda run: (run["created_at"], kfp.id(run, "run")))
    by_name = sorted(oldest_first, key=lambda run: run[kfp.name_key])
    for sort_by, expected in (("", oldest_first), ("created_at desc", oldest_first[::-1]), ("name", by_name)):
        pages = [ok(kfp.get("runs", **kfp.scope(experiment), page_size=2, sort_by=sort_by))]
        while token := pages[-1].get("next_page_token"):
            pages.append(ok(kfp.get("runs", **kfp.scope(experiment), page_size=2, page_token=token)))
        assert [(len(page["runs"]), page["total_size"]) for page in pages] == [(2, 5), (2, 5), (1, 5)]
        assert ids(kfp, [run for page in pages for run in page["runs"]]) == ids(kfp, expected)


def test_a_page_token_carries_the_filter(kfp, experiment, source):
    runs = [kfp.start(experiment, source, name, seconds=LONG) for name in ("kept", "left", "kept")]
    scope = kfp.scope(experiment)
    by_name = kfp.where("name", "EQUALS", string_value="kept")
    by_id = kfp.where("id" if kfp.v1 else "run_id", "IN", string_values={"values": [runs[0], runs[2]]})
    for wanted, status_when_repeated in ((by_name, 200), (by_id, 400)):
        token = ok(kfp.get("runs", **scope, filter=wanted, page_size=1))["next_page_token"]
        assert [run[kfp.name_key] for run in kfp.runs(experiment, page_token=token)] == ["kept"]
        assert kfp.get("runs", **scope, page_token=token, filter=wanted).status_code == status_when_repeated
        assert kfp.get("runs", **scope, page_token=token, sort_by="name").status_code == 400


def test_archived_runs_are_listed_unless_excluded(kfp, experiment, source):
    archived, kept = (kfp.start(experiment, source, seconds=LONG) for _ in range(2))
    assert ok(kfp.act("runs", archived, "archive")) == {}
    assert len(kfp.runs(experiment)) == 2
    # v1beta1 shows its own word, but filters by the stored one.
    for word, listed in (("ARCHIVED", {kept}), ("STORAGESTATE_ARCHIVED", {kept, archived})):
        available = kfp.where("storage_state", "NOT_EQUALS", string_value=word)
        assert set(ids(kfp, kfp.runs(experiment, filter=available))) == listed
    ok(kfp.act("experiments", experiment, "archive"))
    assert kfp.run(kept)["storage_state"] == ("STORAGESTATE_ARCHIVED" if kfp.v1 else "ARCHIVED")


@pytest.mark.parametrize("kfp", ["v1beta1"], indirect=True)
def test_a_v2_pipeline_ignores_v1_parameters(kfp, experiment, source):
    body = kfp.run_body(experiment, source) | {"pipeline_spec": {"parameters": [{"name": "seconds", "value": "1"}]}}
    assert "neither default value nor user provided value" in kfp.post("runs", body).json()["message"]


@pytest.mark.parametrize("kfp", ["v1beta1"], indirect=True)
def test_reported_metrics_are_listed_and_the_first_value_wins(kfp, experiment, source):
    run = kfp.start(experiment, source)
    first = {"name": "accuracy", "node_id": "step", "number_value": 0.5}
    zero = {"name": "loss", "node_id": "step", "number_value": 0}
    metrics = [first, zero, {**first, "number_value": 0.9}, {**first, "name": "not valid"}, {**first, "node_id": ""}]
    results = ok(kfp.post(f"runs/{run}:reportMetrics", {"metrics": metrics}))["results"]
    assert [each["status"] for each in results] == ["OK", "OK", "DUPLICATE_REPORTING", *["INVALID_ARGUMENT"] * 2]
    (listed,) = kfp.runs(experiment)
    assert sorted(listed["metrics"], key=lambda metric: metric["name"]) == [first, zero]


def test_a_schedule_makes_one_run_for_each_slot_in_its_window(kfp, experiment, source):
    start = int(time.time()) - 100
    window = {"start_time": stamp(start), "end_time": stamp(start + 50), "interval_second": 20}
    body = kfp.schedule_body(experiment, source, enabled=True, **window) | {kfp.name_key: kfp.unique() + "-x" * 10}
    schedule = kfp.id(ok(kfp.post(kfp.schedules, body)), "recurring_run")
    wait_until(lambda: len(kfp.runs(experiment)) == 2)
    if kfp.v1:
        runs = kfp.runs(experiment)
        assert all(reference("JOB", schedule, "CREATOR") in run["resource_references"] for run in runs)
    else:
        runs = kfp.runs(experiment, filter=kfp.where("recurring_run_id", "EQUALS", string_value=schedule))
    assert sorted(run["scheduled_at"] for run in runs) == [stamp(start + 20), stamp(start + 40)]
    assert all(re.fullmatch(body[kfp.name_key][:25] + r"\w{5}-[12]-\d+", run[kfp.name_key]) for run in runs)
    ok(kfp.delete(f"{kfp.schedules}/{schedule}"))
    assert len(kfp.runs(experiment)) == 2


def test_a_schedule_is_disabled_unless_asked_and_when_its_experiment_is_archived(kfp, experiment, source):
    def enabled():
        (listed,) = kfp.list_schedules(experiment)
        return listed.get("enabled", False) if kfp.v1 else listed["status"] == "ENABLED"

    schedule = kfp.id(ok(kfp.post(kfp.schedules, kfp.schedule_body(experiment, source))), "recurring_run")
    assert not enabled()
    ok(kfp.act(kfp.schedules, schedule, "enable"))
    assert enabled()
    ok(kfp.act("experiments", experiment, "archive"))
    assert wait_until(lambda: not enabled())


@pytest.mark.parametrize("concurrency", [0, 11])
def test_a_schedule_needs_a_concurrency_of_one_to_ten(kfp, experiment, source, concurrency):
    body = kfp.schedule_body(experiment, source) | {"max_concurrency": concurrency}
    assert kfp.post(kfp.schedules, body).status_code == 400
