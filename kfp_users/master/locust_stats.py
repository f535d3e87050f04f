"""Adds runs to Locust's statistics, and reads the failures of plain Locust users from them."""

from collections.abc import Iterator

from locust.env import Environment

from kfp_users.master.events import run_timed
from kfp_users.results.judge import TOLERATED
from kfp_users.results.model import RunRecord
from kfp_users.text import one_line, plural
from kfp_users.worker.recorder import REQUEST_TYPE

RUN_TYPE = "RUN"


def log_run(environment: Environment, record: RunRecord) -> None:
    """Doesn't use the request event, which would put minutes-long times into the Aggregated row."""
    error = None
    if record.outcome != "succeeded":
        error = "the run is gone" if record.outcome == "lost" else f"the run ended as {record.state}"
    run_timed.fire(
        environment=environment,
        request_type=RUN_TYPE,
        name=record.pipeline,
        response_time=None if record.end_to_end_s is None else round(record.end_to_end_s * 1000),
        error=error,
    )


def failures_in_locust(environment: Environment) -> Iterator[str]:
    """The failures that would set Locust's exit code, which our verdict replaces."""
    for raised in environment.runner.exceptions.values() if environment.runner else ():
        yield f"A task raised an exception {plural(raised['count'], 'time')}: {one_line(raised['msg'])}"
    for (name, kind), row in environment.stats.entries.items():
        if kind not in (REQUEST_TYPE, RUN_TYPE) and row.fail_ratio > TOLERATED:
            what = one_line(f"{kind} {name}", 100)
            yield f"{what}, in Locust's statistics: {row.num_failures:,} of {plural(row.num_requests, 'call')} failed."
