"""A capacity as a multiple of the load, and the date at which a recorded site's history gets too slow."""

import shlex
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from kfp_users.questions import question_of
from kfp_users.questions.capacity.answer import explain_capacity
from kfp_users.questions.capacity.conclusion import Conclusion
from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.questions.capacity.stages import explain_stages
from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import Evidence, judge
from kfp_users.results.model import Judgement, OperationResult, Result, ServerInfo, StageResult, Stored
from kfp_users.results.tally import CallTally
from kfp_users.results.verdict import describe
from kfp_users.scenario.loader import load_scenario
from kfp_users.scenario.model import Recorded
from kfp_users.scenario.scaling import scaled
from kfp_users.text import NOT_AVAILABLE
from tests.questions.wording import golden_findings
from tests.support.tracked import scenario_of

LOAD = {"start_run": "6/min", "list_runs": "2/s", "get_pipeline": "1/s"}
SITE = {"period": "the busiest hour", "date": "2026-01-01", "stored_runs": 12_000, "new_runs_per_day": 100}
FAST, SLOW = [0.1] * 40, [3.0] * 40


def stage(scale=1.0, runs=None, fields=None, **latencies):
    tallies = {
        name: CallTally(scheduled=len(each), ok=len(each), latency=Histogram.of(each))
        for name, each in (dict.fromkeys(LOAD, FAST) | latencies).items()
        if each
    }
    operations = {
        name: OperationResult(scheduled=each.ok, dropped=0, ok=each.ok, failed=0, measured=each)
        for name, each in tallies.items()
    }
    given = {"scale": scale, "stored": Stored(runs=runs), "operations": operations} | (fields or {})
    return StageResult(verdict="passed", start=0, end=20, **given)


def result_of(stages, scale=1, **keys):
    """Judges the stages by the scenario's expectations."""
    scenario, _ = scenario_of(**{"find": "capacity", "load": LOAD, "expect": {"api": "p95 < 2s"}} | keys)
    judgements = []
    for index, each in enumerate(stages):
        evidence = Evidence(calls={name: calls.measured for name, calls in each.operations.items()})
        own = [judge(expectation, evidence) for expectation in scenario.expect]
        if each.backlog_growth_s or each.overloaded_at:
            own.append(Judgement(subject="backlog", text="no growth", passed=False))
        each.verdict = "passed" if all(judgement.passed for judgement in own) else "failed"
        judgements += [] if each.probe else [replace(judgement, stage=index) for judgement in own]
    return Result(
        test_id="t",
        verdict="failed",
        reasons=[describe(each) for each in judgements if not each.passed],
        simulated=True,
        started_at=datetime(2026, 3, 1, tzinfo=UTC).timestamp(),
        duration_s=60,
        server=ServerInfo(url="", stored_runs=stages[0].stored.runs),
        scenario=scaled(scenario, scale),
        stages=stages,
        expectations=judgements,
    )


def multiples(finding):
    return {name: value for name, value in finding.figures.items() if "multiple" in name}


def test_each_line_gets_its_own_multiple_and_the_whole_load_the_least():
    queued = {"backlog_growth_s": {"run": 9.0}}
    stages = [stage(1), stage(2), stage(4, list_runs=SLOW, fields=queued), stage(3, list_runs=SLOW), stage(2.4)]
    result = result_of(stages, recorded=SITE)
    finding = explain_stages(result)
    golden_findings("headroom", {"a recorded mix": finding})
    assert multiples(finding) == {
        "sustained_multiple": 2.4,
        "sustained_multiple.list_runs": 2.4,
        "sustained_multiple.start_run": 3,
        "failing_multiple": 3,
        "failing_multiple.list_runs": 3,
        "failing_multiple.start_run": 4,
        "sustained_multiple.get_pipeline": 4,
    }
    result.findings = [finding]
    assert found_capacity(result).range == "2.4 to 3 times the recorded load"


def test_the_multiple_is_of_the_files_rates_whatever_the_scale():
    finding = explain_stages(result_of([stage(1), stage(2, list_runs=SLOW)], scale=0.25))
    assert (finding.figures["sustained_multiple"], finding.figures["failing_multiple"]) == (0.25, 0.5)


