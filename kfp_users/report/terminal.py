"""What the terminal says at a test's start and end."""

from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kfp_users import text
from kfp_users.report import words
from kfp_users.results.folder import REPORT_FILE
from kfp_users.results.histogram import Summary
from kfp_users.results.model import Cleanup, Judgement, Result

SIMULATED = "SIMULATED: the target is a simulator, so these figures say nothing about KFP."
# The columns that our tables need.
NARROWEST = 80
_STYLES = {"passed": "bold green", "failed": "bold red", "invalid": "bold yellow"}
_MOST_ERRORS = 8


def server_name(version: str | None, simulated: bool) -> str:
    return "a simulated KFP" if simulated else f"KFP {version or '(version not available)'}"


def opening(head: Result, length: float, timed: bool) -> Text:
    server, scenario = head.server, head.scenario
    target = server_name(server.version, head.simulated)
    if length == inf:
        span = "until its bursts are done" if timed else "until stopped"
    elif timed:
        span = f"for {text.duration(length)}"
    else:
        span = f"until Ctrl-C, or for {text.duration(length)} at most (-t sets the time)"
    lines = Text(f"kfp-load {head.test_id}: {text.one_line(scenario.name)}", "bold")
    lines.append(f" against {target} at {server.url}, {text.plural(scenario.users, 'user')}, {span}.", "not bold")
    if head.cleanup.command:
        lines.append(f"\nShould this process die: {head.cleanup.command}", "dim not bold")
    return lines


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """The first column is text, and the others are figures."""
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for place, column in enumerate(columns):
        grid.add_column(column, justify="right" if place else "left", no_wrap=bool(place), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(text.one_line(str(cell))) for cell in row))
    return grid


def tables(result: Result) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if result.operations:
        rows = [
            [
                name,
                "-" if each.achieved_rate is None else text.rate(each.achieved_rate, beside=each.target_rate),
                f"{each.ok:,}",
                _bad(each.failed),
                _bad(each.dropped),
                *_times(each.latency_ms, 1000),
            ]
            for name, each in result.operations.items()
        ]
        parts += [Text(), table(("operation", "achieved", "ok", "failed", "dropped", "p50", "p95", "p99"), rows)]
    if result.runs.accepted:
        rows = [
            [
                name,
                f"{runs.succeeded:,}",
                _bad(runs.failed),
                f"{runs.unfinished:,}",
                _bad(runs.lost),
                *_times(runs.end_to_end_s, 1),
            ]
            for name, runs in result.runs_by_pipeline.items()
        ]
        open_runs = "unfinished" if result.complete else "active"
        parts += [Text(), table(("runs of", "succeeded", "failed", open_runs, "lost", "p50", "p95", "p99"), rows)]
    return parts


def summary(result: Result, folder: Path | None) -> list[RenderableType]:
    parts = tables(result)
    for lines in (_run_phases(result), _namespaces(result), _errors(result), _judgements(result), _findings(result)):
        if section := list(lines):
            parts += [Text(), *section]
    parts.append(Text())
    parts += [Text(f"Note: {text.one_line(note, 600)}") for note in result.notes]
    parts.append(Text(cleanup_line(result.cleanup), "bold red" if result.cleanup.status == "incomplete" else ""))
    parts.append(Text(f"Report: {folder / REPORT_FILE}" if folder else "The results could not be saved."))
    if result.simulated:
        parts.append(Text(SIMULATED, "bold magenta"))
    parts.append(
        Text(f"Verdict: {result.verdict}{' (simulated)' if result.simulated else ''}", _STYLES[result.verdict])
    )
    return parts + [Text(f"  {text.one_line(reason, 600)}") for reason in result.reasons]


