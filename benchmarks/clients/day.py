"""A test whose clock starts HOURS late, with the reports and runs of those hours already in its measurements."""

import os
import random
from time import monotonic
from typing import Any

import gevent

from benchmarks.clients.probe import *  # noqa: F403
from kfp_users.master.events import test_prepared
from kfp_users.master.result_builder import ResultBuilder
from kfp_users.results.delta import Delta
from kfp_users.results.histogram import Histogram
from kfp_users.results.measurements import StageWindow
from kfp_users.results.model import RunRecord
from kfp_users.results.tally import CallTally

_CALLS_A_SECOND, _RUN_EVERY = 10, 6


def _add_earlier_hours(builder: ResultBuilder, **_: Any) -> None:
    seconds, measurements, rng = round(float(os.environ["HOURS"]) * 3600), builder._test.measurements, random.Random(0)
    names = [load.name for load in builder.head.scenario.load]
    tallies = [_tally(rng) for _ in range(1000)]
    for second in range(seconds):
        cells = {(name, "", 0, False, second): rng.choice(tallies) for name in names}
        measurements.add("earlier", Delta(cells=cells, ended={(name, second): [_CALLS_A_SECOND, 0] for name in names}))
        if second % _RUN_EVERY == 0:
            record = _run(second, rng.uniform(20, 40))
            measurements.accept_run(record)
            builder.run_closed(record, None)
            gevent.idle()
    measurements.stages.append(StageWindow(scale=1, start=0, measured_from=0, end=seconds))
    builder.start_clock(monotonic() - seconds)


def _tally(rng: random.Random) -> CallTally:
    times = Histogram.of(rng.lognormvariate(-3, 1) for _ in range(_CALLS_A_SECOND))
    return CallTally(scheduled=times.count, ok=times.count, requests=times.count, latency=times, service=times)


def _run(start: float, length: float) -> RunRecord:
    return RunRecord(
        run_id=f"{start:036}",
        name=f"run-{start}",
        operation="start_run",
        pipeline="noop",
        start=start,
        end=round(start + length, 3),
        end_to_end_s=round(length, 3),
        outcome="succeeded",
        state="SUCCEEDED",
    )


test_prepared.add_listener(_add_earlier_hours)
