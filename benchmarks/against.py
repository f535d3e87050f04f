"""python -m benchmarks.against PATH: this checkout's costs, as ratios to another version's."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import click

from benchmarks import rate, speed
from benchmarks.harness import THIS_VERSION, BenchmarkError, Version, bench
from benchmarks.table import Table

_OBJECTS = 100_000

Figures = dict[str, float]
# By figure: this checkout's reading, and the other version's.
Pairs = dict[str, list[tuple[float, float]]]


def find_version(path: Path) -> Version:
    # Not resolved, because a virtual environment's Python is a link to the system's.
    path = path.absolute()
    if not path.is_dir():
        return Version(path, None)
    if not (path / "kfp_users").is_dir():
        raise BenchmarkError(f"{path} has no kfp_users folder. Name a checkout of kfp-load, or a Python that has it.")
    python = path / ".venv" / "bin" / "python"
    return Version(python if python.exists() else THIS_VERSION.python, path)


def _call(call: str, version: Version) -> Figures:
    with bench() as on:
        on.version = version
        seen = speed.ours(on, call, workers=1)
    # Of the master's children, the worker is the one that does the work.
    worker, cost = max(seen.traces[1:], key=lambda trace: trace[-1].cpu), speed.cost_of(seen, call)
    return {
        f"{call}: calls a second": cost.calls_per_second,
        f"{call}: µs of CPU, master and one worker": cost.microseconds,
        f"{call}: the worker's peak MB": worker.peak_memory / 1e6,
    }


def _start(version: Version) -> Figures:
    return {"ms to the first call": rate.start_seconds(version) * 1000}


def _cleanup(version: Version) -> Figures:
    with bench(stock=_OBJECTS) as on:
        on.version = version
        seen = on.product({"duration": "1s", "load": {"get_run": "1/s"}, "cleanup": "always"}, workers=1).seen
    if seen.log.objects:
        raise BenchmarkError(f"The cleanup left {seen.log.objects:,} objects.")
    return {
        f"cleanup of {_OBJECTS:,}: seconds": seen.log.arrivals["delete"][-1] - seen.log.arrivals["get"][-1],
        f"cleanup of {_OBJECTS:,}: the master's peak MB": seen.traces[0].peak_memory / 1e6,
    }


CASES: dict[str, Callable[[Version], Figures]] = {
    **{call: partial(_call, call) for call in speed.RATES},
    "start": _start,
    "cleanup": _cleanup,
}


def measure(other: Version, cases: Sequence[str], repeats: int) -> Pairs:
    """The versions take turns to go first, so that a change in the machine's speed affects both alike."""
    pairs: Pairs = defaultdict(list)
    for repeat in range(repeats):
        for index, case in enumerate(CASES[name] for name in cases):
            if (repeat + index) % 2:
                theirs, ours = case(other), case(THIS_VERSION)
            else:
                ours, theirs = case(THIS_VERSION), case(other)
            for name, figure in ours.items():
                pairs[name].append((figure, theirs[name]))
    return pairs


def table(pairs: Pairs) -> Table:
    rows = []
    for name, readings in pairs.items():
        ratios = [ours / theirs for ours, theirs in readings]
        medians = (f"{median(side):,.1f}" for side in zip(*readings, strict=True))
        rows.append([name, *medians, f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"])
    return Table("Against the other version", ("Figure", "This checkout", "The other", "Ratio: median (range)"), rows)


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)), help="Repeatable. Default: all.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="Pairs of tests for each case.")
def main(path: Path, cases: tuple[str, ...], repeats: int) -> None:
    """Compare this checkout with another version of kfp-load on loopback.

    PATH is a checkout, which runs with its own .venv if it has one, or a Python that has kfp-load installed.
    """
    try:
        click.echo(table(measure(find_version(path), cases or list(CASES), repeats)))
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
