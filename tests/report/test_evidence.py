"""The report's causes, run problems, run time, components and searches."""

import json
import re

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from kfp_users.cli.report import report
from kfp_users.compare import comparability
from kfp_users.compare.trend import trend_page
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.report import components, over_time, run_time
from kfp_users.report.html import report_page
from kfp_users.results.model import CAUSE_NOT_KNOWN, Judgement, Series, Timeline
from kfp_users.results.run_evidence import Interval, RunProblem
from kfp_users.results.timeline import slice_at, step_at
from tests.report.test_report import body, lines, text_of, words
from tests.support.explained import explained_result, quota_cause, search_result
from tests.support.golden import golden
from tests.support.results import make_result, save_result


def test_the_cause_comes_before_the_reasons_and_its_command_is_whole():
    result = explained_result()
    result.causes[0].fix.commands[0] += " " + "x" * 3000
    text = text_of(result)
    places = [text.index(each) for each in (quota_cause().summary, quota_cause().advice, result.reasons[0])]
    assert places == sorted(places)
    assert re.search(r'<code class="command">kubectl --context [^<]* x{3000}</code>', body(report_page(result)))


def test_an_unknown_cause_is_said_and_a_healthy_test_says_neither():
    result = make_result(duration=20)
    assert "cause" not in words(result).lower()
    result.verdict, result.unexplained = "failed", ["Runs failed.", "Add --kubeconfig."]
    assert f"Runs failed. {CAUSE_NOT_KNOWN} Add --kubeconfig." in words(result)


def test_the_evidence_has_its_sections():
    result = explained_result()
    golden("report/evidence.txt", text_of(result, "run-problems", "run-time", "components", "installation"))
    assert "/#/runs/details/run-2" in body(report_page(result))


def test_a_quantity_has_one_chart_with_a_line_for_each_replica():
    result = explained_result()
    found = components.charts(result)
    assert [chart.title for chart in found] == ["Faults", "Node CPU", "CPU", "Memory", "The persistence agent's lag"]
    assert list(lines(found, "CPU")) == ["API server a", "API server b", "Argo's controller"]
    assert 90 < max(lines(found, "Node CPU")["node-a"]["y"]) < 94
    assert "Observed" not in [chart.title for chart in over_time.charts(result)]
    began = {"x0": pytest.approx(100 / 60), "type": "line"}
    assert any({key: shape[key] for key in began} == began for shape in over_time.charts(result)[0].layout["shapes"])


def test_of_many_nodes_the_busiest_are_drawn():
    result = make_result(duration=20)
    result.series = {f"node/n{n}/cpu_share": Series(label="", unit="share", points=[(0, 0, n / 50)]) for n in range(50)}
    assert set(lines(components.charts(result), "Node CPU")) == {f"n{n}" for n in range(40, 50)}
    assert components.always_zero(result) == ["Node CPU (n0)"]


def test_a_waterfall_keeps_and_marks_the_critical_path_of_a_wide_run():
    run = explained_result().waterfalls[0]
    run.intervals += [Interval(f"loop {n}", "pod_overhead", 1, 2, critical=False) for n in range(100)]
    chart = run_time.waterfall(run)
    pods = lines([chart], chart.title)["Pod start and end"]
    (critical,) = [index for index, opacity in enumerate(pods["marker"]["opacity"]) if opacity == 1]
    assert (pods["base"][critical], pods["x"][critical]) == (20, 9.6)
    assert chart.layout["yaxis"]["ticktext"][pods["y"][critical]] == "train"
    assert len(chart.layout["yaxis"]["ticktext"]) == 40 and "40 of 103" in chart.caption


def test_a_search_leads_with_its_figure_and_is_shown_by_rate():
    result = search_result()
    golden("report/search.txt", text_of(result) + text_of(result, "stages"))
    chart = capacity_charts(result)[0]
    assert (chart.traces[0]["x"], chart.layout["shapes"][0]["x0"]) == ([12, 24, 30, 48], 24)


