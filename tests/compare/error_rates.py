"""How often `compare` is right about a synthetic server.

python -m tests.compare.error_rates   # prints the table in docs/measurements.md, in a few minutes
"""

from collections import Counter
from dataclasses import replace

from kfp_users.compare import judge, likeness
from tests.support.results import Server, make_result

TRIALS = 200
# Each change is made to one subject, and counts as caught only when its own row says slower.
ROWS = {
    "median": ("list_runs", None, "median"),
    "tail": ("get_run", None, "tail"),
    "runs": ("run.hello", "end_to_end", "median"),
}


def count_slower(server, duration=600, baselines=1, candidates=1):
    """How many trials say slower of the same server ("itself"), and how many catch each change."""
    worse = replace(server, slower={"list_runs": 1.25}, stragglers={"get_run": 0.05}, run_s=3 * server.run_s)
    seeds = iter(range(1_000_000))

    def tests(target, count):
        return [likeness.Test("test", make_result(next(seeds), target, duration=duration)) for _ in range(count)]

    counts = Counter()
    for _ in range(TRIALS):
        baseline = tests(server, baselines)
        counts["itself"] += judge.compare(baseline, tests(server, candidates)).verdict == "slower"
        rows = judge.compare(baseline, tests(worse, candidates)).rows
        slower = {(row.subject, row.phase, row.figure) for row in rows if row.verdict == "slower"}
        for name, row in ROWS.items():
            counts[name] += row in slower
    return counts


if __name__ == "__main__":
    for minutes, drift, baselines, candidates in [
        (10, 0.02, 1, 1),
        (5, 0.02, 1, 1),
        (10, 0.02, 5, 1),
        (10, 0.02, 3, 3),
        (10, 0.1, 1, 1),
        (10, 0.1, 3, 3),
    ]:
        counts = count_slower(Server(drift=drift), minutes * 60, baselines, candidates)
        shares = " | ".join(f"{count / TRIALS:.1%}" for count in counts.values())
        print(f"| {minutes} min | {drift:.0%} | {baselines} against {candidates} | {shares} |", flush=True)
