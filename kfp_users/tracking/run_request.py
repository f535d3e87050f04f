"""Why a run was started, and its durations as computed from the server's timestamps."""

from typing import Literal

from msgspec import Struct

from kfp_users.api.objects import Run, unix_time
from kfp_users.results.model import RunRecord


class RunRequest(Struct, kw_only=True):
    """Known to the master before the create call is sent, so that no run is lost with its worker."""

    name: str
    namespace: str
    experiment_id: str
    pipeline: str
    # Only the load's runs are in the figures. A `retry` run fails, and is kept for retry_run to act on.
    purpose: Literal["load", "setup", "retry"] = "setup"
    operation: str = ""
    stage: int = 0
    warmup: bool = False
    due: float = 0.0
    # Made by a schedule, under a name of the server's choosing.
    scheduled: bool = False
    # The ID of the existing run, if this is a retry.
    retries: str = ""


def record_of(request: RunRequest, run_id: str, submit_s: float | None) -> RunRecord:
    return RunRecord(
        run_id=run_id,
        name=request.name,
        operation=request.operation,
        pipeline=request.pipeline,
        namespace=request.namespace,
        stage=request.stage,
        warmup=request.warmup,
        start=round(request.due, 3),
        submit_s=None if submit_s is None else round(submit_s, 6),
    )


def note_end(record: RunRecord, run: Run, seen_at: float) -> None:
    record.outcome = "succeeded" if run.succeeded else "failed"
    record.end = round(seen_at, 3)
    record.end_to_end_s = round(max(0.0, seen_at - record.start), 3)
    created, finished = unix_time(run.created_at), unix_time(run.finished_at)
    if finished is None:
        return
    # The history is stamped when the server stores a change, which is later than the change itself.
    stamps = [(change.state, unix_time(change.update_time)) for change in run.state_history]
    running = next((stamp for state, stamp in stamps if state == "RUNNING"), None)
    stored = next((stamp for state, stamp in stamps if state == run.state), None)
    if created is not None and running is not None and created <= running <= finished:
        record.wait_s, record.execution_s = running - created, finished - running
    if stored is not None and stored >= finished:
        record.lag_s = stored - finished
