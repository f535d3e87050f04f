"""A KFP server in memory, behind the client's interface, on a virtual clock."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import wraps
from itertools import count
from math import inf
from types import SimpleNamespace

from kfp_users.api.failures import REFUSED, TIMEOUT, CallFailed
from kfp_users.api.objects import Named, Page, RecurringRun, Run, StateChange
from kfp_users.api.server import Server
from kfp_users.api.session import Session
from kfp_users.api.transport import Target

# Small, so that a few objects already need several pages.
_PAGE = 7


@dataclass
class Stored:
    kind: str
    id: str
    name: str
    namespace: str
    created: float
    # A run's experiment, or a version's pipeline.
    parent: str = ""
    # A run's recurring run, and the end of its execution.
    schedule: str = ""
    ends: float = inf
    enabled: bool = True
    # When a run began to execute, if the server tells, and how it ends.
    begins: float = inf
    state: str = "SUCCEEDED"


class FakeServer(Session):
    """Also its own session. `failures` is the share of requests that fail, before or after their effect."""

    def __init__(self, clock, *, seed=0, namespaces=("",), failures=0.0, run_seconds=(1, 8)):
        server = Server(
            target=Target(url="http://kfp.invalid"), api="v2beta1", namespaces=list(namespaces), version="2.5.0"
        )
        super().__init__(SimpleNamespace(unanswered_creates=0, close=lambda: None), server, Counter())
        self.clock, self.random = clock, random.Random(seed)
        self.failures, self.run_seconds = failures, run_seconds
        self.down = False
        self.objects = {}
        # Everything that was ever stored, and each request's time, purpose and method.
        self.history = []
        self.requests = []
        # Deletions in an order that leaves a real server with objects that can't be removed.
        self.misordered = []
        # By method: called before each request, to raise or to wait.
        self.before = defaultdict(lambda: lambda: None)
        self.peak_active_runs = 0
        self._ids = count()

    def kfp(self, purpose, namespace, attempts=5):
        return FakeKfp(self, purpose, namespace, attempts)

    def scrape(self, reconnect=False):
        return b""

    def add(self, kind, name, namespace="", **fields):
        made = Stored(kind, f"{kind}-{next(self._ids):05}", name, namespace, self.clock.time(), **fields)
        self.objects[made.id] = made
        self.history.append(made)
        return made

    def add_run(self, name, namespace="", experiment="", schedule=""):
        ends = self.clock.time() + self.random.uniform(*self.run_seconds)
        run = self.add("run", name, namespace, parent=experiment, schedule=schedule, ends=ends)
        self.peak_active_runs = max(self.peak_active_runs, len(self.active_runs()))
        return run

    def all(self, kind):
        return [each for each in self.objects.values() if each.kind == kind]

    def active_runs(self):
        return [run for run in self.all("run") if run.ends > self.clock.time()]


def _request(method):
    """As the real client does, it repeats a failed request unless that could create something twice."""

    @wraps(method)
    def send(self, *args, **kwargs):
        server, creates = self.server, method.__name__.startswith(("create", "upload"))
        for attempts_left in reversed(range(1 if creates else self.attempts)):
            server.requests.append((server.clock.monotonic(), self.purpose, method.__name__))
            server.before[method.__name__]()
            server.clock.sleep(server.random.uniform(0.001, 0.05))
            draw = server.random.random()
            if server.down or draw < server.failures / 2:
                failure = CallFailed(REFUSED, "nothing listens")
            else:
                reply = method(self, *args, **kwargs)
                if draw >= server.failures:
                    return reply
                failure = server.random.choice([CallFailed(TIMEOUT, "no reply"), CallFailed("http 500", "error", 500)])
            if not attempts_left:
                raise failure
        return None

    return send


def _stamp(seconds):
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()


class FakeKfp:
    def request(self, method, path, name):
        """The observer asks for a run's Workflow, and there is none."""
        return {}

    def __init__(self, server, purpose, namespace, attempts):
        self.server, self.purpose, self.namespace, self.attempts = server, purpose, namespace, attempts

    @_request
    def create_experiment(self, name):
        return self._view(self.server.add("experiment", name, self.namespace))

    @_request
    def upload_pipeline(self, name, package):
        pipeline = self.server.add("pipeline", name, self.namespace)
        self.server.add("version", name, self.namespace, parent=pipeline.id)
        return self._view(pipeline)

    @_request
    def upload_version(self, pipeline_id, name, package):
        return self._view(self.server.add("version", name, self.namespace, parent=pipeline_id))

    @_request
    def create_run(self, name, experiment_id, launch):
        return self._view(self.server.add_run(name, self.namespace, experiment_id))

    @_request
    def get_run(self, run_id):
        return self._view(self._find(run_id))

    @_request
    def get_run_json(self, run_id, full=False):
        self._find(run_id)
        return b"{}"

    @_request
    def get_recurring_run(self, schedule_id):
        return self._view(self._find(schedule_id))

    @_request
    def list_runs(self, *, experiment_id="", ids=(), names=(), ended=False, created_after=0, experiment_ids=(), **rest):
        def matches(run):
            return (
                experiment_id in ("", run.parent)
                and (not experiment_ids or run.parent in experiment_ids)
                and (not ids or run.id in ids)
                and (not names or run.name in names)
                and (not ended or run.ends <= self.server.clock.time())
                and run.created > created_after
            )

        # The poller sizes these batches to fit one page of a real server.
        return self._page("run", matches, **rest, most=inf if ids or names else _PAGE)

    @_request
    def list_runs_outside(self, experiment_ids, *, above, below, **rest):
        def matches(run):
            return (
                run.parent not in experiment_ids and (not above or run.parent > above) and run.parent < (below or "~")
            )

        return self._page("run", matches, **rest)

    def count_runs(self):
        return self.list_runs(page_size=1).total_size

    @_request
    def list_experiments(self, **rest):
        return self._page("experiment", **rest)

    @_request
    def list_pipelines(self, **rest):
        return self._page("pipeline", **rest)

    @_request
    def list_recurring_runs(self, *, experiment_id="", **rest):
        return self._page("schedule", lambda schedule: experiment_id in ("", schedule.parent), **rest)

    @_request
    def list_versions(self, pipeline_id, **rest):
        self._find(pipeline_id)
        return self._page("version", lambda version: version.parent == pipeline_id, **rest)

    @_request
    def disable_recurring_run(self, schedule_id):
        self._find(schedule_id).enabled = False

    @_request
    def delete_run(self, run_id):
        self._delete(run_id)

    @_request
    def delete_version(self, pipeline_id, version_id):
        self._delete(version_id)

    @_request
    def delete_pipeline(self, pipeline_id):
        self._delete(pipeline_id)

    @_request
    def delete_experiment(self, experiment_id):
        self._delete(experiment_id)

    @_request
    def delete_recurring_run(self, schedule_id):
        if self._find(schedule_id).enabled:
            self.server.misordered.append(f"{schedule_id} was deleted while enabled")
        self._delete(schedule_id)

    def _find(self, object_id):
        found = self.server.objects.get(object_id)
        if found is None or found.namespace != self.namespace:
            raise CallFailed("http 404", "not found", 404)
        return found

    def _delete(self, object_id):
        del self.server.objects[self._find(object_id).id]
        left = [each.id for each in self.server.objects.values() if object_id in (each.parent, each.schedule)]
        self.server.misordered += [f"{object_id} was deleted before {child}" for child in left]

    def _page(self, kind, matches=lambda _: True, *, named="", page_size=20, page_token="", most=_PAGE):
        listed = [o for o in self.server.all(kind) if o.namespace == self.namespace and named in o.name and matches(o)]
        rest = [each for each in listed if each.id > page_token]
        items = rest[: min(page_size, most)]
        return Page([self._view(each) for each in items], len(listed), items[-1].id if len(rest) > len(items) else "")

    def _view(self, stored):
        if stored.kind == "schedule":
            return RecurringRun(stored.id, stored.name, _stamp(stored.created), experiment_id=stored.parent)
        if stored.kind != "run":
            return Named(stored.id, stored.name, _stamp(stored.created))
        ended = stored.ends <= self.server.clock.time()
        return Run(
            stored.id,
            stored.name,
            _stamp(stored.created),
            state=stored.state if ended else "RUNNING",
            state_history=[StateChange("RUNNING", _stamp(stored.begins))] if ended and stored.begins < inf else [],
            scheduled_at=_stamp(stored.created),
            finished_at=_stamp(stored.ends) if ended else "",
            recurring_run_id=stored.schedule,
        )
