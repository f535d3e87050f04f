"""Estimates read traffic from the API server's counters. No clock and no I/O."""

import re
from collections.abc import Mapping
from math import fsum
from typing import Literal, NamedTuple

from kfp_users.exposition import samples

_CREATE = "start_run"
# Every test has an experiment, which its cleanup deletes. KFP's UI can't delete one, so little else does.
_CLEANUP = "delete_experiment"
# For each operation: KFP's own counters, and the gRPC methods that a server without them may count.
_COUNTERS = {
    _CREATE: (("run_server_create_requests",), "CreateRun"),
    _CLEANUP: (("experiment_server_delete_requests",), "DeleteExperiment"),
    "list_runs": (("run_server_list_requests",), "ListRuns"),
    "get_run": (("run_server_get_requests",), "GetRun"),
    "list_experiments": (("experiment_server_list_requests",), "ListExperiments"),
    "list_pipelines": (("pipeline_server_list_requests",), "ListPipelines"),
    "list_versions": (("pipeline_server_list_version_requests",), "ListPipelineVersions"),
    "get_pipeline": (
        ("pipeline_server_get_requests", "pipeline_server_get_version_requests"),
        "GetPipeline(?:Version)?",
    ),
    "list_recurring_runs": (("job_server_list_requests",), "List(?:RecurringRuns|Jobs)"),
}
# Calls for each run, where nothing can be read.
ASSUMED = {"list_runs": 2, "get_run": 10}
# Less than either says too little.
_FEWEST_CREATES, _SHORTEST_UPTIME = 10, 3600
WATCH_SECONDS, _FEWEST_WATCHED = 20, 10


class Counters(NamedTuple):
    """Since the API server started."""

    calls: dict[str, float]
    creates: float
    uptime: float
    # Whether a kfp-load test may be among them. Its calls can't be told from the site's.
    tested: bool = False


class Reads(NamedTuple):
    # Per second, by operation.
    rates: dict[str, float]
    basis: Literal["per run", "mean", "assumed"]


def read_counters(page: bytes, now: float) -> Counters | None:
    """None if the page is not that of an API server."""
    text = page.decode(errors="replace")
    handled = samples(text, "grpc_server_handling_seconds_count")
    found = {
        operation: [each for name in names for each in samples(text, name)]
        or [each for each in handled if re.fullmatch(f"{method}(?:V1)?", each.labels.get("grpc_method", ""))]
        for operation, (names, method) in _COUNTERS.items()
    }
    started = samples(text, "process_start_time_seconds")
    if not started or not any(found.values()):
        return None
    calls = {operation: fsum(each.value for each in series) for operation, series in found.items()}
    creates, cleanups = calls.pop(_CREATE), calls.pop(_CLEANUP)
    return Counters(calls, creates, max(1.0, now - started[0].value), tested=cleanups > 0)


def watched(first: Counters | None, second: Counters | None, seconds: float) -> dict[str, float]:
    """The rates of the reads that came often between two readings, whose uptimes are as of the same moment."""
    if not (first and second) or first.uptime != second.uptime:
        return {}
    counts = {name: calls - first.calls[name] for name, calls in second.calls.items()}
    return {name: count / seconds for name, count in counts.items() if count >= _FEWEST_WATCHED}


def reads_of(counters: Counters | None, run_rate: float, submit_rate: float, seen: Mapping[str, float]) -> Reads:
    """The counters have no history, so reads are taken to rise with submitted runs, but never to be below average.

    Where they can't be used, reads are assumed, but are no fewer than those `seen` in a watch.
    """
    counters = None if counters and counters.tested else counters
    if counters and counters.creates >= _FEWEST_CREATES and submit_rate * counters.uptime >= counters.creates:
        return Reads(
            {name: calls / counters.creates * submit_rate for name, calls in counters.calls.items()}, "per run"
        )
    if counters and (counters.creates >= _FEWEST_CREATES or counters.uptime >= _SHORTEST_UPTIME):
        return Reads({name: calls / counters.uptime for name, calls in counters.calls.items()}, "mean")
    rates = {name: max(ASSUMED.get(name, 0) * run_rate, seen.get(name, 0.0)) for name in (*ASSUMED, *seen)}
    return Reads(rates, "assumed")
