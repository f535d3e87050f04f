"""Capacity by a search: one run alone, then trials at rates that close in on the limit."""

from msgspec import structs

from kfp_users import text
from kfp_users.plot import Chart
from kfp_users.provision.estimate import runs_per_second
from kfp_users.questions import Control, Details, Question
from kfp_users.questions.capacity import trials
from kfp_users.questions.capacity.answer import explain_capacity, load_of, nominal_rates, trial_line
from kfp_users.questions.capacity.charts import capacity_charts
from kfp_users.questions.capacity.failing_line import first_to_fail, probe
from kfp_users.results.backlog import BACKLOG
from kfp_users.results.model import Finding, Result
from kfp_users.scenario.model import Load, Scenario, Stage
from kfp_users.scenario.operations import Trait
from kfp_users.schedule.periods import Trial

_USUAL_BUDGET = 18 * 60.0


class _Stopped(Exception):
    """The test was stopped or aborted."""


class CapacitySearch(Question):
    chooses_stages = True
    needs_level_backlog = True

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(structs.replace(scenario, duration=scenario.duration or _USUAL_BUDGET))
        self._budget = scenario.duration or _USUAL_BUDGET
        self._lines = [load.name for load in scenario.load if load.rate]
        # The lines that have been tried alone, and by which stage each of those that failed there is known.
        self._tried_alone: set[str] = set()
        self._set_aside: dict[str, int] = {}
        self._first_stage = 0
        # How long a run takes without a queue, by pipeline.
        self._lengths: dict[str, float] = {}
        # Why it ended before it had narrowed the capacity down.
        self._shortfall = ""

    @property
    def _run_seconds(self) -> float:
        return max(self._lengths.values(), default=0.0)

    def largest_stages(self, stages: list[Stage]) -> list[Stage]:
        return [Stage(duration=self._budget, scale=self._allowance() / self._budget)]

    def describe(self) -> list[str]:
        search = self.scenario.search
        return [
            f"A search: it starts at the rates below, and goes down, or up to {text.number(search.max_scale)} times "
            f"them, with {text.plural(search.max_runs, 'run')} at most.",
            "The counts below are the most that it may send. It ends sooner once it has found the limit.",
        ]

    def run(self, test: Control) -> str:
        try:
            self._one_run_alone(test)
            self._search(test)
        except _Stopped:
            return "stopped"
        return "time limit" if self._shortfall else "answer found"

    def answer(self, result: Result, details: Details) -> Finding:
        most = text.number(self.scenario.search.max_scale)
        higher = f"The capacity is higher than this test went. Raise search.max_scale (now {most}) or the rates."
        finding = explain_capacity(
            result, higher=higher, first_stage=self._first_stage, set_aside=self._set_aside, shortfall=self._shortfall
        )
        if bursts := self.scenario.bursts:
            finding.evidence.append(f"A search sends no bursts, so it left out {', '.join(bursts)}.")
        return finding

    def charts(self, result: Result) -> list[Chart]:
        return capacity_charts(result)

    def _one_run_alone(self, test: Control) -> None:
        loads = self.scenario.load
        starters = [place for place, load in enumerate(loads) if load.rate and load.has(Trait.STARTS_RUNS)]
        if not starters:
            return
        test.show("timing one run alone")
        result = self._try(test, Trial(seconds=0.5, scales=[0.0] * len(loads), single_calls=starters, probe=True))
        judged = result.stages[-1].verdict == "failed"
        for load in (loads[place] for place in starters):
            runs = [run for run in result.run_sample if run.operation == load.name]
            if not runs or runs[0].end is None or (judged and runs[0].outcome != "succeeded"):
                self._put_aside(test, load, len(result.stages) - 1)
            else:
                self._note_length(runs[0].pipeline, runs[0].end_to_end_s or 0.0)
        if self._run_seconds:
            test.say(f"One run alone takes {text.duration(self._run_seconds)}.")

    def _search(self, test: Control) -> None:
        outcomes: list[trials.Outcome] = []
        left = self._allowance()
        while self._lines and (scale := trials.next_scale(outcomes, self.scenario.search.max_scale)):
            trial = trials.trial_at(self.scenario, self._lines, scale, self._lengths)
            left -= scale * (trial.warmup + trial.seconds)
            if not self._fits(test, trial, left):
                if not outcomes:
                    test.fail(f"No rate could be tried. {self._shortfall}")
                return
            rates = {name: rate for name, rate in nominal_rates(self.scenario, scale).items() if name in self._lines}
            test.show("trial", f"{load_of(self.scenario, rates)} for {text.duration(trial.warmup + trial.seconds)}")
            result = self._try(test, trial)
            stage, index = result.stages[-1], len(result.stages) - 1
            test.say(trial_line(result, index))
            if stage.verdict == "passed":
                self._tried_alone.update(self._lines)
                self._allow_for_slower_pipelines(result)
            elif stage.saturation and not any(each.passed for each in outcomes):
                return
            elif self._fails_alone(test, result, left):
                outcomes, self._first_stage = [], len(result.stages)
                continue
            outcomes.append(trials.Outcome(scale, stage.verdict == "passed", self._throughput(result)))

    def _try(self, test: Control, trial: Trial) -> Result:
        if not (test.run_trial(trial) and test.settle(max(self._budget - test.now(), 0.0))):
            raise _Stopped
        return test.result_so_far()

    def _fits(self, test: Control, trial: Trial, allowance_left: float) -> bool:
        needed = trial.warmup + trial.seconds + self._run_seconds
        if test.now() + needed > self._budget:
            self._shortfall = (
                f"The time budget ran out: the next trial needs {text.duration(needed)}. "
                f"Raise `duration` or -t (now {text.duration(self._budget)})."
            )
        elif allowance_left < 0:
            self._shortfall = (
                f"The next trial would pass search.max_runs (now {self.scenario.search.max_runs:,}). Raise it."
            )
        return not self._shortfall

    def _fails_alone(self, test: Control, result: Result, allowance_left: float) -> bool:
        """Tries the line that failed first, unless it only queued or is known to work. If it fails, it is set aside."""
        index = len(result.stages) - 1
        missed = {each.subject for each in result.missed_in(index)}
        load = first_to_fail(result, index)
        if load is None or load.name in self._tried_alone or missed == {BACKLOG} or result.stages[-1].overloaded_at:
            return False
        self._tried_alone.add(load.name)
        scale, seconds = result.stages[-1].scale, min(10.0, self._budget / 12)
        if load.rate and load.has(Trait.STARTS_RUNS) and self._run_seconds:
            # One run at a time.
            scale = min(scale, 2 / self._run_seconds / load.rate.total(self.scenario.users))
            seconds = 3 * self._run_seconds
        trial = probe(self.scenario, load, self.scenario.users, scale=scale, seconds=seconds)
        if not self._fits(test, trial, allowance_left):
            return False
        test.show("trying one operation alone", load.name)
        if self._try(test, trial).stages[-1].verdict != "failed":
            return False
        self._put_aside(test, load, index)
        return True

    def _put_aside(self, test: Control, load: Load, stage: int) -> None:
        self._lines.remove(load.name)
        self._set_aside[load.name] = stage
        test.fail(f"{load.name} fails even alone, at a low rate.")
        test.say(f"{load.name} fails even alone{', so the search goes on without it' if self._lines else ''}.")

    def _allow_for_slower_pipelines(self, result: Result) -> None:
        """A mix may hold longer pipelines than the one that ran alone."""
        for pipeline, runs in result.runs_by_pipeline.items():
            if runs.end_to_end_s:
                self._note_length(pipeline, runs.end_to_end_s.min)

    def _note_length(self, pipeline: str, seconds: float) -> None:
        self._lengths[pipeline] = max(self._lengths.get(pipeline, 0.0), seconds)

    def _throughput(self, result: Result) -> float | None:
        """The scale that matches the rate at which the last trial's runs ended."""
        index, stage = len(result.stages) - 1, result.stages[-1]
        ends = sorted(run.end for run in result.run_sample if run.stage == index and run.end is not None)
        offered = runs_per_second(self.scenario)
        # Nothing is known to be offered when only custom operations start runs.
        if not (offered and ends and len(ends) == stage.runs.accepted and ends[-1] > ends[0]):
            return None
        return (len(ends) - 1) / (ends[-1] - ends[0]) / offered

    def _allowance(self) -> float:
        """The most that the trials may add up to, in seconds at a scale of 1."""
        search, rate = self.scenario.search, runs_per_second(self.scenario)
        most = search.max_scale * self._budget
        return min(most, search.max_runs / rate) if rate else most
