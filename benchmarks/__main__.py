"""python -m benchmarks [NAME...]"""

import os
import platform
import re
import resource
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from time import monotonic

import click
import psutil

from benchmarks import master, memory, observe, rate, size, speed, stall, steps
from benchmarks.harness import BenchmarkError
from benchmarks.table import Table
from kfp_users.text import NOT_AVAILABLE, duration

BENCHMARKS = {
    "speed": speed.measure,
    "stall": stall.measure,
    "rate": rate.measure,
    "memory": memory.measure,
    "size": size.measure,
    "master": master.measure,
    "observe": observe.measure,
    "steps": steps.measure,
}
_PACKAGES = ("kfp-load", "locust", "gevent", "httptools", "msgspec", "geventhttpclient", "requests", "kfp")
_OPEN_FILES = 10_000


def machine() -> Table:
    processor, k6 = platform.machine(), NOT_AVAILABLE
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    if shutil.which("k6"):
        # Only `k6 run` takes --no-usage-report.
        quiet = {**os.environ, "K6_NO_USAGE_REPORT": "true"}
        k6 = subprocess.run(["k6", "version"], env=quiet, capture_output=True, text=True, check=True).stdout.split()[1]
    rows = [
        ["Hardware", f"{os.cpu_count()} cores of {processor}, {psutil.virtual_memory().total / 2**30:.0f} GiB"],
        ["System", f"{platform.system()}, {platform.python_implementation()} {platform.python_version()}"],
        ["Packages", ", ".join(f"{name} {version(name)}" for name in _PACKAGES)],
        ["k6", k6],
        ["CPU in use before the start", f"{psutil.cpu_percent(1):.0f}%"],
    ]
    return Table("Machine", ("What", "Which"), rows)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True, help="Of CPU and start-up figures.")
def main(names: tuple[str, ...], repeats: int) -> None:
    """Measure kfp-load on loopback, and print Markdown tables. All benchmarks take about 20 minutes.

    To compare this checkout with another version, run `python -m benchmarks.against`.

    Exits 1 if a measurement went wrong. A missed target is only marked, since a busy machine can miss any.
    """
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, _OPEN_FILES), most))
    click.echo(machine())
    broken = False
    for name in names or BENCHMARKS:
        began = monotonic()
        try:
            click.echo("\n".join(map(str, BENCHMARKS[name](repeats))))
        except BenchmarkError as error:
            click.echo(error, err=True)
            broken = True
        click.echo(f"{name} took {duration(round(monotonic() - began))}", err=True)
    sys.exit(broken)


if __name__ == "__main__":
    main()
