import json
import re
import subprocess
import sys
from html import escape, unescape
from random import Random

import pytest
from msgspec.structs import replace

from kfp_users.compare import comparability
from kfp_users.compare.trend import trend_page
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.report import charts, over_time
from kfp_users.report.html import report_page, run_link
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Series, Timeline
from kfp_users.scenario.model import Load
from tests.support.golden import golden
from tests.support.results import Server, full_result, make_result


def body(page):
    return page.decode().partition("<body>")[2].partition("</main>")[0]


def words(result):
    without_data = re.sub(r"<script.*?</script>", "", body(report_page(result)))
    return " ".join(re.sub(r"<[^>]*>", " ", without_data).split())


def sections(result):
    return re.findall(r'<section id="(.*?)"', body(report_page(result)))


def lines(found, title, view=0):
    (chart,) = [chart for chart in found if chart.title == title]
    return {t["legend_text"]: t for t in chart.traces if t.get("view", view) == view and "legend_text" in t}


def text_of(result, *parts):
    """The words of the page's first screen, or of these sections, with a line for each block."""
    page = re.sub(r"<script.*?</script>|<div class=\"plot\".*?</div>", "", body(report_page(result)))
    kept = [re.search(f'<section id="{name}".*?</section>', page, re.DOTALL)[0] for name in parts]
    blocks = re.split(r"</(?:h\d|p|li|dd|tr|div|figcaption|summary)>", "".join(kept) or page.partition("<nav>")[0])
    found = (" ".join(unescape(re.sub(r"<[^>]*>", " ", block)).split()) for block in blocks)
    return "".join(f"{line}\n" for line in found if line)


def test_the_first_screen_tells_the_whole_story():
    golden("report/first-screen.txt", text_of(full_result()))


def test_simulated_and_incomplete_results_say_so():
    result = make_result(duration=20, simulated=True, complete=False, verdict="invalid", ended_by="stopped")
    result.runs.accepted, result.runs.unfinished = result.runs.accepted + 3, 3
    golden("report/first-screen-incomplete.txt", text_of(result))
    assert "sample" not in over_time.charts(result)[-1].caption
    assert over_time.charts(result)[0].layout["annotations"] == []


def test_sections_without_data_are_left_out():
    assert sections(make_result(duration=20, rates={"get_run": 1})) == ["over-time", "operations"]
    assert sections(make_result(duration=1, rates={}, duration_s=0, stages=[], timeline=Timeline())) == []
    assert len(sections(full_result())) == 10


def test_what_is_missing_is_not_zero():
    result = make_result(1, Server(failing={"get_run": 1}), duration=20, rates={"get_run": 1})
    result.server = replace(result.server, version=None, stored_runs=None)
    text = words(result)
    assert "Version not available" in text
    assert "Stored runs not available" in text
    assert "get_run 20 20 0 1/s 0/s not available not available not available" in text
    assert "None" not in text


def test_the_lines_show_what_was_measured():
    result = make_result(1, Server(spread=0, wander=0, drift=0), rates={"a": 10, "b": 5}, duration=40, scales=(1, 2))
    found = over_time.charts(result)
    assert lines(found, "Rate")["Target"]["y"] == [15] * 20 + [30] * 20
    assert set(lines(found, "Rate", view=2)["Achieved"]["y"]) == {5, 10}
    assert set(lines(found, "Latency", view=1)["p95"]["y"]) == {40}
    assert len({json.dumps(chart.layout["xaxis"]) for chart in found}) == 1


def test_a_last_step_that_the_load_only_partly_filled_is_no_dip():
    rate = lines(over_time.charts(make_result(rates={"a": 10}, duration=20.4)), "Rate")
    assert set(rate["Target"]["y"]) == {10}


def test_gaps_in_the_data_are_gaps_in_the_lines():
    result = make_result(rates={"a": 10}, duration=20)
    result.timeline.steps[5].operations["a"].latency = Histogram()
    points = [(0, 1, 1), (1, 1, 1), (2, 1, 1), (3, 1, 1), (15, 2, 2)]
    result.series = {"cpu": Series(label="CPU", points=points)}
    found = over_time.charts(result)
    assert [index for index, y in enumerate(lines(found, "Latency")["p50"]["y"]) if y is None] == [5]
    cpu = lines(found, "CPU")["CPU"]
    assert cpu["y"] == [1, 1, 1, 1, None, 2]
    assert cpu["marker"]["size"][-1] > 0


def test_the_knee_is_at_the_last_stage_that_held_and_probes_are_left_out():
    result = full_result()
    result.stages.append(replace(result.stages[0], probe=True))
    latency = capacity_charts(result)[0]
    assert latency.traces[0]["x"] == [186, 372, 744, 1488]
    assert latency.layout["shapes"][0]["x0"] == pytest.approx(744)
    result.findings[0].figures = {}
    assert "shapes" not in capacity_charts(result)[0].layout


def test_latency_is_drawn_against_stored_runs_only_where_they_differ():
    assert charts.history_charts(full_result())[0].traces[0]["x"] == [1000, 3000, 5000, 7000]
    assert charts.history_charts(make_result(duration=20, scales=(1, 1))) == []


@pytest.mark.parametrize(
    ("ui_url", "link"),
    [
        ("https://kfp.example.com/pipeline/", "https://kfp.example.com/pipeline/#/runs/details/a%2F%22b"),
        ("javascript:alert(1)//http://x", None),
        ("//example.com", None),
        (None, None),
    ],
)
def test_runs_are_linked_only_over_http(ui_url, link):
    assert run_link(ui_url, 'a/"b') == link


