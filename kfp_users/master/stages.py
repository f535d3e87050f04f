"""Runs stages: sends the workers their timetable, and a new one when the users, workers or rates change."""

from collections.abc import Callable, Sequence
from math import ceil, inf

from kfp_users.master.state import RunningTest
from kfp_users.messages import Go
from kfp_users.provision.fixtures import Fixture
from kfp_users.results.changes import change_times, factors_at
from kfp_users.results.measurements import StageWindow
from kfp_users.results.model import Stored
from kfp_users.schedule.periods import Period, ending_at, mean_scale, rescaled
from kfp_users.schedule.timetable import Timetable

_TICK = 0.1
# A change takes effect this far ahead, so that every worker has it in time.
_LEAD = 0.2
# A new scale or rate must be this far ahead, to apply from the very time that the result records.
CHANGE_LEAD = _TICK + 2 * _LEAD


class StageRunner:
    def __init__(self, test: RunningTest) -> None:
        self._timetable = Timetable(test.prepared.scenario.load)
        self._workers, self._users, self._builder = test.workers, test.users, test.builder
        self._measurements = test.prepared.measurements
        self._clock, self._stop = test.clock, test.stop.requested
        self._lead = _LEAD if test.workers.distributed else 0.0

    def next_start(self) -> float:
        """When the next stage can begin: 0 for the first, then a whole second, to match the timeline's steps."""
        if self._builder.zero == inf:
            self._builder.start_clock(self._clock.monotonic() + self._lead + 0.01)
            return 0.0
        return ceil(self._builder.now() + self._lead + 0.01)

    def run(
        self,
        periods: Sequence[Period],
        fixtures: list[Fixture],
        stored: Stored,
        steer: Callable[[float], float | None] = lambda now: 1.0,
    ) -> bool:
        """Returns True when the periods are over, or False as soon as the test is stopped.

        `steer` gives a factor on the rates from now on, or None to end early."""
        head, start, end = self._builder.head, periods[0].start, periods[-1].end
        planned_for, new_fixtures = None, list(fixtures) or None
        steered: float | None = 1.0
        while True:
            now, users, workers = self._builder.now(), self._users.count(), self._workers.working
            factors = [(at, factors_at(head, at)) for at in change_times(head)]
            idle = self._users.idle_lines()
            self._mark_stages(periods, now, stored)
            if now >= end or self._stop.is_set():
                return now >= end
            # A worker replaces its timetable from the new one's start, so that must have some length.
            may_change = planned_for is not None and start <= now and (last := now + self._lead + _TICK) < end
            if may_change and (steered := steer(now)) is None:
                periods, end = ending_at(periods, last), last
            if steered != 1:
                factors = [(start, [steered or 0.0] * len(head.scenario.load))]
            conditions = (users, workers, factors, idle, end)
            if conditions != planned_for:
                at = start if planned_for is None else max(start, now + self._lead)
                if planned_for and workers != planned_for[1]:
                    new_fixtures = fixtures
                segments = self._timetable.plan(at, rescaled(periods, factors), users, workers, idle)
                self._workers.go(Go(self._builder.zero, segments, new_fixtures))
                planned_for, new_fixtures = conditions, None
            self._clock.wait(self._stop, min(_TICK, end - now))

    def _mark_stages(self, periods: Sequence[Period], now: float, stored: Stored) -> None:
        windows = self._measurements.stages
        for period in periods:
            if period.start > now and period is not periods[0]:
                break
            if period.stage == len(windows):
                windows.append(
                    StageWindow(
                        scale=mean_scale(periods, period.stage),
                        start=period.start,
                        measured_from=period.start,
                        end=period.start,
                        stored=stored,
                    )
                )
            window = windows[period.stage]
            window.end = max(window.end, min(now, period.end))
            if period.warmup:
                window.measured_from = period.end
