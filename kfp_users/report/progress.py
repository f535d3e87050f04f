"""What the web UI says about a test at this moment. The live page and the KFP tab both show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from msgspec import structs

from kfp_users import text
from kfp_users.diagnose.live import too_early
from kfp_users.report import explanation, words
from kfp_users.report.live import Status
from kfp_users.results.changes import change_times, factors_at
from kfp_users.results.model import Cause, Judgement, OperationResult, Result, Slice
from kfp_users.scenario.operations import split_subject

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
    waiting: "Waiting"


class Waiting(NamedTuple):
    """The calls that have no reply yet, and how long the oldest has waited at least."""

    calls: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.calls:,} waiting, the oldest for {text.duration(round(self.seconds))}"

    @property
    def notable(self) -> bool:
        """Any test has calls under way, and workers report a moment late."""
        return self.calls > 0 and self.seconds >= _UNREPORTED


def waiting(result: Result, name: str | None = None) -> Waiting:
    """Of one operation, or of all."""
    steps = result.timeline.steps
    counts = [
        sum(
            calls.scheduled - calls.dropped - calls.ok - sum(calls.errors.values())
            for operation, calls in step.operations.items()
            if name in (None, operation)
        )
        for step in ([] if result.complete else steps)
    ]
    first = next((index for index, count in enumerate(counts) if count > 0), len(steps))
    # Neither the oldest call's step nor the present one has passed in full.
    return Waiting(sum(counts), max(0, len(steps) - first - 2) * result.timeline.step_s)


def lines(result: Result, status: Status | None) -> Iterator[Line]:
    """Rates are the present ones during the load, the latest stage's after it, and the whole test's at the end."""
    rates, factors = {load.name: load.rate for load in result.scenario.load}, factors_at(result)
    period = result.operations if result.complete or not result.stages else result.stages[-1].operations
    for name, operation in result.operations.items():
        target, achieved = (period[name].target_rate, period[name].achieved_rate) if name in period else (None, None)
        # A trial may leave a line out.
        if status and (status.phase == "load" or (status.phase == "trial" and target)) and (rate := rates.get(name)):
            target = rate.total(status.users) * result.stages[-1].scale * factors[list(rates).index(name)]
            recent = _recent_rates(result, name, target, status.users if rate.per_user else None)
            achieved = recent[1] if recent else None
            if _ramps(result):
                target = recent[0] if recent else None
        yield Line(name, operation, name in result.scenario.bursts, target, achieved, waiting(result, name))


def _ramps(result: Result) -> bool:
    listed, index = result.scenario.stages, len(result.stages) - 1
    return index < len(listed) and listed[index].ramp_from is not None


def drops(result: Result) -> Iterator[tuple[str, str]]:
    """Each operation that dropped calls, with how many and why."""
    for name, operation in result.operations.items():
        for reason, count in operation.drops.items():
            yield name, f"{text.plural(count, 'call')} not sent: {words.why_dropped(reason, result)}."


def expectations(result: Result) -> Iterator[tuple[Judgement, str]]:
    """The latest stage's, and at the end all that failed. Each is passed, failed, waiting or overdue."""
    judgements = explanation.deciding_expectations(result) if result.complete else result.expectations
    latest = max((each.stage or 0 for each in judgements), default=0)
    for each in judgements:
        current = (each.stage or 0) == latest or (result.complete and not each.passed)
        if current and not (each.default and each.passed):
            if each.passed and (overdue := _overdue(result, each)):
                yield structs.replace(each, note=f"It counts only the calls that have ended: {overdue}"), "overdue"
            elif each.passed:
                yield each, "passed"
            else:
                yield each, "failed" if result.complete or not too_early(each) else "waiting"


def _overdue(result: Result, judged: Judgement) -> Waiting | None:
    """The calls without a reply, if they have already waited longer than an expectation of their time allows."""
    subject, _ = split_subject(judged.subject)
    if subject != "api" and subject not in result.operations:
        return None
    unanswered = waiting(result, None if subject == "api" else subject)
    own = [each for each in result.scenario.expect if (each.subject, each.text) == (judged.subject, judged.text)]
    late = any(each.unit == "seconds" and unanswered.seconds > each.value for each in own)
    return unanswered if unanswered.notable and late else None


def _recent_rates(result: Result, name: str, target: float, users: int | None) -> tuple[float, float] | None:
    """Scheduled, and achieved. Only from steps that had this target: an earlier one would look like a shortfall."""
    steps, step_s = result.timeline.steps, result.timeline.step_s
    since = max([result.stages[-1].start, *change_times(result)])
    first, last = ceil(since / step_s), len(steps) - max(1, round(_UNREPORTED / step_s))
    seconds = scheduled = ended = 0.0
    for index in reversed(range(first, last)):
        # The step in which the number of users changed shows only the higher one.
        if users is not None and not steps[max(index - 1, 0)].users == steps[index].users == users:
            break
        seconds += step_s
        calls = steps[index].operations.get(name, Slice())
        scheduled, ended = scheduled + calls.scheduled, ended + calls.ended_ok
        if seconds >= _RECENT and seconds * target >= _RECENT_CALLS:
            break
    return (scheduled / seconds, ended / seconds) if seconds * target >= _FEWEST_CALLS else None
