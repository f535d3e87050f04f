"""Runs a search's trials one at a time, within its time and its runs."""

from collections.abc import Callable, Sequence
from math import ceil, floor

from kfp_users import text
from kfp_users.questions import Control
from kfp_users.questions.capacity import evidence
from kfp_users.questions.capacity.demand import Demand
from kfp_users.questions.capacity.single_calls import Alone, began_well, read_single_calls
from kfp_users.questions.capacity.trials import Outcome, Step, range_of
from kfp_users.questions.capacity.wording import load_of, trial_line
from kfp_users.results.model import Result
from kfp_users.schedule.periods import Trial

# How often a line is called alone before it counts as broken.
_ATTEMPTS = 3
# How long a server may take to be well again, at least and in run lengths.
_RECOVERY, _RECOVERY_RUNS = 300.0, 5
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 30.0
# In run lengths: the least that a rising trial needs, its queue after it, and the steady trial after that.
_RISING, _QUEUE, _STEADY = 3.5, 1.5, 2.75
_SHORTEST_RISING = 10.0
_FEWEST_ENDS = 12
# The standard error of a throughput that makes a narrow range.
_WANTED_ERROR = 0.018
_MOST_SLOWDOWN = 1.25


class CutShort(Exception):
    """The test was stopped or aborted, or lost its way to KFP. What the trial under way showed doesn't count."""

    def __init__(self, advice: str, *, stopped: bool) -> None:
        super().__init__(advice)
        self.stopped = stopped


