"""Capacity searches are compared by their ranges, and by the trials that they share."""

import pytest
from msgspec.structs import replace

from kfp_users.compare import comparability, wording
from kfp_users.compare.html import comparison_page
from kfp_users.errors import InputError
from tests.compare.test_compare import compare, golden_comparisons, row
from tests.support.explained import search_result
from tests.support.results import Server, make_result


def ranged(seed, sustained, failing=None, server=None):
    return search_result(seed, (sustained, failing, failing) if failing else (sustained,), sustained, server)


RANGES = [
    ((2, 2.3), (2, 2.3), "unchanged"),
    ((2, 2.3), (1.74, 2), "unchanged"),
    ((2, 2.3), (2.3, 2.6), "unchanged"),
    ((2, 2.3), (1.65, 1.9), "inconclusive"),
    ((2, 2.3), (1.55, 1.78), "slower"),
    ((2, 2.3), (4, 4.6), "faster"),
    ((2, 2.3), (1.1, 8), "inconclusive"),
    ((2, 8), (2, 8), "inconclusive"),
    ((2, 2.3), (1.1,), "inconclusive"),
    ((8,), (8,), "unchanged"),
    ((8,), (2,), "inconclusive"),
    ((8,), (7.5, 8.5), "inconclusive"),
    ((8,), (2, 2.3), "slower"),
]


@pytest.mark.parametrize(("before", "after", "verdict"), RANGES)
def test_capacities_are_compared_as_ranges(before, after, verdict):
    comparison = compare(ranged(1, *before), ranged(2, *after))
    assert (comparison.verdict, comparison.warnings) == (verdict, [])
    assert comparison.capacity.lowest_ratio == (pytest.approx(after[0] / before[1], 1e-3) if before[1:] else None)
    assert bool(wording.to_settle(comparison)) == (verdict == "inconclusive")


def test_the_wording_of_each_pair_of_ranges():
    said = {f"{a} to {b}": compare(ranged(1, *a), ranged(2, *b)) for a, b, _ in RANGES}
    golden_comparisons("searches", said)


def test_a_search_that_sustained_nothing_never_passes():
    nothing = search_result(2, (0.5, 0.25), 0.1)
    assert compare(search_result(), nothing).capacity.candidate.sustained == 0
    assert [compare(each, nothing).verdict for each in (search_result(), nothing)] == ["slower", "inconclusive"]


def test_capacities_of_different_operations_are_not_compared():
    whole, part = ranged(1, 2, 2.3), ranged(2, 8)
    part.stages[1].operations = {"list_runs": part.stages[1].operations["start_run"]}
    part.verdict, part.reasons = "failed", ["start_run fails even alone, at a low rate."]
    comparison = compare(whole, part)
    assert (comparison.verdict, comparison.capacity.ratio) == ("slower", None)
    assert wording.headline(comparison).startswith(comparison.broke[0]) and part.reasons[0] in comparison.broke[0]
    assert compare(part, whole).verdict == "inconclusive"


def test_trials_at_nearly_the_same_rate_are_compared_and_repeats_are_pooled():
    a, b = search_result(1, (1, 2, 2, 2.3), 2), search_result(2, (0.5, 2.12, 2.4), 2.12)
    comparison = compare(a, b)
    assert {(each.stage, each.scale) for each in comparison.rows} == {(0, 0), (2, 2), (4, 2.3)}
    found = row(comparison, "start_run", "median", stage=2)
    assert (found.baseline_samples, found.candidate_samples) == (96, 51)
    assert comparison.run_time.scope == "at \N{MULTIPLICATION SIGN}2"
    page = comparison_page(comparison, [comparability.Test("a", a)], [comparability.Test("b", b)]).decode()
    assert "start_run at \N{MULTIPLICATION SIGN}2" in page


@pytest.mark.parametrize(("stages", "verdict"), [((1, 2, 3), "slower"), ((2, 3), "unchanged")])
def test_times_count_only_at_a_rate_that_both_sustained(stages, verdict):
    comparison = compare(ranged(1, 2, 2.3), ranged(2, 2, 2.3, Server(slower_stages=dict.fromkeys(stages, 10))))
    assert row(comparison, "start_run", "median", stage=2).verdict == "slower"
    assert comparison.verdict == verdict


@pytest.mark.parametrize("mark", [{"overloaded_at": 9}, {"rising": True}, {"burst": True}])
def test_a_trial_without_a_steady_rate_is_not_compared(mark):
    a, b = ranged(1, 2, 2.3), ranged(2, 2, 2.3)
    b.stages[2:] = [replace(stage, **mark) for stage in b.stages[2:]]
    assert {each.scale for each in compare(a, b).rows} == {0, 2}


@pytest.mark.parametrize(("failing", "verdict"), [(2.3, "unchanged"), (None, "slower")])
def test_times_may_differ_more_near_the_limit(failing, verdict):
    a, b = (ranged(1, 2, failing, Server(run_s=seconds)) for seconds in (20, 27))
    assert compare(a, b).verdict == verdict


def test_a_search_is_not_compared_with_fixed_rates():
    with pytest.raises(InputError, match="a capacity search against fixed rates"):
        compare(search_result(), make_result(rates={"start_run": 0.2}))
