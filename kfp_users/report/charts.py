"""The charts of distributions, stages and pods. Each function gives nothing when its data is missing."""

from collections import Counter
from math import floor, log10

from kfp_users import plot, text
from kfp_users.plot import Chart, Json
from kfp_users.questions.history import median_of
from kfp_users.report.over_time import PHASES, REST
from kfp_users.results.histogram import Histogram, bucket_value
from kfp_users.results.model import Result
from kfp_users.scenario.operations import Trait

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


def run_charts(result: Result) -> list[Chart]:
    whole = result.runs.measured
    found = distribution("End to end", whole.end_to_end, whole.failed_end_to_end, "run")
    if result.runs.breakdown_s:
        return found
    groups = result.runs_by_pipeline or {"all runs": result.runs}
    tallies = {name: runs.measured for name, runs in groups.items() if runs.measured.end_to_end.count}
    factor, suffix = plot.time_unit(plot.largest(tally.end_to_end.mean for tally in tallies.values()))
    traces = [
        plot.bars(name, list(tallies), plot.rounded((getattr(t, phase).mean for t in tallies.values()), factor), color)
        for phase, name, color in PHASES
        if any(getattr(tally, phase).count for tally in tallies.values())
    ]
    if traces:
        known = [sum(getattr(tally, phase).mean or 0 for phase, _, _ in PHASES) for tally in tallies.values()]
        rest = [max((t.end_to_end.mean or 0) - part, 0) for t, part in zip(tallies.values(), known, strict=True)]
        traces.append(plot.bars(REST[0], list(tallies), plot.rounded(rest, factor), REST[1]))
        caption = "Means; Other is polling delay and time without timestamps"
        found.insert(0, plot.bar_chart("Where a run's time goes", list(tallies), traces, suffix, caption, "stack"))
    return found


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
    walks = {load.name for load in result.scenario.load if load.has(Trait.WALKS_PAGES)}
    latency = plot.stage_lines(counted, x, lambda name, calls: median_of(calls.latency, calls, walk=name in walks))
    sizes = plot.stage_lines(counted, x, lambda name, calls: median_of(calls.reply_bytes, calls, walk=name in walks))
    caption = "Median; per page for calls that read every page" if walks else "Median"
    factor, suffix = plot.byte_unit(plot.largest(y for drawn in sizes for y in drawn["y"]))
    for drawn in sizes:
        drawn["y"] = plot.rounded(drawn["y"], factor)
    found = [
        Chart(f"Latency against stored {kind}", latency, shared | {"yaxis": plot.time_lines(latency)}, caption, 280),
        Chart(f"Reply size against stored {kind}", sizes, shared | {"yaxis": plot.axis(suffix)}, caption, 280),
    ]
    return [chart for chart in found if chart.traces]


def pod_charts(result: Result) -> list[Chart]:
    if result.pods is None:
        return []
    found = distribution("From created to seen running", result.pods.startup, noun="pod")
    if phases := result.pods.phases_s:
        factor, suffix = plot.time_unit(plot.largest(summary.p99 for summary in phases.values()))
        traces = [
            plot.bars(f"p{p}", list(phases), [getattr(summary, f"p{p}") * factor for summary in phases.values()], color)
            for p, color in plot.PERCENTILES
        ]
        found.insert(0, plot.bar_chart("Phases of start-up", list(phases), traces, suffix, "", "group"))
    return found
