"""The simulator in its own process, for any test. docs/simulator.md lists its settings and route names."""

import json
import os
import signal
import socket
import subprocess
import sys
import urllib.error
from collections import Counter
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection
from pathlib import Path

from tests.support import unit_guard
from tests.support.loopback import fetch


@cache
def _fork_server():
    """A socket to it, and its process, which ends when the socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        return ours, subprocess.Popen([sys.executable, "-P", Path(__file__).with_name("sim_forks.py")], stdin=theirs)


class Sim:
    """with Sim(run_seconds=0.2, faults=[{"kind": "reset", "share": 0.1}]) as sim: ... sim.url ..."""

    def __init__(self, port=0, **settings):
        unit_guard.note("starts a simulator")
        arguments = ["--port", str(port), "--exit-with-stdin"]
        for key, value in settings.items():
            arguments += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.sendall(f"{json.dumps(arguments)}\n".encode())
            socket.send_fds(_fork_server()[0], [b"."], [theirs.fileno(), sys.__stderr__.fileno()])
            self._output = ours.makefile()
        self._pid = int(self._output.readline())
        first_line = self._output.readline()
        if not first_line:
            self._output.close()
            raise RuntimeError(f"the simulator did not start with {settings}: see its stderr")
        self.url = first_line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def set(self, **settings):
        self._call("settings", json.dumps(settings))

    def log(self, route=None):
        """The requests in order of arrival: time, method, route, path, user_agent, credentials, status."""
        return [entry for entry in self._call("log")["requests"] if route in (None, entry["route"])]

    def counts(self):
        """Exact numbers of requests by route name; a route never called counts 0."""
        return Counter(self._call("log?requests=false")["counts"])

    def state(self):
        """`names` and `counts` by kind, run_states, runs_created, active_runs, peak_active_runs, peak_tasks."""
        return self._call("state")

    def forward(self, request):
        """The status and body of its reply to a request that a test's own server got."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(request.method, request.path, request.body, dict(request.headers))
            reply = connection.getresponse()
            return reply.status, reply.read()

    def signal(self, number):
        os.kill(self._pid, number)

    def stop(self):
        if not self._output.closed:
            with self._output, suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
                self._output.read()

    def _call(self, path, body=None):
        try:
            return json.loads(fetch(f"{self.url}/sim/{path}", body))
        except urllib.error.HTTPError as error:
            raise ValueError(json.load(error)["error"]) from None
