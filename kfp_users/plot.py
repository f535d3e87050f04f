"""The parts that charts are made of, as plain Plotly JSON. Importing Plotly's own classes would take seconds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from math import ceil, floor, isfinite, log10
from typing import Any

from kfp_users import text
from kfp_users.results.model import StageResult
from kfp_users.results.tally import CallTally

Json = dict[str, Any]
Values = Sequence[float | None]

BLUE, SKY, NAVY, TEAL = "#2563eb", "#7db4f5", "#172e6b", "#0d9488"
AMBER, RED, VIOLET, GREY, INK = "#e69500", "#d1342f", "#8b5cf6", "#98a2b3", "#475467"
PALETTE = (BLUE, AMBER, TEAL, VIOLET, "#db2777", "#65a30d", NAVY, "#92400e", "#06b6d4", INK)
PERCENTILES = ((50, SKY), (95, BLUE), (99, NAVY))


@dataclass
class Chart:
    """`layout` adds to the defaults in charts.js. A `timed` chart zooms together with the others."""

    title: str
    traces: list[Json]
    layout: Json = field(default_factory=dict)
    caption: str = ""
    height: int = 240
    timed: bool = False
    # What to say when the chosen operation has no trace here.
    empty: str = ""

    @property
    def figure(self) -> Json:
        return {"traces": self.traces, "layout": self.layout, "timed": self.timed, "empty": self.empty}


def label(foreign: str, limit: int = 80) -> str:
    """Text that Plotly won't read as its own tags or %{templates}."""
    return escape(text.one_line(foreign, limit), quote=False).replace("%", "&#37;")


def rounded(values: Iterable[float | None], factor: float = 1.0, digits: int = 4) -> list[float | None]:
    """Short numbers keep the file small. What isn't a number is a gap."""
    return [float(f"{v * factor:.{digits}g}") if v is not None and isfinite(v * factor) else None for v in values]


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def trace(name: str, color: str, **rest: Any) -> Json:
    """`legend_text` and `swatch` are for the page's own legend, which wraps on a phone."""
    return {"name": label(name), "legend_text": text.one_line(name, 80), "swatch": color, **rest}


def line(name: str, x: Values, y: Values, color: str, *, dash: str = "solid", dots: bool = False, **rest: Any) -> Json:
    """A line that breaks at None. A point between two gaps gets a dot, or it would not be seen."""
    y = rounded(y)
    padded = [None, *y, None]
    sizes = [5 if v is not None and padded[i] is None and padded[i + 2] is None else 0 for i, v in enumerate(y)]
    drawn = trace(name, color, x=rounded(x, digits=6), y=y, mode="lines")
    drawn["line"] = {"color": color, "width": 1.8, "dash": dash}
    if dots or any(sizes):
        drawn["mode"] = "lines+markers"
        drawn["marker"] = {"color": color, "size": 7 if dots else sizes, "opacity": 1, "line": {"width": 0}}
        drawn["cliponaxis"] = not dots
    return drawn | rest


def time_unit(longest_s: float) -> tuple[float, str]:
    """The factor from seconds, and the unit's name, that keep an axis readable."""
    if longest_s < 2:
        return 1000, " ms"
    if longest_s <= 300:
        return 1, " s"
    return (1 / 60, " min") if longest_s <= 3 * 3600 else (1 / 3600, " h")


def byte_unit(largest: float) -> tuple[float, str]:
    for factor, name in ((1e9, " GB"), (1e6, " MB"), (1e3, " kB")):
        if largest >= factor:
            return 1 / factor, name
    return 1, " B"


def unit_of(unit: str, largest: float) -> tuple[float, str]:
    """For a series' unit."""
    if unit in ("seconds", "bytes"):
        return time_unit(largest) if unit == "seconds" else byte_unit(largest)
    return (100, "%") if unit == "share" else (1, "")


def rate_unit(highest: float) -> tuple[float, str]:
    return (60, "/min") if 0 < highest < 1 else (1, "/s")


def largest(values: Iterable[float | None]) -> float:
    return max((value for value in values if value is not None and isfinite(value)), default=0.0)


