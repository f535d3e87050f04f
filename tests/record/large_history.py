"""Measures `kfp-load record` on a simulator that stores a month of runs: python -m tests.record.large_history

Each request takes `--latency` longer, so `--latency 3` shows what happens on a slow server.
"""

import argparse
import copy
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import gevent
from gevent import subprocess
from gevent.pywsgi import WSGIServer

from tests.record.sites import DAY, HOUR, Site

PEAK = 500
# A child's peak memory starts at its parent's, so a small process stands between the simulator and the command.
MEASURED = """
import resource, subprocess, sys
code = subprocess.call([sys.executable, "-m", "kfp_users", *sys.argv[1:]])
print(f"Exit code {code}. Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6:.0f} MB")
"""


def site_with(runs, folder, namespaces):
    """Three shapes in 40 experiments, at random times, with one hour that has PEAK more."""
    now, rng = int(time.time()), random.Random(0)
    site = Site(folder, namespaces=namespaces, start=now - 30 * DAY)
    experiments = [site.experiment(namespaces[number % len(namespaces)]) for number in range(40)]
    launches = [
        site.pipeline("sleep", seconds=20),
        site.pipeline("chain", length=4, seconds=15),
        site.pipeline("fanout", width=6, parallelism=3, seconds=30),
    ]
    site.steady(120, 1, experiments, launches)
    site.now = now
    site.simulator.advance()
    table = site.simulator.store.runs
    originals, peak = list(table.rows.values()), now - 11 * DAY - 1234
    times = [rng.randrange(now - 29 * DAY, now - HOUR) for _ in range(runs - len(originals) - PEAK)]
    times += [peak + rng.randrange(HOUR) for _ in range(PEAK)]
    for number, created in enumerate(sorted(times)):
        run = copy.copy(originals[number % len(originals)])
        run.id, run.created_at, run.finished_at = f"copy-{number}", created, created + run.finished_at - run.created_at
        table.add(run)
    print(f"{len(table.rows):,} runs; {sum(peak <= each < peak + HOUR for each in times)} in the peak", flush=True)
    return site


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--latency", type=float, default=0.02)
    parser.add_argument("--namespace", action="append", default=[], help="makes it a multi-user server")
    options = parser.parse_args()
    methods, at_once = Counter(), [0]

    def application(environ, start_response):
        methods[environ["REQUEST_METHOD"]] += 1
        at_once.append(at_once[-1] + 1)
        gevent.sleep(options.latency)
        reply = list(site.simulator.app(environ, start_response))
        at_once.append(at_once[-1] - 1)
        return [b"".join(reply)]

    with tempfile.TemporaryDirectory() as folder:
        site = site_with(options.runs, Path(folder), tuple(options.namespace) or ("",))
        server = WSGIServer(("127.0.0.1", 0), application, log=None)
        server.start()
        command = ["record", "-H", f"http://127.0.0.1:{server.server_port}", "-o", f"{folder}/site.yaml"]
        began = time.monotonic()
        subprocess.call([sys.executable, "-c", MEASURED, *command, *(f"--namespace={n}" for n in options.namespace)])
        print(f"{time.monotonic() - began:.0f} s. Requests: {dict(methods)}, at most {max(at_once)} at once.")


if __name__ == "__main__":
    main()
