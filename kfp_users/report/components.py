"""The cluster's components on the timeline: one chart for each quantity, and one line for each replica."""

from collections import Counter, defaultdict
from typing import NamedTuple

from kfp_users import plot, text
from kfp_users.plot import Chart
from kfp_users.report.installation import ROLE_NAMES, fault_text
from kfp_users.report.over_time import TimeAxis, with_gaps
from kfp_users.results.model import Result, Series

# The title and the caption of each quantity, in the order of the charts.
_QUANTITIES = {
    "cpu_share": ("Node CPU", "Share in use"),
    "memory_share": ("Node memory", "Share in use"),
    "cpu": ("CPU", "In cores"),
    "throttled": ("CPU throttling", "Share of the time that a container's CPU limit slowed it"),
    "memory": ("Memory", ""),
    "restarts": ("Restarts", ""),
    "backlog": ("Argo's backlog", "Runs that wait for the controller"),
    "queue_depth": ("Argo's queue depth", "Workflows in its queue"),
    "queue_latency": ("Argo's queue latency", "How long a Workflow waits in its queue"),
    "busy_workers": ("Argo's busy workers", ""),
    "requests": ("Argo's Kubernetes requests", "Per second"),
    "client_wait": ("Argo's wait for its Kubernetes client limit", "Mean of its requests"),
    "lag": ("The persistence agent's lag", "From a Workflow's end until KFP shows it"),
    "used_share": ("Quotas", "Share used of each quota's fullest resource"),
}
_MOST_LINES = len(plot.PALETTE)
_MOST_NAMED = 3
_FAULT_COLOURS = {"down": plot.RED, "degraded": plot.AMBER, "restarted": plot.VIOLET}


class Line(NamedTuple):
    name: str
    series: Series

    @property
    def peak(self) -> float:
        return plot.largest(highest for _, _, highest in self.series.points)


def charts(result: Result) -> list[Chart]:
    time, quantities = TimeAxis(result), _by_quantity(result)
    # A replica keeps its colour from chart to chart.
    names = list(dict.fromkeys(line.name for lines in quantities.values() for line in lines if line.peak))
    found = [_faults(time, result)] if result.faults else []
    for quantity, lines in quantities.items():
        if moving := [line for line in lines if line.peak]:
            found.append(_chart(time, quantity, moving, names))
    return found


def always_zero(result: Result) -> list[str]:
    """What is left out of the charts."""
    found = []
    for quantity, lines in _by_quantity(result).items():
        title, zero = _words(quantity, lines)[0], [line.name for line in lines if not line.peak]
        if len(zero) == len(lines):
            found.append(title)
        elif zero:
            more = f" and {len(zero) - _MOST_NAMED} more" if zero[_MOST_NAMED:] else ""
            found.append(f"{title} ({', '.join(zero[:_MOST_NAMED])}{more})")
    return found


def _by_quantity(result: Result) -> dict[str, list[Line]]:
    keyed = {tuple(name.split("/")): each for name, each in result.series.items() if name.count("/") > 1}
    keyed = {(key[0], "/".join(key[1:-1]), key[-1]): series for key, series in keyed.items() if series.points}
    replicas = Counter(role for role, _ in {key[:2] for key in keyed if key[1] != "all"})
    found = defaultdict[str, list[Line]](list)
    for (role, instance, quantity), series in sorted(keyed.items()):
        name = ROLE_NAMES.get(role, role if instance == "all" else instance)
        if role in ROLE_NAMES and replicas[role] > 1 and instance != "all":
            name += f" {instance.rpartition('-')[2]}"
        found[quantity].append(Line(name, series))
    return {quantity: found[quantity] for quantity in (*_QUANTITIES, *found) if quantity in found}


def _words(quantity: str, lines: list[Line]) -> tuple[str, str]:
    return _QUANTITIES.get(quantity, (lines[0].series.label, ""))


def _chart(time: TimeAxis, quantity: str, lines: list[Line], names: list[str]) -> Chart:
    title, caption = _words(quantity, lines)
    notes = [caption] if caption else []
    if len(lines) > _MOST_LINES:
        notes.append(f"the {_MOST_LINES} highest of {len(lines):,}")
        lines = sorted(lines, key=lambda line: -line.peak)[:_MOST_LINES]
    if any(mean != highest for line in lines for _, mean, highest in line.series.points):
        notes.append("each point is the highest of several samples")
    if len(names) > _MOST_LINES:
        names = [line.name for line in lines]
    unit, peak = lines[0].series.unit, max(line.peak for line in lines)
    factor, suffix = plot.unit_of(unit, peak)
    traces = []
    for name, series in lines:
        rows = with_gaps(series)
        x, y = time.at([row[0] for row in rows]), plot.rounded((row[2] for row in rows), factor)
        traces.append(plot.line(name, x, y, plot.colour(names.index(name)), always_named=True))
    axis = plot.count_axis([peak]) if unit == "number" and peak >= 1 else plot.axis(suffix)
    if unit == "share":
        axis["range"] = [0, max(peak, 1) * 105]
    return time.chart(title, traces, axis, "; ".join(notes), 160)


def _faults(time: TimeAxis, result: Result) -> Chart:
    rows = {name: row for row, name in enumerate(dict.fromkeys(fault.object for fault in result.faults))}
    traces = []
    for fault in result.faults:
        color = _FAULT_COLOURS[fault.state]
        x, y = time.at([max(fault.start, 0), max(fault.end, 0)]), [rows[fault.object]] * 2
        drawn = plot.line(f"{text.one_line(fault.object, 60)} {fault.state}", x, y, color, dots=True, always_named=True)
        drawn["line"]["width"] = 7
        traces.append(drawn | {"hovertext": plot.label(fault_text(fault), 120), "hoverinfo": "text"})
    chart = time.chart(
        "Faults", traces, {"visible": False, "range": [len(rows), -1]}, "", min(70 + 14 * len(rows), 300)
    )
    chart.layout["hovermode"] = "closest"
    return chart
