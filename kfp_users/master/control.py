"""What a question may do with its test: the master's side of `questions.Control`."""

from math import inf

from kfp_users.master.drain import Drain
from kfp_users.master.setup import Setup
from kfp_users.master.stages import StageRunner
from kfp_users.master.state import RunningTest
from kfp_users.questions import Activity, Steering
from kfp_users.results.checks import MetricsLimit
from kfp_users.results.measurements import StageWindow
from kfp_users.results.model import Judgement, Result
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

    def show_so_far(self, answer: str) -> None:
        self._test.so_far = answer

    def result_so_far(self) -> Result:
        return self._test.builder.snapshot(quick=False)

    def now(self) -> float:
        return max(0.0, self._test.builder.now())

    def run_trial(self, trial: Trial, steering: Steering | None = None) -> bool:
        windows, lines = self._test.prepared.measurements.stages, self._test.prepared.scenario.load
        if windows and not trial.probe:
            self._setup.before_later_stage(None)
        self._setup.stock_up(trial.periods(len(windows), 0.0))
        start = self._stage_runner.next_start()
        periods = trial.periods(len(windows), start)
        window = StageWindow(
            scale=trial.burst_scale or max(trial.scales),
            start=start,
            measured_from=start,
            end=start,
            probe=trial.probe,
            trial=True,
            burst=bool(trial.burst_scale),
            idle_lines=frozenset(load.name for load, scale in zip(lines, trial.scales, strict=True) if not scale),
            stored=self._setup.stored,
        )
        windows.append(window)

        def steer(now: float) -> float | None:
            if steering is None:
                return 1.0
            factor = steering(self._activity(now))
            steering.describe(window)
            window.cut_short = not self.runs_left
            return None if window.cut_short else factor

        ended = self._stage_runner.run(periods, self._setup.fixtures, self._setup.stored, steer)
        window.cut_short |= not ended
        return ended

    def _activity(self, now: float) -> Activity:
        measurements, pending = self._test.prepared.measurements, self._drain.pending()
        calls, poller = measurements.calls.values(), self._test.tracker.poller
        return Activity(
            now=now,
            runs=pending.runs,
            calls=pending.calls,
            starting=max(0, min(pending.calls, poller.run_limit.taken - len(poller.active))),
            runs_ended=sum(runs.succeeded + runs.failed for runs in measurements.runs.values()),
            calls_ended=sum(each.ok + each.failed for each in calls),
            calls_failed=sum(each.failed for each in calls),
            latencies=[
                (key.name, each.latency)
                for key, each in measurements.calls.items()
                if key.stage == len(measurements.stages) - 1 and not key.warmup
            ],
        )

    def settle(self, longest: float = inf, runs_left: int = 0) -> bool:
        return self._drain.settle(longest, runs_left)

    def pause(self, seconds: float) -> bool:
        return not self._test.clock.wait(self._test.stop.requested, seconds)

    def limit_runs(self, most: int) -> None:
        self._test.tracker.poller.run_limit.left = most

    @property
    def runs_left(self) -> float:
        return self._test.tracker.poller.run_limit.left

    def fail(self, reason: str) -> None:
        self._test.builder.incidents.failed.append(reason)

    def invalidate(self, reason: str) -> None:
        self._test.builder.incidents.invalid.append(reason)

    def judge(self, judgement: Judgement) -> None:
        self._test.builder.incidents.judgements.append(judgement)

    def say(self, line: str) -> None:
        self._test.say(line)

    def read_metrics_back(self) -> MetricsLimit:
        self._test.tracker.metrics.read_back()
        return self._test.tracker.metrics.limit

    def narrow_metrics_limit(self) -> None:
        self._setup.narrow_metrics_limit()
