"""The charts that share the test's time axis."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil, floor
from statistics import median
from typing import NamedTuple

from kfp_users import plot, text
from kfp_users.plot import Chart, Json
from kfp_users.questions.capacity.figure import rate_model
from kfp_users.report.words import RUN_PHASES, error_class, outcome, stage_label
from kfp_users.results.changes import change_times
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Result, RunRecord, Series

_PHASE_COLOURS = (plot.NAVY, plot.AMBER, plot.BLUE, plot.TEAL)
PHASES = tuple((phase.key, phase.name, color) for phase, color in zip(RUN_PHASES, _PHASE_COLOURS, strict=True))
# The rest of a run's end-to-end time: polling, rounding, and phases for which the server gave no timestamp.
REST = ("Other", "#c3cad5")
_IDLE = "rgba(152,162,179,.13)"
_ERROR_COLOURS = (plot.RED, plot.AMBER, plot.VIOLET, "#db2777", "#92400e", plot.NAVY, plot.TEAL)
# Steps are merged until a point covers about this many calls, or a low rate would be drawn as a row of spikes.
_CALLS_PER_POINT = 8
_FEWEST_POINTS, _MOST_POINTS = 12, 200
_MOST_FAULTS = 20


class RatePoint(NamedTuple):
    at: float
    target: float
    achieved: float


@dataclass
class Window:
    """Neighbouring steps of the timeline, added up."""

    start: float
    seconds: float
    scheduled: int = 0
    ended_ok: int = 0
    dropped: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    latency: Histogram = field(default_factory=Histogram)

    @property
    def middle(self) -> float:
        return self.start + self.seconds / 2

    def rates_at(self, at: float) -> RatePoint:
        return RatePoint(at, self.scheduled / self.seconds, self.ended_ok / self.seconds)


def load_end(result: Result) -> float:
    return max([result.duration_s, *(stage.end for stage in result.stages)])


def operation_names(result: Result) -> list[str]:
    seen = dict.fromkeys(name for step in result.timeline.steps for name in step.operations)
    return [name for name in result.operations | seen if name in seen]


def windows(result: Result, names: list[str]) -> list[Window]:
    """The timeline of these operations together. No window reaches across the edge of a stage or the warm-up."""
    steps, step_s = result.timeline.steps, result.timeline.step_s
    slices = [[step.operations[name] for name in names if name in step.operations] for step in steps]
    loaded = min(len(steps), ceil(load_end(result) / step_s - 0.1))
    used = max([loaded, *(index + 1 for index, parts in enumerate(slices) if parts)])
    calls = sum(part.scheduled for parts in slices for part in parts)
    sparse = min(ceil(_CALLS_PER_POINT * loaded / max(calls, 1)), loaded // _FEWEST_POINTS)
    size = max(1, sparse, ceil(used / _MOST_POINTS))

    moments = [result.scenario.warmup, *(at for stage in result.stages for at in (stage.start, stage.end))]
    moments += change_times(result)
    cuts = {round(at / step_s) for at in moments}
    # A stage may be shorter than a step. Its calls must not be spread over the pause beside it.
    for stage in (stage for stage in result.stages if stage.end - stage.start < 2 * step_s):
        cuts |= {floor(stage.start / step_s), ceil(stage.end / step_s)}
    for at in _pause_edges(result):
        cuts |= {floor(at / step_s), ceil(at / step_s)}
    edges = sorted({0, loaded, used, *(min(max(cut, 0), used) for cut in cuts)})
    found = []
    for first, last in pairwise(edges):
        count = max(1, (last - first) // size)
        for begin, end in pairwise(first + (last - first) * index // count for index in range(count + 1)):
            window = Window(begin * step_s, (end - begin) * step_s)
            for part in (part for parts in slices[begin:end] for part in parts):
                window.scheduled += part.scheduled
                window.ended_ok += part.ended_ok
                window.dropped += part.dropped
                window.errors.update(part.errors)
                window.latency.merge(part.latency)
            found.append(window)
    return found


def _pause_edges(result: Result) -> list[float]:
    pauses = ((before.end, after.start) for before, after in pairwise(result.stages))
    return [at for start, end in pauses if end - start >= result.timeline.step_s for at in (start, end)]


class TimeAxis:
    """The x axis, with the stages, the warm-up and the drain marked on it."""

    def __init__(self, result: Result) -> None:
        self.load_end = load_end(result)
        ends = [self.load_end, len(result.timeline.steps) * result.timeline.step_s, 2.0]
        ends += [series.points[-1][0] for series in result.series.values() if series.points]
        ends += [run.end for run in result.run_sample if run.end is not None]
        self.end = plot.largest(ends)
        self.factor, self.suffix = plot.time_unit(self.end)
        self._loaded = [(stage.start, stage.end) for stage in result.stages] or [(0.0, self.load_end)]
        self._shapes: list[Json] = []
        self._headings: list[Json] = []
        if result.scenario.warmup:
            self._mark(0, min(result.scenario.warmup, self.load_end), "warm-up", "rgba(230,149,0,.10)")
        if len(result.stages) > 1:
            for index, stage in enumerate(result.stages):
                shade = "rgba(37,99,235,.045)" if index % 2 else "rgba(0,0,0,0)"
                if stage.verdict == "failed":
                    shade = "rgba(209,52,47,.07)"
                start = max(stage.start, min(result.scenario.warmup, stage.end))
                self._mark(start, stage.end, stage_label(result, index), shade)
                self._shapes.append(plot.rule(stage.end * self.factor))
        for before, after in pairwise(result.stages):
            if after.start > before.end:
                self._mark(before.end, after.start, "pause", _IDLE)
        if self.end > self.load_end and result.complete:
            self._mark(self.load_end, self.end, "drain", _IDLE)
        self._shapes += [plot.rule(at * self.factor, plot.BLUE, "dash") for at in change_times(result)]
        began = dict.fromkeys(max(fault.start, 0) for fault in result.faults[:_MOST_FAULTS])
        self._shapes += [plot.rule(at * self.factor, plot.RED, "dash") for at in began]

    def _mark(self, start: float, end: float, words: str, shade: str) -> None:
        self._shapes.append(plot.band(start * self.factor, end * self.factor, shade))
        if end > start:
            # charts.js leaves out a heading that is wider than its share of the axis.
            share = {"share": (end - start) / self.end}
            self._headings.append(plot.heading((start + end) / 2 * self.factor, words) | share)

    def loaded_share(self, window: Window) -> float:
        overlaps = (min(end, window.start + window.seconds) - max(start, window.start) for start, end in self._loaded)
        return sum(max(overlap, 0.0) for overlap in overlaps) / window.seconds

    def at(self, seconds: plot.Values) -> list[float | None]:
        return plot.rounded(seconds, self.factor, digits=6)

    def chart(self, title: str, traces: list[Json], y: Json, caption: str = "", height: int = 190) -> Chart:
        x = plot.axis(self.suffix, range=[0, self.end * self.factor], showgrid=False)
        layout = {"xaxis": x, "yaxis": y, "shapes": self._shapes, "annotations": self._headings}
        return Chart(title, traces, layout, caption, height, timed=True)


def charts(result: Result) -> list[Chart]:
    """A trace with a `view` is shown when that operation is chosen; view 0 is all of them together."""
    time = TimeAxis(result)
    names = operation_names(result)
    groups = [names, *([name] for name in names)] if len(names) > 1 else [names]
    views = [windows(result, group) for group in groups] if names else []
    found = [_rates(time, result, groups, views), _latencies(time, views), _errors(time, views), *_gauges(time, result)]
    found += [_observed(time, series) for series in _own_series(result) if not _is_constant(series)]
    # Until the test ends, runs that are still going have no record.
    recorded = result.runs.accepted - (0 if result.complete else result.runs.unfinished)
    found.append(_runs(time, result.run_sample, recorded))
    return [chart for chart in found if any(y is not None for drawn in chart.traces for y in drawn["y"])]


def _rates(time: TimeAxis, result: Result, groups: list[list[str]], views: list[list[Window]]) -> Chart:
    traces = []
    for view, spans in enumerate(views):
        points = _rate_points(time, result, groups[view], spans)
        target, achieved = [point.target for point in points], [point.achieved for point in points]
        factor, suffix = plot.rate_unit(rate_model(result) or plot.largest(target + achieved))
        x = time.at([point.at for point in points])
        shared: Json = {"view": view, "yaxis_layout": plot.axis(suffix)}
        filled: Json = {"fill": "tozeroy", "fillcolor": "rgba(37,99,235,.08)"}
        traces.append(plot.line("Achieved", x, plot.rounded(achieved, factor), plot.BLUE, **shared, **filled))
        traces.append(plot.line("Target", x, plot.rounded(target, factor), "#101828", dash="dot", **shared))
    return time.chart("Rate", traces, {}, "Scheduled calls, and successful calls", 210)


def _rate_points(time: TimeAxis, result: Result, names: list[str], spans: list[Window]) -> list[RatePoint]:
    """A stage that is too short to fill two windows is drawn from its own totals."""
    # Where the load began or ended inside a window, dividing by all its seconds would draw a false dip.
    loaded = [w for w in spans if time.loaded_share(w) >= 0.95]
    pause_edges, points = _pause_edges(result), []
    for stage in result.stages:
        inside = [w for w in loaded if stage.start <= w.middle < stage.end]
        # A single call has no rate.
        if len(inside) < 2 and (seconds := stage.end - stage.start) >= 1:
            loaded = [w for w in loaded if w not in inside]
            calls = [stage.operations[name] for name in names if name in stage.operations]
            target = sum(each.scheduled for each in calls) / seconds
            achieved = sum(each.ok / seconds if each.achieved_rate is None else each.achieved_rate for each in calls)
            points += [RatePoint(at, target, achieved) for at in (stage.start, stage.end)]
        elif inside:
            ends = ((stage.start, inside[0]), (stage.end, inside[-1]))
            points += [w.rates_at(at) for at, w in ends if at in pause_edges]
    points += [w.rates_at(w.middle) for w in loaded]
    for w in (w for w in spans if not time.loaded_share(w)):
        # Both its ends, so that the line doesn't slope into a pause. They stay inside it, to keep their order.
        points += [w.rates_at(w.start + w.seconds * share) for share in (0.001, 0.999)]
    points = points or [w.rates_at(w.middle) for w in spans]
    return sorted(points, key=lambda point: point.at)


def _latencies(time: TimeAxis, views: list[list[Window]]) -> Chart:
    traces = []
    for view, spans in enumerate(views):
        if any(w.latency.count for w in spans):
            x = time.at([w.middle for w in spans])
            lines = [
                plot.line(f"p{percent}", x, [w.latency.percentile(percent) for w in spans], color, view=view)
                for percent, color in plot.PERCENTILES
            ]
            lines[0]["yaxis_layout"] = plot.time_lines(lines)
            traces += lines
    chart = time.chart("Latency", traces, {}, "Successful calls, from their scheduled start", 230)
    chart.empty = "No call succeeded"
    return chart


def _errors(time: TimeAxis, views: list[list[Window]]) -> Chart:
    totals = sum((w.errors for spans in views[:1] for w in spans), Counter[str]())
    colours = {name: _ERROR_COLOURS[i % len(_ERROR_COLOURS)] for i, (name, _) in enumerate(totals.most_common())}
    traces = []
    for view, spans in enumerate(views):
        classes = [(error_class(name), color, [w.errors[name] for w in spans]) for name, color in colours.items()]
        for name, color, counts in [*classes, ("dropped", plot.GREY, [w.dropped for w in spans])]:
            hit = [(w, count) for w, count in zip(spans, counts, strict=True) if count]
            if hit:
                bars = plot.trace(name, color, type="bar", view=view, marker={"color": color, "line": {"width": 0}})
                bars["x"] = time.at([w.middle for w, _ in hit])
                bars["y"] = plot.rounded(count / w.seconds for w, count in hit)
                bars["width"] = time.at([w.seconds for w, _ in hit])
                traces.append(bars)
    chart = time.chart("Errors", traces, plot.axis("/s"), "Failed calls by error class, and dropped calls", 170)
    chart.empty = "No errors"
    return chart


def _gauges(time: TimeAxis, result: Result) -> list[Chart]:
    steps = result.timeline.steps
    x = time.at([(index + 0.5) * result.timeline.step_s for index in range(len(steps))])
    active, users = [step.active_runs for step in steps], [step.users for step in steps]
    found = []
    if any(active):
        drawn = plot.line("Active runs", x, active, plot.TEAL)
        caption = f"Created and not yet finished; the limit is {result.scenario.limits.active_runs:,}"
        found.append(time.chart("Active runs", [drawn], plot.count_axis(active), caption, 160))
    if len({count for count in users if count}) > 1:
        found.append(
            time.chart("Users", [plot.line("Users", x, users, plot.VIOLET)], plot.count_axis(users), height=130)
        )
    return found


def _own_series(result: Result) -> list[Series]:
    """Those that get a chart each. The cluster's, named ROLE/INSTANCE/QUANTITY, share charts."""
    return [series for name, series in result.series.items() if name.count("/") < 2]


