"""Counts runs without reading them.

A stored run is tens of kilobytes, so a month of them can't be read. But every list comes with the number of its
matches, which the database takes from an index. So a page of one row counts the runs of any period.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable

from msgspec import Struct

from kfp_users.api.objects import Page, unix_time
from kfp_users.record.lists import Scope
from kfp_users.record.period import Period

# So few runs are read at once, which answers every later question about their period.
_FEW = 16
# Asked to count a period with more than about an eighth of its runs, MySQL 8.4 takes the index on their states instead,
# and reads every run of the scope. So a long period is counted in parts, which aim at half as many.
_PARTS, _SMALLEST_PART = 16, 1000
_FIRST_SPAN, _MOST_GROWTH = 3600, 4


class Created(Struct):
    created_at: str = ""


class RunCounter:
    """One scope's runs. It remembers every answer, so that no stretch of time is counted twice."""

    def __init__(
        self, scope: Scope, now: int, first_page: Callable[[Scope, Period | None, int], Page[Created]]
    ) -> None:
        self.scope = scope
        self._first_page = first_page
        # It may include a few runs from after `now`, which then count as older than all others.
        self.total = first_page(scope, None, 1).total_size
        self._part = max(_SMALLEST_PART, self.total // _PARTS)
        self._span = _FIRST_SPAN
        # Moments, each with the number of runs before it.
        self._known = [(0, 0), (now, self.total)]

    def before(self, moment: int) -> int:
        moment = min(max(moment, 0), self._known[-1][0])
        place = bisect_left(self._known, (moment, 0))
        (start, least), (end, most) = self._known[max(place - 1, 0)], self._known[place]
        if end == moment or least == most:
            return most
        if most - least <= _FEW and (times := self._times(Period(start, end), most - least)):
            edges = sorted({edge for time in times for edge in (time, time + 1)} - {start, end})
            self._known[place:place] = [(edge, least + bisect_left(times, edge)) for edge in edges]
            return least + bisect_left(times, moment)
        # A quiet weekend must not make the next part long.
        longest = max(_FIRST_SPAN, (end - moment) * self._part // (most - least))
        while end > moment and most > least:
            span = min(self._span, longest)
            part = Period(max(moment, end - span) if most - least > 1.5 * self._part else moment, end)
            count = self._first_page(self.scope, part, 1).total_size
            if part.seconds == span:
                self._span = max(1, int(span * min(_MOST_GROWTH, self._part / max(count, 1))))
            # Runs may be added or deleted meanwhile.
            end, most = part.start, max(least, most - count)
            self._known.insert(place, (end, most))
        return most

    def within(self, period: Period) -> int:
        until_start = self.before(period.start)
        return self.before(period.end) - until_start

    def _times(self, period: Period, expected: int) -> list[int]:
        """Empty unless the server still has the runs that it counted."""
        times = [int(unix_time(run.created_at) or 0) for run in self._first_page(self.scope, period, expected).items]
        return sorted(times) if len(times) == expected and all(map(period.holds, times)) else []


def site_total(counters: Iterable[RunCounter], count: Callable[[RunCounter], int]) -> int:
    """Without kfp-load's own runs."""
    return sum(-count(counter) if counter.scope.own else count(counter) for counter in counters)
