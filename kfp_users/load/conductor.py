"""Stands between Locust's runner and whatever starts or stops it, so that every test has its whole life."""

import logging
from collections.abc import Callable
from time import monotonic, thread_time
from typing import Any

import gevent
from gevent.event import Event
from locust.env import Environment
from locust.runners import STATE_INIT, STATE_SPAWNING, STATE_STOPPED, Runner

from kfp_users.errors import KfpLoadError
from kfp_users.load.events import test_judged, test_prepared
from kfp_users.load.fleet import Fleet
from kfp_users.load.life import Test
from kfp_users.load.options import Settings
from kfp_users.load.preflight import Order, Prepared, prepare
from kfp_users.load.simulator import SIMULATED
from kfp_users.load.stopping import STOPPED_EARLY, unless
from kfp_users.report import terminal
from kfp_users.report.live import Display
from kfp_users.results.model import EXIT_CODES, Result

NOTHING_MEASURED = 2
_SAVE_SECONDS = 5.0
# Showing and saving the figures may take this share of the time, since the process may also be sending load.
_OVERHEAD = 0.01


class Conductor:
    def __init__(self, environment: Environment, runner: Runner, settings: Settings, display: Display) -> None:
        self.settings = settings
        self.fleet = Fleet(environment)
        # The latest test, its latest figures, and why it could not run.
        self.test: Test | None = None
        self.result: Result | None = None
        self.problem: str | None = None
        self.after_test: Callable[[], None] = lambda: None
        self._environment = environment
        self._runner = runner
        self._display = display
        self._test_id = settings.test_id
        self._ready: Prepared | None = None
        self._life: gevent.Greenlet | None = None
        self._cancel = Event()
        self._spawner: gevent.Greenlet | None = None
        self._wanted: tuple[int, float] = (1, 1.0)
        # Whether the user count can be changed now, and whether the latest test has its last word.
        self.adjustable = self.concluded = False
        self._locust_start, self._locust_stop = runner.start, runner.stop
        runner.start, runner.stop = self._start, self._stop  # type: ignore[method-assign]

    @property
    def busy(self) -> bool:
        return self._life is not None

    def order(self, **changes: Any) -> Order:
        """What the command line asked for, with the web form's changes."""
        settings = self.settings
        asked: dict[str, Any] = {
            "scenario": settings.scenario,
            "host": settings.host,
            "users": settings.users,
            "spawn_rate": settings.spawn_rate,
            "run_time": settings.run_time,
            "classes": settings.classes,
        }
        return Order(**asked | changes, test_id=self._test_id)

    def prepare(self, order: Order) -> Prepared:
        """Raises KfpLoadError. The next start runs this test."""
        self._ready = prepare(self._environment, self.settings, order)
        target = self._ready.site.server.target
        self._environment.host = SIMULATED if target.simulated else target.url
        return self._ready

    def press_stop(self) -> None:
        self._cancel.set()
        if self.test is not None and self.busy:
            self.test.press_stop()

    def wait(self) -> None:
        if self._life is not None and self._life is not gevent.getcurrent():
            self._life.join()

    def spawn(self) -> None:
        """Starts Locust's users, and waits for the first of them."""
        self._runner.state, self.adjustable = STATE_INIT, True
        self._adjust()
        users, rate = self._wanted
        deadline = monotonic() + 2
        while self.count() < min(users, max(1, int(rate))) and monotonic() < deadline:
            gevent.sleep(0.002)

    def count(self) -> int:
        return self._runner.user_count

    def freeze(self) -> None:
        self.adjustable = False
        if self._spawner is not None:
            self._spawner.kill()

    def _adjust(self) -> None:
        assert self.test is not None
        if self._spawner is not None:
            self._spawner.kill(block=False)
        self._environment.user_classes = list(self.test.prepared.classes)
        self._spawner = gevent.spawn(self._locust_start, *self._wanted)

    def _start(self, user_count: int, spawn_rate: float, *_: Any, **__: Any) -> None:
        self._wanted = (user_count, spawn_rate)
        if self._life is None:
            self._cancel.clear()
            self._life = gevent.spawn(self._live)
        elif self.adjustable:
            self._adjust()

    def _stop(self, *args: Any, **kwargs: Any) -> None:
        if self._life is None:
            self._locust_stop(*args, **kwargs)
            return
        self._cancel.set()
        if self.test is not None:
            self.test.stop.ask()
        self.wait()

    def _live(self) -> None:
        environment = self._environment
        self.test = self.result = self.problem = None
        self.concluded = False
        # So that the web UI shows a test under way during set-up.
        self._runner.state = STATE_SPAWNING
        environment.process_exit_code = NOTHING_MEASURED
        try:
            self.result = self._run()
            codes = {**EXIT_CODES, "failed": self.settings.exit_code_on_error}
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
            self._life = None
            gevent.spawn(self.after_test)

    def _run(self) -> Result:
        if self._ready is None and not unless(self._cancel, lambda: self.prepare(self.order())):
            raise KfpLoadError(STOPPED_EARLY)
        prepared, self._ready, self._test_id = self._ready, None, None
        assert prepared is not None
        scenario = prepared.scenario
        if self._environment.shape_class is None:
            self._wanted = (scenario.users, scenario.spawn_rate or 1.0)
        test = self.test = Test(self._environment, self.settings, prepared, self.fleet, self, self._display.say)
        test_prepared.fire(environment=self._environment, books=test.books)
        self._display.begin(terminal.opening(test.books.head, test.current_status().length, prepared.timed))
        shower = gevent.spawn(self._keep_showing, test)
        try:
            return test.run()
        finally:
            shower.kill()
            self._display.end()

    def _keep_showing(self, test: Test) -> None:
        shown, next_snapshot, next_save = None, 0.0, 0.0
        while True:
            measuring = test.prepared.ledger.stages and test.current_status().phase not in ("saving", "cleanup")
            if measuring and (began := monotonic()) >= next_snapshot:
                used = thread_time()
                shown = self.result = test.books.snapshot()
                next_snapshot = began + max(0.9, (thread_time() - used) / _OVERHEAD)
                if began >= next_save:
                    gevent.spawn(test.books.save, shown).join()
                    next_save = began + max(_SAVE_SECONDS, min(60.0, (monotonic() - began) / _OVERHEAD))
            self._display.show(test.current_status(), shown)
            gevent.sleep(0.25)

    def _conclude(self) -> None:
        runner, test, self.concluded = self._runner, self.test, True
        if self.problem:
            self.result = None
            self._display.fail(self.problem, test.books.head.cleanup if test else None)
        elif test and self.result:
            folder = test.books.folder.path
            test_judged.fire(environment=self._environment, result=self.result, folder=folder)
            self._display.conclude(self.result, folder if test.saved else None, later=self.settings.headless)
        if self._spawner is None:
            runner.state = STATE_STOPPED
        elif not self.settings.headless:
            self._locust_stop()
        self._spawner = None
