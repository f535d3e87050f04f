"""The lines printed at the start of a test, and the summary at its end."""

from collections.abc import Iterable, Iterator
from math import inf
from pathlib import Path

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kfp_users import text
from kfp_users.diagnose.waiting import requeue_sentence
from kfp_users.questions.capacity.figure import capacity_of, found_capacity, is_search, leading_capacity, rate_model
from kfp_users.report import cost, explanation, words
from kfp_users.results.cost import Sizing
from kfp_users.results.folder import REPORT_FILE
from kfp_users.results.histogram import Summary
from kfp_users.results.installation import MissingAccess
from kfp_users.results.judge import is_unobserved
from kfp_users.results.model import Cause, Cleanup, Judgement, Result
from kfp_users.results.run_evidence import PART_NAMES
from kfp_users.results.verdict import stage_name

SIMULATED = "SIMULATED: the target is a simulator, so these figures say nothing about KFP."
# The terminal width that the tables need.
NARROWEST = 80
_STYLES = {"passed": "bold green", "failed": "bold red", "invalid": "bold yellow"}
_MOST_ERRORS, _MOST_PROBLEMS, _MOST_REASONS = 8, 3, 6


def server_name(version: str | None, simulated: bool) -> str:
    return "a simulated KFP" if simulated else f"KFP {version or '(version not available)'}"


def opening(head: Result, length: float, timed: bool, cluster: str | None = None, shape: object = None) -> Text:
    """`cluster` is a sentence about the use of Kubernetes. `shape` is the LoadTestShape, if there is one."""
    server, scenario = head.server, head.scenario
    target = server_name(server.version, head.simulated)
    if length == inf:
        span = "until its one-off calls are done" if timed else "until it ends" if shape else "until stopped"
    elif timed:
        span = f"for {text.duration(length)}"
    else:
        span = f"until Ctrl-C, or for {text.duration(length)} at most (-t sets the time)"
    users = f"following the load shape {type(shape).__name__}" if shape else text.plural(scenario.users, "user")
    lines = Text(f"kfp-load {head.test_id}: {text.one_line(scenario.name)}", "bold")
    lines.append(f" against {target} at {server.url}, {users}, {span}.", "not bold")
    if cluster:
        lines.append(f"\n{text.one_line(cluster, 600)}", "not bold")
    if head.cleanup.command:
        lines.append(f"\nIf this process is killed, clean up with: {head.cleanup.command}", "dim not bold")
    return lines


def table(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    """The first column is text, and the others are figures."""
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for index, column in enumerate(columns):
        grid.add_column(column, justify="right" if index else "left", no_wrap=bool(index), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(text.one_line(str(cell))) for cell in row))
    return grid


def tables(result: Result) -> list[RenderableType]:
    parts: list[RenderableType] = []
    if result.operations:
        # A mean over a search's trials would be one more rate, and none that was tried.
        model, rated = rate_model(result), not is_search(result)
        rows = [
            [
                name,
                *[_rate(each.achieved_rate, model or each.target_rate)] * rated,
                f"{each.ok:,}",
                _bad(each.failed),
                _bad(each.dropped),
                *_times(each.latency_ms, 1000),
            ]
            for name, each in result.operations.items()
        ]
        first = ("operation", "achieved") if rated else ("all trials",)
        parts += [Text(), table((*first, "ok", "failed", "dropped", "p50", "p95", "p99"), rows)]
    if requests := words.step_requests(result):
        rows = [
            [name, text.number(count), text.duration(times.mean / 1000), *_times(times, 1000)]
            for name, count, times in requests
        ]
        parts += [Text(), table(("a step's requests", "per step", "mean", "p50", "p95", "p99"), rows)]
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
        parts += [
            Text(),
            table(("pipeline runs", "succeeded", "failed", open_runs, "missing", "p50", "p95", "p99"), rows),
        ]
    return parts


