"""Each kind of size at its usual value and at ten times or more."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from benchmarks.harness import BenchmarkError, Test, bench
from benchmarks.table import TARGET_COLUMNS, Table, megabytes, outcome, target

# Heartbeats are a second apart, so this long a silence is a missed one.
MISSED = 2.0
# Single readings differ by this much from noise alone.
_NOISE = 1.25
_POLLING = 50


class Reading(NamedTuple):
    # CPU seconds that the work took, in all processes.
    cpu: float
    # The peaks of the master and of the worker.
    memory: list[int]
    stall: float
    silence: float
    remark: str
    # Whether all the work was done, as the case defines it.
    whole: bool


def reading(test: Test, start: float, end: float, remark: str, whole: bool) -> Reading:
    traces = test.seen.traces
    return Reading(
        cpu=sum(trace.near(end).cpu - trace.near(start).cpu for trace in traces),
        memory=[trace.peak_memory for trace in traces],
        stall=test.longest_stall,
        silence=test.longest_silence,
        remark=remark,
        whole=whole and test.result.verdict == "passed",
    )


def users(count: int) -> Reading:
    scenario = {"users": count, "spawn_rate": 1000, "duration": "6s", "load": {"get_run": "30/min/user"}}
    with bench() as on:
        test = on.product(scenario, workers=1, probe="loop")
    start = test.seen.first("get")
    most = max(step.users or 0 for step in test.result.timeline.steps)
    return reading(test, start, start + 6, f"{test.seen.log.count('get'):,} calls", most == count)


def active_runs(count: int) -> Reading:
    """Runs start over 8 s and last 12, so all are active for 4."""
    limits = {"active_runs": count, "polling": f"{_POLLING}/s"}
    with bench(run_seconds=12) as on:
        scenario = {"duration": "8s", "load": {"start_run": f"{count / 8}/s"}, "limits": limits}
        test = on.product(scenario, workers=1, probe="loop")
    log, start = test.seen.log, test.seen.first("create")
    # By then the round that began among the last creates is over.
    polls, asked = (log.count(kind, start + 10, start + 12) for kind in ("poll", "polled run"))
    busiest = max(log.count("poll", at, at + 5) for at in log.arrivals["poll"]) / 5
    remark = (
        f"{polls * 100 / max(asked, 1):.2f} list calls per 100 runs, "
        f"at most {busiest:.0f}/s of a budget of {_POLLING}/s; "
        f"ends seen within {test.result.generator.polling_resolution_s} s"
    )
    whole = test.result.runs.succeeded == count and 0 < polls <= asked // 100 + 1 and busiest <= _POLLING + 1
    return reading(test, start, log.arrivals["poll"][-1], remark, whole)


def cleanup(count: int) -> Reading:
    with bench(stock=count) as on:
        test = on.product({"duration": "1s", "load": {"get_run": "1/s"}, "cleanup": "always"}, workers=1, probe="loop")
    log = test.seen.log
    start, end = log.arrivals["get"][-1] + 1, log.arrivals["delete"][-1]
    return reading(test, start, end, f"{end - start:.1f} s; {log.objects} left", not log.objects)


def timeline(hours: int) -> Reading:
    load = dict.fromkeys(("create_pipeline", "upload_version", "list_runs", "get_run"), "10/s")
    with bench() as on:
        test = on.product({"duration": "2s", "load": load}, workers=1, probe="loop", hours=hours)
        result, report = ((on.folder / "results" / name).stat().st_size for name in ("result.json", "report.html"))
    remark = f"{test.result.runs.accepted:,} runs; result.json {megabytes(result)}, report {megabytes(report)}"
    return reading(test, test.seen.started_at, monotonic(), remark, test.result.duration_s >= hours * 3600)


def replies(size: int) -> Reading:
    with bench(run_bytes=size * 1_000_000 // 200) as on:
        scenario = {"duration": "4s", "load": {"list_runs": {"rate": "5/s", "page_size": 200}}}
        test = on.product(scenario, workers=1, probe="loop")
    calls, start = test.result.operations["list_runs"], test.seen.first("list")
    assert calls.reply_bytes and calls.service_ms
    remark = f"{calls.ok} replies of {megabytes(calls.reply_bytes.max)}, {calls.service_ms.p50:.0f} ms each"
    return reading(test, start, start + 4, remark, calls.ok == 20)


def connections(count: int) -> Reading:
    """Replies take 5 s, so the rate sets how many connections are open. Each has two calls to carry."""
    with tempfile.TemporaryDirectory() as folder, bench(delay=5.0, tls=certificate(Path(folder))) as on:
        scenario = {"duration": "10s", "load": {"get_run": f"{count // 5}/s"}, "limits": {"in_flight": 2 * count}}
        test = on.product(scenario, workers=1, probe="loop")
    log, start = test.seen.log, test.seen.first("get")
    remark = f"{log.count('get'):,} calls on {log.connections:,} connections, {log.most_open:,} open at once"
    kept_alive = log.connections < 1.05 * log.most_open and log.connections < 0.75 * log.count("get")
    return reading(test, start, start + 15, remark, log.most_open >= count and kept_alive)


CASES: list[tuple[str, Callable[[int], Reading], int, int]] = [
    ("{:,} users", users, 200, 2000),
    ("{:,} active runs", active_runs, 1000, 10_000),
    ("{:,} objects to clean up", cleanup, 10_000, 100_000),
    ("{} h of timeline", timeline, 1, 24),
    ("Replies of {} MB", replies, 1, 13),
    ("{:,} connections over TLS", connections, 150, 1500),
]


def measure(repeats: int) -> list[Table]:
    rows, targets = [], []
    for label, case, usual, large in CASES:
        name = f"{label.format(large)} against {usual:,}"
        if case is connections and not shutil.which("openssl"):
            targets.append(target(name, "", "needs `openssl`", None))
            continue
        small, big = case(usual), case(large)
        rows += [_row(label.format(usual), small), _row(label.format(large), big)]
        work, cpu = large / usual, big.cpu / small.cpu
        memory = max(after / before for before, after in zip(small.memory, big.memory, strict=True))
        grown = f"CPU {cpu:.1f} times, memory {memory:.2f} times"
        targets.append(target(name, f"{work:g} times, with 25% for noise", grown, max(cpu, memory) <= work * _NOISE))
    columns = ("Size", "CPU s", "Master / worker MB", "Longest stall ms", "Longest silence s", "Work done", "Result")
    return [Table("Size", columns, rows), Table("Growth", TARGET_COLUMNS, targets)]


def _row(name: str, read: Reading) -> list[str]:
    met = read.whole and read.silence < MISSED
    return [
        name,
        f"{read.cpu:.2f}",
        " / ".join(f"{peak / 1e6:.0f}" for peak in read.memory),
        f"{read.stall * 1000:,.0f}",
        f"{read.silence:.2f}",
        read.remark,
        outcome(met),
    ]


def certificate(folder: Path) -> str:
    key, public, both = folder / "key", folder / "certificate", folder / "both.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 "
        "-subj /CN=canned -addext subjectAltName=IP:127.0.0.1"
    )
    made = subprocess.run([*request.split(), "-keyout", key, "-out", public], capture_output=True, text=True)
    if made.returncode:
        raise BenchmarkError(f"openssl made no certificate: {made.stderr}")
    both.write_text(key.read_text() + public.read_text())
    return str(both)