def test_a_changed_load_is_not_called_the_recorded_one():
    result = result_of([stage(1)], recorded={})
    assert "recorded" in explain_stages(result).headline
    result.scenario = replace(result.scenario, overrides=["Load.list_runs=9/s"])
    assert "recorded" not in explain_stages(result).headline


@pytest.mark.parametrize(
    "higher",
    [
        stage(2, fields={"overloaded_at": 30}),
        stage(2, list_runs=SLOW, get_pipeline=[]),
        stage(2, list_runs=SLOW, get_pipeline=[0.1, 0.1, 5.0]),
    ],
    ids=["ended early", "no calls", "one slow call among few"],
)
def test_a_line_neither_holds_nor_fails_where_it_was_not_measured(higher):
    found = multiples(explain_stages(result_of([stage(1), higher])))
    assert found["sustained_multiple.get_pipeline"] == 1 and "failing_multiple.get_pipeline" not in found


def test_a_line_without_calls_has_no_headroom():
    finding = explain_stages(result_of([stage(1, get_pipeline=[])]))
    assert "sustained_multiple.get_pipeline" not in finding.figures
    assert any(line.startswith("get_pipeline") and NOT_AVAILABLE in line for line in finding.evidence)


def test_a_symptom_is_given_at_the_rate_that_showed_it():
    result = result_of([stage(1), stage(1.2, list_runs=SLOW), stage(1.1, list_runs=SLOW)])
    found = Conclusion(lower=1, stage=0, upper=1.2, failing=1.2, failing_stage=2)
    headline = explain_capacity(result, found, {"start_run": 0.1, "list_runs": 2, "get_pipeline": 1}).headline
    assert "1.0 to 1.2 times" in headline and "At 1.1 times the load" in headline


def test_a_load_with_a_line_that_fails_alone_has_no_multiple():
    alone = stage(0, 20_000, {"probe": True}, list_runs=SLOW, start_run=[], get_pipeline=[])
    result = result_of([alone, stage(1, 20_000, list_runs=[])], recorded=SITE)
    found = Conclusion(lower=1, stage=1, set_aside={"list_runs": (0, "it took 3 s")})
    finding = explain_capacity(result, found, {"start_run": 0.1, "get_pipeline": 1})
    assert "sustained_multiple" not in finding.figures and finding.figures["days_to_failing_runs"] == 80
    golden_findings("headroom-set-aside", {"a list that is slow alone": finding})


def test_lists_that_are_slow_only_under_load_give_no_date_but_a_command_that_measures_one():
    finding = explain_stages(result_of([stage(1, 50), stage(2, 90, list_runs=SLOW)], recorded=SITE))
    assert "around" not in finding.headline and "days_to_failing_runs" not in finding.figures
    assert "preload={runs: 12000" in finding.evidence[-2]
    _, _, name, *_, override = shlex.split(finding.evidence[-1].partition("run: ")[2])
    assert load_scenario(name, overrides=[override]).recorded == Recorded(**SITE | {"period": None})


def history(slow_from, expect=None, **site):
    sizes = (1000, 10_000, 30_000, 100_000)
    stages = [stage(runs=runs, list_runs=SLOW if runs >= slow_from else FAST) for runs in sizes]
    recorded = {key: value for key, value in (SITE | site).items() if value is not None}
    result = result_of(stages, find="history", recorded=recorded, expect=expect or {"list_runs": "p50 < 2s"})
    return question_of(result.scenario).answer(result, None)


SITES = [
    ({}, 180),
    ({"date": None}, 180),
    ({"date": "9999-12-01"}, 180),
    ({"stored_runs": 30_000}, 0),
    ({"new_runs_per_day": None}, None),
    ({"new_runs_per_day": 0}, None),
    ({"new_runs_per_day": 0.001}, None),
]


@pytest.mark.parametrize(("site", "days"), SITES)
def test_the_date_is_that_of_the_first_size_that_was_too_slow(site, days):
    assert history(30_000, **site).figures.get("days_to_failing_runs") == days


def test_the_wording_of_dates_and_of_sizes_that_were_not_measured():
    golden_findings("forecast-dates", {str(site): history(30_000, **site) for site, _ in SITES}, evidence=False)
    sizes = {"too slow": history(30_000), "never too slow": history(10**9)}
    golden_findings("forecast-sizes", sizes | {"not judged": history(30_000, expect={"list_runs": "ok > 999"})})
