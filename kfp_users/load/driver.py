"""Keeps the workers' timetable current while stages are on."""

from collections.abc import Callable, Sequence
from math import ceil, inf
from time import monotonic

from gevent.event import Event

from kfp_users.lifecycle.spaces import Space
from kfp_users.load.books import Books
from kfp_users.load.fleet import Fleet
from kfp_users.load.messages import Go
from kfp_users.results.ledger import Ledger, StageWindow
from kfp_users.results.model import Stored
from kfp_users.scenario.model import Scenario
from kfp_users.schedule.periods import Period
from kfp_users.schedule.timetable import Timetable

_TICK = 0.1
# A change takes effect this far ahead, so that every worker has it in time.
_LEAD = 0.2


class Driver:
    def __init__(
        self, scenario: Scenario, fleet: Fleet, books: Books, ledger: Ledger, users: Callable[[], int], stop: Event
    ) -> None:
        self._timetable = Timetable(scenario.load)
        self._fleet = fleet
        self._books = books
        self._ledger = ledger
        self._users = users
        self._stop = stop
        self._lead = _LEAD if fleet.distributed else 0.0

    def next_start(self) -> float:
        """When stages can begin: at 0 the first time, later on a whole second, as the timeline's steps do."""
        if self._books.zero == inf:
            self._books.start_clock(monotonic() + self._lead + 0.01)
            return 0.0
        return ceil(self._books.now() + self._lead + 0.01)

    def drive(self, periods: Sequence[Period], spaces: list[Space], stored: Stored, *, probe: bool = False) -> bool:
        """Returns when the periods are over, with True, or when the test is stopped."""
        start, end = periods[0].start, periods[-1].end
        planned_for, news = None, list(spaces) or None
        while True:
            now, conditions = self._books.now(), (self._users(), self._fleet.working)
            self._mark_stages(periods, now, stored, probe)
            if now >= end or self._stop.is_set():
                return now >= end
            if conditions != planned_for:
                at = start if planned_for is None else max(start, now + self._lead)
                if planned_for and conditions[1] != planned_for[1]:
                    news = spaces
                self._fleet.go(Go(self._books.zero, self._timetable.plan(at, periods, *conditions), news))
                planned_for, news = conditions, None
            self._stop.wait(min(_TICK, end - now))

    def _mark_stages(self, periods: Sequence[Period], now: float, stored: Stored, probe: bool) -> None:
        windows = self._ledger.stages
        for period in periods:
            if period.start > now and period is not periods[0]:
                break
            if period.stage == len(windows):
                windows.append(
                    StageWindow(
                        scale=max(period.scales),
                        start=period.start,
                        measured_from=period.start,
                        end=period.start,
                        probe=probe,
                        stored=stored,
                    )
                )
            window = windows[period.stage]
            window.end = max(window.end, min(now, period.end))
            if period.warmup:
                window.measured_from = period.end
