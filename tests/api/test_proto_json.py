"""Every spelling that the proto3 JSON mapping allows gives the same objects."""

import json
import re
from itertools import combinations

import pytest
from msgspec import Raw, structs

from kfp_users.api.tasks import parse_tasks, workflow_in_v2
from kfp_users.api.v1 import KfpV1
from kfp_users.api.v2 import KfpV2
from kfp_users.api.wire import page_decoder
from kfp_users.record.runs import read_run

AT, LATER = "2026-01-02T03:04:05Z", "2026-01-02T03:04:09Z"
RUN = {
    "run_id": "r1",
    "display_name": "one",
    "state": "SUCCEEDED",
    "storage_state": "ARCHIVED",
    "created_at": AT,
    "finished_at": LATER,
    "state_history": [{"state": "RUNNING", "update_time": AT}],
    "pipeline_version_reference": {"pipeline_id": "p1", "pipeline_version_id": "v1"},
    "run_details": {
        "task_details": [{"display_name": "step", "state": "SUCCEEDED", "start_time": AT, "end_time": LATER}]
    },
}
V1_RUN = {
    "id": "r1",
    "created_at": AT,
    "finished_at": LATER,
    "resource_references": [{"key": {"type": "JOB", "id": "j"}}],
}
MORE = {"total_size": 7, "next_page_token": "next"}
NUMBERS = {"RUNNING": 2, "SUCCEEDED": 3, "JOB": 2, "ARCHIVED": 2}
SPELLINGS = {
    "nulls": lambda fields: dict.fromkeys(("recurring_run_id", "metrics", "next_page_token", "runs", "error")) | fields,
    "unknown fields": lambda fields: fields | {"unreachable": ["zone-a"], "served_by": {"pod": "a"}},
    "numbers in quotes": lambda fields: {key: str(v) if key == "total_size" else v for key, v in fields.items()},
    "enums by number": lambda fields: {key: NUMBERS.get(str(value), value) for key, value in fields.items()},
    "camel case": lambda fields: {re.sub("_(.)", lambda m: m[1].upper(), key): v for key, v in fields.items()},
}
CALLS = {
    "run": (KfpV2, RUN, lambda kfp: kfp.get_run("r1")),
    "tasks": (KfpV2, RUN, lambda kfp: parse_tasks(kfp.get_run_json("r1"), ["step"])[0]),
    "runs": (KfpV2, {"runs": [RUN], **MORE}, lambda kfp: kfp.list_runs()),
    "no runs": (KfpV2, {}, lambda kfp: kfp.list_runs()),
    "versions": (KfpV2, {"pipeline_versions": [{"pipeline_version_id": "v"}]}, lambda kfp: kfp.list_versions("p")),
    "nodes": (KfpV2, RUN, lambda kfp: workflow_in_v2(kfp.get_run_json("r1"), ["step"])),
    "delete": (KfpV2, {}, lambda kfp: kfp.delete_run("r1")),
    "v1 run": (KfpV1, {"run": V1_RUN}, lambda kfp: kfp.get_run("r1")),
    "v1 runs": (KfpV1, {"runs": [V1_RUN], **MORE}, lambda kfp: kfp.list_runs()),
}


def read(kind, reply, call):
    found = call(kind(lambda request: request.decode(json.dumps(reply).encode())))
    return (list(found.items), found.total_size, found.next_page_token) if hasattr(found, "items") else found


def respelled(usual):
    """In each spelling, and each pair of them."""
    for spellings in (*combinations(SPELLINGS, 1), *combinations(SPELLINGS, 2)):
        reply = usual
        for spelling in spellings:
            reply = json.loads(json.dumps(reply), object_hook=SPELLINGS[spelling])
        yield reply


@pytest.mark.parametrize("name", CALLS)
def test_each_spelling_and_each_pair_of_them(name):
    kind, usual, call = CALLS[name]
    for reply in respelled(usual):
        assert read(kind, reply, call) == read(kind, usual, call), reply


@pytest.mark.parametrize("run", [RUN, V1_RUN])
def test_the_rows_that_a_recording_reads(run):
    def recorded(reply):
        (row,) = page_decoder("runs", Raw)(json.dumps(reply).encode()).items
        return read_run(bytes(row), "")

    usual = {"runs": [run | {"pipeline_spec": {}}], **MORE}
    assert (recorded(usual).seconds, recorded(usual).spec_size) == (4, 2)
    for reply in respelled(usual):
        # The spec is respelled too, and these follow from its bytes.
        assert structs.replace(recorded(reply), source=recorded(usual).source, spec_size=2) == recorded(usual), reply


def test_v1beta1_numbers_a_runs_storage_states_from_available():
    runs = [V1_RUN | {"storage_state": number} for number in (0, 1)]
    assert [run.archived for run in read(KfpV1, {"runs": runs}, KfpV1.list_runs)[0]] == [False, True]


@pytest.mark.parametrize("state", [99, -1, "NEWER"])
def test_a_state_that_we_do_not_know_is_no_end(state):
    run = read(KfpV2, RUN | {"state": state}, lambda kfp: kfp.get_run("r1"))
    assert (run.state, run.ended) == (str(state), False)


@pytest.mark.parametrize(
    "reply",
    [
        {"experiments": [{"experiment_id": "e"}], "total_size": 1},
        {"error": "no", "total_size": 0},
        {"runs": [None]},
        {"runs": [{"run_id": None}]},
        {"runs": [{"run_id": "r1", "state": 1.5}]},
        {"runs": {}},
        {"total_size": "many"},
    ],
)
def test_what_is_not_the_list_is_still_refused(reply):
    with pytest.raises(ValueError, match=r"instead of runs|Expected|missing required"):
        read(KfpV2, reply, lambda kfp: kfp.list_runs())
