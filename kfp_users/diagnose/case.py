"""The evidence from one stretch of time: a stage of a test, or the moment of an inspection."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean
from typing import NamedTuple

from msgspec import structs

from kfp_users.diagnose.stage import Stage
from kfp_users.installation.table import OF_ROLE, PARTS
from kfp_users.results.database import Database, DatabaseLoad
from kfp_users.results.installation import SLOW_LIST_SECONDS, Fault, Inspection, Installation, Workload
from kfp_users.results.model import Component, ErrorGroup, Series
from kfp_users.results.run_evidence import RunProblem
from kfp_users.results.signs import Message, Signs

# Seconds after which a message that was not repeated, and a restart, no longer count as going on.
_LATELY, _SETTLED = 120.0, 60.0


class Samples(NamedTuple):
    """One replica's or node's values of one quantity."""

    instance: str
    values: Sequence[float]

    @property
    def busiest(self) -> float:
        """The mean of the higher half, since a stage begins idle and ends idle."""
        return fmean(sorted(self.values)[len(self.values) // 2 :])


@dataclass(frozen=True, kw_only=True)
class Case:
    url: str
    installation: Installation
    faults: Sequence[Fault]
    signs: Signs
    series: Mapping[str, Sequence[float]]
    database: Database | None
    problems: Sequence[RunProblem]
    errors: Sequence[ErrorGroup]
    runs: int
    calls: int
    # The time of the calls that were too slow, in all.
    slow_seconds: float
    # None without a load.
    stage: Stage | None = None

    @property
    def index(self) -> int:
        return self.stage.index if self.stage else 0

    @property
    def database_load(self) -> DatabaseLoad | None:
        return self.database.during(self.index) if self.database else None

    @property
    def answered(self) -> list[Component]:
        """Those that answered us at their Services."""
        return [OF_ROLE[each.role] for each in self.signs.paths or () if each.at_service == "answered"]

    @property
    def pod_changing_webhooks(self) -> list[str]:
        return [
            each.name for each in self.signs.webhooks or () if "pods" in each.resources and "mutating" in each.object
        ]

    def workload(self, component: Component) -> Workload | None:
        role = PARTS[component].role
        return self.installation.workload(role) if role else None

    def number(self, component: Component, name: str) -> float | None:
        """None when the setting is unknown, unlimited, or no number."""
        workload = self.workload(component)
        try:
            value = float(workload.settings[name].value or "") if workload else 0.0
        except (KeyError, ValueError):
            return None
        return value if 0 < value < 1e9 else None

    def faults_of(self, component: Component, *states: str) -> list[Fault]:
        return [each for each in self.faults if OF_ROLE.get(each.role) == component and each.state in states]

    def said_by(self, component: Component) -> list[Message]:
        """What is new first. Of that, the errors before it ended, its last line, and then the most frequent."""
        own = [each for each in self.signs.messages if OF_ROLE.get(each.role) == component]
        if not self.faults_of(component, "down", "degraded", "restarted"):
            # An earlier container's end is no matter now.
            own = [each for each in own if each.source != "previous log"]
        last = max((each for each in own if each.level == "exit"), key=lambda each: each.last_at, default=None)
        kept = (each for each in own if each.level != "exit" or each is last)
        return sorted(kept, key=lambda each: (not each.new, each.source != "previous log", each is last, -each.count))

    def samples(self, component: Component, quantity: str) -> list[Samples]:
        """Of each replica or node, the busiest first."""
        wanted = [PARTS[component].role or component, quantity]
        names = ((name.split("/"), values) for name, values in self.series.items() if values)
        found = [Samples(name[1], values) for name, values in names if name[::2] == wanted]
        return sorted(found, key=lambda each: -each.busiest)

    def busiest(self, component: Component, quantity: str) -> float | None:
        return next((each.busiest for each in self.samples(component, quantity)), None)

    def runs_with(self, problems: Iterable[RunProblem]) -> int:
        """One run may have several problems, so this can count it twice, but never exceeds the number of runs."""
        return min(sum(each.runs_by_stage.get(self.index, 0) for each in problems), max(self.runs, 1))

    def mean_wait(self, problem: RunProblem) -> float:
        return problem.seconds_by_stage.get(self.index, 0.0) / max(self.runs_with([problem]), 1)


def case_of(stage: Stage) -> Case:
    result, figures, index = stage.result, stage.figures, stage.index
    judged = {each.subject for each in stage.missed}
    errors = [
        group
        for group in result.errors
        # A few failed calls that the scenario tolerates explain nothing.
        if (judged & {group.operation, "api"} or result.ended_by == "aborted" or figures.probe or figures.cut_off)
        and group.operation in figures.operations
        and group.error_class in figures.operations[group.operation].errors
    ]
    first = figures.start if index else -inf
    # The last stage's trouble may be logged after it.
    last = stage.end if result.stages[index + 1 :] else inf
    messages = [each for each in result.signs.messages if each.last_at >= first and each.first_at <= last]
    slow = [figures.operations[line.name].measured for line in stage.slow_lines]
    installation = result.installation or Installation()
    if store := result.server.step_store:
        # The server knows better: an upgrade may have left the old store running.
        installation = structs.replace(installation, metadata_store=store == "metadata-store")
    return Case(
        url=result.server.url,
        installation=installation,
        faults=[each for each in result.faults if each.end >= first and each.start <= stage.end],
        signs=structs.replace(result.signs, messages=messages),
        series={name: _samples(stage, series) for name, series in result.series.items()},
        database=result.database,
        problems=[each for each in result.run_problems if each.runs_by_stage.get(index)],
        errors=errors,
        runs=figures.runs.accepted,
        calls=sum(each.scheduled for each in result.operations.values()),
        slow_seconds=sum(tally.service.sum + tally.failed_latency.sum for tally in slow),
        stage=stage,
    )


def _samples(stage: Stage, series: Series) -> list[float]:
    """A trial that is overloaded may end between two samples. What was busy at the rate below it was busy then too."""
    figures = stage.figures
    own = [mean for at, mean, _ in series.points if figures.start <= at <= stage.end]
    passed = (each for each in stage.result.stages if each.verdict == "passed" and not (each.probe or each.burst))
    below = max((each for each in passed if each.scale < figures.scale), key=lambda each: each.scale, default=None)
    if len(own) > 1 or not (figures.trial and below) or figures.burst:
        return own
    return own + [mean for at, mean, _ in series.points if below.start <= at <= below.end]


def case_now(inspection: Inspection) -> Case:
    failures = [("the first call", inspection.api_error), *((each.name, each.error) for each in inspection.lists)]
    going_on = [each for each in inspection.signs.messages if each.last_at >= -_LATELY or each.source == "previous log"]
    # An operator may make a Deployment before its account, which is no matter once its pods are up.
    faulty = {each.role for each in inspection.faults}
    going_on = [each for each in going_on if each.role in faulty or not each.text.startswith("FailedCreate")]
    return Case(
        url=inspection.url,
        installation=inspection.installation,
        faults=[each for each in inspection.faults if each.state != "restarted" or _is_unsettled(each, going_on)],
        signs=structs.replace(inspection.signs, messages=going_on),
        series={name: [value] for name, value in inspection.figures.items()},
        database=inspection.database,
        problems=inspection.run_problems,
        errors=[
            ErrorGroup(operation=name, error_class="", cause=error, count=1, first_at=0.0, example=error)
            for name, error in failures
            if error
        ],
        runs=inspection.runs_seen or 0,
        calls=len(failures),
        slow_seconds=sum(each.seconds for each in inspection.lists if each.seconds >= SLOW_LIST_SECONDS),
    )


def keeps_recurring(message: Message) -> bool:
    return message.count > 1 and message.last_at >= -_SETTLED


def _is_unsettled(restart: Fault, messages: Sequence[Message]) -> bool:
    """Components restart while those that they need come up. One that has been ready since is well."""
    ends = (each.last_at for each in messages if (each.role, each.source) == (restart.role, "previous log"))
    return restart.reason == "OOMKilled" or max(ends, default=-inf) >= -_SETTLED