def constant_series(result: Result) -> list[str]:
    """Series that never changed, such as a count of restarts, are listed instead of charted."""
    constant = filter(_is_constant, _own_series(result))
    return [f"{series.label} {text.quantity(series.points[0][1], series.unit)}" for series in constant]


def _is_constant(series: Series) -> bool:
    return len({value for _, *values in with_gaps(series) for value in values}) == 1


def with_gaps(series: Series) -> list[tuple[float, float | None, float | None]]:
    usual = median([b[0] - a[0] for a, b in pairwise(series.points)] or [0.0])
    rows: list[tuple[float, float | None, float | None]] = []
    for point in series.points:
        if rows and point[0] - rows[-1][0] > 2.5 * usual:
            rows.append(((point[0] + rows[-1][0]) / 2, None, None))
        rows.append(point)
    return rows


def _observed(time: TimeAxis, series: Series) -> Chart:
    rows = with_gaps(series)
    x, means, peaks = time.at([row[0] for row in rows]), [row[1] for row in rows], [row[2] for row in rows]
    factor, suffix = plot.unit_of(series.unit, plot.largest(peaks))
    traces = [plot.line(series.label, x, plot.rounded(means, factor), plot.VIOLET)]
    if means != peaks:
        traces = [
            plot.line("Mean", x, plot.rounded(means, factor), plot.VIOLET),
            plot.line("Highest", x, plot.rounded(peaks, factor), "#cdbcfb"),
        ]
    return time.chart(series.label, traces, plot.axis(suffix), "In cores" if series.unit == "cores" else "", 150)


