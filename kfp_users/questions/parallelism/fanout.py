"""How wide a fan-out really ran."""

from itertools import pairwise
from statistics import fmean

from msgspec import Struct

from kfp_users.results.model import Parallelism, Span
from kfp_users.results.pods import PodRecord, at_work, busy_periods, peak, pending_or_running_spans, task_spans


class FanoutRun(Struct):
    # From the API, and from the pod watch. None when that source doesn't tell.
    tasks: list[Span] | None = None
    pods: list[PodRecord] | None = None
    ended: bool = True


class Fanout(Struct):
    pipeline: str
    # The loop's iterations, its own limit on them, and the length of each task, where known.
    width: int | None
    limit: int | None
    seconds: float | None
    runs: list[FanoutRun]


class Measured(Struct, kw_only=True):
    fanout: Fanout
    row: Parallelism
    # The most tasks that were waiting or running at once.
    existing: int
    # The most tasks that one run had.
    tasks: int
    # The user's pods, when pods were counted.
    pods: list[PodRecord]

    @property
    def whole(self) -> bool:
        """Whether a run ended, and all its tasks were seen."""
        return self.tasks >= (self.fanout.width or 0) and any(run.ended for run in self.fanout.runs)


def measure(fanout: Fanout) -> Measured | None:
    """None when neither the pods nor the API reports any task."""
    watched = [run.pods for run in fanout.runs if run.pods and any(pod.user_task for pod in run.pods)]
    if watched:
        existing_spans = [pending_or_running_spans(pods) for pods in watched]
        running_spans = [task_spans(pods, fanout.seconds) for pods in watched]
    else:
        existing_spans = [run.tasks for run in fanout.runs if run.tasks]
        running_spans = [at_work(tasks, fanout.seconds) for tasks in existing_spans]
    if not existing_spans:
        return None
    tasks = max(map(len, existing_spans))
    worked = [spans for spans in running_spans if spans]
    lengths = [span.end - span.start for spans in worked for span in spans]
    rates = [_start_rate(spans) for spans in worked if len(spans) > 1]
    row = Parallelism(
        pipeline=fanout.pipeline,
        source="pods" if watched else "tasks",
        runs=len(existing_spans),
        requested=min(fanout.width or tasks, fanout.limit) if fanout.limit else fanout.width,
        task_seconds=fanout.seconds if fanout.seconds is not None or not lengths else round(fmean(lengths), 1),
        peak=max(map(peak, running_spans)),
        mean=round(fmean(map(_mean_running, worked)), 2) if worked else 0.0,
        starts_per_second=round(fmean(rates), 3) if rates else None,
        longest_gap_s=max(map(_longest_gap, worked), default=None),
    )
    pods = [pod for pods in watched for pod in pods if pod.user_task]
    return Measured(fanout=fanout, row=row, existing=max(map(peak, existing_spans)), tasks=tasks, pods=pods)


def _mean_running(spans: list[Span]) -> float:
    """From the first start to the last end."""
    window = max(span.end for span in spans) - min(span.start for span in spans)
    return sum(max(0.0, span.end - span.start) for span in spans) / window if window > 0 else 1.0


def _start_rate(spans: list[Span]) -> float:
    """Timestamps are whole seconds, so starts that share one took up to a second."""
    starts = [span.start for span in spans]
    return (len(starts) - 1) / max(max(starts) - min(starts), 1.0)


def _longest_gap(spans: list[Span]) -> float:
    """The longest time between two tasks in which none ran."""
    return max((later[0] - earlier[1] for earlier, later in pairwise(busy_periods(spans))), default=0.0)
