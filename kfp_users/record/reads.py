"""Estimates read traffic from the API server's counters. No clock and no I/O."""

import re
from math import fsum
from typing import Literal, NamedTuple

from kfp_users.observe.apiserver import samples

_CREATE = "start_run"
# For each operation: KFP's own counters, and the gRPC methods that a server without them may count.
_COUNTERS = {
    _CREATE: (("run_server_create_requests",), "CreateRun"),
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


class Counters(NamedTuple):
    """Since the API server started."""

    calls: dict[str, float]
    creates: float
    uptime: float


class Reads(NamedTuple):
    # Per second, by operation.
    rates: dict[str, float]
    basis: Literal["per run", "mean", "assumed"]


def read_counters(page: bytes, now: float) -> Counters | None:
    """None if the page is not that of an API server."""

    def by_method(method: str) -> list[float]:
        lines = rb'(?m)^grpc_server_handling_seconds_count\{[^\n]*grpc_method="%s(?:V1)?".*' % method.encode()
        return samples(b"\n".join(re.findall(lines, page)), "grpc_server_handling_seconds_count")

    found = {
        operation: [value for name in names for value in samples(page, name)] or by_method(method)
        for operation, (names, method) in _COUNTERS.items()
    }
    started = samples(page, "process_start_time_seconds")
    if not started or not any(found.values()):
        return None
    calls = {operation: fsum(values) for operation, values in found.items()}
    creates = calls.pop(_CREATE)
    return Counters(calls, creates, max(1.0, now - started[0]))


def reads_of(counters: Counters | None, run_rate: float, submit_rate: float) -> Reads:
    """The counters have no history, so reads are taken to rise with submitted runs, but never to be below average."""
    if counters and counters.creates >= _FEWEST_CREATES and submit_rate * counters.uptime >= counters.creates:
        return Reads(
            {name: calls / counters.creates * submit_rate for name, calls in counters.calls.items()}, "per run"
        )
    if counters and (counters.creates >= _FEWEST_CREATES or counters.uptime >= _SHORTEST_UPTIME):
        return Reads({name: calls / counters.uptime for name, calls in counters.calls.items()}, "mean")
    return Reads({name: calls * run_rate for name, calls in ASSUMED.items()}, "assumed")
