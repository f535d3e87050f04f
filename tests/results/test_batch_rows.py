"""The cause in the rows of a batch."""

import pytest

from kfp_users.results.batch import Row, cause_text, take_ready
from kfp_users.results.model import RunRecord
from kfp_users.results.run_evidence import RunProblem


def run(name, outcome="failed"):
    return RunRecord(run_id=name, name=name, operation="", pipeline="train", start=0, end=10, outcome=outcome)


def problem(**fields):
    return RunProblem(**{"effect": "failed", "state": "Error", "pipeline": "train", "step": "fit"} | fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"message": "Error (exit code 1)", "exit_code": 3}, "step `fit`: Error, exit code 3"),
        ({"state": "OOMKilled", "driver": True}, "KFP's driver for step `fit`: OOMKilled"),
        ({"state": "ErrImagePull", "message": "not\nfound.", "pipeline": "other"}, "ErrImagePull: not found"),
        ({"state": "NoNews", "step": ""}, "NoNews: KFP shows no progress"),
    ],
)
def test_a_cause_names_the_step_and_what_happened(fields, cause):
    assert cause_text(problem(**fields), run("a")) == cause


def test_rows_keep_their_order_while_a_failed_run_waits_for_its_cause():
    outcomes = {"a": "succeeded", "b": "failed", "c": "succeeded", "d": "failed"}
    rows = [Row(name=name, status="", run=run(name, outcome)) for name, outcome in outcomes.items()]

    def taken(problems, now):
        return [(row.name, row.cause) for row in take_ready(rows, problems, now)]

    assert taken({}, 11) == [("a", None)]
    assert taken({"b": problem()}, 12) == [("b", "step `fit`: Error"), ("c", None)]
    assert taken({}, 71) == [("d", None)] and rows == []
