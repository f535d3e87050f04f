"""The base of every user class, built in or your own."""

import random
import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial
from math import ceil
from time import monotonic
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar, get_args

from gevent import getcurrent
from locust import User
from locust.exception import RescheduleTask

from kfp_users.api.client import Kfp, Kind, Launch
from kfp_users.api.failures import UNANSWERED, CallFailed
from kfp_users.api.metadata import MetadataStore
from kfp_users.api.names import stored_prefix
from kfp_users.api.objects import Named, Run, VersionRef
from kfp_users.api.steps import Step
from kfp_users.api.transport import Caller, UnmeasuredCaller
from kfp_users.api.v1 import KfpV1
from kfp_users.api.v2 import KfpV2
from kfp_users.messages import Admit, Created, NotCreated, Reserve, Scheduled, TakeFinishedRun
from kfp_users.pipelines.builtin import configure
from kfp_users.pipelines.package import Package
from kfp_users.provision.fixtures import Fixture, launch_of
from kfp_users.provision.steps import step_store
from kfp_users.results import checks
from kfp_users.results.delta import Made
from kfp_users.results.tally import ACTIVE_RUNS, NO_MASTER, NO_TARGET, STILL_WAITING
from kfp_users.scenario.operations import Trait
from kfp_users.schedule.mix import choose
from kfp_users.tracking import pipeline_metrics
from kfp_users.tracking.run_request import RunRequest
from kfp_users.tracking.schedules import Schedule
from kfp_users.worker.call import Call, Dropped
from kfp_users.worker.executor import Executor

F = TypeVar("F", bound=Callable[..., object])

# How many objects of one kind a report offers to the master, which reads back only a sample.
_OBJECTS_PER_REPORT = 20
_CHECKS = (checks.EFFECTS, checks.METRICS, checks.PAGES, checks.READABLE, checks.SLOTS, checks.VANISHED)


class PreloadedRuns(NamedTuple):
    total: int
    name_prefix: str
    # Whether an operation of the scenario may delete runs during the test.
    load_may_delete: bool


def operation(method: F) -> F:
    """Marks a method that scenarios can give a rate. The other keys of its line become keyword arguments."""
    method.is_operation = True  # type: ignore[attr-defined]
    return method


