"""What a generator reports of a server that stalls, and whether it tells its own slowness from the server's."""

import csv

from benchmarks import speed
from benchmarks.harness import Watched, bench
from benchmarks.table import TARGET_COLUMNS, Table, target

_RATE, _SECONDS, _STALL, _DELAY = 100, 12, (4.0, 7.0), 0.005
# Calls due in the stall wait from 3 s down to nothing, and the slowest 5% of all are the first fifth of those.
_TRUE_P95_MS = 2400


def measure(repeats: int) -> list[Table]:
    with bench(delay=_DELAY, stall=_STALL) as on:
        test = on.product({"users": 10, "duration": f"{_SECONDS}s", "load": {"get_run": f"{_RATE}/s"}})
    with bench(delay=_DELAY, stall=_STALL) as on:
        seen = speed.stock(on, "get", "Fast", _RATE, _SECONDS, "--csv", "stock")
        *_, stock = csv.DictReader((on.folder / "stock_stats.csv").read_text().splitlines())
    latency = test.result.operations["get_run"].latency_ms
    assert latency is not None
    (sent, during), verdict = _counts(test.seen), test.result.verdict
    rows = [
        ["Independent callers, by arithmetic", "1,200", "300", "5", "2,400", "2,880"],
        ["kfp-load", *(f"{each:,.0f}" for each in (sent, during, latency.p50, latency.p95, latency.p99))],
        [
            "FastHttpUser with `constant_throughput`",
            *(f"{each:,}" for each in (*_counts(seen), *(int(stock[key]) for key in ("50%", "95%", "99%")))),
        ],
    ]
    targets = [
        target("Calls sent", "1,200", f"{sent:,}", sent == _RATE * _SECONDS),
        # A call falls due at the very moment that the stall begins, and another as it ends.
        target("Sent during the stall", "300, give or take one", f"{during:,}", abs(during - 300) <= 1),
        target("p95", "within 5% of 2,400 ms", f"{latency.p95:,.0f} ms", abs(latency.p95 / _TRUE_P95_MS - 1) <= 0.05),
        target("Verdict on the stalled server", "not `invalid`", f"`{verdict}`", verdict != "invalid"),
        _slow_server(),
        _swamped_generator(),
    ]
    return [
        Table("A server that stalls", ("Generator", "Sent", "During the stall", "p50 ms", "p95 ms", "p99 ms"), rows),
        Table("Stall and saturation targets", TARGET_COLUMNS, targets),
    ]


def _counts(seen: Watched) -> tuple[int, int]:
    start, end = (seen.first("get") + at for at in _STALL)
    return seen.log.count("get"), seen.log.count("get", start, end)


def _slow_server() -> tuple[str, ...]:
    with bench(delay=3.0) as on:
        result = on.product({"duration": "4s", "load": {"get_run": "1000/s"}}).result
    measured = f"`{result.verdict}`, {result.operations['get_run'].dropped:,} dropped at `limits.in_flight`"
    return target("Verdict at 1,000/s when replies take 3 s", "not `invalid`", measured, result.verdict != "invalid")


def _swamped_generator() -> tuple[str, ...]:
    with bench() as on:
        result = on.product({"duration": "2s", "load": {"get_run": "100000/s"}}).result
    met = result.verdict == "invalid" and result.generator.saturated
    return target("Verdict when one process is asked for 100,000/s", "`invalid`", f"`{result.verdict}`", met)
