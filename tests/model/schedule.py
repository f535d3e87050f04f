"""One random schedule of events around a whole test: its load, the server's faults, other people, and stops."""

import random
from contextlib import suppress
from math import ceil
from unittest.mock import patch

from kfp_users import messages
from kfp_users.api.failures import AUTH, BAD_REPLY, TIMEOUT, UNANSWERED, CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.results.delta import Delta, Made
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.schedules import Schedule
from tests.support import fake_master
from tests.support.shared_kfp import SharedServer
from tests.support.tracked import PREFIX

KINDS = ("run", "experiment", "pipeline", "version", "schedule")
METHODS = (
    *("list_runs",) * 4,
    *("get_run", "create_run", "list_experiments", "list_pipelines", "list_versions", "list_recurring_runs"),
    *("delete_run", "delete_version", "delete_pipeline", "delete_experiment", "delete_recurring_run"),
    *("disable_recurring_run", "enable_recurring_run", "create_experiment", "upload_pipeline"),
)
FAILURES = (
    CallFailed("http 500", "error", 500),
    CallFailed("http 503", "unavailable", 503),
    CallFailed("http 429", "slow down", 429),
    CallFailed(AUTH, "HTTP 401", 401),
    CallFailed(BAD_REPLY, "truncated"),
    CallFailed(TIMEOUT, "no reply"),
)
ACTIONS = ("terminate_run", "archive_run", "delete_run")
OTHERS_NAMES = ("alice", f"Clone of {PREFIX}run-1", "kfp-load-demo-1", f"{prefix_of('260131-0915-aaaa')}run-1")
PHASES = ("set-up", "load", "load", "load", "drain", "drain", "checks", "cleanup")


