"""The simulator in its own process, for any test. docs/simulator.md lists its settings and route names."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from collections import Counter

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Sim:
    """with Sim(run_seconds=0.2, faults=[{"kind": "reset", "share": 0.1}]) as sim: ... sim.url ..."""

    def __init__(self, port=0, **settings):
        command = [sys.executable, "-m", "kfp_users.sim", "--port", str(port), "--exit-with-stdin"]
        for key, value in settings.items():
            command += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        first_line = self.process.stdout.readline()
        if not first_line:
            self.stop()
            raise RuntimeError(f"the simulator did not start with {settings}: see its stderr")
        self.url = first_line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def set(self, **settings):
        self._call("settings", json.dumps(settings).encode())

    def log(self, route=None):
        """The requests in order of arrival: time, method, route, path, user_agent, credentials, status."""
        return [entry for entry in self._call("log")["requests"] if route in (None, entry["route"])]

    def counts(self):
        """Exact numbers of requests by route name; a route never called counts 0."""
        return Counter(self._call("log?requests=false")["counts"])

    def state(self):
        """`names` and `counts` by kind, run_states, runs_created, active_runs, peak_active_runs, peak_tasks."""
        return self._call("state")

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()

    def _call(self, path, body=None):
        try:
            with _DIRECT.open(f"{self.url}/sim/{path}", body, timeout=60) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise ValueError(json.load(error)["error"]) from None
