"""Adds up runs' breakdowns into the table by step, and keeps the waterfalls worth showing. No I/O."""

from collections import Counter, defaultdict
from math import log

from msgspec import structs

from kfp_users import text
from kfp_users.observe.runs.breakdown import Breakdown
from kfp_users.results.model import RunRecord
from kfp_users.results.run_evidence import PARTS, Interval, StepTimes, Waterfall

MOST_STEPS = 200
MOST_INTERVALS = 200
# One run is kept for each 5% of end-to-end time, so one is always that close to the median.
_WIDTH = log(1.05)


class Timings:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._sums: defaultdict[tuple[str, str], defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._examples: dict[int, Waterfall] = {}

    def add(self, record: RunRecord, end_to_end: float, breakdown: Breakdown) -> None:
        for step, parts in breakdown.steps:
            key = record.pipeline, step
            if key in self._counts or len(self._counts) < MOST_STEPS:
                self._counts[key] += 1
                for part, seconds in parts.items():
                    self._sums[key][part] += seconds
        bucket = int(log(1 + end_to_end) / _WIDTH)
        if bucket not in self._examples or end_to_end > self._examples[bucket].end_to_end_s:
            self._examples[bucket] = Waterfall(
                kind="typical",
                run_id=record.run_id,
                pipeline=record.pipeline,
                end_to_end_s=end_to_end,
                intervals=_bounded(breakdown.intervals),
            )

    def steps(self) -> list[StepTimes]:
        return [
            StepTimes(
                pipeline=pipeline,
                step=text.one_line(step, 100),
                count=self._counts[pipeline, step],
                breakdown_s={
                    part: round(sums[part] / self._counts[pipeline, step], 3) for part in PARTS if part in sums
                },
            )
            for (pipeline, step), sums in sorted(self._sums.items(), key=lambda item: item[0][0])
        ]

    def waterfalls(self, median: float) -> list[Waterfall]:
        """The slowest is left out when it is also the typical one."""
        if not self._examples:
            return []
        typical = min(self._examples.values(), key=lambda each: abs(each.end_to_end_s - median))
        slowest = self._examples[max(self._examples)]
        return [typical] if slowest is typical else [typical, structs.replace(slowest, kind="slowest")]


def _bounded(intervals: list[Interval]) -> list[Interval]:
    """The critical path, or its longest intervals, and as many of the earliest other pods as there is room for."""
    critical = sorted((each for each in intervals if each.critical), key=lambda each: each.start - each.end)
    kept = [*critical, *(each for each in intervals if not each.critical)][:MOST_INTERVALS]
    return [
        Interval(text.one_line(each.step, 100), each.part, round(each.start, 3), round(each.end, 3), each.critical)
        for each in sorted(kept, key=lambda each: each.start)
    ]
