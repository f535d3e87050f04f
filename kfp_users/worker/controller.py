"""The side of a Locust process that sends load: a worker, or the single process of a local test."""

from collections.abc import Callable
from typing import Protocol

import gevent
from locust import User
from locust.env import Environment

from kfp_users.api.failures import CallFailed
from kfp_users.api.server import explain
from kfp_users.errors import KfpLoadError
from kfp_users.messages import Finish, Go, Plan, Ready
from kfp_users.worker import events
from kfp_users.worker.executor import Executor, Link


class Users(Protocol):
    """The user classes. They import this package, so they are passed in."""

    def find(self, environment: Environment, plan: Plan) -> tuple[list[type[User]], dict[str, type[User]]]:
        """The plan's classes, and the class of each operation. Raises KfpLoadError."""

    def assign(self, executor: Executor) -> None: ...


class WorkerController:
    def __init__(self, environment: Environment, name: str, link_for: Callable[[str], Link], users: Users) -> None:
        self.executor: Executor | None = None
        # This process's monotonic time minus the master's.
        self.clock_offset = 0.0
        self._environment = environment
        self._name = name
        self._link_for = link_for
        self._users = users
        self._finisher: gevent.Greenlet | None = None

    def receive(self, message: Plan | Go | Finish) -> None:
        if isinstance(message, Plan):
            self._finisher = None
            gevent.spawn(self._prepare, message)
        elif isinstance(message, Go) and self.executor:
            self.executor.go(message.zero + self.clock_offset, message.segments, message.fixtures)
        elif isinstance(message, Finish):
            self.finish(cancel_calls=message.cancel_calls)

    def finish(self, *, cancel_calls: bool) -> gevent.Greenlet | None:
        if self.executor is None:
            return None
        self.executor.stop_arrivals()
        if cancel_calls:
            self.executor.cancel_calls()
        if self._finisher is None:
            self._finisher = gevent.spawn(self._finish, self.executor)
        return self._finisher

    def _prepare(self, plan: Plan) -> None:
        link = self._link_for(plan.test_id)
        try:
            classes, operations = self._users.find(self._environment, plan)
            executor = Executor(self._environment, plan, link, self._name, operations)
            self._check_access(executor)
        except KfpLoadError as error:
            link.tell(Ready(str(error)))
            return
        self._environment.user_classes = classes
        self.executor = executor
        self._users.assign(executor)
        link.tell(Ready())

    def _check_access(self, executor: Executor) -> None:
        """Each process has its own credentials and its own network path to the server."""
        try:
            executor.session.transport.credentials.log_in()
            executor.session.kfp("preflight", executor.fixtures[0].namespace, attempts=3).list_experiments(page_size=1)
        except CallFailed as failure:
            if not failure.wants_login and (failure.status or failure.may_have_applied):
                # The server is reachable, and the test will measure its errors.
                return
            hint = (
                " The embedded simulator serves only its own machine." if executor.plan.server.target.simulated else ""
            )
            raise KfpLoadError(explain(failure, executor.session.transport) + hint) from None

    def _finish(self, executor: Executor) -> None:
        executor.wait_until_idle()
        events.calls_ended.fire(environment=self._environment)
        executor.user_pool.stop_extra_users()
        events.users_stopped.fire(environment=self._environment)
        executor.close()
        if self.executor is executor:
            self.executor = None
