"""Connects a worker's controller to a master in another process."""

import logging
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

from kfp_users import __version__, messages
from kfp_users.api.host import parse_host
from kfp_users.errors import KfpLoadError
from kfp_users.messages import Answer, Created, Plan, ToMaster, ToWorker
from kfp_users.worker.controller import Users, WorkerController
from kfp_users.worker.executor import Link

# The master answers each heartbeat, one a second.
_MASTER_TIMEOUT = 4.0
_CLOCK_SAMPLES = 5
_HOLD_SECONDS = 0.02
# How long calls in flight may continue after a signal.
_SHUTDOWN_GRACE = 10.0


class MasterLink:
    def __init__(self, environment: Environment, runner: WorkerRunner, users: Users) -> None:
        self._runner = runner
        self._own_host = environment.host
        self._controller = WorkerController(environment, runner.client_id, self._link_for, users)
        self._test_id = ""
        self._last_heard = monotonic()
        self._best_round_trip = inf
        self._greeted = Event()
        self._request_ids = count(1)
        self._pending: dict[int, AsyncResult] = {}
        self._outbox: list[bytes] = []
        self._flusher: gevent.Greenlet | None = None
        runner.register_message(messages.GREETING, self._on_greeting)
        runner.register_message(messages.MESSAGE, self._on_message)
        environment.events.heartbeat_received.add_listener(self._on_heartbeat)
        runner.greenlet.spawn(self._greet)

    @property
    def alive(self) -> bool:
        return monotonic() - self._last_heard < _MASTER_TIMEOUT

    def tell(self, message: ToMaster, request_id: int = 0) -> None:
        """A run's ID waits for the next message, since each one wakes several threads of both processes."""
        self._outbox.append(messages.encode((self._test_id, request_id, message)))
        if not isinstance(message, Created):
            self._flush()
        elif self._flusher is None:
            self._flusher = gevent.spawn_later(_HOLD_SECONDS, self._flush_later)

    def ask(self, message: ToMaster) -> bool | str | None:
        """Returns the master's answer, or None when the master is unreachable."""
        request_id, answer = next(self._request_ids), AsyncResult()
        self._pending[request_id] = answer
        try:
            self.tell(message, request_id)
            while not answer.ready() and self.alive:
                answer.wait(1)
            value: bool | str | None = answer.value
            return value
        finally:
            del self._pending[request_id]

    def wait_for_plan(self) -> None:
        while self._controller.executor is None or self._controller.executor.finishing:
            gevent.sleep(0.05)

    def shut_down(self) -> None:
        """Before this process ends: finish the calls in flight, and report what was measured."""
        if (finisher := self._controller.finish(cancel_calls=not self.alive)) is not None:
            finisher.join(_SHUTDOWN_GRACE)
            self._controller.finish(cancel_calls=True)
            finisher.join(2)

    def _link_for(self, test_id: str) -> Link:
        self._test_id = test_id
        return self

    def _flush_later(self) -> None:
        self._flusher = None
        self._flush()

    def _flush(self) -> None:
        bodies, self._outbox = self._outbox, []
        if bodies:
            self._send(messages.MESSAGE, {"bodies": bodies})

    def _send(self, kind: str, data: dict[str, Any]) -> None:
        # Sending fails once the queue to an unreachable master is full.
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
            self._controller.clock_offset = offset if abs(offset) > round_trip / 2 else 0.0
        self._greeted.set()

    def _on_heartbeat(self, **_: Any) -> None:
        self._last_heard = monotonic()

    def _on_message(self, msg: Any, **_: Any) -> None:
        self._on_heartbeat()
        message: ToWorker
        test_id, request_id, message = messages.decode_for_worker(msg.data["body"])
        if isinstance(message, Plan):
            self._controller.receive(self._restrict_credentials(message))
        elif isinstance(message, Answer):
            if request_id in self._pending:
                self._pending[request_id].set(message.value)
        elif test_id == self._test_id:
            self._controller.receive(message)

    def _restrict_credentials(self, plan: Plan) -> Plan:
        """A worker that was started with --host sends its credentials only to that host."""
        target = plan.server.target
        with suppress(KfpLoadError):
            if not self._own_host or parse_host(self._own_host).origin == parse_host(target.url).origin:
                return plan
        logging.warning("This worker sends no credentials to %s, because its --host names another server", target.url)
        plan.server = plan.server.distrusted()
        return plan