@pytest.mark.slow
def test_a_day_of_twenty_operations_stays_under_ten_megabytes():
    rates = {f"operation_{number}": 0.03 for number in range(19)} | {"start_run": 0.03}
    result = make_result(1, Server(spread=1.5), rates=rates, duration=86_400, scales=(1,) * 24)
    random = Random(1)
    for step in result.timeline.steps:
        for part in step.operations.values():
            part.scheduled += 100_000
            part.errors = {f"HTTP {code}": random.randrange(1, 999) for code in (429, 500, 502, 503)}
    for number in range(20):
        points = [(at * 216.0, random.random(), 1 + random.random()) for at in range(400)]
        result.series[f"query{number}"] = Series(label=f"Query {number}", points=points)
    result.run_sample = [replace(run, name="n" * 63) for run in (result.run_sample * 2)[:2000]]
    assert len(report_page(result)) < 10_000_000


@pytest.mark.slow
def test_the_report_does_not_import_plotly():
    code = "import sys, kfp_users.report.page as p, kfp_users.report.html; p._plotly(); print('plotly' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_trend_is_in_order_of_time_and_names_what_it_cannot_draw():
    results = [
        make_result(3, Server(spread=0, wander=0, drift=0, median_s=0.09), duration=20, rates={"get_run": 2}),
        make_result(1, Server(spread=0, wander=0, drift=0, median_s=0.03), duration=20, rates={"get_run": 1}),
        make_result(2, duration=20, rates={"get_run": 1}, verdict="invalid"),
    ]
    page = body(trend_page([comparability.Test("x", result) for result in results]))
    figure = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])
    assert figure["traces"][0]["y"] == [30, None, 90]
    invalid, unlike = re.findall(r"<li>(.*?)</li>", page)
    assert invalid.startswith("Test 2 ") and unlike.startswith("Tests 1 and 3 ") and "get_run" in unlike


def test_the_parts_of_a_runs_time_add_up_to_the_whole_when_the_server_stamps_none():
    result = make_result(duration=60)
    result.runs.measured.wait = result.runs.measured.execution = Histogram()
    parts = lines(charts.run_charts(result), "Where a run's time goes")
    assert list(parts) == ["Create request", "Status delay", "Other"]
    assert sum(part["x"][0] for part in parts.values()) == pytest.approx(result.runs.end_to_end_s.mean, rel=0.01)


@pytest.mark.parametrize(
    ("sentence", "html"),
    [
        ("Expect `run: p95 < 1m`, or (`a`).", "Expect <code>run: p95 &lt; 1m</code>, or (<code>a</code>)."),
        ("`<b>` and <i>", "<code>&lt;b&gt;</code> and &lt;i&gt;"),
        ("It said (can`t open `x). Raise `drain`.", "It said (can`t open `x). Raise <code>drain</code>."),
        ("No table `db`x`runs`", "No table `db`x`runs`"),
    ],
)
def test_backticks_read_as_code_in_sentences_and_stay_in_a_servers_errors(sentence, html):
    result = full_result()
    result.notes, result.reasons, result.checks[1].detail = [sentence], [sentence], sentence
    result.findings = [replace(result.findings[0], headline=sentence, advice=sentence, evidence=[sentence + " "])]
    result.errors[0].cause = "Unknown column `uuid`"
    page = body(report_page(result))
    assert page.count(html) == 6
    assert "Unknown column `uuid`" in page


def test_evidence_does_not_repeat_the_verdicts_reasons():
    result = full_result()
    result.findings[0].evidence += result.reasons
    assert words(result).count(escape(result.reasons[0])) == 1


def test_the_load_is_given_as_it_really_was():
    result = make_result(rates={"a": 1, "b": 1}, duration=40, scales=(1, 4))
    result.scenario = replace(result.scenario, load=[result.scenario.load[0], Load(name="b", do="b", count=5)])
    result.timeline.steps[-1].users = 30
    result.operations["a"].achieved_rate = 0.9
    golden("report/changed-load.txt", text_of(result) + text_of(result, "stages", "operations"))


def test_a_pause_between_stages_is_marked():
    result = make_result(duration=40, scales=(1, 2))
    result.stages[0].end = 15
    assert "pause" in [heading["text"] for heading in over_time.charts(result)[0].layout["annotations"]]


def test_a_constant_series_is_listed_unless_it_has_a_gap():
    result = make_result(duration=20)
    result.series = {
        "a": Series(label="Restarts", points=[(at, 0, 0) for at in range(20)]),
        "b": Series(label="Cores", points=[(at, 2, 2) for at in (0, 1, 2, 3, 19)]),
    }
    assert {"Restarts", "Cores"} & {chart.title for chart in over_time.charts(result)} == {"Cores"}
    assert over_time.constant_series(result) == ["Restarts 0"] and "Restarts 0" in words(result)


def test_the_history_charts_show_what_the_finding_judges():
    result = full_result()
    result.scenario = replace(result.scenario, load=[Load(name="get_run", do="walk_runs")])
    for stage in result.stages:
        walks = stage.operations["get_run"].measured
        walks.requests = 4 * walks.ok
        for operation in stage.operations.values():
            operation.measured.latency = Histogram.of([0.1] * 9 + [0.9])
    drawn = lines(charts.history_charts(result), "Latency against stored runs")
    assert drawn["list_runs"]["y"] == pytest.approx([100] * 4, rel=0.01)
    assert drawn["get_run"]["y"] == pytest.approx([25] * 4, rel=0.01)


def test_links_to_deleted_runs_say_so():
    result = full_result()
    assert "--keep" not in text_of(result, "runs")
    result.cleanup.status = "done"
    assert "--keep" in text_of(result, "runs")
