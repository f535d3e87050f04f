"""Whether the rates and the percentiles are true, and how soon the load begins."""

from math import ceil
from statistics import median

from benchmarks.harness import THIS_VERSION, Version, Watched, bench
from benchmarks.table import TARGET_COLUMNS, Table, outcome, target

WORKERS = (1, 2, 4, 8)
_SECONDS = 8
# Each line has a route or a page size of its own, so that the server can count it apart.
LINES: dict[str, tuple[str, float, dict[str, object]]] = {
    "pipelines by 7": ("1/min", 1 / 60, {"do": "list_pipelines", "page_size": 7}),
    "pipelines by 8": ("1/s", 1, {"do": "list_pipelines", "page_size": 8}),
    "pipelines by 9": ("50/s", 50, {"do": "list_pipelines", "page_size": 9}),
    "get": ("2000/s", 2000, {"do": "get_run"}),
}


def load_of(kinds: list[str]) -> dict[str, object]:
    return {kind.replace(" ", "_"): {"rate": LINES[kind][0], **LINES[kind][2]} for kind in kinds}


def received(seen: Watched, kind: str, seconds: float) -> tuple[int, bool]:
    """How many came in time, not merely in the end, and whether that is within 1% or one call."""
    wanted, start = LINES[kind][1] * seconds, min(seen.first(each) for each in LINES if each in seen.log.arrivals)
    count = seen.log.count(kind, start, start + seconds)
    return count, abs(count - wanted) <= max(1, wanted / 100)


def measure(repeats: int) -> list[Table]:
    rows, lateness = [], {}
    for workers in WORKERS:
        with bench() as on:
            test = on.product({"duration": f"{_SECONDS}s", "load": load_of(list(LINES))}, workers=workers)
        counts, held = zip(*(received(test.seen, kind, _SECONDS) for kind in LINES), strict=True)
        assert test.result.generator.lateness_ms is not None
        lateness[workers] = test.result.generator.lateness_ms.p99
        rows.append([str(workers), *(f"{each:,}" for each in counts), f"{lateness[workers]:.1f}", outcome(all(held))])
    lines = [
        f"{rate} (due: {per_second * _SECONDS:,.{2 * (per_second < 1)}f})" for rate, per_second, _ in LINES.values()
    ]
    error, start = _percentile_error(), median(start_seconds(THIS_VERSION) for _ in range(repeats))
    targets = [
        target("Lateness p99, one worker at 2,051/s", "under 10 ms", f"{lateness[1]:.1f} ms", lateness[1] < 10),
        target("Worst error of p50, p90, p95 and p99, merged over 4 workers", "1%", f"{error:.2%}", error <= 0.01),
        target("Start to first call, with `noop` and `fanout` uploaded", "under 3 s", f"{start:.2f} s", start < 3),
    ]
    columns = ["Workers", *lines, "Lateness p99 ms", "Within 1% or one call"]
    return [
        Table(f"Calls that the server received in {_SECONDS} s", columns, rows),
        Table("Pacing targets", TARGET_COLUMNS, targets),
    ]


def _percentile_error() -> float:
    with bench(delay=0.02, spread=1.0) as on:
        test = on.product({"duration": "4s", "load": {"get_run": "1000/s"}}, workers=4, probe="latencies")
    exact = sorted(latency * 1000 for probe in test.probes for latency in probe.latencies)
    merged = test.result.operations["get_run"].latency_ms
    errors = [getattr(merged, f"p{each}") / exact[ceil(len(exact) * each / 100) - 1] - 1 for each in (50, 90, 95, 99)]
    return float(max(map(abs, errors)))


def start_seconds(version: Version) -> float:
    with bench() as on:
        on.version = version
        seen = on.product(
            {"duration": "1s", "load": {"start_run": {"rate": "2/s", "pipeline": ["noop", "fanout"]}}}
        ).seen
    return seen.first("create") - seen.started_at
