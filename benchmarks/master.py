"""What each worker and each run costs the master."""

from benchmarks.harness import Test, bench
from benchmarks.size import MISSED
from benchmarks.table import Table, megabytes, outcome

_FEW, _MANY = 2, 32
_SECONDS, _WARMUP = 10, 2
# Every line has calls in every report of every worker, and that is what the master pays for.
_OPERATIONS, _RATE = ("get_run", "list_runs", "list_experiments", "list_pipelines", "upload_version"), 10
_RUN_RATE = 500
# The share of a core that a master may use, leaving room for bursts.
_BUDGET = 0.5


def measure(repeats: int) -> list[Table]:
    few, many = (_test(dict.fromkeys(_OPERATIONS, f"{_RATE * count}/s"), count) for count in (_FEW, _MANY))
    runs = _test({"get_run": "1/s", "start_run": f"{_RUN_RATE}/s"}, _FEW)
    each_worker = (_cores(many) - _cores(few)) / (_MANY - _FEW)
    idle = _cores(few) - _FEW * each_worker
    each_run = (_cores(runs) - _cores(few)) / _RUN_RATE
    rows = [
        _row(f"{_FEW} workers", few),
        _row(f"{_MANY} workers", many),
        _row(f"{_FEW} workers that start {_RUN_RATE} runs a second", runs),
    ]
    carried = [
        ["A worker", f"{each_worker * 1000:.2f} ms a second", f"{(_BUDGET - idle) / each_worker:,.0f} workers"],
        ["A run, from admission to its end", f"{each_run * 1e6:,.0f} µs", f"{(_BUDGET - idle) / each_run:,.0f} runs/s"],
    ]
    columns = ("Load", "Master's CPU", "Its memory", "Longest stall ms", "Longest silence s", "Result")
    return [
        Table("The master", columns, rows),
        Table("What one master can carry", ("Unit", "Master's CPU", "On half a core, extrapolated"), carried),
    ]


def _test(load: dict[str, str], workers: int) -> Test:
    limits = {"active_runs": 10_000, "polling": "100/s"}
    with bench() as on:
        scenario = {"users": 64, "duration": f"{_SECONDS}s", "load": load, "limits": limits}
        return on.product(scenario, workers=workers, probe="loop")


def _cores(test: Test) -> float:
    start = test.seen.first("get")
    return test.seen.traces[0].cores(start + _WARMUP, start + _SECONDS)


def _row(name: str, test: Test) -> list[str]:
    stall, silence = test.longest_stall, test.longest_silence
    figures = [f"{_cores(test):.1%} of a core", megabytes(test.seen.traces[0].peak_memory), f"{stall * 1000:,.0f}"]
    return [name, *figures, f"{silence:.2f}", outcome(silence < MISSED and test.result.verdict == "passed")]
