"""Whether calls or runs queued up during a stage."""

from collections.abc import Iterable, Sequence
from math import inf, sqrt
from statistics import fmean, median
from typing import NamedTuple

from kfp_users import text
from kfp_users.results.measurements import Measurements, StageWindow
from kfp_users.results.model import Judgement, RunRecord, StageResult, Timeline

BACKLOG = "backlog"
# A backlog grows when each second of load adds this much waiting.
_CALL_GROWTH, _RUN_GROWTH = 0.02, 0.05
# Smaller differences are noise for calls, and below the resolution of polling for runs.
_CALL_NOISE, _RUN_NOISE = 0.25, 3.0
# A search repeats what fails, so it can look closer.
_RUN_NOISE_IN_TRIALS = 1.5
# Two medians of runs that merely vary differ by this many standard errors of a mean about once in fifty.
_RUN_SCATTERS = 3.6

# When, and how long.
Point = tuple[float, float]


class Added(NamedTuple):
    """How many more runs were active at a stage's end than `before`, and how many arrived in those seconds."""

    runs: int
    before: int
    arrived: int
    seconds: float


def add_backlog(stage: StageResult, window: StageWindow, measurements: Measurements, *, quick: bool) -> None:
    """`quick` leaves out what is costly during the load."""
    times = {} if quick else _waits(measurements.timeline, measurements.run_sample, window.measured_from, window.end)
    noise = _RUN_NOISE_IN_TRIALS if window.trial else _RUN_NOISE
    growth = {name: _growth(name, sorted(points), noise) for name, points in times.items() if len(points) >= 3}
    if "run" in growth:
        added = runs_added(measurements.run_sample, window.measured_from, window.end)
        growth["run"] = growth["run"] or _more_active(added, noise)
    if "run" in growth and _is_below_throughput(stage, window, measurements.stages):
        growth["run"] = 0.0
    found = {name: grown for name, grown in growth.items() if grown} if growth else None
    stage.backlog_flat = False if window.overloaded_at else None if found is None else not found
    stage.backlog_growth_s = {name: round(growth, 3) for name, growth in (found or {}).items()}
    stage.overloaded_at, stage.burst = window.overloaded_at, window.burst
    stage.held_back_s, stage.throughput = round(window.held_back_s, 1), window.throughput


def _is_below_throughput(stage: StageResult, window: StageWindow, windows: Sequence[StageWindow]) -> bool:
    """Near a ceiling, waiting takes minutes to level off. It does level off if runs were seen to end faster."""
    seen = next((each.throughput for each in reversed(windows) if each.throughput and each.end <= window.start), None)
    seconds = window.end - window.start
    return seen is not None and not window.rising and stage.runs.accepted - 1 < seen * seconds


def _waits(timeline: Timeline, runs: Iterable[RunRecord], start: float, end: float) -> dict[str, list[Point]]:
    """How long each operation, and `run`, took over a stage.

    Waiting is used, not the number of active runs, because that number rises for a whole run's length even on an
    idle server.
    """
    times: dict[str, list[Point]] = {}
    for index, step in enumerate(timeline.steps):
        if start <= (middle := (index + 0.5) * timeline.step_s) < end:
            for operation, calls in step.operations.items():
                if (typical := calls.latency.percentile(50)) is not None:
                    times.setdefault(operation, []).append((middle, typical))
    times["run"] = [(began, delay) for began, delay in run_delays(runs) if start <= began < end]
    return times


def run_delays(runs: Iterable[RunRecord]) -> list[Point]:
    """Each run's start, and how much longer it took than its pipeline's fastest, once it was created."""
    by_pipeline: dict[str, list[Point]] = {}
    for run in runs:
        if run.end_to_end_s:
            by_pipeline.setdefault(run.pipeline, []).append((run.start, run.end_to_end_s - (run.submit_s or 0.0)))
    delays = []
    for times in by_pipeline.values():
        fastest = min(seconds for _, seconds in times)
        delays += [(began, seconds - fastest) for began, seconds in times if len(times) > 1]
    return delays


def runs_added(runs: Iterable[RunRecord], start: float, end: float) -> Added:
    """Of one stage. On any server, the number of active runs rises until the first have ended."""
    ordered = sorted(runs, key=lambda run: run.start)
    during = [run for run in ordered if start <= run.start < end]
    own = [run for run in ordered if during and run.stage == during[0].stage]
    first: dict[str, list[float]] = {run.pipeline: [] for run in own}
    for run in own:
        first[run.pipeline].append(inf if run.end is None else run.end - run.start)
    filled = max((seconds for each in first.values() for seconds in each[: min(5, 1 + len(each) // 6)]), default=0.0)
    start = max(start, own[0].start + filled) if own else end
    if start >= end:
        return Added(0, 0, 0, 0.0)
    then, now = (
        sum(run.start + (run.submit_s or 0.0) < at < (run.end or inf) for run in ordered) for at in (start, end)
    )
    return Added(now - then, then, sum(run.start >= start for run in during), end - start)


def _more_active(added: Added, noise: float) -> float:
    """In seconds of arrivals. Runs that share a node speed up when arrivals stop, so their times can hide a queue."""
    grew = added.runs > _RUN_GROWTH * added.arrived + 2 + sqrt(added.before)
    return seconds if grew and (seconds := added.runs * added.seconds / added.arrived) > noise else 0.0


def scatter(points: Sequence[Point]) -> float:
    """The standard deviation of times that are in order, from neighbours, so that a trend doesn't count."""
    bends = [a - 2 * b + c for (_, a), (_, b), (_, c) in zip(points, points[1:], points[2:], strict=False)]
    return sqrt(fmean(bend**2 for bend in bends) / 6) if bends else 0.0


def _growth(name: str, points: Sequence[Point], run_noise: float) -> float:
    third = len(points) // 3
    (then, before), (now, after) = (map(median, zip(*part, strict=True)) for part in (points[:third], points[-third:]))
    least = max(_CALL_NOISE, _CALL_GROWTH * (now - then))
    if name == "run":
        least = max(run_noise, _RUN_GROWTH * (now - then), _RUN_SCATTERS * scatter(points) / sqrt(third))
    return after - before if after - before > least else 0.0


def judge_backlog(stage: StageResult) -> Judgement:
    signs = [
        f"{'runs' if name == 'run' else name} took {text.duration(growth)} longer at its end than at its start"
        for name, growth in stage.backlog_growth_s.items()
    ]
    if stage.overloaded_at:
        signs.insert(0, f"{stage.overloaded_at:,} unfinished at once, so the load was held back")
    return Judgement(
        subject=BACKLOG, text="no growth", passed=not signs, shown="; ".join(signs) or "none", default=True
    )
