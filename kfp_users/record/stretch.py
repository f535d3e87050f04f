"""The part of a window in which the site was at work, and its largest burst. No clock and no I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from kfp_users.record.burstiness import LONGEST_BURST, Dense, densest
from kfp_users.record.period import Period

_MOST_BURSTS = 30
# A window that its runs fill this far is kept whole.
_FILLED = 0.95


class Burst(NamedTuple):
    # Beyond those that the steady rate brings in that time.
    runs: int
    period: Period


def busy_stretch(created: Sequence[int], window: Period, run_seconds: float, now: int) -> Period:
    """Idle time would thin the rate. `created` is the time of every run of the window, in order."""
    steady = created
    for _ in range(_MOST_BURSTS):
        dense = densest(steady, window)
        if dense is None:
            # Bursts stay in the stretch, but say nothing of its gaps.
            return occupied(Dense(Period(created[0], created[-1] + 1), len(steady)), window, run_seconds, now)
        if dense.period.seconds > LONGEST_BURST:
            return occupied(dense, window, run_seconds, now)
        steady = [moment for moment in steady if not dense.period.holds(moment)]
    return window


def occupied(part: Dense, window: Period, run_seconds: float, now: int) -> Period:
    """From the first run to one mean gap after the last, since n runs have n - 1 gaps between them."""
    if part.runs < 2:
        return window
    first, last = part.period.start, part.period.end - 1
    gap = (last - first) / (part.runs - 1)
    # A stretch that ended before its first run did never had more runs active than it started.
    has_ended = now - last > 3 * gap
    seconds = round(max(last - first + max(gap, 1), LONGEST_BURST, run_seconds if has_ended else 0))
    return Period(first, first + seconds) if seconds < _FILLED * window.seconds else window


def largest_burst(created: Sequence[int], window: Period, stretch: Period) -> Burst | None:
    """Of the whole window, or else of the stretch, whose higher rate makes fewer things a burst."""
    for period in dict.fromkeys((window, stretch)):
        times = [moment for moment in created if period.holds(moment)]
        if (dense := densest(times, period)) and dense.period.seconds <= LONGEST_BURST:
            others = sum(stretch.holds(moment) and not dense.period.holds(moment) for moment in created)
            usual = others * dense.period.seconds / max(1, stretch.seconds - dense.period.seconds)
            # A rate needs a run.
            runs = dense.runs - round(usual) - (not others)
            return Burst(runs, dense.period) if runs > 0 else None
    return None