def axis(suffix: str = "", **rest: Any) -> Json:
    return {"ticksuffix": suffix, "rangemode": "tozero", "tickformat": ",~r", "hoverformat": ",.4~r", **rest}


def count_axis(counts: Values) -> Json:
    return axis(dtick=1) if largest(counts) < 4 else axis()


def titled(title: str) -> Json:
    return {"text": title, "standoff": 8, "font": {"size": 12}}


def log_time_axis(low_s: float, high_s: float) -> Json:
    """A logarithmic axis of seconds, with each tick in its own unit."""
    low_s = max(low_s, 1e-6)
    high_s = max(high_s, low_s)
    decades = log10(high_s / low_s)
    steps = (1,) if decades > 2.5 else (1, 3) if decades > 1.2 else (1, 2, 5) if decades > 0.6 else (1, 1.5, 2, 3, 5, 7)
    ticks = [step * 10.0**power for power in range(floor(log10(low_s)) - 1, ceil(log10(high_s)) + 1) for step in steps]
    margin = max(0.08, (0.6 - decades) / 2)
    return {
        "type": "log",
        "range": [log10(low_s) - margin, log10(high_s) + margin],
        "tickvals": ticks,
        "ticktext": [text.duration(tick) if tick < 100 else f"{tick:,.0f} s" for tick in ticks],
    }


def time_lines(lines: Sequence[Json]) -> Json:
    """Fit lines of seconds to one y axis, and return it. It is logarithmic when spikes would flatten the rest."""
    values = [y for drawn in lines for y in drawn["y"] if y]
    low, high = min(values, default=1.0), max(values, default=1.0)
    if high > 40 * low:
        for drawn in lines:
            drawn["text"] = ["" if y is None else text.duration(y) for y in drawn["y"]]
            drawn["hovertemplate"] = "%{text}"
        return log_time_axis(low, high)
    factor, suffix = time_unit(high)
    for drawn in lines:
        drawn["y"] = rounded(drawn["y"], factor)
    return axis(suffix)


def rule(x: float, color: str = GREY, dash: str = "dot") -> Json:
    style = {"color": color, "width": 1, "dash": dash}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": style}


def band(start: float, end: float, color: str) -> Json:
    area = {"x0": start, "x1": end, "y0": 0, "y1": 1, "yref": "paper"}
    return {"type": "rect", "fillcolor": color, "line": {"width": 0}, "layer": "below", **area}


def heading(x: float, words: str, color: str = INK, anchor: str = "center") -> Json:
    """A few of our own words above the plot."""
    place = {"x": x, "xanchor": anchor, "y": 1, "yref": "paper", "yanchor": "bottom"}
    return {"text": words, "showarrow": False, "font": {"size": 11, "color": color}, **place}


def bars(name: str, rows: list[str], values: Values, color: str) -> Json:
    x, y = rounded(values), list(range(len(rows)))
    return trace(name, color, type="bar", orientation="h", x=x, y=y, marker={"color": color})


def bar_chart(title: str, rows: list[str], traces: list[Json], suffix: str, caption: str, mode: str) -> Chart:
    ticks = {"tickvals": list(range(len(rows))), "ticktext": [label(row, 22) for row in rows]}
    y = {"autorange": "reversed", "automargin": True, "showgrid": False, **ticks}
    layout = {"xaxis": axis(suffix), "yaxis": y, "barmode": mode, "bargap": 0.35, "hovermode": "y unified"}
    return Chart(title, traces, layout, caption, max(150, 60 + len(rows) * (40 if mode == "stack" else 58)))


def stage_lines(stages: list[StageResult], x: Values, value: Callable[[str, CallTally], float | None]) -> list[Json]:
    lines = []
    for index, name in enumerate(dict.fromkeys(name for stage in stages for name in stage.operations)):
        y = [value(name, stage.operations[name].measured) if name in stage.operations else None for stage in stages]
        if any(point is not None for point in y):
            lines.append(line(name, x, y, colour(index), dots=True, always_named=True))
    return lines
