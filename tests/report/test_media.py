"""The pages on paper, on a phone, in other colours and with a keyboard."""

import pytest

from kfp_users.compare import comparability, judge
from kfp_users.compare.html import comparison_page
from kfp_users.report.html import report_page
from tests.report.outputs import opened, searched, without_charts
from tests.support.browser import LAPTOP, PHONE, chromium, tab  # noqa: F401
from tests.support.explained import explained_result
from tests.support.results import Server, make_result

# ruff: noqa: F811
pytestmark = pytest.mark.browser

# Within margins of 1 cm.
A4 = {"width": 718, "height": 1047}
LISTS = "list_runs_of_the_busiest_experiment"
STATE = """() => ({
    drawn: [...document.querySelectorAll(".plot")].map((plot) => +plot.querySelector("svg").getAttribute("width")),
    room: [...document.querySelectorAll(".plot")].map((plot) => plot.clientWidth),
    folded: document.querySelectorAll("details:not([open])").length,
})"""


def two_tests():
    servers = (Server(), Server(slower={LISTS: 4}))
    results = (
        make_result(seed, each, duration=60, rates={LISTS: 2, "get_run": 2}) for seed, each in enumerate(servers)
    )
    return [comparability.Test("a", result) for result in results]


def comparison():
    before, after = ([test] for test in two_tests())
    return comparison_page(judge.compare(before, after), before, after)


PAGES = {
    "report": lambda: report_page(explained_result()),
    "stages": lambda: report_page(make_result(duration=40, scales=(1, 10), rates={"get_run": 12.5})),
    "search": lambda: report_page(searched()),
    "comparison": comparison,
}


@pytest.mark.parametrize(("kind", "screen"), [("report", LAPTOP), ("search", PHONE), ("comparison", LAPTOP)])
def test_paper_gets_whole_charts_whole_tables_and_the_folded_evidence(tab, tmp_path, kind, screen):
    tab.page.set_viewport_size(screen)
    page = opened(tab, tmp_path, PAGES[kind]())
    before = page.evaluate(STATE)
    assert bool(before["folded"]) == (kind in ("report", "search"))
    # This listener is the last script to run before the paper is laid out.
    page.evaluate(f"addEventListener('beforeprint', () => window.printed = ({STATE})(), {{once: true}})")
    page.pdf(format="A4")
    printed = page.evaluate("printed")
    assert printed["folded"] == 0 and page.evaluate(STATE) == before

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size(A4)
    assert printed["drawn"] == page.evaluate(STATE)["room"]
    too_wide = "cards => cards.filter(card => card.scrollWidth > card.clientWidth).map(card => card.innerText)"
    assert page.locator(".card").evaluate_all(too_wide) == []
    assert not tab.scrolls_sideways() and tab.errors == []


@pytest.mark.parametrize(
    ("kind", "table", "columns"),
    [
        ("stages", "#stages", {"Target", "Achieved", "Verdict"}),
        ("search", "#stages", {"Offered", "Achieved if less", "Verdict"}),
        ("comparison", "#figures", {"Ratio", "Verdict", "Baseline", "Candidate"}),
    ],
)
def test_a_phone_shows_the_columns_that_hold_the_answer(tab, kind, table, columns):
    tab.page.set_viewport_size(PHONE)
    page = without_charts(tab, PAGES[kind]())
    in_view = page.locator(f"{table} thead th").evaluate_all("""cells => cells
        .filter(cell => cell.getBoundingClientRect().right <= cell.closest(".card").getBoundingClientRect().right)
        .map(cell => cell.innerText)""")
    assert columns <= set(in_view) and not tab.scrolls_sideways()


def test_a_legends_button_keeps_the_focus_and_charts_follow_the_window(tab, tmp_path):
    page = opened(tab, tmp_path, PAGES["stages"]())
    chart = page.locator("#over-time .chart").first
    chart.get_by_role("button", name="Achieved").focus()
    for shown in (False, True):
        page.keyboard.press("Enter")
        assert page.evaluate("[document.activeElement.innerText, document.activeElement.ariaPressed]") == [
            "Achieved",
            str(shown).lower(),
        ]
        assert chart.locator(".plot").evaluate("plot => plot.data[0].visible") is shown
    page.set_viewport_size(PHONE)
    page.wait_for_function(f"() => {{ const now = ({STATE})(); return `${{now.drawn}}` === `${{now.room}}`; }}")
    assert not tab.scrolls_sideways()


def colours(page, element):
    """Those that a screenshot of the element shows in a run of several pixels, which leaves out blurred edges."""
    return set(
        page.evaluate(
            """async (bytes) => {
                const image = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
                const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
                canvas.drawImage(image, 0, 0);
                const pixels = new Uint32Array(canvas.getImageData(0, 0, image.width, image.height).data.buffer);
                return [...new Set(pixels.filter((pixel, at) => [1, 2, 3].every((by) => pixels[at + by] === pixel)))];
            }""",
            list(element.screenshot()),
        )
    )


def test_charts_legends_and_intervals_keep_their_colours_when_the_browser_changes_the_pages(tab, tmp_path):
    page = opened(tab, tmp_path, comparison())
    parts = [page.locator(each).first for each in (".plot", ".legend", ".interval")]
    usual, heading = [colours(page, part) for part in parts], colours(page, page.locator("h2").first)
    browser = page.context.new_cdp_session(page)
    for forced in (False, True):
        page.emulate_media(color_scheme="dark", forced_colors="active" if forced else "none")
        browser.send("Emulation.setAutoDarkModeOverride", {"enabled": not forced})
        assert colours(page, page.locator("h2").first) != heading
        for part, before in zip(parts, usual, strict=True):
            assert len(before) > 2 and before <= colours(page, part), (part, forced)
