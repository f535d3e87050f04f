"""What went wrong in one stage of a test, by its own measurements."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import inf
from statistics import fmean

from kfp_users.results.judge import is_run
from kfp_users.results.model import Judgement, Result, RunRecord, StageResult
from kfp_users.results.run_evidence import RunProblem
from kfp_users.results.tally import ACTIVE_RUNS, IN_FLIGHT, LINE_IN_FLIGHT, STILL_WAITING
from kfp_users.scenario.model import Load
from kfp_users.scenario.operations import split_subject

# A fan-out whose peak is within this share of its width has reached it.
REACHED = 0.9
# Kubernetes' timestamps can't show a shorter delay.
LEAST_SECONDS = 2.0
_CAPS = {IN_FLIGHT, LINE_IN_FLIGHT}
_COUNTS = re.compile(r"(ok|failed|dropped|succeeded|unfinished|lost|peak_pods)\b")


@dataclass(frozen=True)
class Stage:
    result: Result
    index: int

    @property
    def figures(self) -> StageResult:
        return self.result.stages[self.index]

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
        return max(self.figures.end, min(max(ends, default=0.0), later[0].start if later else inf))

    @cached_property
    def slow_lines(self) -> list[Load]:
        """The lines of `load` whose calls were too slow, queued or timed out."""
        subjects = {split_subject(each.subject)[0] for each in self.missed if not _COUNTS.match(each.text)}
        subjects |= set(self.figures.backlog_growth_s) if "backlog" in subjects else set()
        return [
            load
            for load in self.result.scenario.load
            if (calls := self.figures.operations.get(load.name))
            and calls.scheduled
            and ({load.name, "api"} & subjects or _CAPS & calls.drops.keys() or "timeout" in calls.errors)
        ]

    @property
    def runs_queued(self) -> bool:
        """Whether runs took ever longer, in a stage that is judged on that."""
        judged = any(each.subject == "backlog" for each in self.missed)
        return judged and bool(self.figures.overloaded_at or "run" in self.figures.backlog_growth_s)

    @property
    def missed_run_time(self) -> bool:
        return any(is_run(each.subject) and not _COUNTS.match(each.text) for each in self.missed)

    @property
    def narrow(self) -> bool:
        """Whether too few pods ran at once."""
        short = any(row.peak < REACHED * (row.requested or 0) for row in self.result.parallelism)
        return short or any(each.samples and each.text.startswith("peak_pods >") for each in self.missed)

    @property
    def slow_pods(self) -> bool:
        return self.narrow or any(each.samples and each.subject == "pod_startup" for each in self.missed)

    @cached_property
    def slow_runs(self) -> bool:
        """Runs that are stuck are a matter of their own, and those whose end we could not see need not be slow."""
        stage = self.figures
        drops = {reason for calls in stage.operations.values() for reason in calls.drops}
        stuck = sum(each.runs_by_stage.get(self.index, 0) for each in self._problems("stuck", "failed"))
        unfinished = 0 if stage.cut_off else stage.runs.unfinished
        backed_up = unfinished > stuck or (not stuck and drops & {ACTIVE_RUNS, STILL_WAITING})
        missed = (self.runs_queued or self.missed_run_time) and (stage.runs.succeeded or not stuck)
        # A trial ends at its first miss, which may be a call's, before its runs are judged.
        took, usual = sum((stage.runs.breakdown_s or {}).values()), sum(self.baseline.values())
        queued_too = stage.trial and stage.verdict == "failed" and 0 < 2 * usual < took
        return bool(missed or self.slow_pods or backed_up or queued_too)

    @property
    def baseline(self) -> dict[str, float]:
        """The parts of a run's time in the fastest other stage that passed."""
        passed = (each for each in self.result.stages if each.verdict == "passed" and each is not self.figures)
        parts = filter(None, (each.runs.breakdown_s for each in passed))
        return min(parts, key=lambda each: sum(each.values()), default={})

    @property
    def growth(self) -> dict[str, float]:
        """Each part's seconds beyond the baseline's. Without one, all its seconds."""
        parts, before = self.figures.runs.breakdown_s or {}, self.baseline
        return {name: max(0.0, seconds - before.get(name, 0.0)) for name, seconds in parts.items()}

    def share_of_delay(self, problems: Iterable[RunProblem]) -> float:
        """Of the time by which runs were slower than in the fastest stage; without such a stage, of all their time."""
        stage = self.figures
        waited = sum(each.seconds_by_stage.get(self.index, 0.0) for each in problems) / max(stage.runs.accepted, 1)
        known = [run.end_to_end_s or max(stage.end - run.start, 0.0) for run in self.runs]
        passed = (each.runs.end_to_end_s for each in self.result.stages if each.verdict == "passed")
        fastest = min((times.mean for times in passed if times), default=0.0) if stage.verdict != "passed" else 0.0
        return min(1.0, waited / max(fmean(known or [0.0]) - fastest, LEAST_SECONDS)) * (waited >= LEAST_SECONDS)

    def _problems(self, *effects: str) -> list[RunProblem]:
        return [each for each in self.result.run_problems if each.effect in effects]


def wrong_stages(result: Result) -> list[Stage]:
    """The lightest first: what fails at a lower load is nearer the root."""
    stages = [Stage(result, index) for index in range(len(result.stages))]
    wrong = [
        each
        for each in stages
        if each.figures.verdict != "passed"
        or each.figures.runs.failed
        or each.figures.runs.unfinished
        or each.slow_pods
    ]
    if not wrong and result.verdict != "passed" and result.complete:
        wrong = stages[-1:]
    return sorted(wrong, key=lambda each: (each.figures.probe, each.figures.verdict == "passed", each.figures.scale))


def repeats_of(stage: Stage) -> list[Stage]:
    """The other trials of a search that failed under the same load."""

    def load(each: StageResult) -> tuple[object, ...]:
        return each.trial, each.probe, each.burst, each.rising, each.scale, each.verdict

    if not stage.figures.trial or stage.figures.verdict != "failed":
        return []
    same = (index for index, each in enumerate(stage.result.stages) if load(each) == load(stage.figures))
    return [Stage(stage.result, index) for index in same if index != stage.index]