def _runs(time: TimeAxis, runs: list[RunRecord], recorded: int) -> Chart:
    """One row per run. All pieces of one colour are a single broken line, which stays fast with thousands."""
    height = min(360, max(130, 60 + 9 * len(runs)))
    pieces: dict[tuple[str, str], tuple[list[float | None], list[int | None]]] = {}
    for row, run in enumerate(runs, 1):
        for name, color, start, end in _pieces(run, time.end):
            x, y = pieces.setdefault((name, color), ([], []))
            x += [start, end, None]
            y += [row, row, None]
    width = min(8.0, max(1.2, 0.7 * (height - 50) / max(len(runs), 1)))
    traces = [
        plot.trace(
            name, color, x=time.at(x), y=y, mode="lines", hoverinfo="skip", line={"color": color, "width": width}
        )
        for (name, color), (x, y) in pieces.items()
    ]
    hover = [
        f"{plot.label(run.name)}<br>{outcome(run.outcome)}, total {text.duration(run.end_to_end_s)}" for run in runs
    ]
    middles = time.at([(run.start + (time.end if run.end is None else run.end)) / 2 for run in runs])
    rows = list(range(1, len(runs) + 1))
    traces.append({"x": middles, "y": rows, "text": hover, "hoverinfo": "text", "mode": "markers", "opacity": 0})
    caption = "One row per run" + (f"; an even sample of {len(runs):,} of {recorded:,}" if recorded > len(runs) else "")
    chart = time.chart("Timeline of runs", traces, {"visible": False, "range": [len(runs) + 1, 0]}, caption, height)
    chart.layout["hovermode"] = "closest"
    return chart


def _pieces(run: RunRecord, test_end: float) -> list[tuple[str, str, float, float]]:
    end = test_end if run.end is None else run.end
    if run.outcome != "succeeded":
        color = {"failed": plot.RED, "lost": plot.VIOLET, "unfinished": "#92400e"}[run.outcome]
        return [(outcome(run.outcome).capitalize(), color, run.start, end)]
    lengths = [getattr(run, f"{phase}_s") for phase, _, _ in PHASES]
    if run.wait_s is None or run.execution_s is None:
        return [("Succeeded", plot.SKY, run.start, end)]
    found, at = [], run.start
    for (_, name, color), length in zip(PHASES, lengths, strict=True):
        # The server's whole seconds can add up to more than the run took.
        until = min(at + max(length or 0, 0), end)
        found.append((name, color, at, until))
        at = until
    return [*found, (*REST, at, end)]