class TrialRunner:
    """A trial that can't be run gives the reason in place of its outcome."""

    def __init__(self, test: Control, demand: Demand, so_far: Callable[[], str]) -> None:
        self._test, self._demand, self._so_far = test, demand, so_far
        self._scenario = demand.scenario
        # Set when the server did not get well again.
        self.unwell = ""
        # Runs a second that the server is known to end.
        self.run_rate = 0.0
        self._counted = 0

    def time_single_calls(self, deadline: float) -> dict[str, tuple[int, str]]:
        """Fills in the demand's times. Returns the lines that fail even alone, which leave it."""
        test, demand, kept = self._test, self._demand, []
        for attempt in range(1, _ATTEMPTS + 1):
            test.show("timing single calls")
            began, result = test.now(), self._run(demand.single_calls(), deadline - test.now())
            alone = read_single_calls(result, demand)
            again = attempt < _ATTEMPTS and 3 * test.now() - 2 * began < deadline and not result.runs.unfinished
            if alone.stalled_s and again:
                test.say(f"KFP took {text.duration(alone.stalled_s)} to begin the first run, so another is timed.")
                continue
            kept += self._keep(alone)
            if not (demand.lines and again):
                break
        broken = {load.name: (len(result.stages) - 1, alone.problems[load.name]) for load in demand.lines}
        demand.lines = [load for load in self._scenario.load if load.name in kept]
        for name, (_, why) in broken.items():
            test.say(f"{name} fails even alone ({why}){', so the search goes on without it' if kept else ''}.")
        if demand.longest_run:
            test.say(f"One run alone takes {text.duration(demand.longest_run)}.")
        return broken

    def _keep(self, alone: Alone) -> list[str]:
        """Takes the times of the lines that worked, and leaves the others in the demand for another attempt."""
        demand = self._demand
        working = [load for load in demand.lines if load.name not in alone.problems]
        for load in working:
            demand.call_seconds |= {name: each for name, each in alone.call_seconds.items() if name == load.name}
            demand.runs_per_call[load.name] = alone.runs_per_call[load.name]
        failing = {name for load in demand.lines if load not in working for name in load.pipeline}
        failing -= {name for load in working for name in load.pipeline}
        demand.run_seconds |= {name: each for name, each in alone.run_seconds.items() if name not in failing}
        demand.lines = [load for load in demand.lines if load not in working]
        return [load.name for load in working]

    def wait_until_well(self, deadline: float) -> Outcome | str:
        """Single calls, until they take as long as they did at first."""
        test, demand, pause = self._test, self._demand, _FIRST_PAUSE
        self._show("checking that KFP is well")
        self._settle(deadline - test.now(), floor(demand.runs and self.run_rate * demand.mean_run / 2))
        began, patience = test.now(), max(_RECOVERY, _RECOVERY_RUNS * demand.longest_run)
        while test.runs_left >= sum(demand.runs_per_call.values()):
            self._show("checking that KFP is well")
            result = self._run(demand.single_calls(), 0.0)
            if not (problems := read_single_calls(result, demand).problems):
                return Outcome("check", len(result.stages) - 1, 0.0, passed=True)
            name, why = next(iter(problems.items()))
            # Even when time is up, one stray failure must not be the last word.
            if pause > _FIRST_PAUSE and test.now() + pause > min(deadline, began + patience):
                waited = text.duration(round(test.now() - began))
                self.unwell = f"KFP had not recovered {waited} after a trial. With {name} alone, {why}."
                return "KFP did not recover in time. See that it is well, and give the search more time with -t."
            self._show("waiting for KFP to recover", f"{name}: {why}")
            if not test.pause(pause):
                raise _stopped()
            pause = min(2 * pause, _LONGEST_PAUSE)
        return self._no_runs()

    def try_rate(self, step: Step, outcomes: Sequence[Outcome], top: float, deadline: float) -> Outcome | str:
        if step.kind == "steady":
            return self._steady(step.scale, deadline)
        found, demand = range_of(outcomes), self._demand
        # The first leaves time for arrivals to confirm what it finds, and the others for the check after them.
        after = (_QUEUE + 1 if found.lower else _STEADY + 1) * demand.mean_run
        left = deadline - self._test.now() - after
        seconds = left if found.lower else min(left, max(left / 2, 2 * _RISING * demand.mean_run))
        needed = max(_RISING * demand.mean_run, _SHORTEST_RISING)
        too_few = self._test.runs_left < 4 * max(_FEWEST_ENDS, demand.all_runs * step.scale * demand.mean_run)
        if seconds >= needed and not too_few:
            return self._rising(step.scale, top, seconds, found.error)
        if found.throughput:
            return self._no_runs() if too_few else self._no_time(needed + after)
        return self._steady(min(top, 2 * found.passed.scale) if found.passed else step.scale * 0.94, deadline)

    def try_bursts(self, step: Step, outcomes: Sequence[Outcome], top: float, deadline: float) -> Outcome | str:
        demand, trial = self._demand, self._demand.bursts(step.scale)
        runs = ceil(demand.burst_runs * step.scale)
        if runs > self._test.runs_left:
            return self._no_runs()
        # The rate that passed may be far below what KFP can end, so this only tells which bursts are hopeless.
        needed = trial.seconds + demand.longest_run + (runs / self.run_rate / 4 if self.run_rate else 0.0)
        if self._test.now() + needed > deadline:
            return self._no_time(needed)
        self._show("trial", f"{text.plural(sum(each.calls for each in trial.bursts), 'call')} in bursts")
        return self._outcome(self._run(trial, self._scenario.drain))

    def report(self, outcome: Outcome) -> None:
        if outcome.kind != "check":
            so_far = self._so_far()
            line = trial_line(self._test.result_so_far(), outcome.stage)
            self._test.say(f"{line} So far: {so_far}." if so_far else line)

    def _steady(self, scale: float, deadline: float) -> Outcome | str:
        test, demand = self._test, self._demand
        self._settle(deadline - test.now(), floor(demand.runs * scale * demand.mean_run))
        result = test.result_so_far()
        fewest = evidence.calls_to_rule_out_failures(result)
        left, warm = deadline - test.now(), bool(result.runs.unfinished)
        trial, steering = demand.steady(scale, left, warm=warm, fewest_calls=fewest)
        # One call may start several.
        runs_left = test.runs_left - max(demand.runs_per_call.values(), default=0)
        if demand.all_runs * scale * (trial.warmup + trial.seconds) > runs_left > 0:
            trial, steering = demand.steady(scale, runs_left / demand.all_runs / scale, warm=warm, fewest_calls=fewest)
            fitting = 0.99 * runs_left / demand.all_runs / (trial.warmup + trial.seconds)
            if fitting < scale and not any(stage.verdict == "passed" and not stage.probe for stage in result.stages):
                # A lower rate is better than none.
                scale = fitting
                trial, steering = demand.steady(scale, 0.0, warm=warm, fewest_calls=fewest)
        length = trial.warmup + trial.seconds
        if test.now() + length + demand.longest_run > deadline:
            return self._no_time(length + demand.longest_run)
        if demand.all_runs * scale * length > runs_left:
            return self._no_runs()
        self._show("trial", f"{load_of(self._scenario, demand.rates(scale))} for {text.duration(length)}")
        if not test.run_trial(trial, steering):
            raise _stopped()
        # The runs of a trial that has failed already need not all end before the next begins.
        self._settle(deadline - test.now(), floor(demand.runs * scale * demand.mean_run) if steering.failed else 0)
        result = self._result()
        stage = result.stages[-1]
        if stage.verdict == "passed":
            for name, calls in stage.operations.items():
                demand.call_seconds.setdefault(name, calls.measured.latency.percentile(50) or 0.0)
            if stage.runs.end_to_end_s and demand.runs:
                longer = demand.slowdown * stage.runs.end_to_end_s.mean / demand.mean_run
                demand.slowdown = min(max(demand.slowdown, longer), _MOST_SLOWDOWN)
        return self._outcome(result)

    def _rising(self, scale: float, top: float, seconds: float, error: float) -> Outcome | str:
        """`error` is that of the throughput that is known already, if any."""
        demand = self._demand
        wanted = ceil(self._counted * ((error / _WANTED_ERROR) ** 2 - 1)) if error else 0
        fewest = max(_FEWEST_ENDS, min(wanted, 3 * self._counted, floor(demand.runs * scale * seconds / 3)))
        fewest *= self._scenario.search.confirm
        trial, steering = demand.rising(scale, top, seconds, known=bool(error), fewest_ends=fewest)
        self._show("trial", "as many runs as KFP takes")
        if not self._test.run_trial(trial, steering):
            raise _stopped()
        self._counted += steering.counted
        self.run_rate = steering.throughput or 0.0
        # Its queue is left to the next trial, which begins as soon as no more runs are active than it needs.
        self._settle(0.0, ceil(self.run_rate * demand.mean_run))
        result = self._result()
        if result.stages[-1].cut_short:
            return self._no_runs()
        return evidence.rising_outcome(result, steering, demand.runs, demand.mean_run)

    def _outcome(self, result: Result) -> Outcome | str:
        if result.stages[-1].cut_short:
            return self._no_runs()
        return evidence.steady_outcome(result, self._demand.runs)._replace(began_well=began_well(result, self._demand))

    def _run(self, trial: Trial, time_left: float) -> Result:
        if not self._test.run_trial(trial):
            raise _stopped()
        self._settle(time_left, 0)
        return self._result()

    def _settle(self, time_left: float, runs_left: int) -> None:
        """The end of the time budget must not make runs look stuck."""
        least = max(4 * self._demand.mean_run, self._scenario.limits.timeout if self._demand.call_seconds else 0.0)
        if not self._test.settle(max(time_left, least), runs_left):
            raise _stopped()

    def _result(self) -> Result:
        result = self._test.result_so_far()
        if result.stages[-1].cut_off:
            raise CutShort("The search was cut short. Restore the access, and run it again.", stopped=False)
        return result

    def _show(self, phase: str, detail: str = "") -> None:
        self._test.show_so_far(self._so_far())
        self._test.show(phase, detail)

    def _no_time(self, needed: float) -> str:
        return (
            f"The time budget ran out: the next trial needs {text.duration(round(needed))}. "
            f"Raise `duration` or -t (now {text.duration(self._scenario.duration)})."
        )

    def _no_runs(self) -> str:
        return f"The next trial would pass search.max_runs (now {self._scenario.search.max_runs:,}). Raise it."


def _stopped() -> CutShort:
    return CutShort("The search was cut short. Run it again, and let it end.", stopped=True)
