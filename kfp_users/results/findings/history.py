"""Does it slow down as history grows?"""

from collections.abc import Sequence
from typing import NamedTuple

from kfp_users import text
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Finding, StageResult
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Load, Scenario

# Slower by less than this factor, or this many seconds, is level.
_FACTOR, _NOISE = 2.0, 0.02
_ADVICE = (
    "Delete old runs, which archiving doesn't do, or list by experiment. For a lasting cure, EXPLAIN the list query "
    "in the database's slow log and look for a missing index."
)


class _Point(NamedTuple):
    stored: int
    median: float
    reply_bytes: float | None


def explain_history(scenario: Scenario, stages: Sequence[StageResult]) -> Finding:
    question = "Does it slow down as history grows?"
    lines = {load.name: load for load in scenario.load}
    curves = {name: points for name, load in lines.items() if len(points := _curve(load, stages)) > 1}
    curves = {name: points for name, points in curves.items() if points[-1].stored > points[0].stored}
    if not curves:
        headline = "There is nothing to compare: no list was measured at two sizes of history."
        return Finding(question=question, headline=headline, cause="can't tell", advice="Give each stage a `preload`.")
    factors = {name: points[-1].median / points[0].median for name, points in curves.items()}
    grown = [
        n for n, points in curves.items() if factors[n] >= _FACTOR and points[-1].median - points[0].median > _NOISE
    ]
    worst = max(grown or curves, key=lambda name: factors[name])
    first, last = curves[worst][0], curves[worst][-1]
    span = f"from {first.stored:,} to {last.stored:,} stored {_counted(lines[worst])}"
    change = f"{_label(lines[worst])} went from {text.duration(first.median)} to {text.duration(last.median)}"
    level = [name for name in curves if name not in grown]
    headline = f"No list slowed much {span}; at worst, {change}."
    if grown:
        headline = f"{change} ({text.number(factors[worst])} times) {span}."
        headline += f" {', '.join(level)} stayed level." if level else ""
    return Finding(
        question=question,
        headline=headline,
        cause="history" if grown else None,
        evidence=[
            f"{_label(lines[name])}, median and reply size by stored {_counted(lines[name])}: "
            + "; ".join(f"{p.stored:,}: {text.duration(p.median)}, {text.size(p.reply_bytes)}" for p in points)
            for name, points in curves.items()
        ],
        advice=_ADVICE if grown else None,
        figures={f"factor.{name}": round(factor, 2) for name, factor in factors.items()},
    )


def _counted(load: Load) -> str:
    return "pipelines" if load.do in ("list_pipelines", "list_versions") else "runs"


def _label(load: Load) -> str:
    return f"{load.name} (a page)" if load.do == "walk_runs" else load.name


def _curve(load: Load, stages: Sequence[StageResult]) -> list[_Point]:
    points = []
    for stage in stages:
        stored, operation = getattr(stage.stored, _counted(load)), stage.operations.get(load.name)
        # A page that isn't full is quicker for having fewer rows.
        full = stored is not None and stored >= load.options.get("page_size", 0)
        if full and operation:
            calls, walk = operation.measured, load.do == "walk_runs"
            if median := median_of(calls.latency, calls, walk=walk):
                points.append(_Point(stored, median, median_of(calls.reply_bytes, calls, walk=walk)))
    return points


def median_of(values: Histogram, calls: CallTally, *, walk: bool) -> float | None:
    """A walk is taken by the page: it is longer with more rows on any server, and what can get worse is each page."""
    middle = values.percentile(50)
    return middle * (calls.ok + calls.failed) / calls.requests if middle and walk and calls.requests else middle
