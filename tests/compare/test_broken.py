"""No broken candidate passes, and a test that can't be trusted is not held against the server."""

from dataclasses import replace as changed

import pytest
from msgspec.structs import replace

from kfp_users.compare import comparability, outputs, wording
from kfp_users.compare.html import comparison_page
from kfp_users.errors import InputError
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Check, Judgement, Timeline
from kfp_users.results.verdict import describe
from kfp_users.scenario.model import Pipeline
from tests.compare.busy_node import busy_result
from tests.compare.test_compare import CALM, compare, golden_comparisons, row
from tests.support.results import make_result


def fail_calls(result, operation, steps):
    for part in (step.operations[operation] for step in result.timeline.steps[steps] if operation in step.operations):
        part.errors, part.ok, part.latency = {"HTTP 503": part.ok}, 0, Histogram()
    return result


def end_runs(result, outcome, runs=slice(None)):
    for run in result.run_sample[runs]:
        run.outcome = outcome
    return result


def failed(result, *reasons, **fields):
    return replace(result, verdict="failed", reasons=list(reasons), **fields)


def check_failed(result):
    check = Check(name="slots", description="each slot made a run", status="failed", violations=4, detail="4 made none")
    return failed(result, "Check failed (each slot made a run): 4 made none", checks=[check])


BREAKS = {
    "no run ends": lambda result: end_runs(result, "unfinished"),
    "some runs fail": lambda result: end_runs(result, "failed", slice(10, 18)),
    "every upload fails": lambda result: fail_calls(result, "create_pipeline", slice(None)),
    "lists fail at the end": lambda result: fail_calls(result, "list_metrics", slice(240, None)),
    "lists fail for a while": lambda result: fail_calls(result, "list_metrics", slice(100, 110)),
    "a check fails": check_failed,
    "aborted": lambda result: failed(result, "Aborted to protect the server.", ended_by="aborted"),
    "a task raises": lambda result: failed(result, "A task raised an exception."),
}


@pytest.mark.parametrize("broken", BREAKS.values(), ids=BREAKS)
def test_a_broken_candidate_is_slower(broken):
    assert compare(busy_result(1), broken(busy_result(2))).verdict == "slower"


def test_what_broke_leads_the_headline_even_beside_a_slowdown():
    said = {name: compare(busy_result(1), broken(busy_result(2, calls=20))) for name, broken in BREAKS.items()}
    golden_comparisons("broken", said)


def test_a_server_that_dies_in_the_last_second_broke():
    a, b = (make_result(seed, CALM, rates={"get_run": 10}) for seed in (1, 2))
    comparison = compare(a, fail_calls(b, "get_run", slice(-1, None)))
    assert ["10 calls of get_run" in each for each in comparison.broke] == [True]
    assert comparison.verdict == "slower"


def test_an_abort_before_any_sample_broke():
    aborted = failed(make_result(2), "Aborted.", ended_by="aborted", timeline=Timeline(), run_sample=[])
    assert compare(make_result(1), aborted).verdict == "slower"


def test_a_fault_on_both_sides_neither_passes_nor_is_blamed_on_the_candidate():
    comparison = compare(check_failed(busy_result(1)), check_failed(busy_result(2)))
    assert comparison.verdict == "inconclusive"
    assert comparison.broke == [] and "4 made none" in comparison.doubts[0]


@pytest.mark.parametrize("fault", [{"failing_runs": 1}, {"failing": {"get_run": 1}}])
def test_stored_results_that_passed_without_any_success_do_not_pass(fault):
    a, b = (make_result(1, changed(CALM, median_s=0.01, **fault)) for _ in range(2))
    comparison = compare(a, b)
    assert (b.verdict, comparison.verdict) == ("passed", "inconclusive")
    assert "measured 100%" in wording.headline(comparison)


def test_runs_that_vanish_from_the_candidate_do_not_pass():
    comparison = compare(busy_result(1), replace(busy_result(2), run_sample=[]))
    assert comparison.verdict == "inconclusive"
    assert "missing" in {each.obstacle for each in comparison.open_rows}


def test_one_failed_run_in_thirty_can_not_be_told_from_chance():
    comparison = compare(busy_result(1), end_runs(busy_result(2), "failed", slice(3, 4)))
    assert comparison.verdict == "inconclusive"
    assert [(each.figure, each.candidate) for each in comparison.open_rows] == [("failure rate", pytest.approx(1 / 30))]


def test_one_stray_failure_among_hundreds_passes():
    comparison = compare(busy_result(1), fail_calls(busy_result(2), "list_metrics", slice(9, 10)))
    assert comparison.verdict == "unchanged"
    assert row(comparison, "list_metrics", "failure rate").candidate == pytest.approx(1 / 300)
    golden_comparisons("stray-failure", {"one of 300 calls": comparison})


def test_runs_that_are_meant_to_fail_or_were_terminated_are_no_failures():
    a, b = busy_result(1), end_runs(busy_result(2), "failed", slice(None, None, 2))
    for run in b.run_sample[::2]:
        run.terminated = True
    assert row(compare(a, b), "run.hello", "failure rate", "end_to_end").candidate == 0
    a, b = end_runs(busy_result(1), "failed"), end_runs(busy_result(2), "unfinished")
    a.scenario = b.scenario = replace(a.scenario, pipelines={"hello": Pipeline(source="fail")})
    assert (compare(a, a).verdict, compare(a, b).verdict) == ("unchanged", "slower")


def test_a_missed_limit_on_a_time_is_left_to_the_figures_but_a_load_that_fell_short_is_not():
    missed = Judgement(subject="api", text="p95 < 1ms", passed=False, shown="30 ms")
    candidate = failed(busy_result(2), describe(missed), expectations=[missed])
    assert compare(busy_result(1), candidate).verdict == "unchanged"
    candidate.reasons.append("Only 2 of 10 users started.")
    assert compare(busy_result(1), candidate).verdict == "inconclusive"


def test_only_the_stages_that_both_capacity_tests_failed_are_excused():
    a, b = (make_result(1, changed(CALM, median_s=0.01), rates={"get_run": 2}, scales=(1, 2, 4)) for _ in range(2))
    a.scenario = b.scenario = replace(a.scenario, find="capacity")
    b.stages[2].verdict = "failed"
    b.expectations = [Judgement(subject="backlog", text="no growth", passed=False, default=True, stage=2)]
    assert (compare(a, b).verdict, compare(b, b).verdict) == ("inconclusive", "unchanged")


def test_an_invalid_candidate_is_never_slower_and_an_invalid_baseline_is_refused():
    good = busy_result(1)
    cut_off = fail_calls(busy_result(2, calls=20), "list_metrics", slice(100, None))
    cut_off = replace(cut_off, verdict="invalid", reasons=["The login expired."], ended_by="aborted")
    comparison = compare(good, cut_off)
    assert (comparison.verdict, comparison.rows) == ("inconclusive", [])
    page = comparison_page(comparison, [comparability.Test("before", good)], [comparability.Test("after", cut_off)])
    for output in (page, outputs.as_markdown(comparison)):
        assert comparison.doubts[0].encode() in output and cut_off.reasons[0] in comparison.doubts[0]
    with pytest.raises(InputError, match="before is invalid: The login expired"):
        compare(cut_off, good)
