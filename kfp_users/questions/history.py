"""Does it slow down as history grows?"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from kfp_users import text
from kfp_users.questions import Details, Question
from kfp_users.results.forecast import add_forecast
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Finding, Judgement, Result, StageResult
from kfp_users.results.shortfall import CANT_TELL
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import Trait

# A list has slowed when its median rose by _NOISE seconds and by _FACTOR, or by _CLEAR_FACTOR if most calls show it.
_FACTOR, _CLEAR_FACTOR, _NOISE = 2.0, 1.2, 0.02
_ENOUGH_CALLS = 5
# Replies whose sizes differ by more than this factor are different work, however much is stored.
_SAME_SIZE = 1.3
_QUESTION = "Does it slow down as history grows?"


class _Point(NamedTuple):
    stored: int
    median: float
    reply_bytes: float | None
    times: Histogram


class _Curve(NamedTuple):
    load: Load
    points: list[_Point]

    @property
    def factor(self) -> float:
        return self.points[-1].median / self.points[0].median

    @property
    def level(self) -> bool:
        return self.factor < _CLEAR_FACTOR or self.points[-1].median - self.points[0].median <= _NOISE

    @property
    def slowed(self) -> bool:
        """A curve may be neither level nor slowed."""
        first, last = self.points[0], self.points[-1]
        return not self.level and (self.factor >= _FACTOR or _spread(first)[1] < _spread(last)[0])

    @property
    def change(self) -> str:
        first, last = self.points[0], self.points[-1]
        return (
            f"{_label(self.load)} went from {text.duration(first.median)} to {text.duration(last.median)} "
            f"({text.number(self.factor)} times) from {first.stored:,} to {last.stored:,} stored {_counted(self.load)}"
        )


class History(Question):
    def answer(self, result: Result, details: Details) -> Finding:
        finding = explain_history(self.scenario, result.stages, result.expectations)
        if finding.cause == "history":
            _add_breaking_size(finding, result)
        add_forecast(finding, result)
        return finding


QUESTION = History


def explain_history(scenario: Scenario, stages: Sequence[StageResult], judgements: Sequence[Judgement]) -> Finding:
    every = [_Curve(load, _points(load, stages)) for load in scenario.load]
    curves = [each for each in every if each.points and each.points[-1].stored > each.points[0].stored]
    uncompared = [each.load.name for each in every if each not in curves]
    misses = _first_misses(scenario, stages, judgements)
    finding = Finding(
        question=_QUESTION,
        headline="",
        evidence=[*map(_describe, curves)],
        figures={f"factor.{each.load.name}": round(each.factor, 2) for each in curves},
    )
    why = "measured with replies of one size at two amounts of stored data"
    if curves and uncompared:
        finding.evidence.append(f"Not compared, since not {why}: {', '.join(uncompared)}.")
    slowed = [each for each in curves if each.slowed]
    # What missed an expectation matters more than what slowed most.
    worst = max(slowed or curves, key=lambda each: (each.load.name in misses, each.factor), default=None)
    if worst is None:
        finding.cause, finding.advice = CANT_TELL, "Give each stage a larger `preload`, from a full page of rows up."
        sentences = [f"There is nothing to compare: no list was {why}."]
    elif slowed:
        finding.cause = "history"
        sentences = [f"{worst.change}."]
        if level := [each.load.name for each in curves if each.level and not {each.load.name, "api"} & set(misses)]:
            sentences.append(f"{', '.join(level)} did not slow down.")
    elif misses:
        finding.cause = CANT_TELL
        sentences = [f"At the median, {worst.change}."]
    else:
        sentences = [f"No list {'that was compared ' if uncompared else ''}slowed much; at worst, {worst.change}."]
    finding.headline = " ".join([*sentences, *misses.values()])
    return finding


def _first_misses(scenario: Scenario, stages: Sequence[StageResult], judgements: Sequence[Judgement]) -> dict[str, str]:
    """A sentence for each line that missed an expectation, and for `api`."""
    counted = {"api": "runs"} | {load.name: _counted(load) for load in scenario.load}
    found: dict[str, str] = {}
    for each in judgements:
        if not each.passed and each.subject in counted and (stage := stages[each.stage or 0]).verdict == "failed":
            stored = getattr(stage.stored, counted[each.subject])
            where = "" if stored is None else f" with {stored:,} stored {counted[each.subject]}"
            found.setdefault(each.subject, f"{each.subject} missed {each.text}{where}.")
    return found


def _describe(curve: _Curve) -> str:
    points = (f"{p.stored:,}: {text.duration(p.median)}, {text.size(p.reply_bytes)}" for p in curve.points)
    return f"{_label(curve.load)}, median and reply size by stored {_counted(curve.load)}: {'; '.join(points)}"


def _spread(point: _Point) -> tuple[float, float]:
    """Where the middle half of its calls lie, in the unit of its median."""
    low, middle, high = (point.times.percentile(percent) or 0.0 for percent in (25, 50, 75))
    enough = point.times.count >= _ENOUGH_CALLS
    return (point.median * low / middle, point.median * high / middle) if enough else (0.0, inf)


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


def _points(load: Load, stages: Sequence[StageResult]) -> list[_Point]:
    """Only those whose replies are as large as the last one's, since a page with fewer rows is quicker anywhere."""
    points = []
    for stage in stages:
        stored, operation = getattr(stage.stored, _counted(load)), stage.operations.get(load.name)
        if stored is not None and operation and stage.verdict != "invalid":
            calls, walk = operation.measured, load.has(Trait.WALKS_PAGES)
            if median := median_of(calls.latency, calls, walk=walk):
                points.append(_Point(stored, median, median_of(calls.reply_bytes, calls, walk=walk), calls.latency))
    return [each for each in points if _same_size(each.reply_bytes, points[-1].reply_bytes)]


def _same_size(one: float | None, other: float | None) -> bool:
    return not (one and other) or max(one, other) <= _SAME_SIZE * min(one, other)


def median_of(values: Histogram, calls: CallTally, *, walk: bool) -> float | None:
    """Per page for a call that reads every page, since more rows make that call longer on any server."""
    middle = values.percentile(50)
    return middle * (calls.ok + calls.failed) / calls.requests if middle and walk and calls.requests else middle
