"""What the web UI says about a test at this moment. The live page and the KFP tab both show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from kfp_users import text
from kfp_users.diagnose.live import too_early
from kfp_users.report import explanation, words
from kfp_users.report.live import Status
from kfp_users.results.model import Cause, Judgement, OperationResult, Result

# A rate is taken over this many seconds and calls, without the last two seconds, which workers may not have reported.
_RECENT, _RECENT_CALLS, _UNREPORTED = 10.0, 20, 2.0
_FEWEST_CALLS = 3


@dataclass(kw_only=True)
class Progress:
    # None when no test is under way.
    status: Status | None = None
    # What is known of the latest test before it has figures, and then its latest figures.
    head: Result | None = None
    result: Result | None = None
    causes: list[Cause] = field(default_factory=list)
    # Why the latest test could not run.
    problem: str | None = None
    # What the preflight is doing, while it is.
    checking: str = ""
    # What became of the user's latest request, if it is not what they would expect.
    notice: str = ""
    # What the test last wrote to the terminal, such as the outcome of each trial.
    said: list[str] = field(default_factory=list)
    simulated: bool = False
    saved: bool = False


class Line(NamedTuple):
    """One operation. A burst has no rates."""

    name: str
    calls: OperationResult
    burst: bool
    target: float | None
    achieved: float | None


def lines(result: Result, status: Status | None) -> Iterator[Line]:
    """Rates are the present ones during the load, the latest stage's after it, and the whole test's at the end."""
    rates = {load.name: load.rate for load in result.scenario.load}
    period = result.operations if result.complete or not result.stages else result.stages[-1].operations
    for name, operation in result.operations.items():
        target, achieved = (period[name].target_rate, period[name].achieved_rate) if name in period else (None, None)
        # A trial may leave a line out.
        if status and (status.phase == "load" or (status.phase == "trial" and target)) and (rate := rates.get(name)):
            target = rate.total(status.users) * result.stages[-1].scale * present_scale(result) / result.scale
            achieved = _recent_rate(result, name, target, status.users if rate.per_user else None)
        yield Line(name, operation, name in result.scenario.bursts, target, achieved)


def present_scale(result: Result) -> float:
    return result.scale_changes[-1].scale if result.scale_changes else result.scale


def drops(result: Result) -> Iterator[tuple[str, str]]:
    """Each operation that dropped calls, with how many and why."""
    for name, operation in result.operations.items():
        for reason, count in operation.drops.items():
            yield name, f"{text.plural(count, 'call')} not sent: {words.why_dropped(reason, result)}."


def expectations(result: Result) -> Iterator[tuple[Judgement, str]]:
    """The latest stage's, and at the end all that failed. Each is passed, failed or waiting."""
    judgements = explanation.deciding_expectations(result) if result.complete else result.expectations
    latest = max((each.stage or 0 for each in judgements), default=0)
    for each in judgements:
        current = (each.stage or 0) == latest or (result.complete and not each.passed)
        if current and not (each.default and each.passed):
            yield each, "passed" if each.passed else "failed" if result.complete or not too_early(each) else "waiting"


def _recent_rate(result: Result, name: str, target: float, users: int | None) -> float | None:
    """Only from steps that had this target: an earlier stage, scale or number of users would look like a shortfall."""
    steps, step_s = result.timeline.steps, result.timeline.step_s
    since = max([result.stages[-1].start, *(change.at_s for change in result.scale_changes)])
    first, last = ceil(since / step_s), len(steps) - max(1, round(_UNREPORTED / step_s))
    seconds = ended = 0.0
    for index in reversed(range(first, last)):
        # The step in which the number of users changed shows only the higher one.
        if users is not None and not steps[max(index - 1, 0)].users == steps[index].users == users:
            break
        seconds += step_s
        ended += steps[index].operations[name].ended_ok if name in steps[index].operations else 0
        if seconds >= _RECENT and seconds * target >= _RECENT_CALLS:
            break
    return ended / seconds if seconds * target >= _FEWEST_CALLS else None
