"""Latency and achieved rate against the target rate."""

from kfp_users import plot, text
from kfp_users.plot import Chart, Json
from kfp_users.questions.capacity.figure import capacity_of, rate_model
from kfp_users.results.model import Result, StageResult


def capacity_charts(result: Result) -> list[Chart]:
    capacity = capacity_of(result)
    stages = [stage for stage in result.stages if stage.target_rate and not (stage.probe or stage.cut_short)]
    if capacity and not result.scenario.stages:
        # Trials from before a line was set aside had another mix of operations.
        stages = [each for each in stages if _lines(each) <= _lines(result.stages[capacity.stage])]
    stages.sort(key=lambda stage: stage.target_rate or 0)
    if not stages:
        return []
    rates = [stage.target_rate or 0 for stage in stages]
    model = rate_model(result) or rates[0]
    factor, suffix = plot.rate_unit(model)
    x = plot.rounded(rates, factor)
    shared: Json = {"xaxis": plot.axis(suffix, title=plot.titled("Target rate, all operations"), showgrid=False)}
    if capacity and (rate := result.stages[capacity.stage].target_rate):
        word = "highest tried" if capacity.failing_stage is None else "sustained"
        shared["shapes"] = [plot.rule(rate * factor, plot.RED, "dash")]
        anchor = "right" if rate > rates[-1] / 2 else "left"
        shared["annotations"] = [plot.heading(rate * factor, f"{word}: {text.rate(rate, model)}", plot.RED, anchor)]
    latency = plot.stage_lines(stages, x, lambda _, calls: calls.latency.percentile(95))
    achieved = [
        plot.line("Achieved", x, plot.rounded((stage.achieved_rate for stage in stages), factor), plot.BLUE, dots=True),
        plot.line("Target", x, x, "#101828", dash="dot"),
    ]
    runs = [
        plot.line(f"p{p}", x, [stage.runs.measured.end_to_end.percentile(p) for stage in stages], color, dots=True)
        for p, color in plot.PERCENTILES[:2]
        if any(stage.runs.measured.end_to_end.count for stage in stages)
    ]
    found = [
        Chart("Run time against rate", runs, shared | {"yaxis": plot.time_lines(runs)}, "Successful runs", 280),
        Chart("Latency against rate", latency, shared | {"yaxis": plot.time_lines(latency)}, "p95 by stage", 280),
        Chart("Achieved against target rate", achieved, shared | {"yaxis": plot.axis(suffix)}, height=280),
    ]
    return [chart for chart in found if chart.traces]


def _lines(stage: StageResult) -> set[str]:
    return {name for name, calls in stage.operations.items() if calls.scheduled}