class KfpUser(User):
    """A client of KFP. Several of its operations may be in flight at once."""

    abstract = True
    # Empty on a single-user server.
    namespace = ""
    # Set in the process that runs the users, for the length of a test.
    _executor: Executor
    _hooks_running = False

    def wait_time(self) -> float:
        """The pause between plain tasks. Operations follow the scenario's rates."""
        return 1.0

    @property
    def kfp(self) -> Kfp:
        """The server's API, in this user's namespace."""
        executor = self._executor
        return self._watched(executor.plan.server.client(self._caller(), self.namespace, executor.prefix))

    @property
    def kfp_v1(self) -> Kfp | None:
        """The same through v1beta1, if the server has it."""
        executor = self._executor
        return (
            self._watched(KfpV1(self._caller(), self.namespace, executor.prefix))
            if executor.plan.server.metrics == "v1beta1"
            else None
        )

    @property
    def metadata_store(self) -> MetadataStore | None:
        """None unless the server has one, and the scenario has a built-in operation that reads it."""
        url = self._executor.plan.server.metadata_url
        return MetadataStore(self._caller(), url) if url else None

    @property
    def experiment_id(self) -> str:
        """The test's own experiment in this user's namespace."""
        return self._fixture.experiment_id

    def existing_experiment(self, name: str) -> str:
        """The ID of the experiment that a line of the scenario names with `experiment`."""
        return self._fixture.existing_experiments.get(name) or self.drop_call()

    def unique_name(self, kind: str = "object") -> str:
        """A name that no other call uses, and that cleanup recognizes."""
        return self._executor.unique_name(_slug(kind))

    def package(self, pipeline: str | None = None) -> Package:
        """A pipeline of the scenario, ready to upload; by default the one that the operation's line names."""
        return self._executor.plan.packages[self._pipeline(pipeline)]

    def version(self, pipeline: str | None = None) -> VersionRef:
        """The IDs under which set-up has uploaded a pipeline."""
        return self._fixture.versions[self._pipeline(pipeline)]

    def submit(self, pipeline: str | None = None, *, experiment_id: str = "", **parameters: Any) -> Run:
        """Starts a run within limits.active_runs, and tracks it until it ends."""
        name = self._pipeline(pipeline)
        if self._in_plain_task:
            work = partial(self.submit, name, experiment_id=experiment_id, **parameters)
            return self._executor.task_call(self._fixture, "start_run", lambda _: work())
        request = self._run_request(self.unique_name("run" if self._measuring else "target"), name, experiment_id)
        launch = self._launch(name, parameters)
        return self._within_run_limit(request, lambda: self.kfp.create_run(request.name, request.experiment_id, launch))

    def submit_retry(self, run_id: str) -> None:
        """Retries a failed run within limits.active_runs. The run is tracked, but is not in the run figures."""
        if self._in_plain_task:
            return self._executor.task_call(self._fixture, "retry_run", lambda _: self.submit_retry(run_id))

        def retry() -> Run:
            self.kfp.retry_run(run_id)
            return Run(run_id)

        request = self._run_request(self.unique_name("retry"), "fail", purpose="retry")
        request.retries = run_id
        self._within_run_limit(request, retry)
        return None

    def submit_recurring(self, pipeline: str | None = None, *, interval: int, runs: int, paused: bool = False) -> Named:
        """Creates a recurring run within limits.active_runs, and tracks its `runs` runs, `interval` seconds apart.

        With `paused`, the measured request disables it. The master enables it again once all the runs are overdue.
        """
        executor, name = self._executor, self._pipeline(pipeline)
        if self._in_plain_task:
            work = partial(self.submit_recurring, name, interval=interval, runs=runs, paused=paused)
            return executor.task_call(self._fixture, "create_recurring_run", lambda _: work())
        if not executor.link.ask(Reserve(runs)):
            raise Dropped(ACTIVE_RUNS)
        request = self._run_request(self.unique_name("schedule"), name, self._fixture.schedules_experiment_id)
        start = ceil(self._server_time())
        # Nearly one extra interval, because a slow create delays every run.
        end = start + (runs + 1) * interval - 1
        schedule = Schedule(request=request, start=start, end=end, interval=interval, slots=runs)
        try:
            with self.unmeasured() if paused else nullcontext():
                created = self.kfp.create_recurring_run(
                    request.name, request.experiment_id, self._launch(name), interval=interval, start=start, end=end
                )
            schedule.note_created(created)
            if paused:
                schedule.paused = True
                self.kfp.disable_recurring_run(created.id)
                schedule.paused_at = self._server_time()
        finally:
            executor.link.tell(Scheduled(schedule))
        return created

    def pick_stored_run(self) -> str | None:
        """The ID of a random run that set-up or preload stored, if any. Other calls may get the same one."""
        run_ids = self._fixture.run_ids
        return random.choice(run_ids) if run_ids else None

    def take_finished_run(self, *, failed: bool = False) -> str | None:
        """The ID of one of the load's finished runs, if any, which no other call gets.

        With `failed`, it is one of the failed runs that set-up keeps for retry_run.
        """
        with self.unmeasured():
            run_id = self._executor.link.ask(TakeFinishedRun(self.namespace, failed))
        return run_id if isinstance(run_id, str) else None

    def preloaded_runs(self) -> PreloadedRuns:
        """What preload stored in this user's namespace."""
        plan = self._executor.plan
        may_delete = bool(plan.scenario.lines_with(Trait.DELETES_RUNS | Trait.CUSTOM))
        return PreloadedRuns(self._fixture.stored_runs, stored_prefix(plan.owner), may_delete)

    def drop_call(self) -> NoReturn:
        """Ends a call that has nothing to act on, and counts it as dropped. A plain task just ends."""
        raise RescheduleTask if self._in_plain_task else Dropped(NO_TARGET)

    def read_metrics(self, page_size: int) -> None:
        """Requests one page of metrics. KFP has no route for that, so they come as artifacts or with v1beta1's runs."""
        if self._executor.plan.server.metrics == "artifacts":
            KfpV2(self._caller(), self.namespace).list_metric_artifacts(page_size=page_size)
        else:
            KfpV1(self._caller(), self.namespace).list_runs(experiment_id=self.experiment_id, page_size=page_size)

    def runs_with_metrics(self, count: int) -> list[str]:
        """The IDs of some of the runs of the built-in `metrics` that set-up has executed."""
        run_ids = self._fixture.metrics_run_ids
        return random.sample(run_ids, count) if len(run_ids) >= count else self.drop_call()

    def metrics_reader(self, *, whole_page: bool) -> Callable[[str], None]:
        """A function that reads the dsl.Metrics of such a run and checks them. Any greenlet may call it."""
        plan, store, kfp = self._executor.plan, self.metadata_store, KfpV2(self._caller(), self.namespace)
        written = configure(plan.scenario.pipelines["metrics"]).metrics

        def read(run_id: str) -> None:
            if store:
                values = pipeline_metrics.from_metadata_store(store, run_id, whole_page=whole_page)
            elif plan.server.artifact_api:
                values = pipeline_metrics.from_tasks(kfp, run_id)
            elif not whole_page:
                # On the simulator, in place of the store's requests: a call that sends nothing is dropped.
                kfp.get_run(run_id)
            tally = self._executor.recorder.delta.checks.setdefault(checks.PIPELINE_METRICS, checks.CheckTally())
            if store or not plan.server.simulated:
                tally.note(pipeline_metrics.violation(run_id, written, values))
            else:
                tally.skip("the simulator executes no pipeline, and has no metadata store")

        return read

    def write_metrics(self, run_id: str, values: Mapping[str, float]) -> None:
        """Reports metrics for a stored run through v1beta1, and counts them for the `metrics` check."""
        KfpV1(self._caller(), self.namespace).report_metrics(run_id, values, node=self.unique_name("node"))
        written = self._executor.recorder.delta.metrics_written
        written[run_id] = written.get(run_id, 0) + len(values)

    def write_step(self, *, artifacts: int, metadata: int, steps_per_run: int, runs_of: str) -> None:
        """Makes the calls of one step's driver and launcher, under a run of the test's. The line must be a run_step."""
        executor, namespace = self._executor, self._fixture.namespace
        with self.unmeasured():
            run = executor.step_places.take(namespace, runs_of, steps_per_run) or self.drop_call()
        store = step_store(executor.plan.server, self._caller(), namespace)
        store.write(Step(run, self.unique_name("step"), artifacts, metadata))

    def check_readable(self, kind: Kind, id: str, pipeline_id: str = "") -> None:
        """Offers a new object to the `readable` check, which reads a sample later. A version needs `pipeline_id`."""
        self._offer(Made(kind, self.namespace, id, pipeline_id))

    def check_effect(self, action: checks.Action, id: str) -> None:
        """Offers an action that the server has just accepted to the `effects` check, which reads a sample later."""
        if action not in (actions := get_args(checks.Action)):
            raise LookupError(f"the effect of {action!r} can't be checked; use one of {', '.join(actions)}")
        self._offer(Made(action, self.namespace, id, at=self._server_time()))

    def record_check(self, name: str, violation: str | None) -> None:
        """Adds one outcome to a check of the result: what was wrong, or None if nothing was."""
        if name not in _CHECKS:
            raise LookupError(f"there is no check {name!r}; use one of {', '.join(_CHECKS)}")
        self._executor.recorder.delta.checks.setdefault(name, checks.CheckTally()).note(violation)

    def unmeasured(self) -> AbstractContextManager[None]:
        """The requests and the time inside this block count as set-up, not in the operation's figures."""
        call = _current_call()
        return call.unmeasured() if call else nullcontext()

    def start(self, group: Any) -> Any:
        executor = self._executor
        self.namespace = executor.fixtures[
            (executor.user_pool.next_index(self) + executor.plan.number) % len(executor.fixtures)
        ].namespace
        if not self.tasks:
            # Locust requires every user to have a task. This one only waits, while the executor calls operations.
            self.tasks = [lambda _: None]
            self.wait_time = lambda: 3600.0  # type: ignore[method-assign]
        on_start, on_stop = self.on_start, self.on_stop

        def start_then_join() -> None:
            self.as_set_up(on_start)
            executor.user_pool.join(self)

        def leave_then_stop() -> None:
            executor.user_pool.leave(self)
            try:
                # An on_stop may close what the user's calls are using. Without one, a ramp-down needn't wait.
                if type(self).on_stop is not User.on_stop:
                    executor.user_pool.wait_until_idle(self)
            finally:
                self.as_set_up(on_stop)

        # A user gets operations only between its two hooks, however a subclass overrides them.
        vars(self).update(on_start=start_then_join, on_stop=leave_then_stop)
        executor.user_pool.expect(self)
        greenlet = super().start(group)
        # Locust doesn't call on_stop when on_start has raised.
        greenlet.rawlink(lambda _: executor.user_pool.leave(self))
        return greenlet

    def as_set_up(self, hook: Callable[[], None]) -> None:
        """Runs on_start or on_stop, whose requests are not load."""
        self._hooks_running = True
        try:
            hook()
        finally:
            self._hooks_running = False

    @property
    def _fixture(self) -> Fixture:
        call = _current_call()
        return (
            call.fixture if call else next(each for each in self._executor.fixtures if each.namespace == self.namespace)
        )

    @property
    def _in_plain_task(self) -> bool:
        return _current_call() is None and not self._hooks_running

    @property
    def _measuring(self) -> bool:
        call = _current_call()
        return call is not None and call.measuring

    def _server_time(self) -> float:
        return time.time() + self._executor.plan.server.clock_offset

    def _offer(self, made: Made) -> None:
        offered = self._executor.recorder.delta.made
        if sum(each.kind == made.kind for each in offered) < _OBJECTS_PER_REPORT:
            offered.append(made)

    def _watched(self, client: Kfp) -> Kfp:
        client.on_terminate = self._executor.announce_termination
        return client

    def _caller(self) -> Caller:
        if call := _current_call():
            return call
        session = self._executor.session
        if self._hooks_running:
            return UnmeasuredCaller(session.transport, session.counts, "setup")
        return partial(self._executor.task_request, self._fixture)

    def _pipeline(self, name: str | None) -> str:
        call, packages = _current_call(), self._executor.plan.packages
        if name is None and call and call.load and call.load.pipeline:
            return choose(call.load.pipeline, call.number)
        if (name or "noop") not in packages:
            raise LookupError(f"the scenario has no pipeline {name or 'noop'!r}; add it under `pipelines`")
        return name or "noop"

    def _launch(self, pipeline: str, parameters: dict[str, Any] | None = None) -> Launch:
        launch = launch_of(self._executor.plan.packages[pipeline], self._fixture.versions.get(pipeline))
        return launch.with_parameters(parameters) if parameters else launch

    def _run_request(
        self, name: str, pipeline: str, experiment_id: str = "", purpose: Literal["setup", "retry"] | None = None
    ) -> RunRequest:
        fixture, call = self._fixture, _current_call()
        request = RunRequest(
            name=name,
            namespace=fixture.namespace,
            experiment_id=experiment_id or fixture.experiment_id,
            pipeline=pipeline,
        )
        if purpose:
            request.purpose = purpose
        elif call and call.measuring:
            request.purpose, request.operation, request.due = "load", call.name, call.due - self._executor.zero
            request.stage, request.warmup = call.segment.stage, call.segment.warmup
        return request

    def _within_run_limit(self, request: RunRequest, start: Callable[[], Run]) -> Run:
        executor, call, asked = self._executor, _current_call(), monotonic()
        wait = executor.plan.scenario.limits.when_full == "wait"
        with self.unmeasured() if wait else nullcontext():
            admitted = executor.link.ask(Admit(request, wait))
        if call and not wait:
            call.waited += monotonic() - asked
        if not admitted:
            raise Dropped(NO_MASTER if admitted is None else STILL_WAITING if wait else ACTIVE_RUNS)
        try:
            run = start()
        except CallFailed as failure:
            executor.link.tell(NotCreated(request.name, failure.may_have_applied, failure.error_class in UNANSWERED))
            raise
        except BaseException:
            executor.link.tell(NotCreated(request.name, may_exist=True))
            raise
        executor.link.tell(Created(request.name, run.id, monotonic() - call.due if call else None))
        return run


@lru_cache(maxsize=64)
def _slug(kind: str) -> str:
    return re.sub("[^a-z0-9]+", "-", kind.lower())


def _current_call() -> Call | None:
    return getattr(getcurrent(), "kfp_call", None)
