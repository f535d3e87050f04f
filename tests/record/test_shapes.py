"""Steps from KFP 2.17's own records, and grouping them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from pytest import approx

from kfp_users.record.runs import Steps, read_run
from kfp_users.record.shapes import MOST_SHAPES, Sample, shapes_of
from kfp_users.record.substitutes import substitute_for
from tests.observe.runs.recordings import RECORDED, recorded
from tests.record.sites import row_of_workflow

CHAIN = read_run((RECORDED / "chain-v2beta1.json").read_bytes(), "")


def sample(source="a", count=1, width=1, seconds=10.0, v2=True):
    steps = Steps(
        count=count, width=width, depth=count / width, looped=0, parallel=width > 1, seconds=seconds, pods=None, v2=v2
    )
    return Sample(structs.replace(CHAIN, source=source), steps, 1.0)


def substitute(run):
    return substitute_for(*shapes_of([Sample(run, run.steps, 1.0)]), 120, server_v2=True)


def test_a_real_chain_has_two_steps_among_its_18_tasks():
    found = substitute(CHAIN)
    # Its pods took 21 and 11 s, and its drivers 5, 7 and 8 s.
    assert (found.pipeline.source, found.pipeline.params) == ("chain", {"length": 2, "seconds": 9})
    assert found.pods == found.shape.pods == 5


@pytest.mark.parametrize("created", ["2026-12-25T19:05:39Z", "2026-12-25T18:00:00Z"])
def test_a_real_runs_length_leaves_out_its_wait_for_a_slot(created):
    row = json.loads((RECORDED / "chain-v2beta1.json").read_bytes()) | {"created_at": created}
    shape = substitute(read_run(json.dumps(row).encode(), "")).shape
    assert (shape.run_seconds, shape.pod_seconds) == (92, 21 + 11 + 5 + 7 + 8)


def test_a_real_loop_keeps_its_width_its_limit_and_its_pods():
    workflow, pods = recorded("fanout")
    found = substitute(read_run(row_of_workflow(workflow), ""))
    # The steps slept for 5 s, on a busy node.
    assert found.pipeline.params == {"width": 3, "parallelism": 2, "seconds": approx(5, abs=2.5)}
    assert found.pods == found.shape.pods == len(pods)


def test_a_run_whose_steps_were_all_cached_executed_none():
    row = json.loads((RECORDED / "chain-v2beta1.json").read_bytes())
    for task in row["run_details"]["task_details"]:
        if task["display_name"].startswith("executor"):
            task["state"] = "SKIPPED"
    found = substitute(read_run(json.dumps(row).encode(), ""))
    assert (found.shape.steps, found.shape.pods, found.pipeline.source) == (0, 3, "noop")


@pytest.mark.parametrize("row", [b'{"run_id": "a", "error": {"code": 13}}', b'{"created_at": 5}', b"[]"])
def test_a_row_that_is_no_run_is_skipped(row):
    assert read_run(row, "") is None


def test_like_specs_merge_and_one_spec_splits_only_at_a_wide_gap():
    versions = [sample(f"version-{number}", count=5, seconds=60 + number) for number in range(6)]
    noisy = [sample("noisy", seconds=seconds) for seconds in (2, 6, 12)]
    shapes = shapes_of([*versions, *noisy, sample("noisy", seconds=600)])
    assert [(each.share, each.steps, each.step_seconds) for each in shapes] == [
        (0.6, 5, 62.5),
        (0.3, 1, approx(20 / 3)),
        (0.1, 1, 600),
    ]


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 3000), st.floats(0, 1e6), st.booleans()), max_size=40))
def test_any_runs_give_a_few_shapes_with_the_same_steps_and_work(runs):
    samples = [
        sample(str(place), count, max(1, min(count, width)), seconds, v2)
        for place, (count, width, seconds, v2) in enumerate(runs)
    ]
    shapes = shapes_of(samples)
    assert len(shapes) <= MOST_SHAPES
    assert len(runs) * sum(each.share * each.steps for each in shapes) == approx(sum(run[0] for run in runs))
    work = sum(each.share * each.steps * each.step_seconds for each in shapes)
    assert len(runs) * work == approx(sum(count * seconds for count, _, seconds, _ in runs))
