"""The rows of the KFP tab in Locust's web UI."""

from collections.abc import Iterator
from math import ceil

from kfp_users import text
from kfp_users.report.live import Status, status_line
from kfp_users.report.terminal import cleanup_line
from kfp_users.results.model import Judgement, Result

OPEN_REPORT = "Open the report"
COLUMNS = {"what": "", "target": "Target", "measured": "Measured", "detail": "Detail"}
# A rate is taken over this many seconds and calls, without the last two seconds, which workers may not have reported.
_RECENT, _RECENT_CALLS, _UNREPORTED = 10.0, 20, 2.0
_FEWEST_CALLS = 3

Row = dict[str, str]


def _row(what: str, target: str = "", measured: str = "", detail: str = "") -> Row:
    return dict(zip(COLUMNS, (text.one_line(cell, 600) for cell in (what, target, measured, detail)), strict=True))


def rows(
    status: Status | None, result: Result | None, problem: str | None, simulated: bool, *, saved: bool
) -> Iterator[Row]:
    """`status` is None when no test is under way."""
    if simulated:
        yield _row("Server", measured="simulated", detail="These figures say nothing about a real KFP.")
    if status is not None:
        phase, _, detail = status_line(status).partition(": ")
        yield _row("Phase", measured=phase, detail=detail)
    elif problem:
        yield _row("Not run", detail=problem)
    if result is None:
        return
    if result.complete:
        yield _row("Verdict", measured=result.verdict, detail=" ".join(result.reasons))
        yield _row("Report", measured=OPEN_REPORT if saved else "not saved")
        yield from (_row("Finding", detail=finding.headline) for finding in result.findings)
        if result.cleanup.status != "pending":
            yield _row("Cleanup", measured=result.cleanup.status, detail=cleanup_line(result.cleanup))
    yield from _operations(result, status)
    yield from _runs(result)
    latest = max((each.stage or 0 for each in result.expectations), default=0)
    for each in result.expectations:
        current = (each.stage or 0) == latest or (result.complete and not each.passed)
        if current and not (each.default and each.passed):
            state = "holds" if each.passed else "missed" if result.complete or not _too_early(each) else "waiting"
            state += "" if each.stage is None else f" in stage {each.stage + 1}"
            yield _row(f"Expect {each.subject}", each.text, each.shown, f"{state}; {each.note}" if each.note else state)


def _too_early(judgement: Judgement) -> bool:
    """Runs that are still going count against these until they end."""
    on_runs = judgement.subject.partition(".")[0] == "run"
    return judgement.measured is None or (on_runs and judgement.text.startswith(("unfinished", "succeeded", "ok")))


def _operations(result: Result, status: Status | None) -> Iterator[Row]:
    """Rates are the present ones during the load, the latest stage's after it, and the whole test's at the end."""
    rates = {load.name: load.rate for load in result.scenario.load}
    period = result.operations if result.complete or not result.stages else result.stages[-1].operations
    for name, operation in result.operations.items():
        target, achieved = (period[name].target_rate, period[name].achieved_rate) if name in period else (None, None)
        if status and status.phase == "load" and (rate := rates.get(name)):
            target = rate.total(status.users) * result.stages[-1].scale
            achieved = _recent_rate(result, name, target, status.users if rate.per_user else None)
        p95 = f"; p95 {text.duration(operation.latency_ms.p95 / 1000)}" if operation.latency_ms else ""
        counts = f"{operation.ok:,} ok, {operation.failed:,} failed, {operation.dropped:,} dropped{p95}"
        wanted = "burst" if name in result.scenario.bursts else "" if target is None else text.rate(target)
        yield _row(name, wanted, "" if achieved is None else text.rate(achieved, beside=target), counts)


def _recent_rate(result: Result, name: str, target: float, users: int | None) -> float | None:
    """Only from steps that had this target: an earlier stage, a pause or fewer users would look like a shortfall."""
    steps, step_s = result.timeline.steps, result.timeline.step_s
    first, last = ceil(result.stages[-1].start / step_s), len(steps) - max(1, round(_UNREPORTED / step_s))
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


def _runs(result: Result) -> Iterator[Row]:
    runs = result.runs
    if not runs.accepted:
        return
    states = f"{runs.succeeded:,} succeeded, {runs.failed:,} failed, {runs.lost:,} lost"
    open_runs = f"{runs.unfinished:,} {'unfinished' if result.complete else 'active'}"
    yield _row("Runs", measured=f"{runs.accepted:,} accepted", detail=f"{open_runs}, {states}")
    if times := runs.end_to_end_s:
        tail = f"p95 {text.duration(times.p95)}, p99 {text.duration(times.p99)}, max {text.duration(times.max)}"
        yield _row("Run, end to end", measured=f"p50 {text.duration(times.p50)}", detail=tail)
