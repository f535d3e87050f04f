"""The demand over time, as the master hands it to every worker.

Each line of `load` has a running total of demand, the integral of its rate. Its arrivals are fixed points on that
total, so changing a rate, the user count or the set of workers never adds, loses or reorders one.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct, structs

from kfp_users.scenario.model import Load
from kfp_users.schedule.periods import Burst, Period


class Segment(Struct, frozen=True, kw_only=True):
    """A stretch of time with constant rates and a constant set of workers."""

    start: float
    end: float
    stage: int
    warmup: bool
    # For each line of `load`: its rate, and its demand before `start`.
    rates: list[float]
    before: list[float]
    bursts: list[Burst]
    workers: list[str]

    def demand(self, line: int, at: float) -> float:
        rate = self.rates[line]
        return self.before[line] + (rate * (min(max(at, self.start), self.end) - self.start) if rate else 0.0)


def demand_at(segments: Sequence[Segment], line: int, at: float) -> float:
    begun = [segment for segment in segments if segment.start <= at] or segments[:1]
    return begun[-1].demand(line, at) if begun else 0.0


def cut(segments: Sequence[Segment], at: float) -> list[Segment]:
    """What lies before `at`."""
    return [
        structs.replace(segment, end=min(segment.end, at), bursts=[b for b in segment.bursts if b.at < at])
        for segment in segments
        if segment.start < at
    ]


class Timetable:
    def __init__(self, loads: Sequence[Load]) -> None:
        self._loads = loads
        self._segments: list[Segment] = []

    def plan(
        self, at: float, periods: Sequence[Period], users: int, workers: Sequence[str], idle: Collection[int] = ()
    ) -> list[Segment]:
        """Replaces everything from `at` on, and gives the new segments. `at` never goes back.

        The `idle` lines of `load` get no calls.
        """
        last = cut(self._segments, at)[-1:]
        before = [demand_at(self._segments, line, at) for line in range(len(self._loads))]
        planned = []
        for period in periods:
            if period.end <= at:
                continue
            rates = [
                load.rate.total(users) * scale if load.rate and line not in idle else 0.0
                for line, (load, scale) in enumerate(zip(self._loads, period.scales, strict=True))
            ]
            segment = Segment(
                start=max(period.start, at),
                end=period.end,
                stage=period.stage,
                warmup=period.warmup,
                rates=rates,
                before=before,
                bursts=[burst for burst in period.bursts if burst.at >= at and burst.line not in idle],
                workers=list(workers),
            )
            planned.append(segment)
            before = [segment.demand(line, segment.end) for line in range(len(rates))]
        self._segments = last + planned
        return planned