def summary(result: Result, folder: Path | None) -> list[RenderableType]:
    answer = [_findings(result), _causes(result)]
    if not explanation.answer_leads(result):
        answer.reverse()
    details = [_run_times(result), _cost(result), _namespaces(result)]
    details += [_problems(result), _errors(result), _judgements(result)]
    parts = [*_sections(answer), *tables(result), *_sections(details), Text()]
    parts += [Text(f"Note: {text.one_line(note, 600)}") for note in result.notes]
    if result.missing_access and not (result.unexplained or result.simulated):
        unread = ", ".join(dict.fromkeys(words.unread(each.evidence) for each in result.missing_access))
        parts.append(Text(f"Not monitored: {unread}. The report says how to add that.", "dim"))
    parts.append(Text(cleanup_line(result.cleanup), "bold red" if result.cleanup.status == "incomplete" else ""))
    parts.append(Text(f"Report: {folder / REPORT_FILE}" if folder else "Some results could not be saved."))
    if result.simulated:
        parts.append(Text(SIMULATED, "bold magenta"))
    return [*parts, *_last_lines(result)]


def _sections(sections: Iterable[Iterable[RenderableType]]) -> Iterator[RenderableType]:
    for lines in sections:
        if section := list(lines):
            yield from (Text(), *section)


def _last_lines(result: Result) -> Iterator[Text]:
    """All that is seen without scrolling."""
    verdict = f"Verdict: {result.verdict}{' (simulated)' if result.simulated else ''}"
    cause = text.one_line(result.causes[0].summary, 600) if result.causes else ""
    if capacity := leading_capacity(result):
        yield Text(f"Capacity: {text.one_line(capacity.range)}", "bold cyan")
        if capacity.failing_stage is not None and (
            limit := cause or (result.unexplained and explanation.location(result))
        ):
            yield Text(f"  Limit: {text.one_line(limit, 600)}", "bold")
        yield _next_step(explanation.next_step(result) or "")
    if found_capacity(result) and result.verdict == "failed":
        yield Text(f"{verdict}, with exit code 1, only because a higher rate failed.", "dim")
        return
    yield Text(verdict, _STYLES[result.verdict])
    if not capacity and explanation.answer_leads(result):
        yield from (Text(f"  {text.one_line(each.headline, 1000)}", "bold") for each in result.findings)
    if cause and not capacity:
        yield Text(f"  {'But' if result.verdict == 'passed' else 'Cause'}: {cause}", "bold")
    reasons = explanation.reasons(result)
    yield from (Text(f"  {text.one_line(reason, 600)}") for reason in reasons[:_MOST_REASONS])
    if more := reasons[_MOST_REASONS:]:
        yield Text(f"  The report has {text.plural(len(more), 'more reason')}.")


def _causes(result: Result) -> Iterator[Text]:
    if result.causes or result.unexplained:
        yield Text(explanation.heading(result), "dim")
    yield from cause_lines(result.causes)
    if result.unexplained and not result.causes:
        yield Text(text.one_line(explanation.location(result), 1000), "bold")
        yield from _evidence(result.unexplained[1:])
        yield from command_lines(missing) if (missing := result.most_needed_access) else ()


def cause_lines(causes: Iterable[Cause]) -> Iterator[Text]:
    for number, cause in enumerate(causes):
        if number:
            yield Text()
        summary = f"{'Also: ' if number else ''}{text.one_line(cause.summary, 1000)}"
        yield Text.assemble((summary, "bold"), (f" [{', '.join(explanation.labels(cause))}]", "cyan"))
        yield from _evidence(cause.evidence)
        yield _next_step(cause.advice)
        yield from command_lines(cause)


def command_lines(of: Cause | MissingAccess) -> Iterator[Text]:
    for title, lines in explanation.commands(of):
        yield Text(f"  {title}", "dim")
        yield from (Text(f"    {text.one_line(line, explanation.LONGEST_ADVICE)}", "cyan") for line in lines)


