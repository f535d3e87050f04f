"""What is known of each pod, and the figures that follow from it."""

from collections import Counter
from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from kfp_users.results.histogram import Histogram
from kfp_users.results.model import PodsResult, Span

SCHEDULING = "created to scheduled"
PULLING = "image pulls"
STARTING = "scheduled to started"
REPORTING = "started to seen running"

_MOST_REASONS = 10


class Timed(Protocol):
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


class PodRecord(Struct, kw_only=True):
    name: str
    # False for KFP's own drivers and importers.
    user_task: bool = True
    # Unix time on the cluster's clocks, cut off to whole seconds. The last two are the main container's.
    created: float
    scheduled: float | None = None
    started: float | None = None
    finished: float | None = None
    # When the watch told us, on our clock. None if the event came late, after the watch was interrupted.
    seen_created: float | None = None
    seen_running: float | None = None
    # None unless an image was pulled for it.
    pull_s: float | None = None
    # Why the scheduler last couldn't place it, even if it has found a node since.
    unschedulable: str = ""
    # Why it hasn't started; empty once it has.
    waiting: str = ""

    @property
    def startup_s(self) -> float | None:
        """From created to seen running. The cluster's clock is never compared with ours, which may differ."""
        if self.started is None:
            return None
        by_timestamps = max(0.0, self.started - self.created)
        if self.seen_created is None or self.seen_running is None:
            return by_timestamps
        # A watch that lags delivers both events together; the timestamps are at most a second too far apart.
        return max(self.seen_running - self.seen_created, by_timestamps - 1)


def summarise_pods(records: Iterable[PodRecord]) -> PodsResult:
    result = PodsResult()
    phases = {name: Histogram() for name in (SCHEDULING, PULLING, STARTING, REPORTING)}
    reasons: Counter[str] = Counter()
    for pod in records:
        result.pods += 1
        startup = pod.startup_s
        if startup is None or pod.started is None:
            reasons[pod.waiting or "Pending"] += 1
            continue
        result.startup.add(startup)
        if pod.scheduled is not None:
            phases[SCHEDULING].add(max(0.0, pod.scheduled - pod.created))
            phases[STARTING].add(max(0.0, pod.started - pod.scheduled - (pod.pull_s or 0.0)))
        if pod.pull_s is not None:
            phases[PULLING].add(pod.pull_s)
        if pod.seen_created is not None and pod.seen_running is not None:
            phases[REPORTING].add(max(0.0, startup - max(0.0, pod.started - pod.created)))
    result.never_started = reasons.total()
    result.waiting = dict(reasons.most_common(_MOST_REASONS))
    if rest := result.never_started - sum(result.waiting.values()):
        result.waiting["other reasons"] = rest
    result.startup_s = result.startup.summary()
    result.phases_s = {name: summary for name, phase in phases.items() if (summary := phase.summary())}
    return result


def task_spans(records: Iterable[PodRecord], seconds: float | None = None) -> list[Span]:
    """When the user's containers ran. One that still runs lasts until after everything else that is known.

    Give the tasks' length if it is known: on a busy node, Argo's executor can take many
    seconds to begin the user's code in a started container. A second is added for the timestamps' resolution.
    """
    pods = list(records)
    now = _after(pods)
    spans = [
        Span(pod.name, pod.started, now if pod.finished is None else pod.finished)
        for pod in pods
        if pod.user_task and pod.started is not None
    ]
    return at_work(spans, seconds and seconds + 1)


def at_work(spans: list[Span], seconds: float | None) -> list[Span]:
    """Without the wait that the API's task times include: a task of known length worked only at the end of its span."""
    if not seconds:
        return spans
    return [Span(span.name, max(span.start, span.end - seconds), span.end) for span in spans]


def pending_or_running_spans(records: Iterable[PodRecord]) -> list[Span]:
    """When the user's pods were waiting or running."""
    pods = list(records)
    now = _after(pods)
    return [Span(pod.name, pod.created, now if pod.finished is None else pod.finished) for pod in pods if pod.user_task]


def peak(spans: Iterable[Timed]) -> int:
    """The most that ran at once.

    An end goes before a start with the same timestamp. With whole seconds that gives the exact count at each
    second, so the figure can miss a peak shorter than a second but is never too high.
    """
    changes: list[tuple[float, int]] = []
    most = running = 0
    for span in spans:
        most = 1
        if span.end > span.start:
            changes += [(span.start, 1), (span.end, -1)]
    for _, change in sorted(changes):
        running += change
        most = max(most, running)
    return most


def busy_periods(spans: Iterable[Timed]) -> list[tuple[float, float]]:
    """The stretches in which any task ran, in order."""
    periods: list[tuple[float, float]] = []
    for start, end in sorted((span.start, max(span.start, span.end)) for span in spans):
        if periods and start <= periods[-1][1]:
            periods[-1] = (periods[-1][0], max(periods[-1][1], end))
        else:
            periods.append((start, end))
    return periods


def covered(spans: Iterable[Timed]) -> float:
    """The seconds in which any task ran."""
    return sum((end - start for start, end in busy_periods(spans)), 0.0)


def _after(pods: list[PodRecord]) -> float:
    return max((stamp or 0.0 for pod in pods for stamp in (pod.created, pod.started, pod.finished)), default=0.0) + 1
