"""The charts of distributions, stages and pods. Each function gives nothing when its data is missing."""

from collections import Counter
from collections.abc import Callable
from math import floor, log10

from kfp_users import text
from kfp_users.report import plot
from kfp_users.report.over_time import PHASES, REST
from kfp_users.report.plot import Chart, Json
from kfp_users.results.findings.history import median_of
from kfp_users.results.histogram import Histogram, bucket_value
from kfp_users.results.model import Result, StageResult
from kfp_users.results.tally import CallTally

# Zero has no place on a logarithmic axis.
_SHORTEST_S = 1e-4


def distribution(title: str, ok: Histogram, failed: Histogram | None = None, noun: str = "call") -> list[Chart]:
    parts = [("Succeeded", ok, plot.BLUE), ("Failed", failed or Histogram(), plot.RED)]
    parts = [part for part in parts if part[1].count]
    if not parts:
        return []
    low = max(min(histogram.min or 0 for _, histogram, _ in parts), _SHORTEST_S)
    high = max(max(histogram.max or 0 for _, histogram, _ in parts), low)
    # At least two of the histogram's buckets, and a whole number of them, or the bars would ripple.
    bucket = log10(bucket_value(1) / bucket_value(0))
    width = bucket * max(2, round(log10(high / low) / min(40, 8 + ok.count**0.5) / bucket))
    traces = [_outline(name, histogram, color, width, noun) for name, histogram, color in parts]
    traces[0]["always_named"] = not ok.count
    x = plot.log_time_axis(low / 10**width, high * 10**width) | {"showgrid": False}
    layout: Json = {"xaxis": x, "yaxis": {"visible": False}, "hovermode": "closest", "shapes": [], "annotations": []}
    layout["margin"] = {"l": 16, "r": 16}
    for percent, anchor in ((50, "right"), (99, "left")):
        if (value := ok.percentile(percent) or 0) > 0:
            layout["shapes"].append(plot.rule(value, plot.INK))
            layout["annotations"].append(plot.heading(log10(value), f"p{percent}", anchor=anchor))
    caption = text.plural(sum(histogram.count for _, histogram, _ in parts), noun)
    return [Chart(title, traces, layout, caption, height=150)]


def _outline(name: str, histogram: Histogram, color: str, width: float, noun: str) -> Json:
    bins: Counter[int] = Counter()
    for index, count in histogram.buckets.items():
        bins[floor(log10(max(bucket_value(index), _SHORTEST_S)) / width)] += count
    x: list[float] = []
    y: list[int] = []
    hover: list[str] = []
    for index, count in sorted(bins.items()):
        left, right = 10 ** (index * width), 10 ** ((index + 1) * width)
        x += [left, left, right, right]
        y += [0, count, count, 0]
        hover += [f"{text.plural(count, noun)}<br>{text.duration(left)} to {text.duration(right)}"] * 4
    style = {"mode": "lines", "line": {"width": 0.6, "color": color}, "fill": "tozeroy", "fillcolor": color + "88"}
    return plot.trace(name, color, x=plot.rounded(x), y=y, text=hover, hoverinfo="text", **style)


def latency_distributions(result: Result) -> list[Chart]:
    return [
        chart
        for name, operation in result.operations.items()
        for chart in distribution(name, operation.measured.latency, operation.measured.failed_latency)
    ]


def _bars(name: str, rows: list[str], values: plot.Values, color: str) -> Json:
    x, y = plot.rounded(values), list(range(len(rows)))
    return plot.trace(name, color, type="bar", orientation="h", x=x, y=y, marker={"color": color})


def _bar_chart(title: str, rows: list[str], traces: list[Json], suffix: str, caption: str, mode: str) -> Chart:
    ticks = {"tickvals": list(range(len(rows))), "ticktext": [plot.label(row, 22) for row in rows]}
    y = {"autorange": "reversed", "automargin": True, "showgrid": False, **ticks}
    layout = {"xaxis": plot.axis(suffix), "yaxis": y, "barmode": mode, "bargap": 0.35, "hovermode": "y unified"}
    return Chart(title, traces, layout, caption, max(150, 60 + len(rows) * (40 if mode == "stack" else 58)))


def run_charts(result: Result) -> list[Chart]:
    whole = result.runs.measured
    found = distribution("End to end", whole.end_to_end, whole.failed_end_to_end, "run")
    groups = result.runs_by_pipeline or {"all runs": result.runs}
    tallies = {name: runs.measured for name, runs in groups.items() if runs.measured.end_to_end.count}
    factor, suffix = plot.time_unit(plot.largest(tally.end_to_end.mean for tally in tallies.values()))
    traces = [
        _bars(name, list(tallies), plot.rounded((getattr(t, phase).mean for t in tallies.values()), factor), color)
        for phase, name, color in PHASES
        if any(getattr(tally, phase).count for tally in tallies.values())
    ]
    if traces:
        known = [sum(getattr(tally, phase).mean or 0 for phase, _, _ in PHASES) for tally in tallies.values()]
        rest = [max((t.end_to_end.mean or 0) - part, 0) for t, part in zip(tallies.values(), known, strict=True)]
        traces.append(_bars(REST[0], list(tallies), plot.rounded(rest, factor), REST[1]))
        caption = "Means; Other is polling and unstamped time"
        found.insert(0, _bar_chart("Where a run's time goes", list(tallies), traces, suffix, caption, "stack"))
    return found