def test_the_trend_draws_a_search_by_its_sustained_trial():
    results = [search_result(1), search_result(2, (3, 6, 4), 4)]
    page = body(trend_page([comparability.Test("x", result) for result in results]))
    capacity, latency = (json.loads(each) for each in re.findall(r'application/json">(.*?)</script>', page)[:2])
    assert capacity["traces"][0]["y"] == [24, 48]
    medians = [result.stages[3].operations["start_run"].latency_ms.p50 for result in results]
    assert latency["traces"][0]["y"] == pytest.approx(medians, rel=0.01)


@pytest.mark.parametrize(("seconds", "pause"), [(1, 600), (3, 600), (5.5, 600), (10, 600), (3, 7200), (30, 0.5)])
def test_short_stages_around_a_pause_are_drawn_at_their_rates(seconds, pause):
    result = make_result(rates={"a": 4}, duration=2 * seconds, scales=(1, 2))
    result.timeline = Timeline()
    for stage, start in zip(result.stages, (0.3, 0.7 + seconds + pause), strict=True):
        stage.start, stage.end = start, start + seconds
        for call in range(stage.operations["a"].scheduled):
            part = slice_at(result.timeline, start + (call + 0.5) / (4 * stage.scale), "a")
            part.scheduled, part.ok, part.ended_ok = part.scheduled + 1, part.ok + 1, part.ended_ok + 1
            part.latency.add(0.05)
    step_at(result.timeline, result.stages[-1].end)
    found, factor = over_time.charts(result), over_time.TimeAxis(result).factor
    for stage in result.stages:
        for title, name, wanted in (("Rate", "Target", 4 * stage.scale), ("Latency", "p50", 50)):
            line, slack = lines(found, title)[name], 0.05 if title == "Rate" else result.timeline.step_s
            points = zip(line["x"], line["y"], strict=True)
            inside = [y for x, y in points if y and stage.start - slack <= x / factor <= stage.end + slack]
            assert len(inside) >= (2 if title == "Rate" else 1)
            assert inside == pytest.approx([wanted] * len(inside), rel=0.15)


def test_report_applies_the_rules_again_and_leaves_the_result_alone(tmp_path):
    result = make_result(duration=20, verdict="failed", causes=[quota_cause()])
    result.stages[0].runs = replace(result.runs, unfinished=4)
    stuck = RunProblem(effect="stuck", state="ImagePullBackOff", step="a", image="no/such:1", runs_by_stage={0: 4})
    result.run_problems = [stuck]
    path = save_result(result, tmp_path)
    stored = path.read_bytes()
    assert CliRunner().invoke(report, [str(tmp_path)], catch_exceptions=False).exit_code == 0
    page = body((tmp_path / "report.html").read_bytes())
    assert re.search(r'class="headline">[^<]*no/such:1', page) and "ResourceQuota" not in page
    assert path.read_bytes() == stored


def test_the_rate_does_not_slope_across_a_short_pause():
    result = make_result(rates={"a": 1}, duration=120, scales=(1, 4))
    result.stages[0].end, result.stages[1].start = 56.4, 60
    for step in result.timeline.steps[57:60]:
        step.operations.clear()
    target = lines(over_time.charts(result), "Rate")["Target"]
    assert [y for x, y in zip(target["x"], target["y"], strict=True) if 56.4 <= x <= 60] == [1, 0, 0, 4]


def test_report_rules_nothing_out_for_a_result_that_observed_nothing(tmp_path):
    result = make_result(duration=20, verdict="failed")
    result.stages[0].verdict = "failed"
    result.expectations = [Judgement(subject="get_run", text="p95 < 1ms", passed=False, measured=0.1, shown="100 ms")]
    save_result(result, tmp_path)
    CliRunner().invoke(report, [str(tmp_path)], catch_exceptions=False)
    assert "The cluster showed" not in body((tmp_path / "report.html").read_bytes())
