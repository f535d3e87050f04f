import csv
import io
from xml.etree import ElementTree

import pytest

from kfp_users.results.exports import csv_text, junit_xml, run_row
from kfp_users.results.health import FailureWatch, strain
from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import Evidence, judge
from kfp_users.results.model import (
    Generator,
    PodsResult,
    Result,
    RunRecord,
    ServerInfo,
)
from kfp_users.results.tally import CallTally, RunTally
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


@pytest.mark.parametrize(("late", "words"), [(0.01, ""), (0.8, "delayed a call by 800 ms")])
def test_a_strained_generator_is_pointed_out(late, words):
    said = strain(Generator(lateness_ms=Histogram.of([late]).summary(1000))) or ""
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