def _stage_lines(
    stages: list[StageResult], x: plot.Values, value: Callable[[str, CallTally], float | None]
) -> list[Json]:
    lines = []
    for index, name in enumerate(dict.fromkeys(name for stage in stages for name in stage.operations)):
        y = [value(name, stage.operations[name].measured) if name in stage.operations else None for stage in stages]
        if any(point is not None for point in y):
            lines.append(plot.line(name, x, y, plot.colour(index), dots=True, always_named=True))
    return lines


def _total(rates: list[float | None]) -> float | None:
    known = [rate for rate in rates if rate is not None]
    return sum(known) if known else None


def target_rate(stage: StageResult) -> float | None:
    return _total([operation.target_rate for operation in stage.operations.values()])


def achieved_rate(stage: StageResult) -> float | None:
    return _total([operation.achieved_rate for operation in stage.operations.values()])


def held_stage(result: Result) -> StageResult | None:
    """The last stage of a capacity test that held."""
    findings = result.findings if result.scenario.find == "capacity" else []
    held = next((finding.figures["stage"] for finding in findings if "stage" in finding.figures), -1)
    return result.stages[int(held)] if 0 <= held < len(result.stages) else None


def capacity_charts(result: Result) -> list[Chart]:
    stages = [stage for stage in result.stages if not stage.probe and target_rate(stage)]
    if result.scenario.find != "capacity" or not stages:
        return []
    factor, suffix = plot.rate_unit(plot.largest(map(target_rate, stages)))
    x = plot.rounded(map(target_rate, stages), factor)
    shared: Json = {"xaxis": plot.axis(suffix, title=plot.titled("Target rate, all operations"), showgrid=False)}
    if (held := held_stage(result)) and (rate := target_rate(held)):
        # Without a stage beyond it, the knee was not reached.
        word = "highest tried" if held is stages[-1] else "knee"
        shared["shapes"] = [plot.rule(rate * factor, plot.RED, "dash")]
        shared["annotations"] = [plot.heading(rate * factor, f"{word}: {text.rate(rate)}", plot.RED, "right")]
    latency = _stage_lines(stages, x, lambda _, calls: calls.latency.percentile(95))
    rates = [
        plot.line("Achieved", x, plot.rounded(map(achieved_rate, stages), factor), plot.BLUE, dots=True),
        plot.line("Target", x, x, "#101828", dash="dot"),
    ]
    found = [
        Chart("Latency against rate", latency, shared | {"yaxis": plot.time_lines(latency)}, "p95 by stage", 280),
        Chart("Achieved against target rate", rates, shared | {"yaxis": plot.axis(suffix)}, height=280),
    ]
    return [chart for chart in found if chart.traces]


def history_charts(result: Result) -> list[Chart]:
    stages = [stage for stage in result.stages if not stage.probe]
    # Stored runs grow in any test that starts some. Where the rate changes too, they aren't what the chart would show.
    if len({stage.scale for stage in stages}) > 1 and not any(stage.preload for stage in result.scenario.stages):
        return []
    for kind in ("runs", "pipelines"):
        counted = [stage for stage in stages if getattr(stage.stored, kind) is not None]
        x = [getattr(stage.stored, kind) for stage in counted]
        if len(set(x)) > 1:
            break
    else:
        return []
    shared = {"xaxis": plot.axis(title=plot.titled(f"Stored {kind}"), showgrid=False, hoverformat=",d")}
    walks = {load.name for load in result.scenario.load if load.do == "walk_runs"}
    latency = _stage_lines(counted, x, lambda name, calls: median_of(calls.latency, calls, walk=name in walks))
    sizes = _stage_lines(counted, x, lambda name, calls: median_of(calls.reply_bytes, calls, walk=name in walks))
    caption = "Median; a walk by the page" if walks else "Median"
    factor, suffix = plot.byte_unit(plot.largest(y for drawn in sizes for y in drawn["y"]))
    for drawn in sizes:
        drawn["y"] = plot.rounded(drawn["y"], factor)
    found = [
        Chart(f"Latency against stored {kind}", latency, shared | {"yaxis": plot.time_lines(latency)}, caption, 280),
        Chart(f"Reply size against stored {kind}", sizes, shared | {"yaxis": plot.axis(suffix)}, caption, 280),
    ]
    return [chart for chart in found if chart.traces]


def parallelism_charts(result: Result) -> list[Chart]:
    if not result.parallelism:
        return []
    rows = [entry.pipeline for entry in result.parallelism]
    traces = [
        _bars("Requested", rows, [entry.requested for entry in result.parallelism], plot.GREY),
        _bars("Peak", rows, [entry.peak for entry in result.parallelism], plot.BLUE),
        _bars("Mean", rows, [entry.mean for entry in result.parallelism], plot.SKY),
    ]
    return [_bar_chart("Requested against achieved", rows, traces, "", "User tasks running at once", "group")]


def pod_charts(result: Result) -> list[Chart]:
    if result.pods is None:
        return []
    found = distribution("From created to seen running", result.pods.startup, noun="pod")
    if phases := result.pods.phases_s:
        factor, suffix = plot.time_unit(plot.largest(summary.p99 for summary in phases.values()))
        traces = [
            _bars(f"p{p}", list(phases), [getattr(summary, f"p{p}") * factor for summary in phases.values()], color)
            for p, color in plot.PERCENTILES
        ]
        found.insert(0, _bar_chart("Phases of start-up", list(phases), traces, suffix, "", "group"))
    return found
