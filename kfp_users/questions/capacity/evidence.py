"""What a trial's stage shows, as the outcome that the search decides on."""

from collections.abc import Sequence
from math import ceil, inf, log, sqrt
from statistics import linear_regression, median

from kfp_users import text
from kfp_users.questions.capacity.steering import Rising
from kfp_users.questions.capacity.trials import Outcome
from kfp_users.results.backlog import BACKLOG, Point, run_delays, runs_added, scatter
from kfp_users.results.judge import TOLERATED, is_run
from kfp_users.results.model import Judgement, Result, StageResult

# More failures than this are no stray ones.
_STRAY_FAILURES, _STRAY_SHARE = 2, 0.1
# A pass must be this unlikely on a server that fails as often as was seen, within a trial of at most so many calls.
_CHANCE, _MOST_CALLS = 0.001, 60
# No throughput is taken to be more exact than this share, or than this part of a run at the ends of its count.
_LEAST_ERROR, _RUNS_MISCOUNTED = 0.01, 0.4
_POLLING, _MOST_FOR_POLLING = 1.0, 0.015
_FEWEST_LATE = 5
# In multiples of the longest time that a run took.
_OUTLASTED = 3
# In standard deviations of a count: how much of it may come from runs that happened to be short.
_LUCK = 0.5


def steady_outcome(result: Result, runs: float) -> Outcome:
    """`runs` is the rate of runs at a scale of 1."""
    index, stage = len(result.stages) - 1, result.stages[-1]
    missed, failed = result.missed_in(index), _failures(stage)[0]
    likely, most = (0.0, 0.0) if stage.burst else _growth(result)
    # Random arrivals may fall a little short of their rate.
    seconds = stage.end - (stage.measured_from or stage.start)
    arrived = (stage.runs.measured.accepted + 1) / seconds / runs if runs and seconds and not stage.burst else inf
    return Outcome(
        "steady",
        index,
        stage.scale,
        passed=stage.verdict == "passed",
        ended=stage.scale / (1 + likely),
        surely=min(stage.scale, arrived) / (1 + most) if stage.verdict == "passed" else _from_idle(result, runs),
        ours=bool(stage.saturation),
        stray=0 < failed <= _STRAY_FAILURES and bool(missed) and all(map(_is_about_failures, missed)),
        runs_grew=stage.verdict == "failed" and "run" in stage.backlog_growth_s,
    )


def rising_outcome(result: Result, steering: Rising, runs: float, run_seconds: float) -> Outcome:
    index, stage, surely = len(result.stages) - 1, result.stages[-1], _from_idle(result, runs)
    broken = _many_failed(stage) or bool(stage.saturation)
    ended = (rate := steering.throughput or steering.estimate) and rate / runs
    if broken or not steering.throughput:
        passed = not (broken or stage.overloaded_at or _slow_calls(result))
        return Outcome("rising", index, stage.scale, passed, ended, ours=bool(stage.saturation), surely=surely)
    counted = (run for run in result.run_sample if run.stage == index and (run.end or 0.0) > steering.full_at)
    varying = scatter(sorted(run_delays(counted))) / run_seconds / sqrt(steering.counted)
    error = max(varying, _LEAST_ERROR, _RUNS_MISCOUNTED / steering.counted)
    return Outcome("rising", index, stage.scale, False, ended, error, surely=surely, strained=_slow_calls(result))


def _from_idle(result: Result, runs: float) -> float | None:
    """The scale at which runs ended, counted from before the first began. It is low, since none ends at first."""
    index, stage = len(result.stages) - 1, result.stages[-1]
    # Those that are still active have not missed anything yet.
    missed = [each for each in result.missed_in(index) if each.subject != BACKLOG]
    # A trial that ended within its warm-up has judged nothing.
    broken = stage.runs.failed or _many_failed(stage) or stage.verdict == "invalid"
    if broken or any("unfinished" not in each.text for each in missed):
        return None
    ends = [run.end for run in result.run_sample if run.stage == index and run.end]
    return (len(ends) - _LUCK * sqrt(len(ends))) / (max(ends) - stage.start) / runs if ends and runs else None


