"""CPU per call: the whole product beside other clients."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks.harness import CLIENTS, Bench, Watched, bench
from benchmarks.table import Table, outcome
from kfp_users.text import NOT_AVAILABLE

# k6 needs most of a core for 500 lists a second.
RATES = {"get": 1000, "create": 1000, "upload": 1000, "list": 500}
OPERATIONS = {"get": "get_run", "create": "start_run", "upload": "upload_version", "list": "list_runs"}
_UPLOAD_BYTES = 10_000
# The window is whole seconds, so it holds its share of reports and rounds of polling.
_WARMUP, _WINDOW, _SECONDS = 0.8, 2.0, 3
_STOCK_USERS = 10
OURS, DISTRIBUTED = "kfp-load", "kfp-load, master and one worker"
K6, K6_SELECTOR, SDK = "k6, `json()`", "k6, `json(selector)`", "`kfp.Client`"


class Cost(NamedTuple):
    microseconds: float
    calls_per_second: float


def ours(on: Bench, call: str, workers: int = 0) -> Watched:
    line = {"rate": f"{RATES[call]}/s", **({"pipeline": "padded"} if call == "upload" else {})}
    scenario = {
        "duration": f"{_SECONDS}s",
        "pipelines": {"padded": {"source": "noop", "pad_to": f"{_UPLOAD_BYTES}B"}},
        "load": {OPERATIONS[call]: line},
        "limits": {"active_runs": 10_000, "polling": "100/s"},
    }
    return on.product(scenario, workers=workers).seen


def k6(on: Bench, call: str, read: str) -> Watched:
    settings = {"URL": on.url, "CALL": call, "READ": read, "RATE": RATES[call], "SECONDS": _SECONDS}
    options = ["--no-usage-report", "--quiet", "--address", "127.0.0.1:0"]
    env = {name: str(value) for name, value in {**settings, "PACKAGE": _package(on)}.items()}
    return on.watch(["k6", "run", *options, CLIENTS / "k6.js"], env)


def stock(on: Bench, call: str, user: str, rate: float = 0, seconds: int = _SECONDS, *options: str) -> Watched:
    _package(on)
    command = [sys.executable, "-m", "locust", "-f", CLIENTS / "stock.py", "--headless", "--only-summary", "-H", on.url]
    env = {"CALL": call, "RATE": str((rate or RATES[call]) / _STOCK_USERS)}
    return on.watch([*command, "-u", _STOCK_USERS, "-r", 100, "-t", f"{seconds}s", *options, user], env)


CLIENTS_BY_NAME: dict[str, Callable[[Bench, str], Watched]] = {
    OURS: ours,
    K6: partial(k6, read="json"),
    K6_SELECTOR: partial(k6, read="selector"),
    DISTRIBUTED: partial(ours, workers=1),
    "FastHttpUser": partial(stock, user="Fast"),
    "HttpUser": partial(stock, user="Requests"),
    # Importing the SDK takes the first second.
    SDK: partial(stock, user="Sdk", seconds=_SECONDS + 1),
}


def cost(client: str, call: str) -> Cost:
    with bench() as on:
        return cost_of(CLIENTS_BY_NAME[client](on, call), call)


def cost_of(seen: Watched, call: str) -> Cost:
    """The CPU time of all the client's processes for each call, after the warm-up."""
    end = seen.log.arrivals[call][-1] - (_SECONDS - _WARMUP - _WINDOW)
    start = end - _WINDOW
    rate = seen.log.count(call, start, end) / _WINDOW
    return Cost(sum(trace.cores(start, end) for trace in seen.traces) / rate * 1e6, rate)


def measure(repeats: int) -> list[Table]:
    clients = [name for name in CLIENTS_BY_NAME if shutil.which("k6") or name not in (K6, K6_SELECTOR)]
    costs: defaultdict[tuple[str, str], list[Cost]] = defaultdict(list)
    for repeat in range(repeats):
        for call in RATES:
            for client in reversed(clients) if repeat % 2 else clients:
                costs[client, call].append(cost(client, call))
    return tables(costs)


def tables(costs: dict[tuple[str, str], list[Cost]]) -> list[Table]:
    def typical(client: str, call: str) -> float:
        return median(each.microseconds for each in costs[client, call])

    def cell(client: str, call: str) -> str:
        if (client, call) not in costs:
            return NOT_AVAILABLE
        times = [each.microseconds for each in costs[client, call]]
        rate = median(each.calls_per_second for each in costs[client, call])
        short = f" at {rate:,.0f}/s" if rate < 0.9 * RATES[call] else ""
        return f"{median(times):,.0f} ({min(times):,.0f}-{max(times):,.0f}){short}"

    def against(call: str, other: str, most: float) -> list[str]:
        row = [call, other, f"{most:g}"]
        if (other, call) not in costs:
            return [*row, NOT_AVAILABLE, NOT_AVAILABLE]
        shares = (typical(client, call) / typical(other, call) for client in (OURS, DISTRIBUTED))
        return [*row, *(f"{share:.{2 if most > 0.1 else 4}f}, {outcome(share <= most)}" for share in shares)]

    columns = ["Client", *(f"{call}, {rate:,}/s" for call, rate in RATES.items())]
    rows = [[client, *(cell(client, call) for call in RATES)] for client in CLIENTS_BY_NAME]
    targets = [against(call, other, 1) for call in ("get", "create", "upload") for other in (K6, K6_SELECTOR)]
    targets += [against("list", K6, 0.5), against("list", K6_SELECTOR, 1), against("list", SDK, 0.01)]
    return [
        Table("CPU per call in µs: median (range)", columns, rows),
        Table("CPU targets", ("Call", "As a share of", "At most", "One process", "Master and one worker"), targets),
    ]


def _package(on: Bench) -> str:
    path = on.folder / "pipeline.yaml"
    path.write_text("#" * _UPLOAD_BYTES)
    return str(path)
