"""The charts and tables of where runs' time goes."""

from collections.abc import Mapping
from typing import NamedTuple

from kfp_users import plot, text
from kfp_users.plot import Chart, Json
from kfp_users.questions.capacity.figure import is_search, stages_by_rate
from kfp_users.report import words
from kfp_users.results.model import Result
from kfp_users.results.run_evidence import PART_NAMES, Waterfall
from kfp_users.results.verdict import stage_name

# Waiting is warm, and work is cool.
_COLOURS = {
    "submit": plot.NAVY,
    "controller_wait": plot.AMBER,
    "drivers": plot.VIOLET,
    "scheduling": plot.RED,
    "image_pull": "#92400e",
    "pod_overhead": plot.SKY,
    "user_code": plot.TEAL,
    "step_pods": plot.BLUE,
    "reporting": plot.GREY,
}
_WHOLE_RUN = "(the run)"
_MOST_ROWS = 40


class StepTable(NamedTuple):
    parts: list[str]
    headings: list[str]


def breakdown_charts(result: Result) -> list[Chart]:
    if not result.runs.breakdown_s:
        return []
    pipelines = {name: runs.breakdown_s for name, runs in result.runs_by_pipeline.items() if runs.breakdown_s}
    found = [_stacked("By pipeline", pipelines or {"all runs": result.runs.breakdown_s})]
    stages = {
        _stage_label(result, index): parts
        for index in stages_by_rate(result)
        if (parts := result.stages[index].runs.breakdown_s)
    }
    return [*found, _stacked("By trial" if is_search(result) else "By stage", stages)] if len(stages) > 1 else found


def _stage_label(result: Result, index: int) -> str:
    return ", ".join(dict.fromkeys((stage_name(result, index), words.stage_label(result, index))))


def _stacked(title: str, rows: Mapping[str, Mapping[str, float]]) -> Chart:
    factor, suffix = plot.time_unit(plot.largest(sum(parts.values()) for parts in rows.values()))
    traces = [
        plot.bars(_name(part), list(rows), plot.rounded((p.get(part) for p in rows.values()), factor), _colour(part))
        for part in words.parts_in(rows.values())
    ]
    return plot.bar_chart(title, list(rows), traces, suffix, "", "stack")


def step_table(result: Result) -> StepTable:
    parts = words.parts_in(step.breakdown_s for step in result.steps)
    return StepTable(parts, [f">{_name(part)}" for part in parts])


def waterfall(run: Waterfall) -> Chart:
    """One row for each step. Of a wide run, the steps on the critical path and the earliest of the others."""
    intervals = sorted(run.intervals, key=lambda each: (round(each.start), len(each.step), each.step))
    steps = list(dict.fromkeys(each.step for each in intervals))
    critical = {each.step for each in intervals if each.critical}
    kept = set(sorted(steps, key=lambda step: step not in critical)[:_MOST_ROWS])
    rows = {step: row for row, step in enumerate(step for step in steps if step in kept)}
    factor, suffix = plot.time_unit(run.end_to_end_s)
    traces: list[Json] = []
    for part in words.parts_in({each.part: each.end - each.start} for each in intervals):
        own = [each for each in intervals if each.part == part and each.step in rows]
        drawn = plot.bars(_name(part), [], [(each.end - each.start) * factor for each in own], _colour(part))
        drawn["y"], drawn["base"] = [rows[each.step] for each in own], plot.rounded((e.start for e in own), factor)
        drawn["marker"]["opacity"] = [1 if each.critical else 0.3 for each in own]
        drawn["hovertext"] = [
            f"{plot.label(e.step or _WHOLE_RUN)}<br>{plot.label(_name(part))}: {text.duration(e.end - e.start)}"
            for e in own
        ]
        traces.append(drawn | {"hoverinfo": "text"})
    caption = f"{text.one_line(run.pipeline, 60)}, {text.duration(run.end_to_end_s)}"
    caption += "; pale bars are off the critical path" if not all(each.critical for each in intervals) else ""
    caption += f"; {len(rows)} of {len(steps):,} steps" if len(rows) < len(steps) else ""
    title = "A typical run" if run.kind == "typical" else "The slowest run"
    chart = plot.bar_chart(title, [step or _WHOLE_RUN for step in rows], traces, suffix, caption, "overlay")
    chart.layout["hovermode"], chart.height = "closest", max(130, 56 + 24 * len(rows))
    return chart


def _name(part: str) -> str:
    name = PART_NAMES.get(part, part)
    return name[:1].upper() + name[1:]


def _colour(part: str) -> str:
    return _COLOURS.get(part, plot.INK)
