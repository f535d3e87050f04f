"""The rows of the KFP tab in Locust's web UI."""

from collections.abc import Iterator

from kfp_users import text
from kfp_users.questions.capacity.figure import found_capacity
from kfp_users.report import explanation, progress
from kfp_users.report.live import Status, status_line
from kfp_users.report.progress import Progress
from kfp_users.report.terminal import cleanup_line
from kfp_users.results.changes import scale_at
from kfp_users.results.model import Cause, Result
from kfp_users.results.verdict import stage_name

# Two columns fit a phone. Programs read a row's `target`, `measured` and `detail` apart.
COLUMNS = {"what": "Subject", "summary": "Details"}
_MOST_PROBLEMS = 3

Row = dict[str, str]


def _row(what: str, target: str = "", measured: str = "", detail: str = "") -> Row:
    cells = {"what": what, "target": target, "measured": measured, "detail": detail}
    figures = f"{measured or text.NOT_AVAILABLE} (target: {target})" if target else measured
    cells["summary"] = " · ".join(filter(None, [figures, detail]))
    return {key: text.one_line(cell, explanation.LONGEST_ADVICE) for key, cell in cells.items()}


def rows(now: Progress) -> Iterator[Row]:
    if now.simulated:
        yield _row("Server", measured="simulated", detail="These figures say nothing about a real KFP.")
    if now.notice:
        yield _row("Note", detail=now.notice)
    if now.head:
        scale = f"scale \N{MULTIPLICATION SIGN}{text.number(scale_at(now.head))}"
        yield _row("Test", measured=now.head.scenario.name, detail=f"{now.head.test_id}, {scale}")
    if now.checking:
        yield _row("Phase", measured="preflight", detail=now.checking)
    elif now.status is not None:
        phase, _, detail = status_line(now.status).partition(": ")
        yield _row("Phase", measured=phase, detail=detail)
    elif now.problem:
        yield _row("Not run", detail=now.problem)
    if (result := now.result) is None:
        return
    if result.complete:
        yield from _answer(result)
        yield _row("Report", measured="saved" if now.saved else "not saved")
        for finding in (explanation.finding_shown(each, result) for each in result.findings):
            yield _row("Finding", detail=finding.headline)
            if finding.advice:
                yield _row("Next step", detail=finding.advice)
        if result.cleanup.status != "pending":
            yield _row("Cleanup", measured=result.cleanup.status, detail=cleanup_line(result.cleanup))
    else:
        yield from _causes("Cause so far", now.causes)
    yield from _operations(result, now.status)
    yield from _runs(result)
    for trouble in explanation.unquoted_problems(result)[:_MOST_PROBLEMS]:
        yield _row("Run problem", detail=f"{explanation.problem_line(trouble)}: {trouble.detail()}")
    for each, outcome in progress.expectations(result):
        state = outcome if each.stage is None else f"{outcome} in {stage_name(result, each.stage)}"
        yield _row(f"Expect {each.subject}", each.text, each.shown, f"{state}; {each.note}" if each.note else state)


def _causes(title: str, causes: list[Cause]) -> Iterator[Row]:
    for cause in causes:
        yield _row(title, measured=", ".join(explanation.labels(cause)), detail=cause.summary)
        yield from (_row("Evidence", detail=line) for line in cause.evidence)
        yield _row("Next step", detail=cause.advice)
        for heading, lines in explanation.commands(cause):
            yield _row(heading.rstrip(":"), detail=" && ".join(lines))


def _answer(result: Result) -> Iterator[Row]:
    if capacity := found_capacity(result):
        yield _row("Capacity", measured=capacity.range)
    yield from _causes("Cause", result.causes)
    if result.unexplained and not result.causes:
        yield _row("Cause", measured="not known")
        yield from (_row("Evidence", detail=line) for line in result.unexplained)
    expected = capacity and result.verdict == "failed"
    why = "Only because a higher rate failed." if expected else " ".join(explanation.reasons(result))
    yield _row("Verdict", measured=result.verdict, detail=text.one_line(why, 600))


def _operations(result: Result, status: Status | None) -> Iterator[Row]:
    for name, calls, burst, target, achieved, waiting in progress.lines(result, status):
        p95 = f"; p95 {text.duration(calls.latency_ms.p95 / 1000)}" if calls.latency_ms else ""
        counts = f"{calls.ok:,} ok, {calls.failed:,} failed, {calls.dropped:,} dropped{p95}"
        counts += f"; {waiting}" if waiting.notable else ""
        wanted = "burst" if burst else "" if target is None else text.rate(target)
        row = _row(name, wanted, "" if achieved is None else text.rate(achieved, beside=target), counts)
        yield row | {"summary": f"burst · {counts}"} if burst else row
    yield from (_row("Dropped", measured=name, detail=why) for name, why in progress.drops(result))


def _runs(result: Result) -> Iterator[Row]:
    runs = result.runs
    if not runs.accepted:
        return
    states = f"{runs.succeeded:,} succeeded, {runs.failed:,} failed, {runs.lost:,} missing"
    open_runs = f"{runs.unfinished:,} {'unfinished' if result.complete else 'active'}"
    yield _row("Runs", measured=f"{runs.accepted:,} created", detail=f"{open_runs}, {states}")
    if times := runs.end_to_end_s:
        tail = f"p95 {text.duration(times.p95)}, p99 {text.duration(times.p99)}, max {text.duration(times.max)}"
        yield _row("Run, end to end", measured=f"p50 {text.duration(times.p50)}", detail=tail)