def _is_about_failures(missed: Judgement) -> bool:
    return missed.text.startswith(("failed", "ok", "succeeded"))


def _slow_calls(result: Result) -> bool:
    missed = (each for each in result.missed_in(len(result.stages) - 1) if not _is_about_failures(each))
    queueing = result.stages[-1].backlog_growth_s.keys() - {"run"}
    return bool(queueing) or any(each.subject != BACKLOG and not is_run(each.subject) for each in missed)


def _growth(result: Result) -> tuple[float, float]:
    """By what share runs arrived faster than they ended: most likely, and at most."""
    index, stage = len(result.stages) - 1, result.stages[-1]
    runs = [run for run in result.run_sample if run.stage == index]
    points = sorted(run_delays(run for run in runs if not run.warmup))
    if len(points) < 3 or (span := points[-1][0] - points[0][0]) <= 0:
        return 0.0, 0.0
    slope = linear_regression(*zip(*points, strict=True)).slope
    doubt = scatter(points) * sqrt(12 / len(points)) / span
    more = runs_added(runs, stage.measured_from or stage.start, stage.end)
    added = (more.runs - 1) / max(more.arrived, 1) if max(delay for _, delay in points) > 3 * _POLLING else 0.0
    # Polling alone leaves a doubt, which must not lower a rate at which nothing grew.
    most = slope + 2 * doubt - (0.0 if slope > 2 * doubt else _POLLING / span)
    first_end = stage.start + min(run.end_to_end_s or inf for run in runs)
    return max(0.0, slope - 2 * doubt), max(0.0, min(most, _by_late_runs(points, first_end)), added)


def _by_late_runs(points: Sequence[Point], first_end: float) -> float:
    """A queue delays every run, so the usual late run bounds its growth, however much a few others scatter."""
    late = points[-(len(points) // 3) :]
    seconds = median(at for at, _ in late) - first_end
    if len(late) < _FEWEST_LATE or seconds <= 0:
        return inf
    return median(delay for _, delay in late) / seconds - min(_POLLING / seconds, _MOST_FOR_POLLING)


def calls_to_rule_out_failures(result: Result) -> int:
    """A trial of a few calls can pass by luck on a server that fails some at any rate."""
    counts = [each for stage in result.stages if stage.verdict == "failed" and (each := _failures(stage))[0]]
    failed, of = (sum(each[place] for each in counts) for place in (0, 1))
    return min(_MOST_CALLS, ceil(log(_CHANCE) / log(1 - failed / (of + 1)))) if failed > _STRAY_FAILURES else 0


def never_ended(result: Result, now: float) -> str:
    """A trial may leave a queue behind. But these runs have outlasted any that waited in one, many times over."""
    longest = max((run.end_to_end_s or 0.0 for run in result.run_sample), default=0.0)
    count = sum(stage.runs.unfinished for stage in result.stages if now - stage.end > _OUTLASTED * longest > 0)
    tolerated = any(each.metric == "unfinished" and each.value for each in result.scenario.expect)
    if tolerated or count <= TOLERATED * result.runs.accepted:
        return ""
    runs = f"{count:,} of {text.plural(result.runs.accepted, 'run')}"
    return f"{runs} never ended, while none of the others took over {text.duration(longest)}."


def _failures(stage: StageResult) -> tuple[int, int]:
    """Of the operation, or the runs, with the most: how many failed, and of how many."""
    calls = [(each.failed, each.ok + each.failed) for each in stage.operations.values()]
    return max([*calls, (stage.runs.failed + stage.runs.lost, stage.runs.accepted)])


def _many_failed(stage: StageResult) -> bool:
    failed, of = _failures(stage)
    return failed > max(_STRAY_FAILURES, _STRAY_SHARE * of)
