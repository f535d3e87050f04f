"""A run tracker on the in-memory server, and a worker's side of starting a run."""

import json
import tempfile
from functools import cache
from pathlib import Path

from kfp_users.api.failures import UNANSWERED, CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.provision.requirements import load_packages
from kfp_users.results.measurements import Measurements
from kfp_users.scenario.loader import load_scenario
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.tracker import RunTracker

TEST_ID = "260131-0915-k7xq"
PREFIX = prefix_of(TEST_ID)


def scenario_of(operations=(), **keys):
    """A scenario that starts runs, and its packages. `operations` are the custom ones that it may name."""
    return _loaded(json.dumps({"users": 1, "load": {"start_run": "1/s"}} | keys), tuple(operations))


@cache
def _loaded(content, operations):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scenario.json")
        path.write_text(content)
        scenario = load_scenario(str(path), operations)
    return scenario, load_packages(scenario, None)


def load_request(number, namespace="", experiment_id="experiment", **fields):
    name = f"{PREFIX}run-{number}"
    return RunRequest(
        name=name, namespace=namespace, experiment_id=experiment_id, pipeline="noop", purpose="load", **fields
    )


class Tracked:
    def __init__(self, server, *, wants_tasks=False, **scenario_keys):
        self.server, self.clock = server, server.clock
        self.scenario, self.packages = scenario_of(**scenario_keys)
        self.measurements = Measurements()
        self.accepted, self.closed = [], []
        zero = self.clock.monotonic()
        self.tracker = RunTracker(
            server,
            self.scenario,
            self.packages,
            self.measurements,
            self.clock,
            lambda: self.clock.monotonic() - zero,
            wants_tasks=wants_tasks,
            on_accepted=self.accepted.append,
            on_closed=lambda record, tasks: self.closed.append(record),
        )
        self.poller = self.tracker.poller

    def run(self, work):
        """Polls while `work` goes on, then closes the tracker."""
        crashes = []
        self.tracker.start(on_crash=lambda poller: crashes.append(poller.exception))
        try:
            return self.clock.run(work)
        finally:
            self.tracker.close()
            assert not crashes

    def start_run(self, request, *, wait=False):
        if not self.poller.admit(request, wait=wait):
            return
        try:
            run = self.server.kfp("load", request.namespace).create_run(request.name, request.experiment_id, None)
        except CallFailed as failure:
            self.poller.failed(
                request.name, may_exist=failure.may_have_applied, may_come=failure.error_class in UNANSWERED
            )
        else:
            self.poller.created(request.name, run.id)
