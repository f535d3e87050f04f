"""How one line of `load` fared in one stage, whatever the other lines did."""

from typing import NamedTuple

from msgspec import structs

from kfp_users.results.backlog import BACKLOG
from kfp_users.results.judge import TOLERATED, Evidence, judge
from kfp_users.results.model import Judgement, Result
from kfp_users.scenario.model import Expectation, Load
from kfp_users.scenario.operations import ADDS_RUNS, split_subject

_FEWEST_FOR_A_MEDIAN = 3


class LineOutcome(NamedTuple):
    # What went wrong, as a phrase about the line; empty if it held.
    symptom: str = ""


def outcome_of(result: Result, index: int, load: Load) -> LineOutcome | None:
    """None when the stage doesn't show whether the line held."""
    stage = result.stages[index]
    calls = stage.operations.get(load.name)
    if calls is None or stage.verdict == "invalid":
        return None
    missed = result.missed_in(index)
    if symptom := _symptom(result, index, load, missed):
        return LineOutcome(symptom)
    cut_short = stage.overloaded_at or (index == len(result.stages) - 1 and result.ended_by in ("stopped", "aborted"))
    if cut_short or not calls.measured.ok or any(_is_about(each, load) for each in missed):
        return None
    if stage.verdict == "passed":
        return LineOutcome()
    # Beside lines that failed, a percentile that it missed with too few samples leaves a doubt.
    return LineOutcome() if all(each.passed for _, each in _judged_alone(result, index, load)) else None


def too_slow(result: Result, index: int, load: Load) -> bool:
    """Whether its calls missed a limit on their time, or timed out, in a stage that failed."""
    stage = result.stages[index]
    if stage.verdict != "failed" or load.name not in stage.operations:
        return False
    slow = (
        expectation.unit == "seconds" and _clearly_missed(result, index, load, expectation, judgement)
        for expectation, judgement in _judged_alone(result, index, load)
    )
    calls = stage.operations[load.name]
    return any(slow) or calls.errors.get("timeout", 0) > TOLERATED * calls.scheduled


def _symptom(result: Result, index: int, load: Load, missed: list[Judgement]) -> str:
    stage = result.stages[index]
    if own := next((each for each in missed if each.samples and _is_about(each, load)), None):
        return f"{'it' if own.subject == load.name else own.subject} missed {own.text} (measured: {own.shown})"
    of_all = {each.text for each in missed if each.subject == "api"}
    for expectation, judgement in _judged_alone(result, index, load):
        if expectation.text in of_all and _clearly_missed(result, index, load, expectation, judgement):
            return f"it missed {judgement.text} (measured: {judgement.shown})"
    if any(each.subject == BACKLOG for each in missed):
        if load.name in stage.backlog_growth_s:
            return "its calls queued"
        if load.has(ADDS_RUNS) and (stage.overloaded_at or "run" in stage.backlog_growth_s):
            return "runs queued"
    return ""


def _is_about(judgement: Judgement, load: Load) -> bool:
    """A line answers for the runs that it starts."""
    runs = ("run", "pod_startup", *(f"run.{name}" for name in load.pipeline)) if load.has(ADDS_RUNS) else ()
    return split_subject(judgement.subject)[0] in (load.name, *runs)


def _evidence(result: Result, index: int, load: Load) -> Evidence:
    return Evidence(calls={load.name: result.stages[index].operations[load.name].measured})


def _judged_alone(result: Result, index: int, load: Load) -> list[tuple[Expectation, Judgement]]:
    """Its own expectations and those of all calls together, on its calls only. A count of all calls doesn't divide."""
    own = [
        each
        for each in result.scenario.expect
        if split_subject(each.subject)[0] == load.name
        or (each.subject == "api" and (each.unit != "number" or each.metric != "ok"))
    ]
    return [(each, judge(each, _evidence(result, index, load))) for each in own]


def _clearly_missed(result: Result, index: int, load: Load, expectation: Expectation, judgement: Judgement) -> bool:
    """With too few samples for the percentile, the median has to miss it too."""
    if judgement.passed or not judgement.samples:
        return False
    if not judgement.note:
        return True
    median = judge(structs.replace(expectation, metric="p50"), _evidence(result, index, load))
    return judgement.samples >= _FEWEST_FOR_A_MEDIAN and not median.passed
