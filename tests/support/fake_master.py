"""The master's real phases, with an in-memory server and worker, on a virtual clock and without Locust."""

import json
import os
from itertools import count
from math import inf
from types import SimpleNamespace

import pytest
from gevent.pool import Group
from gevent.threadpool import ThreadPool

from kfp_users import messages
from kfp_users.api.failures import UNANSWERED, CallFailed
from kfp_users.kube.cluster import Cluster
from kfp_users.master import result_builder
from kfp_users.master.phases import LoadTest
from kfp_users.master.state import WorkerState
from kfp_users.questions import Question
from kfp_users.results.delta import Delta, add_error
from kfp_users.results.measurements import Measurements
from kfp_users.results.model import ErrorGroup
from kfp_users.results.tally import CallTally
from kfp_users.schedule.arrivals import Arrivals
from kfp_users.schedule.mix import choose
from kfp_users.schedule.periods import stages_of
from tests.support.clock import VirtualClock
from tests.support.fake_kfp import FakeServer
from tests.support.tracked import TEST_ID, load_request, scenario_of


class FakeWorkers:
    """One worker that starts a run for each arrival, and Locust's users."""

    distributed = True

    def __init__(self, server):
        self.members = {}
        # Of each run, by its name.
        self.pipelines = {}
        self.disconnected = False
        self.sends_final_report = True
        self._server, self._clock = server, server.clock
        self._numbers = count()
        self._arrivals, self._calls = Group(), Group()

    @property
    def working(self):
        return [name for name, member in self.members.items() if member.working]

    def check_workers(self):
        pass

    def send_plan(self, plan, handler):
        self._loads = plan.scenario.load
        self._timetable = Arrivals(plan.scenario, "one")
        self._fixture, self._handler, self.members = plan.fixtures[0], handler, {"one": WorkerState(ready=True)}

    def go(self, message):
        self._arrivals.kill()
        if self.working:
            self._arrivals.add(self._clock.spawn(self._arrive, message))

    def finish(self, *, cancel_calls):
        self._arrivals.kill()
        if cancel_calls:
            self._calls.kill()
        if self.working and self.sends_final_report:
            self._clock.spawn(self._report_when_done, self.members["one"])

    def release(self):
        self.finish(cancel_calls=True)

    def find_lost(self):
        lost = self.working if self.disconnected else []
        for name in lost:
            self.members[name].lost = True
            self._arrivals.kill()
            self._calls.kill()
        return lost

    def spawn(self):
        pass

    def count(self):
        return 1

    def idle_lines(self):
        return frozenset()

    def freeze(self):
        pass

    def _report_when_done(self, member):
        self._calls.join()
        member.finished_at = self._clock.monotonic()

    def _arrive(self, go):
        self._timetable.update(go.segments)
        while (due := self._timetable.next_due) < inf:
            self._clock.sleep(go.zero + due - self._clock.monotonic())
            for arrival in self._timetable.take(due, 1):
                self._calls.add(self._clock.spawn(self._start_run, arrival))

    def _start_run(self, arrival):
        load, due = self._loads[arrival.line], arrival.due
        stage, warmup, second = arrival.segment.stage, arrival.segment.warmup, int(due)
        request = load_request(
            next(self._numbers),
            "",
            self._fixture.experiment_id,
            operation=load.name,
            stage=stage,
            warmup=warmup,
            due=due,
        )
        request.pipeline = self.pipelines[request.name] = choose(load.pipeline, arrival.number)
        began, cell = self._clock.monotonic(), (load.name, "", stage, warmup, second)
        self._handler("one", messages.Report(Delta(cells={cell: CallTally(scheduled=1)})))
        tally, errors = CallTally(), {}
        if not self._handler("one", messages.Admit(request)):
            tally.dropped = 1
        else:
            try:
                run = self._server.kfp("load", "").create_run(request.name, request.experiment_id, None)
            except CallFailed as failure:
                kind, said = failure.error_class, failure.message
                tally.failed, tally.errors = 1, {kind: 1}
                group = ErrorGroup(
                    operation=load.name, error_class=kind, cause=said, count=1, first_at=due, example=said
                )
                add_error(errors, group)
                self._handler("one", messages.NotCreated(request.name, failure.may_have_applied, kind in UNANSWERED))
            else:
                tally.ok = 1
                tally.latency.add(self._clock.monotonic() - began)
                self._handler("one", messages.Created(request.name, run.id, self._clock.monotonic() - began))
        ended = {(load.name, second): [tally.ok, tally.failed]}
        self._handler("one", messages.Report(Delta(cells={cell: tally}, ended=ended, errors=errors)))


class FakeMaster:
    def __init__(self, folder, *, question=Question, seed=0, **scenario_keys):
        self.clock = VirtualClock()
        self.server = FakeServer(self.clock, seed=seed)
        self.workers = FakeWorkers(self.server)
        self.folder = folder
        self.said = []
        scenario, packages = scenario_of(**scenario_keys)
        prepared = SimpleNamespace(
            test_id=TEST_ID,
            scenario=scenario,
            stages=stages_of(scenario, 60),
            timed=True,
            classes=[],
            sources={},
            packages=packages,
            session=self.server,
            measurements=Measurements(),
            results=folder,
            question=question(scenario),
            cluster=Cluster(None, None, simulated=True),
            database=None,
            database_writes=False,
            cleanup_command=self.server.cleanup_command(TEST_ID),
        )
        options = SimpleNamespace(reuse=None, prometheus=None, kubeconfig=None, context=None, no_cluster=True)
        self.test = LoadTest(None, options, prepared, self.workers, self.workers, self.said.append, self.clock)

    @property
    def phase(self):
        return self.test.current_status().phase

    def during(self, phase, action, after=0.0):
        """Calls `action` once, `after` seconds into the phase."""

        def wait_and_act():
            while self.phase != phase:
                self.clock.sleep(0.02)
            self.clock.sleep(after)
            action()

        self.clock.spawn(wait_and_act)

    def run(self, limit=3600):
        return self.clock.run(self.test.run, limit)

    def saved(self):
        return json.loads((self.folder / "result.json").read_bytes())


@pytest.fixture(autouse=True)
def quick_saving(monkeypatch):
    """The virtual clock would take a greenlet that waits for a thread to be idle, and pages and disks are slow."""
    monkeypatch.setattr(ThreadPool, "apply", lambda _, work, args: work(*args))
    monkeypatch.setattr(result_builder, "report_page", lambda result: b"report")
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
