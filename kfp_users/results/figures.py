"""Adds up the ledger's accounts into the figures of a result."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from kfp_users.results.histogram import Histogram, Summary
from kfp_users.results.ledger import Account, Ledger
from kfp_users.results.model import OperationResult, RunsResult
from kfp_users.results.tally import CallTally, Mergeable, RunTally

M = TypeVar("M", bound=Mergeable)
Selection = Callable[[Account], bool]


def everything(account: Account) -> bool:
    return True


def operations(
    ledger: Ledger, chosen: Selection, stages: range | None = None, bursts: Collection[str] = ()
) -> dict[str, OperationResult]:
    """Rates are given only for whole `stages`, and not for `bursts`, which have none."""
    seconds = sum(max(0.0, ledger.stages[i].end - ledger.stages[i].measured_from) for i in stages or ())
    results = {}
    for name, (whole, measured) in _by_name(ledger.calls, chosen, CallTally).items():
        achieved = sum(ledger.achieved[name, stage] for stage in stages or ())
        results[name] = OperationResult(
            scheduled=whole.scheduled,
            dropped=whole.dropped,
            ok=whole.ok,
            failed=whole.failed,
            requests=whole.requests,
            drops=whole.drops,
            errors=whole.errors,
            target_rate=round(measured.scheduled / seconds, 6) if seconds and name not in bursts else None,
            achieved_rate=round(achieved / seconds, 6) if seconds and name not in bursts else None,
            latency_ms=measured.latency.summary(1000),
            service_ms=measured.service.summary(1000),
            failed_latency_ms=measured.failed_latency.summary(1000),
            reply_bytes=measured.reply_bytes.summary(),
            measured=measured,
        )
    return results


def runs_by_pipeline(ledger: Ledger, chosen: Selection) -> dict[str, RunsResult]:
    return {name: _runs_result(*pair) for name, pair in _by_name(ledger.runs, chosen, RunTally).items()}


def runs(ledger: Ledger, chosen: Selection) -> RunsResult:
    pairs = _by_name(ledger.runs, chosen, RunTally).values()
    return _runs_result(RunTally.total(pair[0] for pair in pairs), RunTally.total(pair[1] for pair in pairs))


def _by_name(accounts: Mapping[Account, M], chosen: Selection, kind: type[M]) -> dict[str, tuple[M, M]]:
    """Each name's total with the warm-up, and without it."""
    totals: defaultdict[str, tuple[M, M]] = defaultdict(lambda: (kind(), kind()))
    for account, tally in accounts.items():
        if chosen(account):
            whole, measured = totals[account.name]
            whole.merge(tally)
            if not account.warmup:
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
        measured=measured,
    )


def _whole_seconds(times: Histogram) -> Summary | None:
    """The server's stamps are whole seconds, so a percentile of 1.997 is the histogram's way of saying 2."""
    if summary := times.summary():
        for name in ("p50", "p90", "p95", "p99"):
            setattr(summary, name, float(round(getattr(summary, name))))
    return summary
