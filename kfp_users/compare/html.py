"""A comparison as a page, with both sides overlaid."""

from collections.abc import Sequence
from itertools import groupby
from math import log, log10

from kfp_users import plot
from kfp_users.compare import tables, wording
from kfp_users.compare.comparability import Test, named_as
from kfp_users.compare.model import Comparison, Row
from kfp_users.compare.samples import Key
from kfp_users.compare.searches import aligned_samples
from kfp_users.plot import Chart
from kfp_users.report import over_time
from kfp_users.report.page import render
from kfp_users.results.histogram import Histogram

_PERCENTS = (0, 10, 25, 40, 50, 60, 70, 75, 80, 85, 90, 92, 94, 95, 96, 97, 98, 98.5, 99, 99.3, 99.5, 99.8, 99.9)
_TICKS = (0, 50, 90, 99, 99.9)
# The ends of the bar that shows a row's interval.
_WIDEST_RATIO = 4


def comparison_page(comparison: Comparison, baseline: Sequence[Test], candidate: Sequence[Test]) -> bytes:
    baseline, candidate = (named_as(baseline[0].result, side) for side in (baseline, candidate))
    tests = [("Baseline", plot.INK, test) for test in baseline] + [("Candidate", plot.AMBER, t) for t in candidate]
    return render(
        "compare.html",
        comparison=comparison,
        simulated=comparison.simulated,
        tests=tests,
        groups=[list(rows) for _, rows in groupby(wording.judged(comparison), wording.subject)],
        wording=wording,
        position=_position,
        distributions=_distributions(comparison.rows, tests),
        sections=tables.sections(comparison),
        # At any one moment, two searches were trying different rates.
        time_charts=[] if comparison.capacity or not comparison.rows else _over_time(tests),
    )


def _position(ratio: float | None) -> float:
    """Percent along the bar, with 1 in the middle."""
    within = _WIDEST_RATIO if ratio is None else min(max(ratio, 1 / _WIDEST_RATIO), _WIDEST_RATIO)
    return round(50 + 50 * log(within) / log(_WIDEST_RATIO), 1)


def _nines(percent: float) -> float:
    return -log10(1 - percent / 100)


def _distributions(rows: list[Row], tests: list[tuple[str, str, Test]]) -> list[Chart]:
    aligned = aligned_samples([test.result for _, _, test in tests]) if rows else []
    found = []
    for row in (row for row in rows if row.figure == "median"):
        key, lines = Key(row.stage or 0, row.subject, row.phase or ""), []
        for (side, color, _), by_key in zip(tests, aligned, strict=True):
            whole = Histogram()
            for block in by_key[key].times if key in by_key else []:
                whole.merge(block)
            # A line ends where its samples do.
            percents = [percent for percent in _PERCENTS if whole.count * (100 - percent) >= 100]
            if percents:
                y = [whole.percentile(percent) for percent in percents]
                lines.append(plot.line(side, [_nines(percent) for percent in percents], y, color, hoverinfo="y+name"))
        x = {"tickvals": [_nines(p) for p in _TICKS], "ticktext": [f"p{p}" if p else "min" for p in _TICKS]}
        layout = {"xaxis": x, "yaxis": plot.time_lines(lines), "hovermode": "closest"}
        # Times that the server's clock read as zero have nothing to draw.
        if any(y for drawn in lines for y in drawn["y"]):
            found.append(Chart(wording.subject(row), lines, layout, height=180))
    return found


def _over_time(tests: list[tuple[str, str, Test]]) -> list[Chart]:
    time = over_time.TimeAxis(max((test.result for _, _, test in tests), key=over_time.load_end))
    found = []
    for name in over_time.operation_names(tests[0][2].result):
        lines = []
        for side, color, test in tests:
            spans = over_time.windows(test.result, [name])
            medians = [window.latency.percentile(50) for window in spans]
            lines.append(plot.line(side, time.at([window.middle for window in spans]), medians, color))
        if any(y is not None for drawn in lines for y in drawn["y"]):
            found.append(time.chart(name, lines, plot.time_lines(lines), "Median latency", 170))
    return found
