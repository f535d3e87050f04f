"""The master's side of its workers. In a local test the one worker is this process."""

from time import monotonic
from typing import Any

import gevent
from locust.env import Environment
from locust.runners import STATE_MISSING, MasterRunner
from msgspec import structs

from kfp_users import __version__, messages
from kfp_users.errors import InputError
from kfp_users.master.state import MessageHandler, WorkerState
from kfp_users.messages import Admit, Answer, Finish, Go, Plan, Ready, Report, TakeStepRun, ToMaster, ToWorker
from kfp_users.text import one_line
from kfp_users.users.discovery import PlannedUsers
from kfp_users.worker.controller import WorkerController

LOCAL = "local"
_GREETING_SECONDS, _READY_SECONDS = 20.0, 90.0


class Workers:
    def __init__(self, environment: Environment) -> None:
        self.members: dict[str, WorkerState] = {}
        self._master = environment.runner if isinstance(environment.runner, MasterRunner) else None
        self._versions: dict[str, str] = {}
        self._plan: Plan | None = None
        self._handler: MessageHandler | None = None
        self._joinable = False
        if self._master:
            self._master.register_message(messages.GREETING, self._on_greeting)
            self._master.register_message(messages.MESSAGE, self._on_message)
        else:
            self._controller = WorkerController(environment, LOCAL, lambda _: _LocalLink(self._receive), PlannedUsers())

    @property
    def distributed(self) -> bool:
        return self._master is not None

    @property
    def working(self) -> list[str]:
        return [name for name, member in self.members.items() if member.working]

    def check_workers(self) -> None:
        """Raises InputError unless there are workers, and all of them run this version of kfp-load."""
        if self._master is None:
            return
        deadline = monotonic() + _GREETING_SECONDS
        while (silent := set(self._connected()) - set(self._versions)) and monotonic() < deadline:
            gevent.sleep(0.02)
        if silent:
            raise InputError(f"Worker {one_line(min(silent))} doesn't run kfp-load. Start it with `kfp-load worker`.")
        if not self._connected():
            raise InputError("No worker is connected. Start one with `kfp-load worker --master-host HOST`.")
        for name in self._connected():
            if problem := self._other_version(name):
                raise InputError(f"Worker {one_line(name)}: {problem}")

    def send_plan(self, plan: Plan, handler: MessageHandler) -> None:
        """Sends the plan, and waits until every worker is ready. Workers that join later get it too."""
        self.members, self._plan, self._handler, self._joinable = {}, plan, handler, True
        for name in [name for name in self._connected() if name in self._versions] if self._master else [LOCAL]:
            self._send_plan_to(name)
        deadline = monotonic() + _READY_SECONDS
        while True:
            self.find_lost()
            for name, member in self.members.items():
                late = not member.ready and monotonic() > deadline and "It did not become ready. See its log."
                if problem := member.problem or late or (member.lost and "It disconnected before the load began."):
                    raise InputError(f"Worker {one_line(name)}: {problem}" if self._master else str(problem))
            if all(member.ready for member in self.members.values()):
                return
            gevent.sleep(0.005)

    def go(self, message: Go) -> None:
        for name in self.working:
            self._send(name, message)

    def finish(self, *, cancel_calls: bool) -> None:
        """Tells the workers to start no more calls, and to send their final report."""
        self._joinable = False
        for name, member in self.members.items():
            if member.finished_at is None:
                self._send(name, Finish(cancel_calls))

    def release(self) -> None:
        """Ends this test on every worker, and ignores what they still send."""
        self.finish(cancel_calls=True)
        self._handler, self.members = None, {}

    def find_lost(self) -> list[str]:
        """The workers that have disconnected without a final report since the last call."""
        if self._master is None:
            return []
        connected = set(self._connected())
        gone = [n for n, m in self.members.items() if n not in connected and m.finished_at is None and not m.lost]
        for name in gone:
            self.members[name].lost = True
        return [name for name in gone if self.members[name].ready]

    def _connected(self) -> list[str]:
        return [node.id for node in self._master.clients.all if node.state != STATE_MISSING] if self._master else []

    def _other_version(self, name: str) -> str | None:
        if (version := self._versions.get(name, __version__)) == __version__:
            return None
        return f"It runs kfp-load {one_line(version, 40)}, and the master {__version__}. Use one version for all."

    def _send_plan_to(self, name: str) -> None:
        assert self._plan is not None
        self.members[name] = WorkerState(problem=self._other_version(name))
        if not self.members[name].problem:
            self._send(name, structs.replace(self._plan, number=len(self.members) - 1))

    def _send(self, name: str, message: ToWorker, number: int = 0) -> None:
        if self._master is not None and self._plan is not None:
            encoded = messages.encode((self._plan.test_id, number, message))
            self._master.send_message(messages.MESSAGE, {"body": encoded}, name)
        elif not isinstance(message, Answer):
            self._controller.receive(message)

    def _on_greeting(self, msg: Any, **_: Any) -> None:
        assert self._master is not None
        self._master.send_message(messages.GREETING, {"sent": msg.data["sent"], "clock": monotonic()}, msg.node_id)
        if msg.data["join"]:
            self._versions[msg.node_id] = str(msg.data["version"])
            if self._joinable and msg.node_id not in self.members:
                self._send_plan_to(msg.node_id)

    def _on_message(self, msg: Any, **_: Any) -> None:
        for body in msg.data["bodies"]:
            self._handle(msg.node_id, *messages.decode_for_master(body))

    def _handle(self, name: str, test_id: str, number: int, message: ToMaster) -> None:
        def answer() -> None:
            current = self._plan is not None and test_id == self._plan.test_id
            value = self._receive(name, message) if current else None
            if number:
                self._send(name, Answer(value), number)

        # Only a wait for a slot under the run limit, or for a new run, may block. Other messages are handled in order.
        if (isinstance(message, Admit) and message.wait) or isinstance(message, TakeStepRun):
            gevent.spawn(answer)
        else:
            answer()

    def _receive(self, name: str, message: ToMaster) -> bool | str | None:
        member = self.members.get(name)
        if self._handler is None or member is None:
            return None
        if isinstance(message, Ready):
            member.ready, member.problem = message.problem is None, message.problem
            if not self._joinable:
                self._send(name, Finish())
            return None
        value = self._handler(name, message)
        if isinstance(message, Report) and message.final:
            member.finished_at = monotonic()
        return value


class _LocalLink:
    alive = True

    def __init__(self, receive: MessageHandler) -> None:
        self._receive = receive

    def tell(self, message: ToMaster) -> None:
        self._receive(LOCAL, message)

    def ask(self, message: ToMaster) -> bool | str | None:
        return self._receive(LOCAL, message)
