"""python -m benchmarks.against PATH: CPU per call and a worker's memory, compared with another version."""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks import speed
from benchmarks.harness import THIS_VERSION, BenchmarkError, Version, bench
from benchmarks.table import Table


class Reading(NamedTuple):
    cost: speed.Cost
    worker_memory: float


# This checkout's reading, and the other version's.
Pair = tuple[Reading, Reading]


def find_version(path: Path) -> Version:
    # Not resolved, because a virtual environment's Python is a link to the system's.
    path = path.absolute()
    if not path.is_dir():
        return Version(path, None)
    if not (path / "kfp_users").is_dir():
        raise BenchmarkError(f"{path} has no kfp_users folder. Name a checkout of kfp-load, or a Python that has it.")
    python = path / ".venv" / "bin" / "python"
    return Version(python if python.exists() else THIS_VERSION.python, path)


def measure_once(version: Version, call: str) -> Reading:
    with bench() as on:
        on.version = version
        seen = speed.ours(on, call, workers=1)
    # Of the master's children, the worker is the one that does the work.
    worker = max(seen.traces[1:], key=lambda trace: trace[-1].cpu)
    return Reading(speed.cost_of(seen, call), worker.peak_memory)


def measure(other: Version, calls: tuple[str, ...], repeats: int) -> dict[str, list[Pair]]:
    """The versions take turns to go first, so that a change in the machine's speed affects both alike."""
    pairs: dict[str, list[Pair]] = {call: [] for call in calls}
    for repeat in range(repeats):
        for index, call in enumerate(calls):
            if (repeat + index) % 2:
                theirs, ours = measure_once(other, call), measure_once(THIS_VERSION, call)
            else:
                ours, theirs = measure_once(THIS_VERSION, call), measure_once(other, call)
            pairs[call].append((ours, theirs))
    return pairs


def tables(pairs: dict[str, list[Pair]]) -> list[Table]:
    def row(call: str, figure: Callable[[Reading], float], digits: int) -> list[str]:
        ratios = [figure(ours) / figure(theirs) for ours, theirs in pairs[call]]
        medians = (f"{median(map(figure, readings)):,.{digits}f}" for readings in zip(*pairs[call], strict=True))
        rate, wanted = min(each.cost.calls_per_second for pair in pairs[call] for each in pair), speed.RATES[call]
        note = f" (a test reached only {rate:,.0f}/s of {wanted:,}/s)" if rate < 0.9 * wanted else ""
        return [call + note, *medians, f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"]

    columns = ("Call", "This checkout", "The other", "Ratio: median (range)")
    cpu = [row(call, lambda reading: reading.cost.microseconds, 0) for call in pairs]
    memory = [row(call, lambda reading: reading.worker_memory / 1e6, 1) for call in pairs]
    return [
        Table("CPU per call in µs, master and one worker", columns, cpu),
        Table("The worker's peak memory in MB", columns, memory),
    ]


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--call", "calls", multiple=True, type=click.Choice(list(speed.RATES)), help="Repeatable. Default: all.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="Pairs of tests for each call.")
def main(path: Path, calls: tuple[str, ...], repeats: int) -> None:
    """Compare this checkout with another version of kfp-load on loopback. A ratio above 1 means this one costs more.

    PATH is a checkout, which runs with its own .venv if it has one, or a Python that has kfp-load installed.
    """
    try:
        pairs = measure(find_version(path), calls or tuple(speed.RATES), repeats)
    except BenchmarkError as error:
        sys.exit(str(error))
    click.echo("\n".join(map(str, tables(pairs))))


if __name__ == "__main__":
    main()
