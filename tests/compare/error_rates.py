"""How often `compare` is right about a synthetic server.

python -m tests.compare.error_rates   # prints the rows of docs/measurements.md, in a few minutes
"""

from collections import Counter
from dataclasses import replace
from functools import partial

from kfp_users.compare import comparability, judge
from kfp_users.compare.model import EXIT_CODES
from tests.compare.busy_node import RATES, busy_result
from tests.support.results import Server, make_result

TRIALS = 200
# Slow enough for the minimum effect to be a share, and not the shortest time that counts.
SLOW = Server(median_s=0.5)


def exit_codes(before, after, trials=TRIALS, repeats=1):
    """`before` and `after` make a result from a seed."""
    seeds = iter(range(1_000_000))

    def tests(make):
        return [comparability.Test("test", make(next(seeds))) for _ in range(repeats)]

    return Counter(EXIT_CODES[judge.compare(tests(before), tests(after)).verdict] for _ in range(trials))


def steady(server=SLOW, **changes):
    return partial(make_result, server=replace(server, **changes), duration=600)


def busy(**changes):
    return partial(busy_result, **changes)


def _rows():
    rare = busy(rates=RATES | {"create_pipeline": 1 / 60, "upload_version": 2 / 60})
    yield "Busy", "None", busy(), busy(), 1
    yield "Busy, with 5 and 10 calls of two operations", "None", rare, rare, 1
    yield "Busy, 30% of runs late", "None", busy(late=0.3), busy(late=0.3), 1
    yield "Busy, 50% of runs late", "None", busy(late=0.5), busy(late=0.5), 1
    yield "Busy", "Runs of 37 s", busy(), busy(run_s=37), 1
    yield "Busy", "Runs of 60 s", busy(), busy(run_s=60), 1
    yield "Busy", "Calls five times as long", busy(), busy(calls=5), 1
    yield "Slow", "None", steady(), steady(), 1
    yield "Slow", "One median 10% slower", steady(), steady(slower={"list_runs": 1.1}), 1
    yield "Slow", "One median 25% slower", steady(), steady(slower={"list_runs": 1.25}), 1
    yield "Slow", "5% of one operation's calls ten times slower", steady(), steady(stragglers={"get_run": 0.05}), 1
    yield "Slow", "2% of one operation's calls fail", steady(), steady(failing={"get_run": 0.02}), 1
    yield "Slow, 10% drift", "None", steady(drift=0.1), steady(drift=0.1), 1
    yield "Slow, 10% drift, 3 tests a side", "None", steady(drift=0.1), steady(drift=0.1), 3


if __name__ == "__main__":
    for server, change, before, after, repeats in _rows():
        codes = exit_codes(before, after, repeats=repeats)
        shares = " | ".join(f"{codes[code] / TRIALS:.1%}" for code in (0, 1, 3))
        print(f"| {server} | {change} | {shares} |", flush=True)
