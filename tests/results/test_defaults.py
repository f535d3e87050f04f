"""What a stage must show when the scenario says nothing, and what the scenario can say instead."""

import pytest

from kfp_users.results.measurements import Measurements, StageWindow, TallyKey
from kfp_users.results.stages import Observed, judge_stages
from kfp_users.results.tally import CallTally, RunTally
from tests.support.tracked import scenario_of


def missed(tallies, expect=None, warmup=None):
    """Operations are named as in `load`, and runs by their pipeline."""
    load = {"start_run": {"rate": "1/s", "pipeline": {"noop": 1, "broken": 1}}, "list_runs": "1/s"}
    keys = {"expect": expect} if expect else {}
    scenario, _ = scenario_of(duration="10s", load=load, pipelines={"broken": {"source": "fail"}}, **keys)
    measurements = Measurements()
    measurements.stages.append(StageWindow(scale=1, start=0, measured_from=0, end=10))
    for in_warmup, named in ((False, tallies), (True, warmup or {})):
        for name, tally in named.items():
            books = measurements.runs if isinstance(tally, RunTally) else measurements.calls
            books[TallyKey(name, "", 0, in_warmup)] = tally
    (stage,) = judge_stages(scenario, measurements, Observed())
    assert (stage.result.verdict == "passed") == (not stage.broken)
    return [f"{each.subject}: {each.text}" for each in stage.broken]


def runs(succeeded=0, terminated=0, **ends):
    return RunTally(accepted=succeeded + sum(ends.values()), succeeded=succeeded, terminated=terminated, **ends)


def calls(ok=0, failed=0):
    return CallTally(scheduled=ok + failed, ok=ok, failed=failed)


BOTH, NONE = ["run: failed or unfinished <= 1%"], ["run: succeeded > 0"]


@pytest.mark.parametrize(
    ("tallies", "expect", "wanted"),
    [
        ({"noop": runs(99, failed=1)}, None, []),
        ({"noop": runs(98, failed=1, unfinished=1)}, None, BOTH),
        ({"noop": runs(90, lost=10)}, None, ["run: failed or unfinished or lost <= 1%"]),
        ({"noop": runs(90, failed=10)}, {"run": "p50 < 1h"}, ["run: p50 < 1h", *BOTH]),
        ({"noop": runs(90, failed=10)}, {"run": "failed < 20%"}, []),
        ({"noop": runs(90, failed=10)}, {"run.noop": "succeeded > 80%"}, []),
        ({"noop": runs(90, failed=10)}, {"run": "succeeded >= 5"}, BOTH),
        ({"noop": runs(90, unfinished=10)}, {"run": "failed < 20%"}, ["run: unfinished <= 1%"]),
        ({"noop": runs(90, failed=10), "broken": runs(failed=1)}, {"run.broken": "failed == 100%"}, BOTH),
        ({"noop": runs(10), "broken": runs(failed=90)}, None, []),
        ({"noop": runs(9, failed=1), "broken": runs(failed=990)}, None, BOTH),
        ({"noop": runs(10), "broken": runs(unfinished=5)}, None, BOTH),
        ({"noop": runs(10, failed=5, terminated=5)}, None, []),
        ({"noop": runs(failed=5, terminated=5)}, None, []),
        ({"noop": runs(failed=6, terminated=5)}, None, BOTH),
        ({"broken": runs(failed=10)}, None, NONE),
        ({"noop": runs(failed=3)}, {"run": "failed <= 5"}, NONE),
        ({"broken": runs(failed=10)}, {"run": "failed == 100%"}, []),
        ({"broken": runs(failed=10)}, {"run.broken": "failed > 0"}, []),
        ({"broken": runs(failed=10)}, {"run": "succeeded == 0"}, []),
        ({"noop": runs(unfinished=10)}, {"run": "unfinished <= 100%"}, []),
    ],
)
def test_runs(tallies, expect, wanted):
    assert missed(tallies, expect) == wanted


@pytest.mark.parametrize(
    ("measured", "expect", "wanted"),
    [
        ({"noop": runs(50)}, None, BOTH),
        ({}, None, BOTH),
        ({"noop": runs(50)}, {"run": "unfinished == 0"}, ["run: unfinished == 0"]),
    ],
)
def test_the_warm_up_does_not_excuse_runs_that_never_end(measured, expect, wanted):
    assert missed(measured, expect, warmup={"noop": runs(unfinished=5)}) == wanted


@pytest.mark.parametrize(
    ("listed", "expect", "wanted"),
    [
        (calls(99, 1), None, []),
        (calls(98, 2), None, ["list_runs: failed <= 1%"]),
        (calls(98, 2), {"list_runs": "failed < 5%"}, []),
        (calls(98, 2), {"api": "failed < 5%"}, []),
        (calls(2, 3), {"api": "failed < 1%"}, ["list_runs: failed <= 1%"]),
        (calls(0, 5), {"api": "failed < 5%"}, ["list_runs: ok > 0"]),
        (calls(0, 5), {"list_runs": "failed <= 5"}, ["list_runs: ok > 0"]),
        (calls(0, 5), {"list_runs": "failed <= 100%"}, []),
    ],
)
def test_a_busy_operation_does_not_hide_another(listed, expect, wanted):
    assert missed({"start_run": calls(1000), "list_runs": listed}, expect) == wanted


@pytest.mark.parametrize(("ok", "wanted"), [(0, ["list_runs: ok > 0"]), (1, [])])
def test_an_operation_that_was_only_called_in_the_warm_up_must_have_worked(ok, wanted):
    assert missed({"start_run": calls(10)}, warmup={"list_runs": calls(ok, 5)}) == wanted