class RandomTest:
    def __init__(self, seed, folder):
        self.draw = draw = random.Random(seed)
        self.slots = draw.choice([0, 0, 1, 3])
        load = {"start_run": "1/s"} | ({"create_recurring_run": {"count": 1, "at": "1s"}} if self.slots else {})
        with patch.object(fake_master, "FakeServer", SharedServer):
            self.master = fake_master.FakeMaster(
                folder,
                seed=seed,
                duration=draw.choice(["3s", "6s"]),
                drain=draw.choice(["2s", "20s"]),
                load=load,
                abort=draw.choice(["never", {"after": "6s"}]),
                expect={"run": ["failed == 0", "lost == 0", "unfinished <= 100%"]},
            )
        self.server, self.clock = self.master.server, self.master.clock
        # Other people's objects, with the phase in which each was added.
        self.foreign = {}
        # What others deleted, and the runs that failed, before the final checks began.
        self.deleted_early, self.failed_early = [], []
        self.deleted = []
        # The runs whose create call the server answered.
        self.acknowledged = set()
        self.events = []
        self._watch_creates()
        if self.slots:
            self.master.during("load", self._schedule, after=1)
        for _ in range(draw.choice([0, 1, 2])):
            self.master.during("load", self._act, after=draw.uniform(0, 2))
        events = [self._outage, self._stall, self._flaky, self._odd_list, self._ignore, self._stop, self._fail_a_run]
        events += [
            self._outage,
            self._outage,
            self._ignore,
            self._add_foreign,
            self._add_foreign,
            self._delete_ours,
            self._delete_ours,
        ]
        for event in draw.choices(events, k=draw.choice([0, 1, 1, 2, 3, 5])):
            phase = draw.choice(PHASES)
            self.events.append((event.__name__, phase))
            self.master.during(phase, event, after=draw.uniform(0, 3 if phase in ("load", "drain") else 0.3))

    def ours(self):
        return [each for each in self.server.objects.values() if each.id not in self.foreign]

    def heal(self):
        server = self.server
        server.failures, server.most_rows = 0, 1000
        for faults in (server.before, server.endless, server.ignores):
            faults.clear()

    @property
    def _early(self):
        # The last poll is made while the phase is still called "drain".
        return self.master.phase == "load"

    def _watch_creates(self):
        send_plan = self.master.workers.send_plan

        def watching(plan, handler):
            def tell(worker, message):
                if isinstance(message, messages.Created) and message.name.startswith(f"{PREFIX}run-"):
                    self.acknowledged.add(message.run_id)
                return handler(worker, message)

            self._fixture, self._tell = plan.fixtures[0], lambda message: tell("one", message)
            send_plan(plan, tell)

        self.master.workers.send_plan = watching

    def _as_call(self, work):
        """The worker's last report waits for it, as for any call."""
        if self.master.phase == "load" and not self.master.test.stop.requested.is_set():
            self.master.workers._calls.add(self.clock.spawn(work))

    def _request(self, kind, experiment_id, **fields):
        name = f"{PREFIX}{kind}-{self.draw.getrandbits(32)}"
        return RunRequest(name=name, namespace="", experiment_id=experiment_id, pipeline="noop", **fields)

    def _schedule(self):
        def work():
            kfp, start = self.server.kfp("load", "", 1), ceil(self.clock.time())
            request = self._request("schedule", self._fixture.schedules_experiment_id, purpose="load")
            made = Schedule(request=request, start=start, end=start + 4 * self.slots + 3, interval=4, slots=self.slots)
            self._tell(messages.Reserve(self.slots))
            with suppress(CallFailed):
                made.note_created(kfp.create_recurring_run(request.name, request.experiment_id, start, 4, self.slots))
                if self.draw.random() < 0.5:
                    made.paused = True
                    kfp.disable_recurring_run(made.id)
                    made.paused_at = self.clock.time()
            self._tell(messages.Scheduled(made))

        self._as_call(work)

    def _act(self):
        def work():
            kfp, action = self.server.kfp("load", "", 1), self.draw.choice(ACTIONS)
            request = self._request("target", self._fixture.experiment_id)
            self._tell(messages.Admit(request))
            try:
                run_id = kfp.create_run(request.name, request.experiment_id, None).id
            except CallFailed as failure:
                self._tell(messages.NotCreated(request.name, True, failure.error_class in UNANSWERED))
                return
            self._tell(messages.Created(request.name, run_id))
            with suppress(CallFailed, KeyError):
                self.server.objects[run_id].ends = self.clock.time() + 120
                getattr(kfp, action)(run_id)
                self.acknowledged.add(run_id)
                self._tell(messages.Report(Delta(made=[Made(action, "", run_id, at=self.clock.time())])))

        self._as_call(work)

    def _during(self, behaviour):
        ends = self.clock.monotonic() + self.draw.choice([2, 10, 25, 1e6, 1e6])
        for method in self.draw.choice([METHODS, [self.draw.choice(METHODS)], ["list_runs"]]):
            self.server.before[method] = lambda: behaviour() if self.clock.monotonic() < ends else None

    def _outage(self):
        failure = self.draw.choice(FAILURES)

        def fail():
            raise failure.with_traceback(None)

        self._during(fail)

    def _stall(self):
        seconds = self.draw.choice([1, 8])
        self._during(lambda: self.clock.sleep(seconds))

    def _flaky(self):
        self.server.failures = self.draw.choice([0.1, 0.4])

    def _odd_list(self):
        if self.draw.random() < 0.5:
            self.server.endless[self.draw.choice(KINDS)] = self.draw.choice(["same", "fresh"])
        else:
            self.server.most_rows = self.draw.randint(1, 3)
            self.server.too_large = self.draw.choice([self.server.too_large, FAILURES[0]])

    def _ignore(self):
        methods = [*ACTIONS, "disable_recurring_run", "enable_recurring_run", *(f"delete_{kind}" for kind in KINDS)]
        self.server.ignores.update(self.draw.choice([ACTIONS, self.draw.sample(methods, 3)]))

    def _stop(self):
        for _ in range(self.draw.randint(1, 3)):
            self.master.test.press_stop()

    def _one_of_ours(self, kind):
        return self.draw.choice([each for each in self.ours() if each.kind == kind] or [None])

    def _fail_a_run(self):
        run = self._one_of_ours("run")
        if run and run.ends > self.clock.time() and run.name.startswith(f"{PREFIX}run-") and self._early:
            run.ends = self.clock.time()
            self.server.failing.add(run.id)
            self.failed_early.append(run)

    def _add_foreign(self):
        kind, name = self.draw.choice(KINDS), self.draw.choice(OTHERS_NAMES)
        parent = self._one_of_ours({"run": "experiment", "schedule": "experiment", "version": "pipeline"}.get(kind))
        if parent or kind in ("experiment", "pipeline"):
            made = self.server.add(kind, name, parent=parent.id if parent else "")
            self.foreign[made.id] = (made, self.master.phase)
            if kind in ("run", "schedule") and (version := self._one_of_ours("version")):
                self.server.uses[made.id] = version

    def _delete_ours(self):
        kind = self.draw.choice(["run", "run", "experiment", "version", "schedule"])
        if found := self._one_of_ours(kind):
            del self.server.objects[found.id]
            self.deleted.append(found)
            self.deleted_early += [found] if self._early else []
