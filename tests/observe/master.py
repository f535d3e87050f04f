"""Observers as they live in the master: in a process patched by gevent, which pytest's own is not.

Run as a program, it takes one call a line on stdin and answers each on stdout.
"""

import json
import subprocess
import sys
import time


class Master:
    def __init__(self, scenario, *, metrics=None, env=None, **options):
        self._process = subprocess.Popen(
            [sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        )
        defaults = {"simulated": False, "namespaces": [], "prometheus": None, "kubeconfig": None, "context": None}
        self.call("create", {"name": "test", "load": []} | scenario, metrics, defaults | options)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.communicate()

    def call(self, name, *arguments):
        print(json.dumps([name, *arguments]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def until(self, name, condition):
        """The first answer to `name` that meets the condition."""
        deadline = time.monotonic() + 120
        while not ((answer := self.call(name)) and condition(answer)):
            assert time.monotonic() < deadline, f"{name} is still {answer}; notes: {self.call('notes')}"
            time.sleep(0.1)
        return answer


def _serve():
    from gevent import monkey

    monkey.patch_all()
    import urllib.request

    import gevent
    import msgspec

    from kfp_users.errors import KfpLoadError
    from kfp_users.observe import exporter, session
    from kfp_users.scenario.model import Scenario

    session.INTERVAL = 0.1
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def read_call():
        return json.loads(gevent.get_hub().threadpool.apply(sys.stdin.readline) or "null")

    _, scenario, metrics, options = read_call()
    began = time.monotonic()
    observers = session.Observers(
        msgspec.convert(scenario, Scenario),
        clock=lambda: time.monotonic() - began,
        scrape=lambda: direct.open(metrics, timeout=30).read(),
        **options,
    )
    print("null", flush=True)
    said, waits = [], []

    def expire():
        for watch in observers._watcher._watches.values():
            watch.version = "1"

    def wait_for():
        try:
            observers.wait_for_workloads(lambda: False, said.append)
        except KfpLoadError as error:
            return str(error)
        return "ready"

    calls = {
        "start": observers.start,
        "stop": observers.stop,
        "follow": observers.follow,
        "pods": observers.pods,
        "notes": lambda: observers.notes,
        "readings": lambda: {name: [value for _, value in each.values] for name, each in observers.readings.items()},
        "imported_kubernetes": lambda: "kubernetes" in sys.modules,
        "expire": expire,
        "wait_for": wait_for,
        "begin_waiting": lambda: waits.append(gevent.spawn(wait_for)),
        "waiting": lambda: {"said": said, "outcome": waits[-1].value},
        "serve_metrics": lambda: exporter.serve_metrics("127.0.0.1", 0, lambda: None).server_port,
    }
    while call := read_call():
        print(msgspec.json.encode(calls[call[0]](*call[1:])).decode(), flush=True)


if __name__ == "__main__":
    _serve()
