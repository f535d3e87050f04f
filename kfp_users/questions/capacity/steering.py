"""What a trial does while it runs, so that the server never has much more than it can work on. No clock and no I/O."""

from collections.abc import Sequence
from math import ceil, inf
from statistics import fmean
from typing import NamedTuple

from kfp_users.questions import Activity
from kfp_users.results.measurements import StageWindow

# A trial ends when this many of its calls have failed, and this share.
_MANY_FAILED, _FAILED_SHARE = 5, 0.1
_SPARE_RUNS = 2
# The server had a queue when this many times more runs were active than it was working on.
_QUEUED = 1.25
# In multiples of a run's time alone: no sign of a queue yet, and enough of one. Then, of the depth that is wanted.
_NO_QUEUE, _DEEP_ENOUGH, _TOO_DEEP = 1.1, 1.5, 1.5
# Rates change in steps of at least this factor, since each change is a message to every worker.
_STEP = 1.1
# The number of active runs changes only by more than this factor, since ends are counted while it stands still.
_CHANGE = 1.2
_SHORTEST_MEASUREMENT, _SHORTEST_CALL_QUEUE = 6.0, 2.0


class SlowCalls(NamedTuple):
    """A percentile is missed, however the trial goes on, with more than `most` calls of `subject` over `seconds`."""

    subject: str
    seconds: float
    most: float

    def exceeded(self, activity: Activity) -> bool:
        own = (times for name, times in activity.latencies if self.subject in (name, "api"))
        return sum(times.count_above(self.seconds) for times in own) > self.most


class Bounded:
    """Arrivals at a fixed rate. The trial ends as soon as it has surely failed."""

    def __init__(self, most_runs: float, most_calls: float, slow: Sequence[SlowCalls] = ()) -> None:
        self._slow = slow
        self.most_runs, self.most_calls = most_runs, most_calls
        self.overloaded_at: int | None = None
        self.failed = False
        self._first: Activity | None = None

    def __call__(self, activity: Activity) -> float | None:
        if activity.runs > self.most_runs or activity.calls > self.most_calls:
            self.overloaded_at = activity.runs if activity.runs > self.most_runs else activity.calls
        self.failed = bool(self.overloaded_at or self._too_slow(activity) or self._many_failed(activity))
        return None if self.failed else 1.0

    def describe(self, window: StageWindow) -> None:
        window.overloaded_at = self.overloaded_at

    def _too_slow(self, activity: Activity) -> bool:
        return any(each.exceeded(activity) for each in self._slow)

    def _many_failed(self, activity: Activity) -> bool:
        first = self._first = self._first or activity
        failed, ended = activity.calls_failed - first.calls_failed, activity.calls_ended - first.calls_ended
        return failed >= max(_MANY_FAILED, _FAILED_SHARE * ended)


