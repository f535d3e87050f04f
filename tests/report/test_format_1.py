"""A result saved by a real capacity test of the simulator. It must always open: never edit or regenerate it."""

from pathlib import Path

import pytest
from markupsafe import escape

from kfp_users.compare import comparability, judge
from kfp_users.compare.html import comparison_page
from kfp_users.compare.trend import trend_page
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.report.html import report_page
from kfp_users.results.store import load_result

FORMAT_1 = Path(__file__).parents[1] / "results" / "format-1"


@pytest.fixture
def result():
    return load_result(FORMAT_1)


def test_it_opens(result):
    started = result.operations["start_run"]
    assert (result.format, result.verdict, result.simulated) == (1, "failed", True)
    assert started.scheduled == started.ok + started.failed + started.dropped > 0
    assert started.measured.latency.summary(1000) == started.latency_ms


def test_it_is_reported_with_its_knee(result):
    assert capacity_charts(result)[0].layout["shapes"][0]["x0"] == pytest.approx(720)
    page = report_page(result).decode()
    assert "[simulated] capacity: failed" in page
    assert escape(result.findings[0].headline) in page
    assert b'"y":[720.0,720.0]' in trend_page([comparability.Test("a", result)] * 2)


def test_it_is_compared_with_every_call_in_its_own_stage(result):
    tests = [comparability.Test("a", result)]
    comparison = judge.compare(tests, tests)
    medians = [row for row in comparison.rows if (row.subject, row.figure) == ("list_runs", "median")]
    assert [row.baseline_samples for row in medians] == [s.operations["list_runs"].ok for s in result.stages[:3]]
    assert {row.ratio for row in medians} == {1}
    assert b"Comparison: unchanged" in comparison_page(comparison, tests, tests)
