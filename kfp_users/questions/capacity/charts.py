"""Latency and achieved rate against the target rate."""

from kfp_users import plot, text
from kfp_users.plot import Chart, Json
from kfp_users.questions.capacity.figure import capacity_of, is_search, rate_model
from kfp_users.questions.capacity.headroom import is_mix, load_name
from kfp_users.questions.capacity.wording import rates_in
from kfp_users.results.model import Result, StageResult


def capacity_charts(result: Result) -> list[Chart]:
    capacity, search = capacity_of(result), is_search(result)
    stages = [each for each in result.stages if each.target_rate and not (each.probe or each.burst or each.cut_short)]
    if capacity and search:
        # Trials from before a line was set aside had another mix of operations.
        stages = [each for each in stages if _lines(each) <= _lines(result.stages[capacity.stage])]
    if not stages:
        return []
    stages.sort(key=lambda stage: stage.scale)
    rates = [sum(rates_in(result, stage).values()) for stage in stages]
    model = rate_model(result)
    factor, suffix = plot.rate_unit(model or rates[0])
    x, title = plot.rounded(rates, factor), "Offered rate" if search else "Target rate, all operations"
    # The axis shows the figure that the answer gives.
    if search and is_mix(result.scenario):
        x = plot.rounded((stage.scale for stage in stages), result.scenario.scale)
        factor = stages[-1].scale * result.scenario.scale / (rates[-1] or 1.0)
        suffix, title = "", f"Times {load_name(result.scenario)}"
    shared: Json = {"xaxis": plot.axis(suffix, title=plot.titled(title), showgrid=False)}
    if capacity:
        at = capacity.rate * factor
        shared["shapes"] = [plot.rule(at, plot.RED, "dash")]
        if search:
            words = "capacity" if capacity.limit else "highest sustained"
            shared["shapes"].append(plot.band(at, (capacity.limit or capacity.rate) * factor, "rgba(209,52,47,.12)"))
        else:
            word = "highest tried" if capacity.failing_stage is None else "sustained"
            words = f"{word}: {text.rate(capacity.rate, model)}"
        shared["annotations"] = [plot.heading(at, words, plot.RED, "right" if at > plot.largest(x) / 2 else "left")]
    latency = plot.stage_lines(stages, x, lambda _, calls: calls.latency.percentile(95))
    runs = [
        plot.line(f"p{p}", x, [stage.runs.measured.end_to_end.percentile(p) for stage in stages], color, dots=True)
        for p, color in plot.PERCENTILES[:2]
        if any(stage.runs.measured.end_to_end.count for stage in stages)
    ]
    found = [
        Chart("Run time against rate", runs, shared | {"yaxis": plot.time_lines(runs)}, "Successful runs", 280),
        Chart("Latency against rate", latency, shared | {"yaxis": plot.time_lines(latency)}, "p95", 280),
    ]
    # A search holds its load back at the limit, so it achieves whatever it sends.
    if not search:
        y = plot.rounded((stage.achieved_rate for stage in stages), factor)
        lines = [plot.line("Achieved", x, y, plot.BLUE, dots=True), plot.line("Target", x, x, "#101828", dash="dot")]
        found.append(Chart("Achieved against target rate", lines, shared | {"yaxis": plot.axis(suffix)}, height=280))
    return [chart for chart in found if chart.traces]


def _lines(stage: StageResult) -> set[str]:
    return {name for name, calls in stage.operations.items() if calls.scheduled}
