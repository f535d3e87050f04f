"""The side of a Locust process that sends load: a worker, or the single process of a local test."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from math import inf
from time import monotonic
from typing import Any

import gevent
from gevent.event import AsyncResult, Event
from locust.env import Environment
from locust.exception import RPCError
from locust.runners import WorkerRunner

from kfp_users import __version__
from kfp_users.api.failures import CallFailed
from kfp_users.api.host import parse_host
from kfp_users.api.server import explain
from kfp_users.errors import KfpLoadError
from kfp_users.load import messages, user
from kfp_users.load.classes import known_classes, operations_of
from kfp_users.load.job import Job, Link
from kfp_users.load.messages import Answer, Finish, Go, Plan, Ready, ToMaster, ToWorker

# The master answers each heartbeat, one a second.
_SILENCE = 4.0
_CLOCK_SAMPLES = 5
# How long a worker that is told to end by a signal lets its calls go on.
_LEAVING_GRACE = 10.0


class Agent:
    def __init__(self, environment: Environment, name: str, link_for: Callable[[str], Link]) -> None:
        self.job: Job | None = None
        # This process's monotonic time minus the master's.
        self.clock_offset = 0.0
        self._environment = environment
        self._name = name
        self._link_for = link_for
        self._finisher: gevent.Greenlet | None = None

    def receive(self, message: Plan | Go | Finish) -> None:
        if isinstance(message, Plan):
            self._finisher = None
            gevent.spawn(self._prepare, message)
        elif isinstance(message, Go) and self.job:
            self.job.go(message.zero + self.clock_offset, message.segments, message.spaces)
        elif isinstance(message, Finish):
            self.finish(hurry=message.hurry)

    def finish(self, *, hurry: bool) -> gevent.Greenlet | None:
        if self.job is None:
            return None
        self.job.stop_arrivals()
        if hurry:
            self.job.break_off()
        if self._finisher is None:
            self._finisher = gevent.spawn(self._finish, self.job)
        return self._finisher

    def _prepare(self, plan: Plan) -> None:
        link = self._link_for(plan.test_id)
        try:
            by_name = {each.__name__: each for each in known_classes(self._environment, plan.sources)}
            if missing := set(plan.user_classes) - set(by_name):
                raise KfpLoadError(
                    f"It has no user class {', '.join(sorted(missing))}. Give it the master's locustfile."
                )
            classes = [by_name[name] for name in plan.user_classes]
            job = Job(self._environment, plan, link, self._name, operations_of(classes))
            self._check_access(job)
        except KfpLoadError as error:
            link.tell(Ready(str(error)))
            return
        self._environment.user_classes = classes
        self.job = job
        user.assign(job)
        link.tell(Ready())

    def _check_access(self, job: Job) -> None:
        """Each process has its own credentials and its own way to the server."""
        try:
            job.site.transport.credentials.log_in()
            job.site.kfp("preflight", job.spaces[0].namespace, attempts=3).list_experiments(page_size=1)
        except CallFailed as failure:
            if not failure.wants_login and (failure.status or failure.may_have_applied):
                # The server is there, and its faults are for the test to measure.
                return
            hint = " The embedded simulator serves only its own machine." if job.plan.server.target.simulated else ""
            raise KfpLoadError(explain(failure, job.site.transport) + hint) from None

    def _finish(self, job: Job) -> None:
        job.wait_until_idle()
        runner = self._environment.runner
        assert runner is not None
        if runner.spawning_greenlet:
            runner.spawning_greenlet.kill()
        runner.stop_users(runner.user_classes_count)
        job.roster.dismiss_stand_ins()
        if isinstance(runner, WorkerRunner):
            # Locust's own report comes every 3 s, and the master won't wait for it.
            report: dict[str, Any] = {}
            self._environment.events.report_to_master.fire(client_id=runner.client_id, data=report)
            with suppress(RPCError):
                runner.send_message("stats", report)
        job.close()
        if self.job is job:
            self.job = None


class Worker:
    """Connects an agent to a master in another process."""

    def __init__(self, environment: Environment, runner: WorkerRunner) -> None:
        self._runner = runner
        self._own_host = environment.host
        self._agent = Agent(environment, runner.client_id, self._link_for)
        self._test_id = ""
        self._heard_at = monotonic()
        self._best_round_trip = inf
        self._greeted = Event()
        self._numbers = count(1)
        self._questions: dict[int, AsyncResult] = {}
        runner.register_message(messages.GREETING, self._on_greeting)
        runner.register_message(messages.LETTER, self._on_letter)
        environment.events.heartbeat_received.add_listener(self._on_heartbeat)
        self._defer_users()
        runner.greenlet.spawn(self._greet)

    @property
    def alive(self) -> bool:
        return monotonic() - self._heard_at < _SILENCE

    def tell(self, message: ToMaster, number: int = 0) -> None:
        self._send(messages.LETTER, {"letter": messages.encode((self._test_id, number, message))})

    def ask(self, message: ToMaster) -> bool | str | None:
        """None when the master has gone."""
        number, answer = next(self._numbers), AsyncResult()
        self._questions[number] = answer
        try:
            self.tell(message, number)
            while not answer.ready() and self.alive:
                answer.wait(1)
            value: bool | str | None = answer.value
            return value
        finally:
            del self._questions[number]

    def leave(self) -> None:
        """Before this process ends: finish the calls in flight, and hand over what was measured."""
        if (finisher := self._agent.finish(hurry=not self.alive)) is not None:
            finisher.join(_LEAVING_GRACE)
            self._agent.finish(hurry=True)
            finisher.join(2)

    def _link_for(self, test_id: str) -> Link:
        self._test_id = test_id
        return self

    def _send(self, kind: str, data: dict[str, Any]) -> None:
        # The queue to a master that has gone fills up.
        with suppress(RPCError):
            self._runner.send_message(kind, data)

    def _greet(self) -> None:
        """Compares clocks a few times, then asks to take part."""
        samples = 0
        while samples <= _CLOCK_SAMPLES:
            self._greeted.clear()
            self._send(
                messages.GREETING, {"version": __version__, "sent": monotonic(), "join": samples == _CLOCK_SAMPLES}
            )
            samples += self._greeted.wait(1)

    def _on_greeting(self, msg: Any, **_: Any) -> None:
        now = monotonic()
        if (round_trip := now - msg.data["sent"]) < self._best_round_trip:
            self._best_round_trip = round_trip
            offset = now - round_trip / 2 - msg.data["clock"]
            # Processes on one machine share their clock, and the estimate would only add its error.
            self._agent.clock_offset = offset if abs(offset) > round_trip / 2 else 0.0
        self._greeted.set()

    def _on_heartbeat(self, **_: Any) -> None:
        self._heard_at = monotonic()

    def _on_letter(self, msg: Any, **_: Any) -> None:
        self._on_heartbeat()
        message: ToWorker
        test_id, number, message = messages.decode_for_worker(msg.data["letter"])
        if isinstance(message, Plan):
            self._agent.receive(self._guarded(message))
        elif isinstance(message, Answer):
            if number in self._questions:
                self._questions[number].set(message.value)
        elif test_id == self._test_id:
            self._agent.receive(message)

    def _guarded(self, plan: Plan) -> Plan:
        """A worker that was given a host of its own keeps its credentials for that one."""
        target = plan.server.target
        with suppress(KfpLoadError):
            if not self._own_host or parse_host(self._own_host).origin == parse_host(target.url).origin:
                return plan
        logging.warning("The master tests %s, not this worker's own host, so it gets no credentials", target.url)
        plan.server = plan.server.distrusted()
        return plan

    def _defer_users(self) -> None:
        """Locust deals users to a late joiner at once, before it has the plan that they need."""
        start_worker = self._runner.start_worker

        def start_when_planned(user_classes_count: dict[str, int], **kwargs: Any) -> None:
            while self._agent.job is None or self._agent.job.finishing:
                gevent.sleep(0.05)
            start_worker(user_classes_count, **kwargs)

        self._runner.start_worker = start_when_planned  # type: ignore[method-assign]
