"""Wording that the report, the terminal and the web UI share, and what the fixed strings in a result mean."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from kfp_users import text
from kfp_users.api.failures import BROKEN_OFF
from kfp_users.results import tally
from kfp_users.results.histogram import Summary
from kfp_users.results.model import Check, Judgement, Leftovers, Result
from kfp_users.results.run_evidence import PARTS
from kfp_users.results.verdict import stage_name


class RunPhase(NamedTuple):
    # The start of its fields' names in a result.
    key: str
    name: str
    meaning: str


RUN_PHASES = (
    RunPhase("submit", "Create request", "The API call that creates the run"),
    RunPhase("wait", "Pending", "From creation until the API showed the run as running"),
    RunPhase("execution", "Running", "From then until the run finished"),
    RunPhase("lag", "Status delay", "From the run's finish until the API showed it as finished"),
)

_ENDINGS = {
    "stopped": "stopped on request",
    "last burst": "all bursts sent",
    "time limit": "time limit reached",
    "cut off": "the login or the connection was lost",
}
_EVIDENCE = {
    "cluster": "Kubernetes",
    "installation": "the installation's settings",
    "workflows": "Workflows",
    "logs": "pod logs",
    "usage": "CPU and memory use",
    "throttling": "CPU throttling",
    "controller": "Argo's metrics",
    "database": "the database",
}
_MOST_NAMED = 3
# Anything shorter would be shown as 0.0 s.
_SHORTEST_PART = 0.05


def unread(evidence: str) -> str:
    """What a missing access keeps from being read."""
    return _EVIDENCE.get(evidence, evidence)


def defaults_met(judgements: Sequence[Judgement]) -> str:
    """Names only the rules that held in every stage. The scenario may have replaced others."""
    met = [each for each in judgements if each.default and each.passed]
    missed = {(each.subject, each.text) for each in judgements if not each.passed}
    by_rule: dict[str, dict[str, None]] = {}
    for each in met:
        if (each.subject, each.text) not in missed:
            by_rule.setdefault(each.text, {})[each.subject] = None
    by_subjects: dict[tuple[str, ...], list[str]] = {}
    for rule, subjects in by_rule.items():
        by_subjects.setdefault(tuple(subjects), []).append(rule)
    named = "; ".join(
        f"{', '.join(subjects) if len(subjects) <= _MOST_NAMED else f'{len(subjects)} operations'}: {', '.join(rules)}"
        for subjects, rules in by_subjects.items()
    )
    return f"{text.plural(len(met), 'default expectation')} met" + (f" ({named})" if named else "")


def score(check: Check) -> str:
    if not check.violations:
        return f"{check.checked:,} checked"
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in check.kinds.items())
    return f"{check.violations:,} of {check.checked:,} failed" + (f": {kinds}" if kinds else "")


def step_requests(result: Result) -> list[tuple[str, float, Summary]]:
    """Each kind's name in `expect`, how many of them a step made, and their times."""
    return [
        (f"{name}.{part}", calls.measured.parts[part].count / max(1, calls.measured.ok + calls.measured.failed), times)
        for name, calls in result.operations.items()
        for part, times in calls.parts_ms.items()
    ]


def leftovers(left: Leftovers | None) -> str:
    if left is None:
        return ""
    if left.runs == left.runs_without_files:
        if left.metadata_rows is None:
            return "KFP keeps the steps' artifacts, and their executions if it has a metadata store."
        return f"KFP keeps {text.plural(left.metadata_rows, 'row')} of the steps' metadata." * bool(left.metadata_rows)
    stays = f"KFP keeps the files of the {text.plural(left.runs - left.runs_without_files, 'deleted run')}"
    if left.object_prefixes:
        folders = list(dict.fromkeys(prefix.rstrip("/").rpartition("/")[0] for prefix in left.object_prefixes))
        stays += f" (under {text.one_line(', '.join(folders))})"
    if left.metadata_rows is None:
        return f"{stays}, and any metadata of theirs."
    rows = f", and {text.plural(left.metadata_rows, 'row')} of their metadata" if left.metadata_rows else ""
    return f"{stays}{rows}."


def parts_in(breakdowns: Iterable[Mapping[str, float]]) -> list[str]:
    """The parts of a run's time that any of the breakdowns spends time in, in their order."""
    used = dict.fromkeys(part for parts in breakdowns for part, seconds in parts.items() if seconds >= _SHORTEST_PART)
    return [part for part in dict.fromkeys((*PARTS, *used)) if part in used]


def part_time(seconds: float | None) -> str:
    """Parts are shown side by side, so they share one unit."""
    return text.NOT_AVAILABLE if seconds is None else f"{seconds:,.1f} s"


def stage_label(result: Result, index: int) -> str:
    """For a chart: what sets the stage apart from the others."""
    if not result.scenario.searches:
        if result.stages[index].probe:
            return "diagnostic"
        if len({stage.scale for stage in result.stages}) > 1:
            return f"\N{MULTIPLICATION SIGN}{text.number(result.stages[index].scale)}"
    return stage_name(result, index)


def ending(ended_by: str) -> str:
    return _ENDINGS.get(ended_by, ended_by)


def outcome(stored: str) -> str:
    """A run is stored as `lost` when the server accepted it and later no longer had it."""
    return "missing" if stored == "lost" else stored


def error_class(stored: str) -> str:
    return "cancelled" if stored == BROKEN_OFF else stored


def why_dropped(reason: str, result: Result) -> str:
    """Why calls were not sent. A reason that this version doesn't know is shown as it was stored."""
    if reason.startswith(tally.SETUP_FAILED):
        return f"a request that prepares the call failed{reason.removeprefix(tally.SETUP_FAILED)}"
    limits = result.scenario.limits
    active_runs = f"the scenario's limit of {text.plural(limits.active_runs, 'unfinished run')} (limits.active_runs)"
    in_flight = f"the scenario's limit of {text.plural(limits.in_flight, 'concurrent call')} (limits.in_flight)"
    return {
        tally.ACTIVE_RUNS: f"{active_runs} was reached",
        tally.IN_FLIGHT: f"{in_flight} was reached",
        tally.LINE_IN_FLIGHT: "its line of `load` had as many calls waiting for a reply as its `in_flight` allows",
        tally.STILL_WAITING: f"the load ended while they were queued behind {active_runs}",
        tally.TOO_LATE: "the load generator fell too far behind its schedule",
        tally.NO_FILES: "the load generator reached its limit of open files (ulimit -n)",
        tally.NO_MASTER: "the Locust master stopped responding",
        tally.NO_TARGET: "the operation found nothing to act on, and sent no measured request",
    }.get(reason, reason)
