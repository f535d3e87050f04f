import csv
import io
from xml.etree import ElementTree

import pytest

from kfp_users.questions.history import explain_history
from kfp_users.results.exports import csv_text, junit_xml, run_row
from kfp_users.results.health import FailureWatch, saturation, strain
from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import Evidence, judge
from kfp_users.results.model import (
    Generator,
    OperationResult,
    PodsResult,
    Result,
    RunRecord,
    ServerInfo,
    StageResult,
    Stored,
    WorkerHealth,
)
from kfp_users.results.tally import ACTIVE_RUNS, TOO_LATE, CallTally, RunTally
from kfp_users.scenario.model import Abort, Expectation, Load, Rate, Scenario

LOAD = Load(name="start_run", do="start_run", rate=Rate(1))
SCENARIO = Scenario(name="s", load=[LOAD])


def expect(subject, metric, comparison, value, unit="seconds"):
    return Expectation(subject=subject, metric=metric, comparison=comparison, value=value, unit=unit, text="")


@pytest.mark.parametrize(
    "expectation",
    [
        expect("op", "p95", "<", 1),
        expect("op", "failed", "==", 0, "number"),
        expect("api", "dropped", "<", 0.01, "share"),
        expect("run", "unfinished", "==", 0, "number"),
        expect("run.wide", "peak_pods", "<", 5, "number"),
        expect("pod_startup", "p99", "<", 5),
        expect("apiserver.cpu", "max", "<", 5, "number"),
    ],
)
def test_missing_data_never_passes_and_is_never_zero(expectation):
    judgement = judge(expectation, Evidence(calls={"op": CallTally()}))
    assert (judgement.passed, judgement.measured) == (False, None)


@pytest.mark.parametrize(
    ("metric", "shown"), [("p50", "5 s"), ("p80", "8 s"), ("p90", "2 did not finish"), ("max", "2 did not finish")]
)
def test_runs_that_never_ended_rank_above_those_that_did(metric, shown):
    runs = RunTally(accepted=10, succeeded=8, unfinished=1, lost=1, end_to_end=Histogram.of(range(1, 9)))
    judgement = judge(expect("run", metric, "<", 60), Evidence(runs={"noop": runs}))
    assert judgement.passed == shown.endswith(" s")
    assert (
        judgement.measured == pytest.approx(int(shown[0]), rel=0.005) if judgement.passed else judgement.shown == shown
    )


def test_pods_that_never_started_count_against_start_up():
    pods = PodsResult(pods=10, never_started=1, startup=Histogram.of([1] * 9))
    assert judge(expect("pod_startup", "p99", "<", 5), Evidence(pods=pods)).shown == "1 never started"


@pytest.mark.parametrize(
    ("comparison", "value", "passed"), [(">=", 45, False), (">=", 9, True), ("<=", 45, False), ("==", 9, False)]
)
def test_every_run_has_to_meet_peak_pods(comparison, value, passed):
    runs = {"wide": RunTally(accepted=2, peak_pods=Histogram.of([9, 50]))}
    assert judge(expect("run.wide", "peak_pods", comparison, value, "number"), Evidence(runs=runs)).passed == passed


@pytest.mark.parametrize(
    ("lateness", "saturated"),
    [([0.001] * 1000, False), ([0.001] * 20 + [1] * 9, False), ([0.001] * 900 + [1] * 10, True), ([0.1] * 20, True)],
)
def test_a_hiccup_is_not_saturation(lateness, saturated):
    assert bool(saturation(Histogram.of(lateness), {})) == saturated


@pytest.mark.parametrize(
    ("scheduled", "reason", "saturated"), [(20, TOO_LATE, True), (1000, TOO_LATE, False), (20, ACTIVE_RUNS, False)]
)
def test_a_few_calls_that_the_generator_skipped_never_fail_the_server(scheduled, reason, saturated):
    calls = {"op": CallTally(scheduled=scheduled, dropped=2, drops={reason: 2})}
    assert bool(saturation(Histogram.of([3, 2.5]), calls)) == saturated


@pytest.mark.parametrize(
    ("late", "cpu", "words"),
    [(0.01, 0.4, ""), (0.01, None, ""), (0.8, 0.4, "started 800 ms late"), (0.1, 0.98, "98% of a core")],
)
def test_a_strained_generator_is_pointed_out(late, cpu, words):
    workers = [WorkerHealth(name="idle", peak_cpu=0.1), WorkerHealth(name="other", peak_cpu=cpu)]
    said = strain(Generator(workers=workers, lateness_ms=Histogram.of([late]).summary(1000))) or ""
    assert words in said and bool(said) == bool(words)


@pytest.mark.parametrize(
    ("calls", "aborts_at"),
    [
        (lambda second: (0, 10), 30),
        (lambda second: (6, 4), None),
        (lambda second: (0, 10) if second % 40 < 15 else (10, 0), None),
        (lambda second: (0, second % 20 == 0), 80),
        (lambda second: (0, 100 * (second == 0)), None),
    ],
    ids=["all fail", "under half", "brief outages", "a low rate", "one bad burst"],
)
def test_only_sustained_failure_aborts(calls, aborts_at):
    watch = FailureWatch(Abort())
    assert next((second for second in range(200) if watch.add(second, *calls(second))), None) == aborts_at


def test_foreign_text_stays_text_in_csv_and_xml():
    nasty = '=cmd|"x",\n<b>\x1b[31m\x00'
    run = RunRecord(run_id=nasty, name="@x", operation="op", pipeline="+p", start=0)
    (row,) = csv.reader(io.StringIO(csv_text([run_row(run, 0, False)]), newline=""))
    assert row[:4] == ['\'=cmd|"x", <b> [31m ', "'@x", "op", "'+p"] and row[-3:] == ["", "", "false"]
    head = {"test_id": "t", "simulated": False, "started_at": 0, "duration_s": 1, "server": ServerInfo(url="u")}
    suite = ElementTree.fromstring(junit_xml(Result(**head, scenario=SCENARIO, verdict="invalid", reasons=[nasty])))
    assert suite.find(".//error").get("message") == '=cmd|"x", <b> [31m'


@pytest.mark.parametrize(("last", "cause"), [(0.25, None), (1.0, "history")])
def test_a_walk_is_judged_by_its_full_pages(last, cause):
    def stage(runs, pages, seconds):
        calls = CallTally(ok=1, requests=pages, latency=Histogram.of([seconds]))
        walk = OperationResult(scheduled=1, dropped=0, ok=1, failed=0, measured=calls)
        return StageResult(scale=1, verdict="passed", start=0, end=1, stored=Stored(runs=runs), operations={"w": walk})

    scenario = Scenario(name="s", load=[Load(name="w", do="walk_runs", options={"page_size": 100})])
    assert explain_history(scenario, [stage(20, 1, 0.01), stage(100, 1, 0.05), stage(500, 5, last)]).cause == cause
