"""A mergeable distribution whose percentiles are within 0.5% of the exact ones.

The timeline holds thousands of these with a few samples each, so the buckets are a sparse dict. Dense
histograms such as HDR cost tens of kilobytes apiece.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from math import ceil, exp, floor, log

from msgspec import Struct

# Bucket i holds the values from 1.01**i up to 1.01**(i + 1). Part of the result format.
_WIDTH = log(1.01)
# Values below a millionth, zero included, share one bucket.
_SMALLEST = 1e-6
_ZERO = floor(log(_SMALLEST) / _WIDTH) - 1


def bucket_value(index: int) -> float:
    """The value that stands for a bucket: its geometric middle."""
    return 0.0 if index <= _ZERO else exp((index + 0.5) * _WIDTH)


class Summary(Struct, kw_only=True):
    count: int
    mean: float
    min: float
    p50: float
    p90: float
    p95: float
    p99: float
    max: float


class Histogram(Struct, omit_defaults=True):
    buckets: dict[int, int] = {}
    count: int = 0
    sum: float = 0.0
    min: float | None = None
    max: float | None = None

    @classmethod
    def of(cls, values: Iterable[float]) -> "Histogram":
        histogram = cls()
        for value in values:
            histogram.add(value)
        return histogram

    def add(self, value: float) -> None:
        index = floor(log(value) / _WIDTH) if value >= _SMALLEST else _ZERO
        buckets = self.buckets
        buckets[index] = buckets.get(index, 0) + 1
        self.count += 1
        self.sum += value
        if self.min is None or value < self.min:
            self.min = value
        if self.max is None or value > self.max:
            self.max = value

    def merge(self, other: "Histogram") -> None:
        if other.min is None or other.max is None:
            return
        buckets = self.buckets
        if buckets:
            for index, count in other.buckets.items():
                buckets[index] = buckets.get(index, 0) + count
        else:
            buckets.update(other.buckets)
        self.count += other.count
        self.sum += other.sum
        self.min = other.min if self.min is None else min(self.min, other.min)
        self.max = other.max if self.max is None else max(self.max, other.max)

    @property
    def mean(self) -> float | None:
        return self.sum / self.count if self.count else None

    def percentile(self, percent: float) -> float | None:
        """The nearest-rank percentile, or None without samples."""
        return self._percentiles(percent)[0]

    def count_above(self, value: float) -> int:
        return sum(count for index, count in self.buckets.items() if bucket_value(index) > value)

    def summary(self, factor: float = 1.0) -> Summary | None:
        """The usual figures, multiplied by `factor`; None without samples."""
        if not self.count:
            return None
        figures = dict(zip(("p50", "p90", "p95", "p99"), self._percentiles(50, 90, 95, 99), strict=True))
        figures.update(mean=self.mean, min=self.min, max=self.max)
        scaled = {name: round(value * factor, 3) for name, value in figures.items() if value is not None}
        return Summary(count=self.count, **scaled)

    def _percentiles(self, *percents: float) -> list[float | None]:
        low, high = self.min, self.max
        if low is None or high is None:
            return [None] * len(percents)
        indexes = sorted(self.buckets)
        totals = list(accumulate(map(self.buckets.__getitem__, indexes)))

        def at(rank: int) -> float:
            if rank <= 1:
                return low
            place = bisect_left(totals, rank)
            if rank >= self.count or place == len(indexes):
                return high
            return min(max(bucket_value(indexes[place]), low), high)

        return [at(ceil(round(self.count * percent / 100, 9))) for percent in percents]
