"""One stage that went wrong, as the rules see it: its symptoms, and the evidence from its time."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from statistics import fmean
from typing import NamedTuple

from kfp_users.results.installation import Fault, Installation, Role
from kfp_users.results.judge import is_run
from kfp_users.results.model import Cause, ErrorGroup, Judgement, Result, RunRecord, StageResult
from kfp_users.results.run_evidence import RunProblem
from kfp_users.results.tally import ACTIVE_RUNS, IN_FLIGHT, LINE_IN_FLIGHT, STILL_WAITING
from kfp_users.scenario.model import Load

# The weights of matches. Within one, a rule adds the share of the trouble that its cause explains.
CERTAIN, BROKEN, SLOW, LIKELY = 3.0, 2.0, 1.0, 0.0

# A wait explains slow runs when it is this share of the time to be explained, and longer than the stamps' error.
_LEAST_SHARE, _LEAST_SECONDS = 0.2, 2.0
# A fan-out whose peak is within this share of its width has reached it.
REACHED = 0.9
_CAPS = {IN_FLIGHT, LINE_IN_FLIGHT}
_COUNTS = re.compile(r"(ok|failed|dropped|succeeded|unfinished|lost|peak_pods)\b")


class Match(NamedTuple):
    weight: float
    cause: Cause
    # What it accounts for, which later rules then don't see.
    explains: Sequence[RunProblem | ErrorGroup] = ()
    # Tells apart several causes from one rule.
    subject: str = ""


class Samples(NamedTuple):
    """One replica's or node's values of one quantity, during a case."""

    instance: str
    values: list[float]

    @property
    def busiest(self) -> float:
        """The mean of the higher half, since a stage begins idle and ends idle."""
        return fmean(sorted(self.values)[len(self.values) // 2 :])


@dataclass(frozen=True)
class Case:
    result: Result
    index: int
    # Those that no rule has explained yet.
    problems: Sequence[RunProblem]
    errors: Sequence[ErrorGroup]

    @property
    def stage(self) -> StageResult:
        return self.result.stages[self.index]

    @property
    def installation(self) -> Installation:
        return self.result.installation or Installation()

    @property
    def kfp_namespace(self) -> str:
        server = self.installation.workload("api-server")
        return server.namespace if server else "kubeflow"

    @property
    def missed(self) -> list[Judgement]:
        return self.result.missed_in(self.index)

    @property
    def runs(self) -> list[RunRecord]:
        return [run for run in self.result.run_sample if run.stage == self.index]

    @cached_property
    def end(self) -> float:
        """When its last run ended, or else when the next stage began."""
        later = self.result.stages[self.index + 1 :]
        ends = [inf if run.end is None else run.end for run in self.runs]
        return max(self.stage.end, min(max(ends, default=0.0), later[0].start if later else inf))

    @property
    def slow_lines(self) -> list[Load]:
        """The lines of `load` whose calls were too slow, queued or timed out."""
        subjects = {each.subject for each in self.missed if not _COUNTS.match(each.text)}
        subjects |= set(self.stage.backlog_growth_s) if "backlog" in subjects else set()
        return [
            load
            for load in self.result.scenario.load
            if (calls := self.stage.operations.get(load.name))
            and ({load.name, "api"} & subjects or _CAPS & calls.drops.keys() or "timeout" in calls.errors)
        ]

    @property
    def runs_queued(self) -> bool:
        """Whether runs took ever longer, in a stage that is judged on that."""
        judged = any(each.subject == "backlog" for each in self.missed)
        return judged and bool(self.stage.overloaded_at or "run" in self.stage.backlog_growth_s)

    @property
    def missed_run_time(self) -> bool:
        return any(is_run(each.subject) and not _COUNTS.match(each.text) for each in self.missed)

    @property
    def slow_pods(self) -> bool:
        """Whether pods started too slowly, or too few ran at once."""
        narrow = any(row.peak < REACHED * (row.requested or 0) for row in self.result.parallelism)
        measured = (each for each in self.missed if each.samples)
        return narrow or any(each.subject == "pod_startup" or each.text.startswith("peak_pods >") for each in measured)

    @property
    def slow_runs(self) -> bool:
        drops = {reason for calls in self.stage.operations.values() for reason in calls.drops}
        explained = (each for each in self.result.run_problems if each.effect == "stuck" and each not in self.problems)
        # Runs whose end we could not see need not have been slow.
        unfinished = 0 if self.stage.cut_off else self.stage.runs.unfinished
        backed_up = unfinished > self.runs_with(explained) or drops & {ACTIVE_RUNS, STILL_WAITING}
        return bool(self.runs_queued or self.missed_run_time or self.slow_pods or backed_up)

    @property
    def slow(self) -> bool:
        return bool(self.slow_lines or self.slow_runs)

    def broken(self, *states: str, saying: re.Pattern[str] | None = None) -> list[RunProblem]:
        """The problems that failed or stopped runs: in any of the states, and with a text that matches."""
        return [each for each in self._matching(states, saying) if each.effect != "delayed"]

    def delays(self, *states: str, saying: re.Pattern[str] | None = None) -> list[RunProblem]:
        """The problems that delayed runs, if runs were slow and these together explain enough of that."""
        found = [each for each in self._matching(states, saying) if each.effect == "delayed"]
        enough = self.seconds_per_run(found) >= _LEAST_SECONDS and self.share_of_delay(found) >= _LEAST_SHARE
        return found if self.slow_runs and enough else []

    def troubles(self, *states: str, saying: re.Pattern[str] | None = None) -> list[RunProblem]:
        return [*self.broken(*states, saying=saying), *self.delays(*states, saying=saying)]

    def errors_saying(self, pattern: re.Pattern[str]) -> list[ErrorGroup]:
        return [group for group in self.errors if pattern.search(f"{group.error_class}: {group.example}")]

    def runs_with(self, problems: Iterable[RunProblem]) -> int:
        """One run may have several problems, so this can count it twice, but never exceeds the stage's runs."""
        return min(sum(each.runs_by_stage.get(self.index, 0) for each in problems), max(self.stage.runs.accepted, 1))

    def seconds_per_run(self, problems: Iterable[RunProblem]) -> float:
        return sum(each.seconds_by_stage.get(self.index, 0.0) for each in problems) / max(self.stage.runs.accepted, 1)

    def share_of_delay(self, problems: Iterable[RunProblem]) -> float:
        """Of the time by which runs were slower than in the fastest stage; without such a stage, of all their time."""
        known = [run.end_to_end_s or max(self.stage.end - run.start, 0.0) for run in self.runs]
        means = [
            times.mean
            for stage in self.result.stages
            if stage.verdict == "passed" and (times := stage.runs.end_to_end_s)
        ]
        excess = fmean(known or [0.0]) - (min(means, default=0.0) if self.stage.verdict != "passed" else 0.0)
        return min(1.0, self.seconds_per_run(problems) / max(excess, _LEAST_SECONDS))

    def weight(self, problems: Sequence[RunProblem], errors: Sequence[ErrorGroup] = ()) -> float:
        """What failed or stopped outweighs what was slow, and more of it outweighs less."""
        calls = sum(each.scheduled for each in self.result.operations.values())
        broken = [each for each in problems if each.effect != "delayed"]
        if broken or errors:
            runs = self.runs_with(broken) / max(self.stage.runs.accepted, 1)
            return BROKEN + 0.99 * max(runs, min(1.0, sum(group.count for group in errors) / max(calls, 1)))
        return SLOW + 0.99 * self.share_of_delay(problems)

    def faults(self, role: Role | str, *states: str) -> list[Fault]:
        first = -inf if self.index == 0 else self.stage.start
        during = (fault for fault in self.result.faults if fault.end >= first and fault.start <= self.end)
        return [fault for fault in during if fault.role == role and fault.state in states]

    def series(self, name: str) -> list[float]:
        points = self.result.series[name].points if name in self.result.series else []
        return [mean for at, mean, _ in points if self.stage.start <= at <= self.end]

    def samples(self, role: str, quantity: str) -> list[Samples]:
        """Of each replica or node, the busiest first."""
        names = [name.split("/") for name in self.result.series]
        found = [Samples(name[1], self.series("/".join(name))) for name in names if name[::2] == [role, quantity]]
        return sorted((each for each in found if each.values), key=lambda each: -each.busiest)

    def without(self, explained: Sequence[RunProblem | ErrorGroup]) -> "Case":
        problems = [each for each in self.problems if each not in explained]
        return replace(self, problems=problems, errors=[each for each in self.errors if each not in explained])

    def _matching(self, states: Sequence[str], saying: re.Pattern[str] | None) -> list[RunProblem]:
        in_state = (each for each in self.problems if not states or each.state in states)
        return [each for each in in_state if not saying or any(map(saying.search, [each.message, *error_lines(each)]))]


