"""Finds the busiest window of a period, from counts alone. No clock and no I/O."""

import heapq
from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

from kfp_users.record.period import Period

# The number of runs created before a moment.
Before = Callable[[int], int]

_FINEST_SHIFT = 64


class Window(NamedTuple):
    period: Period
    runs: int


def busier_windows(before: Before, period: Period, length: int) -> Iterator[Window]:
    """Each is busier than the last, so the search can be broken off. The last is the busiest.

    It is a branch-and-bound search over windows that start every half length. The densest stretch is divided first,
    and a stretch with no more runs than the best window is dropped. Each new best is then shifted to fit its runs.
    """
    length = min(length, period.seconds)
    step, latest = max(1, length // 2), period.end - length

    def covered(first: int, last: int) -> Window:
        """What the windows that start from `first` to `last` cover."""
        first, last = (min(max(start, period.start), latest) for start in (first, last))
        until_first = before(first)
        return Window(Period(first, last + length), before(last + length) - until_first)

    def entry(first: int, last: int) -> tuple[float, int, int, Window]:
        stretch = covered(period.start + first * step, period.start + last * step)
        return -stretch.runs / stretch.period.seconds, first, last, stretch

    def shifted(window: Window) -> Iterator[Window]:
        shift = step // 2
        while shift >= max(1, length // _FINEST_SHIFT):
            for start in (window.period.start - shift, window.period.start + shift):
                if (other := covered(start, start)).runs > window.runs:
                    yield (window := other)
                    break
            shift //= 2

    most = 0
    stretches = [entry(0, ceil((latest - period.start) / step))]
    while stretches:
        _, first, last, stretch = heapq.heappop(stretches)
        if stretch.runs <= most:
            continue
        if first == last:
            most = stretch.runs
            yield stretch
            for window in shifted(stretch):
                most = window.runs
                yield window
        else:
            middle = (first + last) // 2
            heapq.heappush(stretches, entry(first, middle))
            heapq.heappush(stretches, entry(middle + 1, last))


def time_of_run(before: Before, number: int, period: Period, precision: int = 1) -> int:
    """When the period's run with this number, from 1, was created. It may be up to `precision` - 1 too early."""
    (low, high), wanted = period, before(period.start) + number
    while high - low > precision:
        middle = (low + high) // 2
        low, high = (low, middle) if before(middle) >= wanted else (middle, high)
    return low
