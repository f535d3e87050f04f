import pytest

from kfp_users.questions.history import explain_history
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Judgement, OperationResult, StageResult, Stored
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Load, Scenario
from tests.questions.wording import golden_findings


def calls(seconds, rows=20, pages=1, count=20, spread=0.0):
    times = [seconds * (1 + spread * (2 * number / count - 1)) for number in range(count)]
    sizes = Histogram.of([rows * 1000] * count)
    tally = CallTally(ok=count, requests=pages * count, latency=Histogram.of(times), reply_bytes=sizes)
    return OperationResult(scheduled=count, dropped=0, ok=count, failed=0, measured=tally)


def stage(runs, verdict="passed", **operations):
    return StageResult(scale=1, verdict=verdict, start=0, end=1, stored=Stored(runs=runs), operations=operations)


def explain(*stages, missed=None):
    load = [Load(name=name, do="walk_runs" if name == "walk" else "list_runs") for name in stages[0].operations]
    miss = Judgement(subject=missed or "", text="p95 < 2s", passed=False, stage=len(stages) - 1)
    return explain_history(Scenario(name="s", load=load), stages, [miss] if missed else [])


@pytest.mark.parametrize(("last", "cause"), [(0.25, None), (1.0, "history")])
@pytest.mark.parametrize("stored_before", [0, 500])
def test_a_walk_is_judged_by_its_full_pages(stored_before, last, cause):
    walks = {20: calls(0.01), 100: calls(0.05, rows=100), 500: calls(last, rows=500, pages=5)}
    finding = explain(*(stage(stored_before + runs, walk=walk) for runs, walk in walks.items()))
    assert finding.cause == cause and f"from {stored_before + 100} to" in finding.headline


def test_pages_of_different_sizes_give_no_answer():
    finding = explain(stage(520, walk=calls(0.01)), stage(600, walk=calls(0.05, rows=100)))
    assert (finding.cause, finding.figures) == ("can't tell", {})


def test_a_list_that_less_than_doubled_and_missed_its_limit_leads():
    first = stage(520, everything=calls(1.04), own=calls(0.005), other=calls(0.01))
    last = stage(1000, "failed", everything=calls(2.0), own=calls(0.006), other=calls(0.1))
    finding = explain(first, last, missed="everything")
    assert finding.cause == "history"
    golden_findings("history-missed", {"a list that less than doubled": finding})


@pytest.mark.parametrize("missed", ["one", "api"])
@pytest.mark.parametrize("other", [0.01, 1.0])
def test_what_missed_an_expectation_is_never_called_unchanged(missed, other):
    first, last = stage(20, one=calls(1), two=calls(0.01)), stage(500, "failed", one=calls(1), two=calls(other))
    headline = explain(first, last, missed=missed).headline
    assert f"{missed} missed p95 < 2s" in headline and "did not slow" not in headline and "No list" not in headline


@pytest.mark.parametrize("noise", [{"count": 2}, {"spread": 0.9}], ids=str)
def test_a_rise_within_the_noise_is_neither_slower_nor_unchanged(noise):
    first = stage(20, one=calls(0.1, **noise), two=calls(0.1))
    assert explain(first, stage(500, one=calls(0.15, **noise), two=calls(0.1))).cause is None
    assert "one" not in explain(first, stage(500, one=calls(0.15, **noise), two=calls(1))).headline


def test_an_invalid_stage_and_a_list_without_samples_are_not_compared():
    first, second = stage(20, one=calls(0.1), two=calls(0.1)), stage(100, one=calls(0.1))
    finding = explain(first, second, stage(500, "invalid", one=calls(3), two=calls(3)))
    assert finding.cause is None
    golden_findings("history-unchanged", {"an invalid stage, and a list without samples": finding})
