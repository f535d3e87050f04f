"""Adds up the ledger's accounts into the figures of a result."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from kfp_users.results.histogram import Histogram, Summary
from kfp_users.results.measurements import Measurements, TallyKey
from kfp_users.results.model import OperationResult, RunsResult
from kfp_users.results.run_evidence import PARTS
from kfp_users.results.tally import CallTally, Mergeable, RunTally
from kfp_users.scenario.operations import STEP_PARTS

M = TypeVar("M", bound=Mergeable)
Selection = Callable[[TallyKey], bool]


def everything(key: TallyKey) -> bool:
    return True


def operations(
    measurements: Measurements, chosen: Selection, stages: range | None = None, bursts: Collection[str] = ()
) -> dict[str, OperationResult]:
    """Rates are given only for whole `stages`, and not for `bursts`, which have none."""
    results = {}
    for name, (whole, measured) in _by_name(measurements.calls, chosen, CallTally).items():
        target_rate, achieved_rate = _rates(measurements, name, () if name in bursts else stages or ())
        results[name] = OperationResult(
            scheduled=whole.scheduled,
            dropped=whole.dropped,
            ok=whole.ok,
            failed=whole.failed,
            requests=whole.requests,
            drops=whole.drops,
            errors=whole.errors,
            target_rate=target_rate,
            achieved_rate=achieved_rate,
            latency_ms=measured.latency.summary(1000),
            service_ms=measured.service.summary(1000),
            failed_latency_ms=measured.failed_latency.summary(1000),
            reply_bytes=measured.reply_bytes.summary(),
            parts_ms={
                part: times
                for part in STEP_PARTS
                if part in measured.parts and (times := measured.parts[part].summary(1000))
            },
            measured=measured,
        )
    return results


def _rates(measurements: Measurements, name: str, stages: Sequence[int]) -> tuple[float | None, float | None]:
    """Scheduled and successful calls a second, over those of the stages in which the operation had a rate."""
    windows = {index: measurements.stages[index] for index in stages}
    # A probe's low rate would dilute the rates of the load.
    loaded = {index: window for index, window in windows.items() if not window.probe} or windows
    counted = {index: window for index, window in loaded.items() if name not in window.idle_lines}
    if not (seconds := sum(max(0.0, window.end - window.measured_from) for window in counted.values())):
        return None, None
    scheduled = sum(
        calls.scheduled
        for key, calls in measurements.calls.items()
        if key.name == name and key.stage in counted and not key.warmup
    )
    achieved = sum(measurements.achieved[name, index] for index in counted)
    return round(scheduled / seconds, 6), round(achieved / seconds, 6)


def runs_by_pipeline(measurements: Measurements, chosen: Selection) -> dict[str, RunsResult]:
    return {name: _runs_result(*pair) for name, pair in _by_name(measurements.runs, chosen, RunTally).items()}


def runs(measurements: Measurements, chosen: Selection) -> RunsResult:
    pairs = _by_name(measurements.runs, chosen, RunTally).values()
    result = _runs_result(RunTally.total(pair[0] for pair in pairs), RunTally.total(pair[1] for pair in pairs))
    result.breakdown_s = _breakdown([measured for _, measured in pairs])
    return result


def with_warmup(tallies: Mapping[TallyKey, M], chosen: Selection, kind: type[M]) -> dict[str, M]:
    return {name: whole for name, (whole, _) in _by_name(tallies, chosen, kind).items()}


def _by_name(tallies: Mapping[TallyKey, M], chosen: Selection, kind: type[M]) -> dict[str, tuple[M, M]]:
    """Each name's total with the warm-up, and without it."""
    totals: defaultdict[str, tuple[M, M]] = defaultdict(lambda: (kind(), kind()))
    for key, tally in tallies.items():
        if chosen(key):
            whole, measured = totals[key.name]
            whole.merge(tally)
            if not key.warmup:
                measured.merge(tally)
    return dict(totals)


def _runs_result(whole: RunTally, measured: RunTally) -> RunsResult:
    return RunsResult(
        accepted=whole.accepted,
        succeeded=whole.succeeded,
        failed=whole.failed,
        unfinished=whole.unfinished,
        lost=whole.lost,
        end_to_end_s=measured.end_to_end.summary(),
        submit_s=measured.submit.summary(),
        wait_s=_whole_seconds(measured.wait),
        execution_s=_whole_seconds(measured.execution),
        lag_s=_whole_seconds(measured.lag),
        breakdown_s=_breakdown([measured]),
        handovers=round(measured.handovers.count / measured.broken_down, 3) if measured.broken_down else None,
        measured=measured,
    )


def _breakdown(pipelines: list[RunTally]) -> dict[str, float] | None:
    """Where only a sample is broken down, it stands for all the runs of its pipeline."""
    sums: defaultdict[str, float] = defaultdict(float)
    for tally in pipelines:
        if sampled := sum(tally.parts.values()):
            for part, seconds in tally.parts.items():
                sums[part] += seconds * tally.end_to_end.sum / sampled
    if not (total := sum(sums.values())):
        return None
    mean = sum(tally.end_to_end.sum for tally in pipelines) / sum(tally.end_to_end.count for tally in pipelines)
    means = {part: round(sums[part] * mean / total, 3) for part in PARTS if part in sums}
    # The largest part takes up the rounding.
    largest = max(means, key=means.__getitem__)
    means[largest] = round(means[largest] + round(mean, 3) - sum(means.values()), 3)
    return means


def _whole_seconds(times: Histogram) -> Summary | None:
    """The server's stamps are whole seconds, so a percentile of 1.997 is the histogram's way of saying 2."""
    if summary := times.summary():
        for name in ("p50", "p90", "p95", "p99"):
            setattr(summary, name, float(round(getattr(summary, name))))
    return summary
