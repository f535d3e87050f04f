"""The rows of the KFP tab in Locust's web UI."""

from collections.abc import Iterator

from kfp_users import text
from kfp_users.report.live import Status, status_line
from kfp_users.report.terminal import cleanup_line
from kfp_users.results.model import Result

OPEN_REPORT = "Open the report"
COLUMNS = {"what": "", "target": "Target", "measured": "Measured", "detail": "Detail"}
# Rates are shown over this many seconds, leaving out the last two, which workers may not have reported yet.
_RECENT, _UNREPORTED = 10.0, 2.0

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
    yield from _operations(result, live=status is not None and status.phase == "load")
    yield from _runs(result)
    for each in result.expectations:
        current = (each.stage or 0) == len(result.stages) - 1 or (result.complete and not each.passed)
        if current and not (each.default and each.passed):
            state = "holds" if each.passed else "missed" if result.complete or each.samples else "waiting"
            yield _row(f"Expect {each.subject}", each.text, each.shown, f"{state}; {each.note}" if each.note else state)


def _operations(result: Result, *, live: bool) -> Iterator[Row]:
    timeline = result.timeline
    last = max(0, len(timeline.steps) - max(1, round(_UNREPORTED / timeline.step_s)))
    recent = timeline.steps[max(0, last - max(1, round(_RECENT / timeline.step_s))) : last]
    users = next((step.users for step in reversed(timeline.steps) if step.users is not None), result.scenario.users)
    rates = {load.name: load.rate for load in result.scenario.load}
    for name, operation in result.operations.items():
        target, achieved = operation.target_rate, operation.achieved_rate
        if live and (rate := rates.get(name)):
            target = rate.total(users) * result.stages[-1].scale
            # A rare operation is better shown by its whole-test rate.
            if recent and target * _RECENT >= 5:
                ended = sum(step.operations[name].ended_ok for step in recent if name in step.operations)
                achieved = ended / (len(recent) * timeline.step_s)
        p95 = f"; p95 {text.duration(operation.latency_ms.p95 / 1000)}" if operation.latency_ms else ""
        counts = f"{operation.ok:,} ok, {operation.failed:,} failed, {operation.dropped:,} dropped{p95}"
        burst = name in result.scenario.bursts
        yield _row(name, "burst" if burst else text.rate(target), "" if burst else text.rate(achieved), counts)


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
