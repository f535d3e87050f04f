"""Observers as they live in the master: in a process patched by gevent, which pytest's own is not.

Run as a program, it takes one call a line on stdin and answers each on stdout.
"""

import json
import subprocess
import sys
import time
from types import SimpleNamespace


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
    from kfp_users.kube.cluster import Cluster
    from kfp_users.observe import base
    from kfp_users.observe.observers import Observers
    from kfp_users.observe.runs.observer import RunObserver
    from kfp_users.provision.workloads import wait_for_workloads
    from kfp_users.report import exporter
    from kfp_users.results import figures
    from kfp_users.results.model import RunRecord
    from kfp_users.scenario.model import Scenario

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def read_call():
        return json.loads(gevent.get_hub().threadpool.apply(sys.stdin.readline) or "null")

    _, scenario, metrics, options = read_call()
    base.INTERVAL = options.get("interval", 0.1)
    began = time.monotonic()
    said, waits, records, asked = [], [], {}, []

    class Kfp:
        """Has the Workflows in the option `reported`, by run."""

        def request(self, method, path, name):
            asked.append(path)
            document = options["reported"].get(path.rpartition("/")[2])
            return {"pipeline_runtime": {"workflow_manifest": json.dumps(document) if document else ""}}

    context = base.Context(
        msgspec.convert(scenario, Scenario),
        namespaces=options["namespaces"],
        now=lambda: time.monotonic() - began,
        scrape=lambda reconnect=False: direct.open(metrics, timeout=30).read(),
        prometheus=options["prometheus"],
        cluster=Cluster(options["kubeconfig"], options["context"], simulated=options["simulated"]),
        kfp=(lambda namespace: Kfp()) if "reported" in options else None,
        say=said.append,
    )
    if not (context.scenario.wait_for or context.scenario.observe.pods):
        context.cluster.check()
    observers, seen = Observers(context), context.observations
    seen.problems_by_run = {}
    print("null", flush=True)
    (runs,) = (each for each in observers._observers if isinstance(each, RunObserver))

    def follow(run_id):
        records[run_id] = RunRecord(run_id=run_id, name="", operation="", pipeline="", start=0, submit_s=0.5)
        observers.run_accepted(records[run_id])

    def close(run_id, outcome):
        record = records.pop(run_id)
        record.outcome, record.end, record.end_to_end_s = outcome, 94.0, 94.0
        context.measurements.close_run(record)
        observers.run_closed(record)

    def evidence():
        result = SimpleNamespace(runs=figures.runs(context.measurements, figures.everything))
        runs.add_to(result)
        return {
            "problems": result.run_problems,
            "by_run": seen.problems_by_run,
            "breakdown": result.runs.breakdown_s,
            "said": said,
            "stuck": seen.stuck_runs,
            "verified": seen.cluster_verified,
            "namespaces": seen.run_namespaces,
            "missing": {
                name: each for name, each in seen.missing_access.items() if name in ("workflows", "pods", "logs")
            },
            "runs_kept": len(runs._runs),
            "api_requests": len(asked),
        }

    def expire():
        for watch in runs.watches.pods.values():
            watch.version = "1"

    def wait_for():
        try:
            skipped = wait_for_workloads(context.cluster, context.scenario.wait_for, lambda: False, said.append)
        except KfpLoadError as error:
            return str(error)
        return skipped or "ready"

    calls = {
        "start": observers.start,
        "stop": observers.stop,
        "follow": follow,
        "close": close,
        "evidence": evidence,
        "pods": lambda: seen.pods or None,
        "notes": lambda: context.notes,
        "readings": lambda: {name: [value for _, value in each.values] for name, each in seen.readings.items()},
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
