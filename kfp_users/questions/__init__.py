"""The questions that a scenario's `find` asks. Each module here is one, and sets `QUESTION` to its class."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import NamedTuple, Protocol

from kfp_users.pipelines.package import Package
from kfp_users.plot import Chart
from kfp_users.results.checks import MetricsLimit
from kfp_users.results.histogram import Histogram
from kfp_users.results.measurements import StageWindow
from kfp_users.results.model import Finding, Judgement, Result, RunRecord, Span
from kfp_users.results.pods import PodRecord
from kfp_users.results.slots import explain_slots
from kfp_users.scenario.model import Scenario, Stage
from kfp_users.scenario.questions import QUESTIONS
from kfp_users.schedule.periods import Trial


class Activity(NamedTuple):
    """The load at one moment. The counts of what has ended are totals since the test began."""

    now: float
    # Unfinished.
    runs: int
    calls: int
    runs_ended: int
    calls_ended: int
    calls_failed: int
    # Of the trial under way, after its warm-up, each with its line's name.
    latencies: Sequence[tuple[str, Histogram]] = ()
    # The runs whose create call has not been answered yet.
    starting: int = 0


class Steering(Protocol):
    """Adjusts a trial while it runs."""

    def __call__(self, activity: Activity) -> float | None:
        """The factor on the trial's rates from now on, or None to end it."""

    def describe(self, window: StageWindow) -> None:
        """Records what it did."""


class Control(Protocol):
    """What a question may do with its test between two stages."""

    @property
    def users(self) -> int: ...

    def show(self, phase: str, detail: str = "") -> None:
        """Tells the user what the test is doing."""

    def show_so_far(self, answer: str) -> None:
        """Stays beside every later phase of the load."""

    def say(self, line: str) -> None:
        """Prints a line that stays."""

    def fail(self, reason: str) -> None:
        """Fails the test for something that no expectation covers."""

    def invalidate(self, reason: str) -> None:
        """The test can't tell what it was asked."""

    def judge(self, judgement: Judgement) -> None:
        """Adds an expectation of the test as a whole."""

    def limit_runs(self, most: int) -> None:
        """From now on, no more than this many runs are started, by any operation."""

    @property
    def runs_left(self) -> float: ...

    def now(self) -> float:
        """Seconds since the load began, pauses included."""

    def result_so_far(self) -> Result: ...

    def run_trial(self, trial: Trial, steering: Steering | None = None) -> bool:
        """False if the test was stopped before the trial's end."""

    def settle(self, longest: float = ..., runs_left: int = 0) -> bool:
        """Waits for the calls in progress, and for all but `runs_left` runs. False if the test was stopped."""

    def pause(self, seconds: float) -> bool:
        """False if the test was stopped."""

    def read_metrics_back(self) -> MetricsLimit: ...
    def narrow_metrics_limit(self) -> None: ...


class RunDetail(NamedTuple):
    record: RunRecord
    # From KFP's API, and from the pod watch. None when that source doesn't tell.
    tasks: list[Span] | None
    pods: list[PodRecord] | None


class Details(NamedTuple):
    """What a test measured, beyond what its result holds."""

    # Empty unless the question needs tasks, or pods are observed.
    runs: Sequence[RunDetail]
    packages: Mapping[str, Package]
    metrics_limit: MetricsLimit


class Question:
    """As it stands, a test that asks nothing. A question overrides what it needs."""

    # Whether each stage's calls and runs are awaited, and `after_stage` called, before the next begins.
    judges_each_stage = False
    # Whether `run` decides on every stage, in place of the scenario.
    chooses_stages = False
    # Whether a stage fails when its backlog grows.
    needs_level_backlog = False
    # Whether each run's task times are fetched when it ends.
    needs_tasks = False
    # Whether the load begins only once the preloaded runs have ended.
    waits_for_preloaded_runs = True

    def __init__(self, scenario: Scenario) -> None:
        """A question may fill in what the scenario leaves open. The test then uses its `scenario`."""
        self.scenario = scenario

    def largest_stages(self, stages: list[Stage]) -> list[Stage]:
        """For `plan`: stages that send as much as it may at most, given the scenario's own."""
        return stages

    def describe(self) -> list[str]:
        """For `plan`: how it changes what the scenario says."""
        stops_early = self.judges_each_stage and self.scenario.stages
        return ["The test stops once `find` has its answer, so it may send less than this."] if stops_early else []

    def run(self, test: Control) -> str:
        """If it `chooses_stages`: runs them as trials, and returns the result's `ended_by`."""
        return "answer found"

    def extra_runs(self) -> dict[str, int]:
        """The most runs that it adds to the scenario's, by pipeline, for `plan`."""
        return {}

    def after_stage(self, test: Control) -> bool:
        """True once the question is answered, so that the remaining stages are left out."""
        return False

    def answer(self, result: Result, details: Details) -> Finding | None:
        return explain_slots(result)

    def charts(self, result: Result) -> list[Chart]:
        return []


def question_of(scenario: Scenario) -> Question:
    """A stored result may name a question that only a later version has."""
    if scenario.find is None or scenario.find not in QUESTIONS:
        return Question(scenario)
    question: Question = import_module(f"{__name__}.{scenario.find.replace('-', '_')}").QUESTION(scenario)
    return question
