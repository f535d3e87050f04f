"""Synthetic results of `default` on a node that is also starting the runs' pods."""

from dataclasses import replace
from random import Random

from tests.support.results import Server, make_result

RATES = {"create_pipeline": 5 / 60, "upload_version": 20 / 60, "start_run": 6 / 60, "list_metrics": 1.0}
BUSY = Server(median_s=0.012, spread=0.6, wander=0.3, drift=0.25, stragglers=dict.fromkeys(RATES, 0.03))


def busy_result(seed, *, run_s=32, late=0.15, calls=1.0, rates=RATES, duration=300):
    """Calls take 12 to 30 ms, times `calls`. The share `late` of the runs wait for another of Argo's 10 s rounds."""
    random = Random(seed)
    result = make_result(seed, replace(BUSY, median_s=BUSY.median_s * calls), rates=rates, duration=duration)
    result.generator.polling_resolution_s = 1.2
    phase = random.random()
    for run in result.run_sample:
        run.execution_s = run_s - 2 + 10 * (random.random() < late)
        run.end_to_end_s = run.execution_s + random.choice((1, 2)) + phase
    return result