def _evidence(lines: Iterable[str]) -> Iterator[Text]:
    return (Text(f"  {text.one_line(line, explanation.LONGEST_ADVICE)}") for line in lines)


def _next_step(step: str) -> Text:
    return Text.assemble(("  Next: ", "bold"), text.one_line(step, explanation.LONGEST_ADVICE))


def cleanup_line(cleanup: Cleanup) -> str:
    deleted = ", ".join(text.plural(count, kind.removesuffix("s")) for kind, count in cleanup.deleted.items())
    how = f" To clean up: {text.one_line(cleanup.command, explanation.LONGEST_ADVICE)}" if cleanup.command else ""
    if cleanup.status == "done":
        done = f"Cleaned up: {deleted}." if deleted else "There was nothing to clean up."
        done = f"{done} {words.leftovers(cleanup.left)}".rstrip()
        return f"{done} But {text.one_line(cleanup.problems[0])}.{how}" if cleanup.problems else done
    if cleanup.status == "kept":
        return f"The resources that the test created were kept.{how}"
    problems = "; ".join(text.one_line(problem) for problem in cleanup.problems[:3])
    return f"Cleanup is incomplete: {problems}. Resources that the test created may still be on the server.{how}"


def _rate(per_second: float | None, beside: float | None) -> str:
    return "-" if per_second is None else text.rate(per_second, beside)


def _bad(count: int) -> Text:
    return Text(f"{count:,}", "red" if count else "")


def _times(times: Summary | None, per_second: int) -> list[str]:
    return [text.duration(getattr(times, name) / per_second) if times else "-" for name in ("p50", "p95", "p99")]


def _run_times(result: Result) -> Iterator[RenderableType]:
    runs = result.runs
    if runs.breakdown_s:
        yield _breakdown(result)
        if sentence := requeue_sentence(result):
            yield Text(text.one_line(sentence, 600))
    elif runs.end_to_end_s:
        phases = {phase.name.lower(): getattr(runs, f"{phase.key}_s") for phase in words.RUN_PHASES}
        medians = ", ".join(f"{name} {text.duration(times.p50 if times else None)}" for name, times in phases.items())
        resolution = text.duration(result.generator.polling_resolution_s)
        yield Text(f"Median times of a successful run: {medians}.")
        yield Text("Status delay is the time from a run's finish until the API shows it as finished.", "dim")
        yield Text(f"KFP's timestamps have 1 s resolution. Polling adds up to {resolution} to a run's total.", "dim")
    if runs.lost:
        yield Text(f"{text.plural(runs.lost, 'run')} missing: created, but later not found on the server.")


def _breakdown(result: Result) -> Table:
    """A capacity test's mean would mix its rates, so it gets the two on either side of its limit."""
    columns = {"mean": result.runs.breakdown_s or {}}
    if capacity := capacity_of(result):
        stages = {"highest rate" if capacity.failing_stage is None else "at capacity": capacity.stage}
        stages |= {} if capacity.failing_stage is None else {"above it": capacity.failing_stage}
        known = {name: parts for name, index in stages.items() if (parts := result.stages[index].runs.breakdown_s)}
        columns = known or columns

    def cells(parts: dict[str, float], part: str) -> list[str]:
        if part not in parts:
            return ["-", ""]
        return [words.part_time(parts[part]), f"{parts[part] / (sum(parts.values()) or 1):.0%}"]

    rows = [
        [PART_NAMES.get(part, part), *(cell for parts in columns.values() for cell in cells(parts, part))]
        for part in words.parts_in(columns.values())
    ]
    rows.append(["total", *(cell for parts in columns.values() for cell in (words.part_time(sum(parts.values())), ""))])
    return table(("where a run's time goes", *(heading for name in columns for heading in (name, ""))), rows)


