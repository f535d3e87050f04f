"""The base of every user class, built in or your own."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from time import monotonic
from typing import Any, Literal, TypeVar

from gevent import getcurrent
from locust import User

from kfp_users.api.client import Kfp, Launch
from kfp_users.api.failures import UNANSWERED, CallFailed
from kfp_users.api.objects import Run, VersionRef
from kfp_users.api.transport import Caller, Errand
from kfp_users.lifecycle.spaces import Space, launch_of
from kfp_users.lifecycle.tickets import Ticket
from kfp_users.load.call import Call, Dropped
from kfp_users.load.job import Job
from kfp_users.load.messages import Admit, Created, NotCreated
from kfp_users.pipelines.package import Package
from kfp_users.results.tally import ACTIVE_RUNS, NO_MASTER, STILL_WAITING
from kfp_users.schedule.mix import choose

F = TypeVar("F", bound=Callable[..., object])


def operation(method: F) -> F:
    """Marks a method that scenarios can give a rate. The other keys of its line become keyword arguments."""
    method.is_operation = True  # type: ignore[attr-defined]
    return method


class KfpUser(User):
    """A client of KFP. Several of its operations may be under way at once."""

    abstract = True
    # Empty on a single-user server.
    namespace = ""
    # Set in the process that runs the users, for the length of a test.
    _job: Job
    _hooks_running = False

    def wait_time(self) -> float:
        """The pause between plain tasks. Operations keep to the scenario's rates."""
        return 1.0

    @property
    def kfp(self) -> Kfp:
        """The server's API, in this user's namespace."""
        job = self._job
        return job.plan.server.client(self._caller(), self.namespace, job.prefix)

    @property
    def experiment_id(self) -> str:
        """The test's own experiment in this user's namespace."""
        return self._space.experiment_id

    def unique_name(self, kind: str = "object") -> str:
        """A name that no other call uses, and that cleanup knows."""
        return self._job.unique_name(_slug(kind))

    def package(self, pipeline: str | None = None) -> Package:
        """A pipeline of the scenario, ready to upload; by default the one that the operation's line names."""
        return self._job.plan.packages[self._pipeline(pipeline)]

    def version(self, pipeline: str | None = None) -> VersionRef:
        """The IDs under which set-up has uploaded a pipeline."""
        return self._space.versions[self._pipeline(pipeline)]

    def submit(self, pipeline: str | None = None, *, experiment_id: str = "", **parameters: Any) -> Run:
        """Starts a run within limits.active_runs, and has it followed to its end."""
        name = self._pipeline(pipeline)
        if _current_call() is None and not self._hooks_running:
            work = partial(self.submit, name, experiment_id=experiment_id, **parameters)
            return self._job.task_call(self._space, "start_run", lambda _: work())
        ticket = self._ticket(self.unique_name("run" if self._measuring else "target"), name, experiment_id)
        launch = self._launch(name, parameters)
        return self._within_cap(ticket, lambda: self.kfp.create_run(ticket.name, ticket.experiment_id, launch))

    def unmeasured(self) -> AbstractContextManager[None]:
        """The requests and the time inside this block are set-up, and in none of the operation's figures."""
        call = _current_call()
        return call.unmeasured() if call else nullcontext()

    def start(self, group: Any) -> Any:
        job = self._job
        self.namespace = job.spaces[(job.roster.next_place(self) + job.plan.number) % len(job.spaces)].namespace
        if not self.tasks:
            # Locust wants a task of every user; ours only wait to be given operations.
            self.tasks = [lambda _: None]
            self.wait_time = lambda: 3600.0  # type: ignore[method-assign]
        on_start, on_stop = self.on_start, self.on_stop

        def start_then_join() -> None:
            self.as_set_up(on_start)
            job.roster.join(self)

        def leave_then_stop() -> None:
            job.roster.leave(self)
            self.as_set_up(on_stop)

        # A user gets operations only between its two hooks, however a subclass overrides them.
        vars(self).update(on_start=start_then_join, on_stop=leave_then_stop)
        return super().start(group)

    def as_set_up(self, hook: Callable[[], None]) -> None:
        """Runs on_start or on_stop, whose requests are not load."""
        self._hooks_running = True
        try:
            hook()
        finally:
            self._hooks_running = False

    @property
    def _space(self) -> Space:
        call = _current_call()
        return call.space if call else next(each for each in self._job.spaces if each.namespace == self.namespace)

    @property
    def _measuring(self) -> bool:
        call = _current_call()
        return call is not None and call.measuring

    def _caller(self) -> Caller:
        if call := _current_call():
            return call
        site = self._job.site
        if self._hooks_running:
            return Errand(site.transport, site.counts, "setup")
        return partial(self._job.task_request, self._space)

    def _pipeline(self, name: str | None) -> str:
        call, packages = _current_call(), self._job.plan.packages
        if name is None and call and call.load and call.load.pipeline:
            return choose(call.load.pipeline, call.number)
        if (name or "noop") not in packages:
            raise LookupError(f"the scenario has no pipeline {name or 'noop'!r}; add it under `pipelines`")
        return name or "noop"

    def _launch(self, pipeline: str, parameters: dict[str, Any] | None = None) -> Launch:
        launch = launch_of(self._job.plan.packages[pipeline], self._space.versions.get(pipeline))
        return launch.with_parameters(parameters) if parameters else launch

    def _ticket(
        self, name: str, pipeline: str, experiment_id: str = "", purpose: Literal["setup", "retry"] | None = None
    ) -> Ticket:
        space, call = self._space, _current_call()
        ticket = Ticket(
            name=name, namespace=space.namespace, experiment_id=experiment_id or space.experiment_id, pipeline=pipeline
        )
        if purpose:
            ticket.purpose = purpose
        elif call and call.measuring:
            ticket.purpose, ticket.operation, ticket.due = "load", call.name, call.due - self._job.zero
            ticket.stage, ticket.warmup = call.segment.stage, call.segment.warmup
        return ticket

    def _within_cap(self, ticket: Ticket, start: Callable[[], Run]) -> Run:
        job, call, asked = self._job, _current_call(), monotonic()
        wait = job.plan.scenario.limits.when_full == "wait"
        with self.unmeasured() if wait else nullcontext():
            admitted = job.link.ask(Admit(ticket, wait))
        if call and not wait:
            call.waited += monotonic() - asked
        if not admitted:
            raise Dropped(NO_MASTER if admitted is None else STILL_WAITING if wait else ACTIVE_RUNS)
        try:
            run = start()
        except CallFailed as failure:
            job.link.tell(NotCreated(ticket.name, failure.may_have_applied, failure.error_class in UNANSWERED))
            raise
        except BaseException:
            job.link.tell(NotCreated(ticket.name, may_exist=True))
            raise
        job.link.tell(Created(ticket.name, run.id, monotonic() - call.due if call else None))
        return run


@lru_cache(maxsize=64)
def _slug(kind: str) -> str:
    return re.sub("[^a-z0-9]+", "-", kind.lower())


def _current_call() -> Call | None:
    return getattr(getcurrent(), "kfp_call", None)


def assign(job: Job) -> None:
    """Gives this process's users their test."""
    KfpUser._job = job
