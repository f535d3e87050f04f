"""What a scenario's load asks of the server at a scale of 1, and the trials that follow from that."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil, inf

from msgspec import structs

from kfp_users.provision.estimate import runs_per_second
from kfp_users.questions.capacity.steering import Bounded, Rising, SlowCalls
from kfp_users.results.judge import samples_needed
from kfp_users.scenario.model import Load, Scenario
from kfp_users.scenario.operations import ADDS_RUNS, Trait
from kfp_users.schedule.mix import first_numbers
from kfp_users.schedule.periods import Burst, Trial, spread

# A steady trial warms up for one run's length, and then measures for this many.
_RUN_LENGTHS = 2.5
_SHORTEST = 20.0
_FEWEST_CALLS = 6
# What those may shrink to at the end of the time budget.
_LEAST_RUN_LENGTHS, _LEAST_SECONDS, _LEAST_CALLS = 1.5, 3.0, 3
# No trial takes more than this share of the time budget merely to gather samples.
_SHARE_OF_BUDGET = 1 / 15
# A steady trial ends when this many times more runs are active than its rate should need, and these few.
_OVERLOAD, _SPARE_RUNS, _SPARE_CALLS = 2.2, 3, 5
# Polling sees a run's end up to this much later.
_POLLING = 1.0
# The first rising trial's depth, and that of the others. The same throughput at both shows that it is a ceiling.
_DEPTHS = 2.0, 1.6


@dataclass
class Demand:
    scenario: Scenario
    # The lines that are still in the search.
    lines: list[Load]
    # From single calls. By pipeline: how long a run takes. By line: how long a call takes, and the runs that it starts.
    run_seconds: dict[str, float] = field(default_factory=dict)
    call_seconds: dict[str, float] = field(default_factory=dict)
    runs_per_call: dict[str, int] = field(default_factory=dict)
    # How much longer runs took in a trial that passed than alone.
    slowdown: float = 1.0

    def rates(self, scale: float) -> dict[str, float]:
        return {load.name: load.rate.total(self.scenario.users) * scale for load in self.lines if load.rate}

    @property
    def runs(self) -> float:
        """A second, whose ends the search follows."""
        return sum(rate for _, rate in self._runs_by_pipeline())

    @property
    def all_runs(self) -> float:
        """A second, with those that operations start to act on."""
        return max(self.runs, runs_per_second(structs.replace(self.scenario, load=self.lines)))

    @property
    def longest_run(self) -> float:
        return max(self.run_seconds.values(), default=0.0) if self.runs else 0.0

    @property
    def mean_run(self) -> float:
        """How long a run is active when it doesn't queue."""
        seconds = sum(rate * self.run_seconds.get(name, self.longest_run) for name, rate in self._runs_by_pipeline())
        return self.slowdown * seconds / self.runs + _POLLING if self.runs else 0.0

    @property
    def top(self) -> float:
        """The highest scale that fits in limits.active_runs with room for a queue to show."""
        return self.scenario.limits.active_runs / (1.25 * self.runs * self.mean_run) if self.runs else inf

    def single_calls(self) -> Trial:
        """One call of each line, and of each pipeline that a line starts."""
        calls = [
            Burst(place, 0.0, 1, number)
            for place, load in enumerate(self.scenario.load)
            if load in self.lines
            for number in (first_numbers(load.pipeline) if load.has(ADDS_RUNS) else [0])
        ]
        return Trial(seconds=0.5, scales=self._scales(0.0), bursts=calls, probe=True)

    def steady(self, scale: float, time_left: float, *, warm: bool, fewest_calls: int) -> tuple[Trial, Bounded]:
        """`warm` says that runs are still active, as many as this rate needs. With little time left, it is shorter."""
        scenario, rates, runs = self.scenario, self.rates(scale), self.runs * scale
        subjects = rates | {"api": sum(rates.values()), "run": runs}
        for_samples = [
            samples_needed(each.metric) / rate for each in scenario.expect if (rate := subjects.get(each.subject))
        ]
        wanted = max([_SHORTEST, *for_samples, *(1 / rate for rate in rates.values())])
        seconds = max(
            min(wanted, (scenario.duration or inf) * _SHARE_OF_BUDGET),
            _RUN_LENGTHS * self.longest_run,
            max(_FEWEST_CALLS, fewest_calls) / (runs or max(rates.values())),
        )
        warmup = max(self.longest_run / (2 if warm else 1), scenario.warmup)
        least = max(
            _LEAST_RUN_LENGTHS * self.longest_run, max(_LEAST_CALLS, fewest_calls) / (runs or max(rates.values()))
        )
        seconds = min(seconds, max(least, _LEAST_SECONDS, time_left - warmup - self.longest_run - _POLLING))
        trial = Trial(seconds=round(seconds, 1), warmup=round(warmup, 1), scales=self._scales(scale))
        slow = self._slow_calls(scale, seconds)
        most_runs = _OVERLOAD * runs * self.mean_run + _SPARE_RUNS + max(self.runs_per_call.values(), default=0)
        most_runs = min(most_runs, self._most_active)
        return trial, Bounded(most_runs if runs else inf, _SPARE_CALLS + self._calls_in_flight() * scale, slow)

    def rising(
        self, scale: float, top: float, seconds: float, *, known: bool, fewest_ends: int
    ) -> tuple[Trial, Rising]:
        steering = Rising(
            scale=scale,
            rate=self.runs * scale,
            top_rate=self.runs * top,
            run_seconds=self.mean_run,
            depth=_DEPTHS[known],
            fewest_ends=fewest_ends,
            most_runs=self._most_active,
            spare_calls=_SPARE_CALLS,
            # Calls may slow down behind the queue of runs that this trial builds.
            calls_per_rate=2 * self._calls_in_flight() / self.runs,
            known=known,
            slow=self._slow_calls(scale, _RUN_LENGTHS * self.mean_run),
        )
        return Trial(seconds=seconds, scales=self._scales(scale)), steering

    def bursts(self, scale: float) -> Trial:
        """All of the scenario's bursts, each as long after the first as its spread."""
        calls, at = [], 0.0
        for place, load in enumerate(self.scenario.load):
            if load.count:
                calls += spread(place, at, ceil(round(load.count * scale, 6)), load.over)
                at += load.over
        return Trial(seconds=at + 0.5, scales=self._scales(0.0), bursts=calls, burst_scale=scale)

    @property
    def burst_runs(self) -> int:
        starting = (load for load in self.scenario.load if load.has(ADDS_RUNS | Trait.CUSTOM))
        return sum(load.count * load.options.get("slots", 1) for load in starting)

    @property
    def _most_active(self) -> float:
        """Just short of limits.active_runs, at which calls would be dropped."""
        return self.scenario.limits.active_runs * 0.95

    def _scales(self, scale: float) -> list[float]:
        return [scale if load in self.lines else 0.0 for load in self.scenario.load]

    def _slow_calls(self, scale: float, seconds: float) -> list[SlowCalls]:
        """How many calls may miss each percentile's limit in that time."""
        rates = self.rates(scale) | {"api": sum(self.rates(scale).values())}
        return [
            SlowCalls(each.subject, each.value, max(1.0, 1.1 * rates[each.subject] * seconds / (needed - 1)))
            for each in self.scenario.expect
            if each.subject in rates and each.comparison[0] == "<" and (needed := samples_needed(each.metric)) > 2
        ]

    def _calls_in_flight(self) -> float:
        """If every call took as long as the scenario tolerates, or three times as long as alone."""
        limits = [each for each in self.scenario.expect if each.unit == "seconds" and each.comparison[0] == "<"]

        def tolerated(name: str) -> float:
            stated = (each.value for each in limits if each.subject in (name, "api"))
            return max([1.0, 3 * self.call_seconds.get(name, 0.0), *stated])

        return sum(rate * tolerated(name) for name, rate in self.rates(1.0).items())

    def _runs_by_pipeline(self) -> Iterator[tuple[str, float]]:
        rates = self.rates(1.0)
        for load in self.lines:
            each = load.options.get("slots", 1) if load.has(ADDS_RUNS) else self.runs_per_call.get(load.name, 0)
            for name, weight in (load.pipeline or {"": 1.0}).items():
                yield name, rates[load.name] * each * weight / (sum(load.pipeline.values()) or 1.0)
