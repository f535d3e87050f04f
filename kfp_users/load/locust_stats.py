"""Locust's own statistics: our runs go in, and the failures of other code come out."""

from collections.abc import Iterator

from locust.env import Environment
from locust.stats import StatsError

from kfp_users.load.call import REQUEST_TYPE
from kfp_users.results.judge import TOLERATED
from kfp_users.results.model import RunRecord
from kfp_users.text import one_line, plural

RUN_TYPE = "RUN"


def log_run(environment: Environment, record: RunRecord) -> None:
    """Straight into the row, because the request event would put minutes-long times into Aggregated."""
    stats = environment.stats
    entry = stats.get(record.pipeline, RUN_TYPE)
    entry.log(None if record.end_to_end_s is None else round(record.end_to_end_s * 1000), 0)  # type: ignore[arg-type]
    if record.outcome != "succeeded":
        error = "the run is gone" if record.outcome == "lost" else f"the run ended as {record.state}"
        entry.log_error(error)
        key = StatsError.create_key(RUN_TYPE, record.pipeline, error)
        stats.errors.setdefault(key, StatsError(RUN_TYPE, record.pipeline, error)).occurred()


def failures_in_locust(environment: Environment) -> Iterator[str]:
    """What Locust would have failed the test for, had our verdict not replaced its exit code."""
    for raised in environment.runner.exceptions.values() if environment.runner else ():
        yield f"A task raised an exception {plural(raised['count'], 'time')}: {one_line(raised['msg'])}"
    for (name, kind), row in environment.stats.entries.items():
        if kind not in (REQUEST_TYPE, RUN_TYPE) and row.fail_ratio > TOLERATED:
            what = one_line(f"{kind} {name}", 100)
            yield f"{what}, in Locust's statistics: {row.num_failures:,} of {plural(row.num_requests, 'call')} failed."
