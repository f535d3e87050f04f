"""The pages in a real browser."""

import pytest
from msgspec.structs import replace

from kfp_users.compare import comparability, judge
from kfp_users.compare.html import comparison_page
from kfp_users.compare.trend import trend_page
from kfp_users.report.html import report_page
from tests.report.outputs import opened
from tests.support.browser import PHONE, chromium, tab  # noqa: F401
from tests.support.explained import explained_result, installation
from tests.support.results import make_result

# ruff: noqa: F811
pytestmark = pytest.mark.browser

FOREIGN = '<a href="//x">l</a></script><img src=//x><!--%{x}&amp;'


def pages(kind, result):
    tests = [comparability.Test(FOREIGN, result)]
    if kind == "comparison":
        others = [comparability.Test("b", replace(result, installation=installation()))]
        return comparison_page(judge.compare(tests, others), tests, others)
    return trend_page(tests * 2) if kind == "trend" else report_page(result)


@pytest.mark.parametrize("kind", ["report", "comparison", "trend"])
def test_a_page_works_offline_fits_a_phone_and_keeps_foreign_text_as_text(tab, tmp_path, kind):
    tab.page.set_viewport_size(PHONE)
    page = opened(tab, tmp_path, pages(kind, explained_result(FOREIGN)))
    assert page.locator(".js-plotly-plot").count() == page.locator(".chart").count() > 3
    assert "list_runs" + FOREIGN in page.inner_text("main")
    assert page.locator("main img, svg a, a[href='//x']").count() == 0
    assert not tab.scrolls_sideways()
    if kind == "report":
        assert "    total = a / b\nZeroDivisionError" + FOREIGN in page.inner_text(".log")
        page.locator("#stages .plot").first.evaluate("plot => Plotly.Fx.hover(plot, {xval: plot.data[0].x[0]})")
        assert "list_runs" + FOREIGN in page.locator("#stages .hoverlayer").first.text_content()
        assert page.locator("svg a").count() == 0
    assert (tab.errors, tab.requests) == ([], [])


def test_time_charts_zoom_together_and_follow_the_chosen_operation(tab, tmp_path):
    page = opened(tab, tmp_path, report_page(make_result(duration=60, rates={"a": 10, "b": 30})))
    plots = page.locator("#over-time .plot")

    def ranges():
        return {tuple(span) for span in plots.evaluate_all("plots => plots.map(plot => plot.layout.xaxis.range)")}

    plots.first.scroll_into_view_if_needed()
    box = plots.first.bounding_box()
    page.mouse.move(box["x"] + 300, box["y"] + 90)
    page.mouse.down()
    page.mouse.move(box["x"] + 600, box["y"] + 90, steps=3)
    page.mouse.up()
    page.locator("#over-time .xtick text", has_text="60 s").last.wait_for(state="detached")
    ((start, end),) = ranges()
    assert 5 < start < end < 40

    assert plots.first.evaluate("plot => plot.data[0].y[0]") == 40
    page.get_by_role("button", name="b", exact=True).click()
    assert plots.first.evaluate("plot => plot.data[0].y[0]") == 30
    assert ranges() == {(start, end)}

    plots.first.dblclick(position={"x": 400, "y": 90}, delay=400)
    page.locator("#over-time .xtick text", has_text="60 s").last.wait_for()
    assert ranges() == {(0, 60)}
    assert tab.errors == []


def test_simulated_stays_in_view(tab, tmp_path):
    page = opened(tab, tmp_path, report_page(make_result(duration=20, simulated=True)))
    page.locator("footer").scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    assert page.get_by_role("note").bounding_box()["y"] == 0
