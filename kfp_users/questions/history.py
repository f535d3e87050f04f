"""Does it slow down as history grows?"""

from collections.abc import Sequence
from typing import NamedTuple

from kfp_users import text
from kfp_users.diagnose.causes import name_cause
from kfp_users.questions import Details, Question
from kfp_users.results.forecast import add_forecast
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Finding, Result, StageResult
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import Trait

# Slower by less than this factor, or this many seconds, counts as unchanged.
_FACTOR, _NOISE = 2.0, 0.02
_ADVICE = "Delete old runs (archiving keeps them), or list by experiment. With KFP_DB_URL, a test names the statement."


class _Point(NamedTuple):
    stored: int
    median: float
    reply_bytes: float | None


class History(Question):
    def answer(self, result: Result, details: Details) -> Finding:
        finding = explain_history(self.scenario, result.stages)
        if finding.cause == "history":
            _add_breaking_size(finding, result)
            name_cause(finding, result)
        add_forecast(finding, result)
        return finding


QUESTION = History


def explain_history(scenario: Scenario, stages: Sequence[StageResult]) -> Finding:
    question = "Does it slow down as history grows?"
    lines = {load.name: load for load in scenario.load}
    curves = {name: points for name, load in lines.items() if len(points := _curve(load, stages)) > 1}
    curves = {name: points for name, points in curves.items() if points[-1].stored > points[0].stored}
    if not curves:
        headline = "There is nothing to compare: no list was measured with two different amounts of stored data."
        return Finding(question=question, headline=headline, cause="can't tell", advice="Give each stage a `preload`.")
    factors = {name: points[-1].median / points[0].median for name, points in curves.items()}
    grown = [
        n for n, points in curves.items() if factors[n] >= _FACTOR and points[-1].median - points[0].median > _NOISE
    ]
    worst = max(grown or curves, key=lambda name: factors[name])
    first, last = curves[worst][0], curves[worst][-1]
    span = f"from {first.stored:,} to {last.stored:,} stored {_counted(lines[worst])}"
    change = f"{_label(lines[worst])} went from {text.duration(first.median)} to {text.duration(last.median)}"
    unchanged = [name for name in curves if name not in grown]
    headline = f"No list slowed much {span}; at worst, {change}."
    if grown:
        headline = f"{change} ({text.number(factors[worst])} times) {span}."
        headline += f" {', '.join(unchanged)} did not slow down." if unchanged else ""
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


def _add_breaking_size(finding: Finding, result: Result) -> None:
    sizes = [(stage.stored.runs, stage.verdict) for stage in result.stages if not stage.probe]
    broke = next((runs for runs, verdict in sizes if verdict == "failed"), None)
    if broke is None:
        return
    held = max((runs for runs, verdict in sizes if verdict == "passed" and runs and runs < broke), default=None)
    finding.headline += f" The expectations {f'held at {held:,} and ' if held else ''}broke at {broke:,} stored runs."
    finding.figures |= {"failing_runs": broke} | ({"sustained_runs": held} if held else {})


def _counted(load: Load) -> str:
    return "pipelines" if load.has(Trait.LISTS_PIPELINES) else "runs"


def _label(load: Load) -> str:
    return f"{load.name} (per page)" if load.has(Trait.WALKS_PAGES) else load.name


def _curve(load: Load, stages: Sequence[StageResult]) -> list[_Point]:
    points = []
    for stage in stages:
        stored, operation = getattr(stage.stored, _counted(load)), stage.operations.get(load.name)
        # A page that isn't full is quicker for having fewer rows.
        full = stored is not None and stored >= load.options.get("page_size", 0)
        if full and operation:
            calls, walk = operation.measured, load.has(Trait.WALKS_PAGES)
            if median := median_of(calls.latency, calls, walk=walk):
                points.append(_Point(stored, median, median_of(calls.reply_bytes, calls, walk=walk)))
    return points


def median_of(values: Histogram, calls: CallTally, *, walk: bool) -> float | None:
    """Per page for a call that reads every page, since more rows make that call longer on any server."""
    middle = values.percentile(50)
    return middle * (calls.ok + calls.failed) / calls.requests if middle and walk and calls.requests else middle