def _cost(result: Result) -> Iterator[RenderableType]:
    yield from (Text(line) for line in cost.sentences(result.cost))
    yield from sizing_lines(result.sizing)


def sizing_lines(sizing: Sizing | None) -> Iterator[RenderableType]:
    if sizing:
        yield from (Text(), table((cost.sizing_title(sizing), "needs", "has"), cost.sizing_rows(sizing)))
        yield Text(text.one_line(cost.sizing_basis(sizing), 1000), "dim")


def _problems(result: Result) -> Iterator[Text]:
    problems = explanation.unquoted_problems(result)
    for problem in problems[:_MOST_PROBLEMS]:
        yield Text(text.one_line(f"{explanation.problem_line(problem)}: {problem.detail()}", 600))
    if more := problems[_MOST_PROBLEMS:]:
        yield Text(f"The report has {text.plural(len(more), 'more problem')} of runs.")


def _namespaces(result: Result) -> Iterator[RenderableType]:
    rows = [
        [f"{namespace}: {name}", f"{each.ok:,}", _bad(each.failed), _bad(each.dropped), *_times(each.latency_ms, 1000)]
        for namespace, operations in result.operations_by_namespace.items()
        for name, each in sorted(operations.items())
    ]
    if rows:
        yield table(("by namespace", "ok", "failed", "dropped", "p50", "p95", "p99"), rows)


def _errors(result: Result) -> Iterator[Text]:
    errors = explanation.unquoted_errors(result)
    for group in errors[:_MOST_ERRORS]:
        kind = words.error_class(group.error_class)
        yield Text(text.one_line(f"{group.count:,} x {group.operation}: {kind}: {group.example}", 400))
    if len(errors) > _MOST_ERRORS:
        yield Text(f"The report has {text.plural(len(errors) - _MOST_ERRORS, 'more error message')}.")
    for name, operation in result.operations.items():
        for reason, count in operation.drops.items():
            yield Text(text.one_line(f"{count:,} x {name}: dropped (not sent): {words.why_dropped(reason, result)}"))


def _judgements(result: Result) -> Iterator[Text]:
    deciding = explanation.deciding_expectations(result)
    summarised = [each for each in deciding if each.passed and (each.default or len(result.stages) > 2)]
    for judgement in deciding:
        if is_unobserved(judgement):
            yield Text(f"  n/a   {text.one_line(_judgement(judgement, result))}", "dim")
        elif not any(judgement is each for each in summarised):
            yield _mark(judgement.passed, _judgement(judgement, result))
    if summarised and all(each.default for each in summarised):
        yield _mark(True, words.defaults_met(deciding))
    elif summarised:
        yield _mark(True, f"{text.plural(len(summarised), 'expectation')} met")
    for check in result.checks:
        if check.status == "not available":
            yield Text(f"  n/a   {check.description}: {text.one_line(check.detail)}", "dim")
        else:
            yield _mark(not check.violations, f"{check.description} ({words.score(check)})")


def _judgement(judgement: Judgement, result: Result) -> str:
    stage = "" if judgement.stage is None else f"{stage_name(result, judgement.stage)}: "
    note = f" ({judgement.note})" if judgement.note else ""
    default = " (default)" if judgement.default else ""
    shown = text.NOT_AVAILABLE if is_unobserved(judgement) else f"measured {judgement.shown}"
    return f"{stage}{judgement.subject}: {judgement.text}{default}, {shown}{note}"


def _mark(passed: bool, line: str) -> Text:
    return Text.assemble(("  ok    ", "green") if passed else ("  FAIL  ", "bold red"), text.one_line(line))


def _findings(result: Result) -> Iterator[Text]:
    for finding in (explanation.finding_shown(each, result) for each in result.findings):
        yield Text(finding.question, "dim")
        yield Text(text.one_line(finding.headline, 1000), "bold")
        yield from _evidence(finding.evidence)
        if finding.advice:
            yield _next_step(finding.advice)
