"""What a question may do with its test: the master's side of `questions.Control`."""

from math import inf

from kfp_users.master.drain import Drain
from kfp_users.master.setup import Setup
from kfp_users.master.stages import StageRunner
from kfp_users.master.state import RunningTest
from kfp_users.results.checks import MetricsLimit
from kfp_users.results.measurements import StageWindow
from kfp_users.results.model import Result
from kfp_users.schedule.periods import Trial


class QuestionControl:
    def __init__(self, test: RunningTest, setup: Setup, stage_runner: StageRunner, drain: Drain) -> None:
        self._test = test
        self._setup = setup
        self._stage_runner = stage_runner
        self._drain = drain

    @property
    def users(self) -> int:
        return self._test.users.count()

    def show(self, phase: str, detail: str = "") -> None:
        self._test.show(phase, detail)

    def result_so_far(self) -> Result:
        return self._test.builder.snapshot(quick=False)

    def now(self) -> float:
        return max(0.0, self._test.builder.now())

    def run_trial(self, trial: Trial) -> bool:
        windows, lines = self._test.prepared.measurements.stages, self._test.prepared.scenario.load
        if windows and not trial.probe:
            self._setup.before_later_stage(None)
        start = self._stage_runner.next_start()
        periods = trial.periods(len(windows), start)
        window = StageWindow(
            scale=max(trial.scales),
            start=start,
            measured_from=start,
            end=start,
            probe=trial.probe,
            trial=True,
            idle_lines=frozenset(load.name for load, scale in zip(lines, trial.scales, strict=True) if not scale),
            stored=self._setup.stored,
        )
        windows.append(window)

        def overloaded() -> bool:
            if (active := self._drain.pending().runs) > trial.most_active_runs:
                window.overloaded_at = active
            return window.overloaded_at is not None

        return self._stage_runner.run(periods, self._setup.fixtures, self._setup.stored, overloaded)

    def settle(self, longest: float = inf) -> bool:
        return self._drain.settle(longest)

    def fail(self, reason: str) -> None:
        self._test.builder.incidents.failed.append(reason)

    def say(self, line: str) -> None:
        self._test.say(line)

    def read_metrics_back(self) -> MetricsLimit:
        self._test.tracker.metrics.read_back()
        return self._test.tracker.metrics.limit

    def narrow_metrics_limit(self) -> None:
        self._setup.narrow_metrics_limit()
