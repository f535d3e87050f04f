"""A worker's memory over a million calls."""

from benchmarks import rate
from benchmarks.harness import bench
from benchmarks.table import TARGET_COLUMNS, Table, megabytes, target

_CALLS, _RATE = 1_000_000, 5000
_SECONDS = _CALLS // _RATE
# Two bytes a call, less than any object that might be kept.
_FLAT = 2e6


def measure(repeats: int) -> list[Table]:
    rare = "pipelines by 7"
    load = {"get_run": f"{_RATE}/s", **rate.load_of([rare])}
    with bench() as on:
        test = on.product({"duration": f"{_SECONDS}s", "load": load}, workers=1)
    worker, start, calls = test.seen.traces[1], test.seen.first("get"), test.seen.log.count("get")
    early, late = (worker.near(start + _SECONDS * share).memory for share in (0.1, 1.0))
    count, held = rate.received(test.seen, rare, _SECONDS)
    lateness = test.result.generator.lateness_ms
    assert lateness is not None
    busy = f"{worker.cores(start, start + _SECONDS):.0%} of a core, lateness p99 {lateness.p99:.1f} ms"
    peak = f"{megabytes(worker.peak_memory)}, with up to {test.seen.log.most_open:,} connections open"
    rows = [
        target(f"Calls by one worker at {_RATE:,}/s", "1,000,000", f"{calls:,}; {busy}", calls >= 0.99 * _CALLS),
        target("Its peak memory", "under 80 MB", peak, worker.peak_memory < 80e6),
        target("Growth after the first tenth", "flat: under 2 MB", megabytes(late - early), late - early < _FLAT),
        target(
            f"Calls of a line at 1/min in those {_SECONDS} s", f"within one of {_SECONDS / 60:.1f}", str(count), held
        ),
    ]
    return [Table("A million calls", TARGET_COLUMNS, rows)]
