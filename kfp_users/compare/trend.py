"""Several results on one page, in the order in which they were made."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from kfp_users import plot, text
from kfp_users.compare import comparability
from kfp_users.compare.comparability import Test
from kfp_users.compare.trend_answer import trend_answer
from kfp_users.plot import Chart, Json
from kfp_users.questions.capacity.figure import capacity_of, is_search, rate_model
from kfp_users.report.page import render
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Result, RunsResult


def trend_page(tests: Sequence[Test]) -> bytes:
    tests = sorted(tests, key=lambda test: test.result.started_at)
    tests = comparability.named_as(tests[-1].result, tests)
    # Figures that can't be trusted are gaps in the lines.
    results = [None if comparability.flaw(test.result) else _sustained_part(test.result) for test in tests]
    axis = _Axis([test.result for test in tests])
    operations = dict.fromkeys(name for result in results if result for name in result.operations)
    pipelines = dict.fromkeys(name for result in results if result for name in result.runs_by_pipeline)

    latencies = [
        axis.percentiles(
            name, [r.operations[name].measured.latency if r and name in r.operations else None for r in results]
        )
        for name in operations
    ]
    by_pipeline = [result.runs_by_pipeline if result else {} for result in results]
    runs = [
        axis.percentiles(name, [test[name].measured.end_to_end if name in test else None for test in by_pipeline])
        for name in pipelines
    ]
    failures = [
        axis.line("Calls failed or dropped", [_failed_calls(r) if r else None for r in results], plot.RED),
        axis.line("Runs that did not succeed", [_failed_runs(r) if r else None for r in results], plot.AMBER),
    ]
    stored = [axis.line("Stored runs", [r.server.stored_runs if r else None for r in results], plot.TEAL)]
    overall = [
        axis.chart("Failures", failures, plot.axis("%")),
        axis.chart("Stored runs", stored, plot.axis()),
    ]
    sections = {
        "Capacity": [_capacities(axis, results)],
        "Latency": latencies,
        "Runs, end to end": runs,
        "Whole tests": overall,
    }
    answer = trend_answer(tests)
    return render(
        "trend.html",
        answer=answer,
        command=answer.pair and shlex.join(["kfp-load", "compare", answer.pair[0].name, "--to", answer.pair[1].name]),
        tests=tests,
        simulated=any(test.result.simulated for test in tests),
        warnings=_warnings(tests),
        searches=any(is_search(test.result) for test in tests),
        sections={title: [chart for chart in charts if chart.traces] for title, charts in sections.items()},
    )


class _Axis:
    """Tests are evenly spaced and numbered as in the table. A line marks each change of the server's version."""

    def __init__(self, results: list[Result]) -> None:
        self.x = list(range(1, len(results) + 1))
        versions = [result.server.version for result in results]
        self.changes = [index + 0.5 for index in range(1, len(results)) if versions[index] != versions[index - 1]]

    def line(self, name: str, y: plot.Values, color: str) -> Json:
        return plot.line(name, self.x, y, color, dots=len(self.x) <= 40)

    def chart(self, title: str, lines: list[Json], y: Json) -> Chart:
        x = {"title": plot.titled("Test"), "showgrid": False, "range": [0.7, len(self.x) + 0.3], "tickformat": "d"}
        x["dtick"] = 1 + len(self.x) // 12
        layout = {"xaxis": x, "yaxis": y, "shapes": [plot.rule(at, plot.VIOLET, "dash") for at in self.changes]}
        drawn = [line for line in lines if any(value is not None for value in line["y"])]
        return Chart(title, drawn, layout, height=210)

    def percentiles(self, title: str, histograms: list[Histogram | None]) -> Chart:
        lines = [
            self.line(f"p{percent}", [h.percentile(percent) if h else None for h in histograms], color)
            for percent, color in plot.PERCENTILES
        ]
        return self.chart(title, lines, plot.time_lines(lines))


def _capacities(axis: _Axis, results: list[Result | None]) -> Chart:
    """A test that met no limit shows only how high it went, so no line leads to it."""
    found = [capacity_of(result) if result else None for result in results]
    model = next(filter(None, (rate_model(result) for result in reversed(results) if result)), 1.0)
    factor, suffix = plot.rate_unit(model)
    limited = [each if each and each.limit else None for each in found]
    unlimited = [each.rate if each and not each.limit else None for each in found]
    at_least = axis.line("At least: no limit found", plot.rounded(unlimited, factor), plot.INK)
    at_least |= {
        "mode": "markers",
        "cliponaxis": False,
        "always_named": True,
        "legend_mark": "\N{BLACK UP-POINTING TRIANGLE}",
    }
    at_least["marker"] = {"symbol": "triangle-up", "size": 11, "color": plot.INK}
    lines = [
        axis.line("Sustained", plot.rounded((each and each.rate for each in limited), factor), plot.BLUE),
        axis.line("Limit", plot.rounded((each and each.limit for each in limited), factor), plot.RED),
        at_least,
    ]
    return axis.chart("All operations together", lines, plot.axis(suffix))


def _failed_calls(result: Result) -> float | None:
    operations = result.operations.values()
    scheduled = sum(operation.scheduled for operation in operations)
    return 100 * sum(op.failed + op.dropped for op in operations) / scheduled if scheduled else None


def _failed_runs(result: Result) -> float | None:
    return 100 * (1 - result.runs.succeeded / result.runs.accepted) if result.runs.accepted else None


def _sustained_part(result: Result) -> Result:
    """A search's totals depend on which rates it happened to try, so it is drawn by its sustained trial."""
    if not is_search(result):
        return result
    capacity = capacity_of(result)
    stage = result.stages[capacity.stage] if capacity else None
    runs = stage.runs if stage else RunsResult()
    name = next(iter(result.runs_by_pipeline)) if len(result.runs_by_pipeline) == 1 else "all pipelines"
    return replace(result, operations=stage.operations if stage else {}, runs=runs, runs_by_pipeline={name: runs})


def _warnings(tests: Sequence[Test]) -> list[str]:
    found = []
    previous = None
    for number, test in enumerate(tests, 1):
        if flaw := comparability.flaw(test.result):
            found.append(f"Test {number} is not drawn. It {flaw}.")
            continue
        if previous and (differences := comparability.differences(previous[1], test.result)):
            found.append(f"Tests {previous[0]} and {number} are not alike. They differ in {'; '.join(differences)}.")
        previous = (number, test.result)
    return [text.one_line(warning, 600) for warning in found]
