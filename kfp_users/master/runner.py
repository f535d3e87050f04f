"""Handles Locust's start and stop, so that every test goes through all its phases, from preflight to cleanup."""

import logging
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic, thread_time
from typing import Any, Protocol

import gevent
from gevent.event import Event
from locust.env import Environment
from msgspec import structs

from kfp_users.errors import InputError, KfpLoadError
from kfp_users.master.changes import why_users_are_fixed, with_changes
from kfp_users.master.events import test_judged, test_prepared
from kfp_users.master.options import TestOptions
from kfp_users.master.past_tests import PastTest, past_test
from kfp_users.master.phases import LoadTest
from kfp_users.master.preflight import PreparedTest, TestRequest, prepare, request_of
from kfp_users.master.shape import ShapeFollower
from kfp_users.master.simulator import SIMULATED
from kfp_users.master.stages import CHANGE_LEAD
from kfp_users.master.stopping import STOPPED_EARLY, unless
from kfp_users.master.workers import Workers
from kfp_users.report import terminal
from kfp_users.report.live import Display
from kfp_users.results.model import EXIT_CODES, Result
from kfp_users.scenario.model import Rate
from kfp_users.schedule.ramp import Ramp, waits_for_all_users
from kfp_users.text import duration

# It could not start, or could not write what was asked for.
NOT_DONE = 2
_SAVE_SECONDS = 5.0
_LINES_KEPT = 15
# The share of time that showing and saving the figures may take, since the process may also be sending load.
_OVERHEAD = 0.01


class LocustControl(Protocol):
    """Control of Locust's runner, which the plugin provides."""

    # Locust's own methods, which start and stop its users.
    start: Callable[..., None]
    stop: Callable[..., None]

    def redirect(self, start: Callable[..., None], stop: Callable[..., None]) -> None: ...
    def redirect_shape(self, run_test: Callable[[], None]) -> None: ...
    def running_classes(self) -> set[str]: ...
    def mark_starting(self) -> None: ...
    def mark_ready(self) -> None: ...
    def mark_stopped(self) -> None: ...