class Rising(Bounded):
    """Keeps `depth` times as many runs active as the server has shown that it works on, and counts their ends.

    While the server keeps up, that number and the rate grow. Then the whole load waits whenever that many are active.
    Rates are runs a second."""

    def __init__(
        self,
        *,
        scale: float,
        rate: float,
        top_rate: float,
        run_seconds: float,
        depth: float,
        fewest_ends: int,
        most_runs: float,
        spare_calls: float,
        calls_per_rate: float,
        known: bool,
        slow: Sequence[SlowCalls],
    ) -> None:
        """It begins at `rate`, which is `scale` times the scenario's. That is the server's throughput, if `known`."""
        super().__init__(most_runs, inf, slow)
        self._scale, self._first_rate, self._top_rate = scale, rate, top_rate
        self._length, self._depth, self._fewest_ends, self._known = run_seconds, depth, fewest_ends, known
        self._spare_calls, self._calls_per_rate = spare_calls, calls_per_rate
        self._first_cap = depth * rate * run_seconds + _SPARE_RUNS if known else max(rate * run_seconds, _SPARE_RUNS)
        self._cap, self._rate, self._highest_rate = min(self._first_cap, most_runs), rate, rate
        self._starts: list[float] = []
        self._ends: list[float] = []
        self._ended_before: int | None = None
        self._shortened = self._unqueued = False
        self._fastest = self._seen_depth = 0.0
        # How many runs had ended when the present number of active runs was first reached, and when that was.
        self._full: int | None = None
        self.full_at = inf
        # The last moment at which calls were not what held the load back.
        self._calls_free: Activity | None = None
        self._last: Activity | None = None
        self._at_top_since = inf
        self._held_back_s = 0.0
        self._holding = self._filled = False
        # The rate at which runs have ended lately; the same, once it was measured behind a queue; and of how many.
        self.estimate: float | None = None
        self.throughput: float | None = None
        self.counted = 0

    def __call__(self, activity: Activity) -> float | None:
        last, self._last = self._last or activity, activity
        before = self._ended_before = activity.runs_ended if self._ended_before is None else self._ended_before
        self._held_back_s += (activity.now - last.now) * self._holding
        self._starts += [activity.now] * (activity.runs + activity.runs_ended - before - len(self._starts))
        if ended := activity.runs_ended - last.runs_ended:
            self._ends += [activity.now] * ended
            strained = self._too_slow(activity)
            self._adjust(0 if strained else ended)
            if self._measure() and self.counted >= self._fewest_ends:
                return None
            if strained and self._unqueued:
                # Calls gave out before runs queued.
                return None
        wanted = min(self._top_rate, self._cap / self._length)
        if self._ends or self._known:
            self._rate = (
                wanted if wanted == self._top_rate or not 1 / _STEP < wanted / self._rate < _STEP else self._rate
            )
        self._highest_rate = max(self._highest_rate, self._rate)
        self.most_calls = self._spare_calls + self._calls_per_rate * self._rate
        # Slow creates would otherwise overshoot that number, and the waves of ends would be longer than it.
        active = activity.runs + activity.starting
        self._holding = active >= int(self._cap)
        self._filled |= self._holding
        # Runs beyond that number would end in the same wave, and make it look faster.
        if self._full is None and self._filled and active <= int(self._cap):
            self._full, self.full_at = len(self._ends), activity.now
        calls_queue = activity.calls >= self.most_calls
        if activity.calls < self.most_calls / 3 or activity.runs >= int(self._cap):
            self._calls_free = activity
        self._holding |= calls_queue
        at_top = self._rate >= self._top_rate and not self._holding
        self._at_top_since = min(self._at_top_since, activity.now) if at_top else inf
        reached_top = activity.now - self._at_top_since > max(2 * self._length, _SHORTEST_MEASUREMENT)
        if reached_top or self._many_failed(activity):
            return None
        if calls_queue and self._calls_are_the_limit(activity):
            return None
        return 0.0 if self._holding else self._rate / self._first_rate

    def describe(self, window: StageWindow) -> None:
        window.scale = round(self._scale * self._highest_rate / self._first_rate, 6)
        window.held_back_s, window.throughput = self._held_back_s, self.throughput and round(self.throughput, 6)
        window.overloaded_at, window.rising = self.overloaded_at, True

    def _calls_are_the_limit(self, activity: Activity) -> bool:
        """Slow calls may only be a sign that runs queue, which takes a run's length to show."""
        free = self._calls_free or activity
        if activity.now - free.now <= max(1.5 * self._length, _SHORTEST_CALL_QUEUE):
            return False
        if self._seen_depth >= _QUEUED and activity.runs < int(self._cap) and not self._shortened:
            self._cap, self._full, self._shortened = activity.runs, None, True
            return False
        accepted = activity.runs + activity.runs_ended - free.runs - free.runs_ended
        self.estimate = max(self._fastest, accepted / (activity.now - free.now))
        self.overloaded_at = activity.calls
        return True

    def _adjust(self, most_added: int) -> None:
        """Each end allows one more run, until calls suffer. A queue that is far too long is shortened, once."""
        ends, cap = self._ends, self._cap
        span = min(len(ends) - 1, ceil(cap))
        if span >= min(3, self._first_cap - 1) and (seconds := ends[-1] - ends[-1 - span]):
            self.estimate = span / seconds
            self._fastest = max(self._fastest, self.estimate * (span >= cap))
        recent = range(max(0, len(ends) - max(3, int(cap / 4))), len(ends))
        # How many times longer than alone runs take, if they end in the order in which they began.
        depth = self._seen_depth = fmean(ends[each] - self._starts[each] for each in recent) / self._length
        wanted = inf if depth < _NO_QUEUE else self._depth * (self.estimate or 0.0) * self._length + _SPARE_RUNS
        if depth > _TOO_DEEP * self._depth and not self._shortened:
            cap, self._shortened = min(cap, cap * self._depth / depth + _SPARE_RUNS), True
        elif self._known and len(ends) <= self._first_cap:
            # The first round of runs found an idle server.
            return
        elif depth < _DEEP_ENOUGH and wanted > _CHANGE * cap:
            cap = min(wanted, cap + most_added, self.most_runs)
        if int(cap) != int(self._cap):
            self._full, self._filled = None, False
        self._cap = cap

    def _measure(self) -> bool:
        """With N runs active, ends come in waves that repeat every N. So it times N ends, from each end in turn."""
        times, cycle = self._ends[self._full :] if self._full is not None else [], int(self._cap)
        if len(times) < cycle + max(4, cycle // 3) or times[-1] - times[0] < _SHORTEST_MEASUREMENT:
            return False
        # The longest whole number of cycles that leaves a third of one to average over.
        span = cycle * max(1, (len(times) - cycle // 3 - 1) // cycle)
        rate = span / fmean(later - earlier for earlier, later in zip(times, times[span:], strict=False))
        self._unqueued = cycle < _QUEUED * rate * self._length or self._highest_rate < _STEP * rate
        if self._unqueued:
            self.estimate = rate
            return False
        self.throughput, self.counted, self.overloaded_at = rate, len(times), cycle
        return True