def cleanup_line(cleanup: Cleanup) -> str:
    deleted = ", ".join(text.plural(count, kind.removesuffix("s")) for kind, count in cleanup.deleted.items())
    how = f" To remove it: {cleanup.command}" if cleanup.command else ""
    if cleanup.status == "done":
        done = f"Cleaned up: {deleted}." if deleted else "There was nothing to clean up."
        return f"{done} But {text.one_line(cleanup.problems[0])}.{how}" if cleanup.problems else done
    if cleanup.status == "kept":
        return f"What the test made was kept.{how}"
    problems = "; ".join(text.one_line(problem) for problem in cleanup.problems[:3])
    return f"Cleanup is incomplete: {problems}. Something of ours may still be on the server.{how}"


def _bad(count: int) -> Text:
    return Text(f"{count:,}", "red" if count else "")


def _times(times: Summary | None, per_second: int) -> list[str]:
    return [text.duration(getattr(times, name) / per_second) if times else "-" for name in ("p50", "p95", "p99")]


def _run_phases(result: Result) -> Iterator[Text]:
    runs = result.runs
    if runs.end_to_end_s:
        phases = {"submit": runs.submit_s, "wait": runs.wait_s, "execution": runs.execution_s, "lag": runs.lag_s}
        medians = ", ".join(f"{name} {text.duration(times.p50 if times else None)}" for name, times in phases.items())
        resolution = text.duration(result.generator.polling_resolution_s)
        yield Text(f"Medians of a run: {medians}.")
        yield Text(f"Wait, execution and lag are good to 1 s; an end was seen up to {resolution} late.", "dim")


def _namespaces(result: Result) -> Iterator[RenderableType]:
    rows = [
        [f"{namespace}: {name}", f"{each.ok:,}", _bad(each.failed), _bad(each.dropped), *_times(each.latency_ms, 1000)]
        for namespace, operations in result.operations_by_namespace.items()
        for name, each in sorted(operations.items())
    ]
    if rows:
        yield table(("by namespace", "ok", "failed", "dropped", "p50", "p95", "p99"), rows)


def _errors(result: Result) -> Iterator[Text]:
    for group in result.errors[:_MOST_ERRORS]:
        yield Text(text.one_line(f"{group.count:,} x {group.operation}: {group.error_class}: {group.example}", 400))
    if len(result.errors) > _MOST_ERRORS:
        yield Text(f"The report has {text.plural(len(result.errors) - _MOST_ERRORS, 'more cause')}.")
    for name, operation in result.operations.items():
        for reason, count in operation.drops.items():
            yield Text(text.one_line(f"{count:,} x {name}: dropped: {reason}"))


def _judgements(result: Result) -> Iterator[Text]:
    held = [each for each in result.expectations if each.passed and (each.default or len(result.stages) > 2)]
    for judgement in result.expectations:
        if not any(judgement is each for each in held):
            yield _mark(judgement.passed, _judgement(judgement))
    if held:
        what = "default limits on failed and dropped calls" if all(each.default for each in held) else "expectations"
        yield _mark(True, f"{len(held)} {what}")
    for check in result.checks:
        if check.status == "not available":
            yield Text(f"  n/a   {check.description}: {text.one_line(check.detail)}", "dim")
        else:
            score = (
                f"{check.violations:,} of {check.checked:,} wrong" if check.violations else f"{check.checked:,} checked"
            )
            yield _mark(not check.violations, f"{check.description} ({score})")


def _judgement(judgement: Judgement) -> str:
    stage = "" if judgement.stage is None else f"stage {judgement.stage + 1}: "
    note = f" ({judgement.note})" if judgement.note else ""
    return f"{stage}{judgement.subject}: {judgement.text}, measured {judgement.shown}{note}"


def _mark(passed: bool, line: str) -> Text:
    return Text.assemble(("  ok    ", "green") if passed else ("  FAIL  ", "bold red"), text.one_line(line))


def _findings(result: Result) -> Iterator[Text]:
    for finding in result.findings:
        yield Text(finding.question, "dim")
        yield Text(text.one_line(finding.headline, 1000), "bold")
        yield from (Text(f"  {text.one_line(line, 600)}") for line in words.evidence(finding, result))
        if finding.advice:
            yield Text(text.one_line(finding.advice, 1000))
