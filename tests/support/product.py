"""Runs the real commands, for end-to-end tests."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time
import urllib.parse
from itertools import count
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support.loopback import fetch, free_port
from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
KFP_LOAD = [sys.executable, "-m", "kfp_users"]
LOCUST = [sys.executable, "-m", "locust"]


def leftovers(sim):
    """The names of what is on the simulator, by kind; empty when it holds only its default experiment."""
    stored = {kind: [name for name in names if name != "Default"] for kind, names in sim.state()["names"].items()}
    return {kind: names for kind, names in stored.items() if names}


class Process:
    """A command in its own process group, with its output in files."""

    def __init__(self, command, folder, env, cwd):
        folder.mkdir()
        self.results = folder / "results"
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [str(word).replace("{results}", str(self.results)) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )

    stdout = property(lambda self: self._out.read_text())
    stderr = property(lambda self: self._err.read_text())
    output = property(lambda self: self.stdout + self.stderr)
    code = property(lambda self: self.process.poll())
    result = property(lambda self: json.loads((self.results / "result.json").read_text()))

    def rows(self, name="runs.csv", separator=","):
        with (self.results / name).open(newline="") as file:
            return list(csv.DictReader(file, delimiter=separator))

    def wait_for(self, words):
        wait_until(lambda: words in self.output or self.code is not None, repr(words))
        assert words in self.output, self.output

    def signal(self, number, *, group=False):
        """With `group`, as a terminal does on Ctrl-C."""
        (os.killpg if group else os.kill)(self.process.pid, number)

    def freeze(self, seconds):
        self.signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.signal(signal.SIGCONT)

    def children(self):
        return psutil.Process(self.process.pid).children()

    def ends_with(self, *codes, seconds=120):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        assert self.code in codes and "Traceback" not in self.output, f"exit {self.code}\n{self.output}"
        return self

    def kill(self):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            self.signal(signal.SIGKILL, group=True)
        self.process.wait()


class Web:
    """Locust's web UI, as its page calls it."""

    def __init__(self, process, port, base=""):
        self.process = process
        self.url = f"http://127.0.0.1:{port}{base}"
        wait_until(self._is_up, "the web UI")

    def _is_up(self):
        assert self.process.code is None, self.process.output
        with contextlib.suppress(OSError):
            return self.get("/")

    def get(self, path):
        return fetch(self.url + path)

    def post(self, path, headers=None, **form):
        return json.loads(fetch(self.url + path, urllib.parse.urlencode(form), headers))

    def stats(self):
        return json.loads(self.get("/stats/requests"))

    def tab(self):
        return {row["what"]: row for row in self.stats()["extended_stats"][0]["data"]}


class Product:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self._numbers = count()

    def scenario(self, scenario):
        """A shipped name or a path stays as it is. A dict, or YAML text, becomes a file."""
        if isinstance(scenario, Path) or (isinstance(scenario, str) and ":" not in scenario):
            return str(scenario)
        path = self.folder / f"scenario-{next(self._numbers)}.yaml"
        path.write_text(scenario if isinstance(scenario, str) else yaml.safe_dump(scenario, sort_keys=False))
        return str(path)

    def spawn(self, *command, env=None, cwd=None):
        """`{results}` in the command stands for the process's `results` folder."""
        process = Process(command, self.folder / f"process-{next(self._numbers)}", env, cwd or self.folder)
        self.processes.append(process)
        return process

    def command(self, *arguments, **how):
        return self.spawn(*KFP_LOAD, *arguments, **how)

    def locust(self, *options, **how):
        return self.spawn(*LOCUST, "--results", "{results}", *options, **{"cwd": ROOT} | how)

    def run(self, scenario, *options, **how):
        """`kfp-load run`. With --processes, the master gets a port of its own."""
        port = ("--master-bind-port", free_port()) if "--processes" in options else ()
        return self.command("run", self.scenario(scenario), "--results", "{results}", *port, *options, **how)

    def workers(self, scenario, *options, workers=2, **how):
        """A master and its workers, as separate commands."""
        port = free_port()
        master = self.run(
            scenario, "--master", "--master-bind-port", port, "--expect-workers", workers, *options, **how
        )
        master.port = port
        return master, [self.worker(master, **how) for _ in range(workers)]

    def worker(self, master, **how):
        return self.command("worker", "--master-port", master.port, **how)

    def web(self, scenario, *options, **how):
        port = free_port()
        return Web(self.run(scenario, "--web", "--web-port", port, *options, **how), port)


@pytest.fixture
def product(tmp_path, slow):
    product = Product(tmp_path)
    yield product
    for process in product.processes:
        process.kill()