class TestRunner:
    def __init__(self, environment: Environment, locust: LocustControl, options: TestOptions, display: Display) -> None:
        self.options = options
        self.workers = Workers(environment)
        # The latest test, its latest figures, and why it could not run.
        self.test: LoadTest | None = None
        self.result: Result | None = None
        self.problem: str | None = None
        self.said: deque[str] = deque(maxlen=_LINES_KEPT)
        self.past: list[PastTest] = []
        # While a preflight is under way: its request, and the monotonic time at which it began.
        self.checking: tuple[TestRequest, float] | None = None
        self.after_test: Callable[[], None] = lambda: None
        self._environment = environment
        self._locust = locust
        self._display = display
        self._test_id = options.test_id
        self._prepared: PreparedTest | None = None
        self._running: gevent.Greenlet | None = None
        self._cancel = Event()
        self._spawner: gevent.Greenlet | None = None
        self._users_and_rate: tuple[int, float] = (1, 1.0)
        # Whether the user count can be changed now, and whether the latest test has its verdict or error.
        self.adjustable = self.concluded = False
        self._shape: ShapeFollower | None = None
        locust.redirect(self._start, self._stop)
        locust.redirect_shape(self._start_and_wait)

    @property
    def busy(self) -> bool:
        return self._running is not None

    def request(self, **changes: Any) -> TestRequest:
        """What the command line asked for, with the web form's changes."""
        return structs.replace(request_of(self.options), **changes, test_id=self._test_id)

    def prepare(self, request: TestRequest) -> PreparedTest:
        """Runs the preflight, which Stop cancels. Raises KfpLoadError. The next start runs this test."""
        if not self.busy:
            self._cancel.clear()
        done: list[PreparedTest] = []
        self.checking = (request, monotonic())
        try:
            if not unless(self._cancel, lambda: done.append(prepare(self._environment, self.options, request))):
                raise KfpLoadError(STOPPED_EARLY)
        finally:
            self.checking = None
        prepared = self._prepared = done[0]
        target = prepared.session.server.target
        self._environment.host = SIMULATED if target.simulated else target.url
        return prepared

    @property
    def users(self) -> int:
        """As many as were asked for, whether or not they have all started."""
        return self._users_and_rate[0]

    def change(
        self, users: int | None, spawn_rate: float | None, scale: float | None, rates: Mapping[str, Rate]
    ) -> None:
        """Changes the running test wholly, or raises InputError. None keeps a value."""
        if self.test is None or not self.adjustable or self.test.stop.requested.is_set():
            raise InputError("Nothing was changed: a test takes changes only while it is sending load.")
        builder, scenario = self.test.builder, self.test.prepared.scenario
        users_and_rate = (users or self.users, spawn_rate or self._users_and_rate[1])
        shaped = self._environment.shape_class is not None
        if users_and_rate[0] != self.users and (why := why_users_are_fixed(scenario, shaped=shaped)):
            raise InputError(f"Nothing was changed. {why}")
        changed = with_changes(builder.head, round(max(builder.now(), 0.0) + CHANGE_LEAD, 3), scale, rates)
        builder.head.scale_changes, builder.head.rate_changes = changed.scale_changes, changed.rate_changes
        if users_and_rate != self._users_and_rate:
            self._start(*users_and_rate)

    def ask_to_stop(self) -> None:
        """Unlike a press of Stop, asking twice skips nothing."""
        self._cancel.set()
        if self.test is not None and self.busy:
            self.test.stop.ask()

    def press_stop(self) -> None:
        self._cancel.set()
        if self.test is not None and self.busy:
            self.test.press_stop()

    def wait(self) -> None:
        if self._running is not None and self._running is not gevent.getcurrent():
            self._running.join()

    def spawn(self) -> None:
        """Starts Locust's users, and waits for the first of them, or for all if a question rests on them."""
        assert self.test is not None
        if self._shape:
            self._users_and_rate = self._shape.first_users()
        self._locust.mark_ready()
        self.adjustable = True
        self._spawn_users()
        ramp = Ramp(*self._users_and_rate)
        wanted, deadline = ramp.batch, monotonic() + 2
        if waits_for_all_users(self.test.prepared.scenario) and not self._shape and ramp.seconds:
            self._say(f"The load begins when all {ramp.users:,} users have started, in {duration(ramp.seconds)}.")
            wanted, deadline = ramp.users, deadline + 2 * ramp.seconds
        while self.count() < wanted and monotonic() < deadline and not self.test.stop.requested.is_set():
            gevent.sleep(0.002)
        if self._shape:
            self._shape.follow(self._start)

    def count(self) -> int:
        assert self._environment.runner is not None
        return self._environment.runner.user_count

    def idle_lines(self) -> frozenset[int]:
        return self._shape.idle_lines(self._locust.running_classes()) if self._shape else frozenset()

    def freeze(self) -> None:
        self.adjustable = False
        if self._shape:
            self._shape.stop()
        if self._spawner is not None:
            self._spawner.kill()

    def _spawn_users(self) -> None:
        assert self.test is not None
        if self._spawner is not None:
            self._spawner.kill(block=False)
        self._environment.user_classes = list(self.test.prepared.classes)
        named = self._shape.classes if self._shape else None
        self._spawner = gevent.spawn(self._locust.start, *self._users_and_rate, user_classes=named)

    def _start_and_wait(self) -> None:
        self._start(*self._users_and_rate)
        self.wait()

    def _start(self, user_count: int, spawn_rate: float, *_: Any, **__: Any) -> None:
        self._users_and_rate = (user_count, spawn_rate)
        if self._running is None:
            self._cancel.clear()
            self.test = self.result = self.problem = None
            self.said.clear()
            self.concluded = False
            self._running = gevent.spawn(self._run_to_end)
        elif self.adjustable and self.test:
            self.test.builder.users_as_planned = False
            self._spawn_users()

    def _stop(self, *args: Any, **kwargs: Any) -> None:
        if self._running is None:
            self._locust.stop(*args, **kwargs)
            return
        self.ask_to_stop()
        self.wait()

    def _run_to_end(self) -> None:
        environment = self._environment
        self._locust.mark_starting()
        # Locust would show the previous test's statistics until this one's users start, which they may never do.
        environment.stats.clear_all()
        environment.process_exit_code = NOT_DONE
        try:
            self.result = self._run()
            codes = {**EXIT_CODES, "failed": self.options.exit_code_on_error}
            environment.process_exit_code = codes[self.result.verdict]
        except KfpLoadError as error:
            self.problem = str(error)
        except Exception as error:
            logging.exception("kfp-load failed; please report this")
            self.problem = f"kfp-load itself failed: {error!r}"
        finally:
            self.freeze()
        try:
            self._conclude()
        finally:
            self._running = None
            gevent.spawn(self.after_test)

    def _run(self) -> Result:
        prepared = self._prepared or self.prepare(self.request())
        self._prepared = self._test_id = None
        scenario = prepared.scenario
        if self._environment.shape_class is None:
            self._users_and_rate = (scenario.users, scenario.spawn_rate or 1.0)
        test = self.test = LoadTest(self._environment, self.options, prepared, self.workers, self, self._say)
        test_prepared.fire(environment=self._environment, builder=test.builder, inbox=test.inbox)
        length, cluster = test.current_status().length, prepared.cluster.description
        shape = self._environment.shape_class
        self._shape = ShapeFollower(shape, test) if shape else None
        test.builder.users_as_planned = shape is None
        self._display.begin(terminal.opening(test.builder.head, length, prepared.timed, cluster, shape))
        progress = gevent.spawn(self._show_and_save_progress, test)
        try:
            return test.run()
        finally:
            progress.kill()
            self._display.end()

    def _say(self, line: str) -> None:
        self.said.append(line)
        self._display.say(line)

    def _show_and_save_progress(self, test: LoadTest) -> None:
        shown, next_snapshot, next_save = None, 0.0, 0.0
        while True:
            measuring = test.prepared.measurements.stages and test.current_status().phase not in ("saving", "cleanup")
            if measuring and (began := monotonic()) >= next_snapshot:
                used = thread_time()
                shown = self.result = test.builder.snapshot()
                next_snapshot = began + max(0.9, (thread_time() - used) / _OVERHEAD)
                if began >= next_save:
                    gevent.spawn(test.builder.save, shown).join()
                    next_save = began + max(_SAVE_SECONDS, min(60.0, (monotonic() - began) / _OVERHEAD))
            self._display.show(test.current_status(), shown)
            gevent.sleep(0.25)

    def _conclude(self) -> None:
        test, self.concluded = self.test, True
        if test:
            self.past.append(past_test(test.builder, None if self.problem else self.result, self.problem))
        if self.problem:
            self.result = None
            self._display.fail(self.problem, test.builder.head.cleanup if test else None)
        elif test and self.result:
            folder = test.builder.folder.path
            test_judged.fire(environment=self._environment, result=self.result, folder=folder)
            if test.builder.output_missing:
                self._environment.process_exit_code = NOT_DONE
            self._display.conclude(self.result, folder if test.builder.saved else None, later=self.options.headless)
        if self._spawner is None:
            self._locust.mark_stopped()
        elif not self.options.headless:
            self._locust.stop()
        self._spawner = None
