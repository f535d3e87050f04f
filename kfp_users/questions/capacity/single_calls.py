"""What one call of each line shows: how long it takes alone, and whether the server is well."""

from typing import NamedTuple

from kfp_users import text
from kfp_users.questions.capacity.demand import Demand
from kfp_users.results.model import Result, RunRecord
from kfp_users.scenario.model import Load

# KFP was not yet advancing runs if none left its first state within this many seconds, and this share of its time.
_LATE_START, _LATE_SHARE = 5.0, 0.25
# A server is not well again while a call, or a run, takes this factor and these seconds longer than at first.
_SLOW_CALL, _SLOW_RUN = (3.0, 0.5), (1.5, 5.0)


class Alone(NamedTuple):
    run_seconds: dict[str, float]
    call_seconds: dict[str, float]
    runs_per_call: dict[str, int]
    # By line: why it failed.
    problems: dict[str, str]
    # For how long KFP left every run waiting, if that was long.
    stalled_s: float


def read_single_calls(result: Result, demand: Demand) -> Alone:
    """Of the result's last stage. Once `demand` has times, being much slower than those is a problem too."""
    index, stage = len(result.stages) - 1, result.stages[-1]
    runs = [run for run in result.run_sample if run.stage == index]
    first_wait = min((run.wait_s or 0 for run in runs), default=0)
    # A run that waited for its fellows' slots would not have waited alone.
    lengths = {
        run.pipeline: run.end_to_end_s - max(0.0, (run.wait_s or 0) - first_wait) for run in runs if run.end_to_end_s
    }
    calls = {name: each.measured.latency.min or 0.0 for name, each in stage.operations.items() if each.measured.ok}
    stalled = first_wait > max(_LATE_START, _LATE_SHARE * min(lengths.values(), default=0.0))
    alone = Alone(lengths, calls, {}, {}, first_wait if stalled else 0.0)
    for load in demand.lines:
        own = [run for run in runs if run.operation == load.name]
        alone.runs_per_call[load.name] = len(own)
        if problem := _failure(result, load, own) or _slowness(load, own, alone, demand):
            alone.problems[load.name] = problem
    if stage.runs.unfinished and not alone.problems:
        starters = (load.name for load in demand.lines if load.pipeline)
        alone.problems.update(dict.fromkeys(starters, "its run did not end"))
    return alone


def began_well(result: Result, demand: Demand) -> bool:
    """Whether the first run of the result's last stage was as fast as one alone, and its call too.

    With several lines, that says too little about the others."""
    first = next((run for run in result.run_sample if run.stage == len(result.stages) - 1), None)
    if first is None or first.outcome != "succeeded" or first.submit_s is None or first.end_to_end_s is None:
        return False
    call, run = demand.call_seconds.get(first.operation), demand.run_seconds.get(first.pipeline)
    if call is None or run is None or len(demand.lines) > 1:
        return False
    return not (_is_slower(first.submit_s, call, _SLOW_CALL) or _is_slower(first.end_to_end_s, run, _SLOW_RUN))


def _is_slower(now: float, before: float, allowed: tuple[float, float]) -> bool:
    return now > allowed[0] * before + allowed[1]


def _failure(result: Result, load: Load, runs: list[RunRecord]) -> str:
    stage = result.stages[-1]
    if (calls := stage.operations.get(load.name)) and calls.failed:
        return f"its call failed ({', '.join(calls.errors)})"
    if not (calls and calls.ok) and result.runs.unfinished >= result.scenario.limits.active_runs:
        return "its call could not be sent, since earlier runs have not ended"
    if runs and stage.verdict == "failed" and all(run.outcome != "succeeded" for run in runs):
        return "its run failed" if runs[0].outcome == "failed" else "its run did not end"
    return ""


def _slowness(load: Load, runs: list[RunRecord], alone: Alone, demand: Demand) -> str:
    call = alone.call_seconds.get(load.name, 0.0)
    lengths = {run.pipeline: alone.run_seconds[run.pipeline] for run in runs if run.pipeline in alone.run_seconds}
    times = {load.name: call, "api": call, "run": min(lengths.values(), default=0.0)}
    times |= {f"run.{name}": seconds for name, seconds in lengths.items()}
    for each in demand.scenario.expect:
        if each.unit == "seconds" and each.comparison[0] == "<" and times.get(each.subject, 0.0) > each.value:
            return f"it took {text.duration(times[each.subject])}, against {each.subject}: {each.text}"
    pairs = [(call, demand.call_seconds.get(load.name), _SLOW_CALL)]
    pairs += [(seconds, demand.run_seconds.get(name), _SLOW_RUN) for name, seconds in lengths.items()]
    for now, before, allowed in pairs:
        if before is not None and _is_slower(now, before, allowed):
            return f"it took {text.duration(now)}, and {text.duration(before)} at first"
    return ""
