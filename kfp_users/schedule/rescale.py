"""Periods whose scale was changed while they ran."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec import structs

from kfp_users.schedule.periods import Period


def rescaled(periods: Sequence[Period], factors: Sequence[tuple[float, float]]) -> list[Period]:
    """Each of `factors`, in order of time, is (from when, factor on every rate). Bursts keep their size."""
    pieces = []
    for period in periods:
        edges = sorted({period.start, period.end, *(at for at, _ in factors if period.start < at < period.end)})
        for start, end in pairwise(edges):
            factor = next((factor for at, factor in reversed(factors) if at <= start), 1.0)
            scales = [scale * factor for scale in period.scales]
            bursts = [burst for burst in period.bursts if start <= burst.at < end]
            pieces.append(structs.replace(period, start=start, end=end, scales=scales, bursts=bursts))
    return pieces
