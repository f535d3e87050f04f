"""One worker's share of the timetable. Every worker sees the same arrivals and takes every n-th."""

import heapq
import random
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count
from math import ceil, inf
from operator import attrgetter

from msgspec import Struct

from kfp_users.scenario.model import Scenario
from kfp_users.schedule.timetable import Segment, cut, demand_at

# Poisson points are drawn in blocks of this much demand, so that a late joiner needn't draw all the earlier ones.
_BLOCK = 64
# A search's trials are short, and must offer the rate that they claim. So each block of this many has just that many.
_SEARCH_BLOCK = 8
# Keeps the point at a whole multiple of the interval out of a stage that ends there, whatever the rounding.
_NUDGE = 1e-6
_END = attrgetter("end")


class Arrival(Struct, order=True, gc=False):
    due: float
    line: int
    # Its number in the line; the same on any worker.
    number: int
    # Where it lies in the line's demand; -inf for a burst's call.
    point: float
    segment: Segment


class Arrivals:
    def __init__(self, scenario: Scenario, worker: str) -> None:
        self._scenario = scenario
        self._worker = worker
        self._segments: list[Segment] = []
        self._taken_until = -inf
        self._last_points = [-inf] * len(scenario.load)
        self._last_bursts = [-inf] * len(scenario.load)
        self._coming: Iterator[Arrival] = iter(())
        self._next: Arrival | None = None

    @property
    def next_due(self) -> float:
        return self._next.due if self._next else inf

    def segment_at(self, at: float) -> Segment | None:
        segments = self._segments
        index = bisect_right(segments, at, key=_END)
        return segments[index] if index < len(segments) and segments[index].start <= at else None

    def update(self, segments: Sequence[Segment]) -> None:
        """Takes new segments in place of everything from their start on."""
        if not segments:
            return
        until, lines = self._taken_until, range(len(self._scenario.load))
        done = [max(demand_at(self._segments, line, until), self._last_points[line] + _NUDGE / 2) for line in lines]
        self._segments = [kept for kept in cut(self._segments, segments[0].start) if kept.end > until] + list(segments)
        ours = [segment for segment in self._segments if self._worker in segment.workers]
        self._coming = heapq.merge(*(self._line(ours, line, done[line], self._last_bursts[line]) for line in lines))
        self._next = next(self._coming, None)

    def take(self, now: float, most: int) -> list[Arrival]:
        """The arrivals that are due, oldest first: `most` of them, and any more due at the same moment."""
        due: list[Arrival] = []
        arrival = self._next
        while arrival is not None and arrival.due <= now:
            if len(due) >= most and arrival.due > due[-1].due:
                now = due[-1].due
                break
            due.append(arrival)
            if arrival.point == -inf:
                self._last_bursts[arrival.line] = arrival.due
            else:
                self._last_points[arrival.line] = arrival.point
            arrival = next(self._coming, None)
        self._next, self._taken_until = arrival, now
        return due

    def _line(self, segments: list[Segment], line: int, done: float, last_burst: float) -> Iterator[Arrival]:
        for segment in segments:
            share = len(segment.workers)
            # Shifted by the line, so that rare operations don't all start on the first worker.
            seat = (segment.workers.index(self._worker) - line) % share
            for burst in segment.bursts:
                if burst.line == line and burst.at > last_burst:
                    numbers = range(burst.first + (seat - burst.first) % share, burst.first + burst.calls, share)
                    yield from (Arrival(burst.at, line, number, -inf, segment) for number in numbers)
            if not (rate := segment.rates[line]):
                continue
            start, before, after = segment.start, segment.before[line], segment.demand(line, segment.end)
            for number, point in self._points(line, max(before, done), seat, share):
                if point >= after:
                    break
                yield Arrival(start + (point - before) / rate, line, number, point, segment)

    def _points(self, line: int, least: float, seat: int, share: int) -> Iterator[tuple[int, float]]:
        scenario = self._scenario
        load = scenario.load[line]
        if scenario.arrivals == "even":
            # Lines are staggered within their first interval or second, so that they don't all fire together.
            phase = line / len(scenario.load) * min(1.0, load.rate.per_second if load.rate else 0.0) + _NUDGE
            first = max(0, ceil(least - phase))
            for number in count(first + (seat - first) % share, share):
                yield number, number + phase
        if scenario.searches:
            for block in count(int(least // _SEARCH_BLOCK)):
                rng = random.Random(f"{scenario.seed}/{load.name}/{block}")
                points = sorted((block + rng.random()) * _SEARCH_BLOCK for _ in range(_SEARCH_BLOCK))
                numbered = enumerate(points, block * _SEARCH_BLOCK)
                yield from ((number, point) for number, point in numbered if point >= least and number % share == seat)
        for block in count(int(least // _BLOCK)):
            rng = random.Random(f"{scenario.seed}/{load.name}/{block}")
            point, number = block * _BLOCK + rng.expovariate(1), block * (_BLOCK * 4 + 1)
            while point < (block + 1) * _BLOCK:
                if point >= least and number % share == seat:
                    yield number, point
                point, number = point + rng.expovariate(1), number + 1