Rule = Callable[[Case], Iterable[Match]]

# KFP's Go programs log through glog, which marks errors with E and F. Its other lines name every service they use.
_NO_ERROR = re.compile(r"[IW]\d{4} \d\d:|time=\S+ level=(info|debug|warn)", re.IGNORECASE)


def error_lines(problem: RunProblem) -> list[str]:
    return [line for line in problem.log or () if line.strip() and not _NO_ERROR.match(line)]


def case_of(result: Result, index: int) -> Case:
    stage = result.stages[index]
    judged = {each.subject for each in result.missed_in(index)}
    errors = [
        group
        for group in result.errors
        # A few failed calls that the scenario tolerates explain nothing.
        if (judged & {group.operation, "api"} or result.ended_by == "aborted" or stage.probe or stage.cut_off)
        and group.operation in stage.operations
        and group.error_class in stage.operations[group.operation].errors
    ]
    return Case(result, index, [each for each in result.run_problems if each.runs_by_stage.get(index)], errors)


def cases_of(result: Result) -> list[Case]:
    """The stages that went wrong, the lightest first: what fails at a lower load is nearer the root."""
    cases = [case_of(result, index) for index in range(len(result.stages))]
    wrong = [
        case
        for case in cases
        if case.stage.verdict != "passed" or case.stage.runs.failed or case.stage.runs.unfinished or case.slow_pods
    ]
    if not wrong and result.verdict != "passed" and result.complete:
        wrong = cases[-1:]
    return sorted(wrong, key=lambda case: (case.stage.probe, case.stage.verdict == "passed", case.stage.scale))
