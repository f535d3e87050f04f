"""CPU per step, and whether one worker offers 100 steps a second."""

from statistics import median

from benchmarks.harness import bench
from benchmarks.table import Table, outcome

_RATE, _SECONDS = 100, 8
_STORES = {"2.17": "The metadata store", "next": "The task API"}


def measure(repeats: int) -> list[Table]:
    rows = []
    for version, name in _STORES.items():
        requests, cost, rate = map(median, zip(*(_one(version) for _ in range(repeats)), strict=True))
        rows.append([name, f"{requests:.0f}", f"{cost * 1000:.1f}", f"{rate:.0f}", outcome(rate >= 0.99 * _RATE)])
    columns = ["Store", "Requests a step", "CPU ms a step", "Steps a second", "Target of 100"]
    return [Table("Steps with 10 kB of metadata, from one process", columns, rows)]


def _one(version: str) -> tuple[float, float, float]:
    scenario = {"duration": f"{_SECONDS}s", "load": {"run_step": {"rate": f"{_RATE}/s", "metadata": "10kB"}}}
    with bench(step_store=version) as on:
        test = on.product(scenario, options=["--allow-database-writes"])
    # The first is set-up's.
    ends, calls = test.seen.log.arrivals["step"][1:], test.result.operations["run_step"]
    seconds = ends[-1] - ends[0]
    cpu = sum(trace.cores(ends[0], ends[-1]) for trace in test.seen.traces) * seconds
    return calls.requests / calls.ok, cpu / len(ends), len(ends) / max(seconds, _SECONDS)
