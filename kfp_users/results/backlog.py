"""Whether calls or runs queued up during a stage."""

from collections.abc import Iterable, Sequence
from statistics import median

from kfp_users import text
from kfp_users.results.measurements import Measurements, StageWindow
from kfp_users.results.model import Judgement, RunRecord, StageResult, Timeline

BACKLOG = "backlog"
# A backlog grows when each second of load adds this much waiting.
_GROWTH = 0.05
# Smaller differences are noise for calls, and below the resolution of polling for runs.
_CALL_NOISE, _RUN_NOISE = 0.25, 3.0


def add_backlog(stage: StageResult, window: StageWindow, measurements: Measurements, *, quick: bool) -> None:
    """`quick` leaves out what is costly during the load."""
    found = (
        None if quick else backlogs(measurements.timeline, measurements.run_sample, window.measured_from, window.end)
    )
    stage.backlog_flat = False if window.overloaded_at else None if found is None else not found
    stage.backlog_growth_s = {name: round(growth, 3) for name, growth in (found or {}).items()}
    stage.overloaded_at = window.overloaded_at


def backlogs(timeline: Timeline, runs: Iterable[RunRecord], start: float, end: float) -> dict[str, float] | None:
    """How much longer each operation, and `run`, waited at the end of a stage than at its start, where that grew.

    None when there is too little to tell. Waiting is used, not the number of active runs, because that number
    rises for a whole run's length even on an idle server.
    """
    times: dict[str, list[tuple[float, float]]] = {}
    for index, step in enumerate(timeline.steps):
        if start <= (middle := (index + 0.5) * timeline.step_s) < end:
            for operation, calls in step.operations.items():
                if (typical := calls.latency.percentile(50)) is not None:
                    times.setdefault(operation, []).append((middle, typical))
    times["run"] = [(began, delay) for began, delay in _run_delays(runs) if start <= began < end]
    growth = {
        name: _growth(sorted(points), _RUN_NOISE if name == "run" else _CALL_NOISE) for name, points in times.items()
    }
    if all(grown is None for grown in growth.values()):
        return None
    return {name: grown for name, grown in growth.items() if grown}


def _run_delays(runs: Iterable[RunRecord]) -> list[tuple[float, float]]:
    """Each run's start, and how much longer it took than its pipeline's fastest. A mix has long and short ones."""
    by_pipeline: dict[str, list[tuple[float, float]]] = {}
    for run in runs:
        if run.end_to_end_s:
            by_pipeline.setdefault(run.pipeline, []).append((run.start, run.end_to_end_s))
    delays = []
    for times in by_pipeline.values():
        fastest = min(seconds for _, seconds in times)
        delays += [(began, seconds - fastest) for began, seconds in times if len(times) > 1]
    return delays


def _growth(points: Sequence[tuple[float, float]], noise: float) -> float | None:
    if len(points) < 3:
        return None
    third = len(points) // 3
    (then, before), (now, after) = (map(median, zip(*part, strict=True)) for part in (points[:third], points[-third:]))
    return after - before if after - before > max(noise, _GROWTH * (now - then)) else 0.0


def judge_backlog(stage: StageResult) -> Judgement:
    signs = [
        f"{'runs' if name == 'run' else name} took {text.duration(growth)} longer at its end than at its start"
        for name, growth in stage.backlog_growth_s.items()
    ]
    if stage.overloaded_at:
        signs.insert(0, f"{text.plural(stage.overloaded_at, 'run')} unfinished at once, so it was ended early")
    return Judgement(
        subject=BACKLOG, text="no growth", passed=not signs, shown="; ".join(signs) or "none", default=True
    )
