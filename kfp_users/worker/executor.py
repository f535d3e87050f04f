"""A worker's part in one test: it takes its share of the arrivals, and has users perform them."""

import logging
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from math import inf
from time import monotonic
from typing import Any, Protocol, TypeVar

import gevent
from gevent import getcurrent
from locust.env import Environment
from locust.exception import RescheduleTask, StopUser

from kfp_users.api.failures import BROKEN_OFF, CallFailed
from kfp_users.api.loop_watch import LoopWatch
from kfp_users.api.names import prefix_of
from kfp_users.api.session import Session
from kfp_users.api.transport import Request, Transport
from kfp_users.messages import Plan, Report, Terminating, ToMaster
from kfp_users.provision.fixtures import Fixture
from kfp_users.results.tally import IN_FLIGHT, LINE_IN_FLIGHT, NO_FILES, NO_MASTER, NO_TARGET, TOO_LATE
from kfp_users.schedule.arrivals import Arrival, Arrivals
from kfp_users.schedule.in_flight import InFlight
from kfp_users.schedule.timetable import Segment
from kfp_users.text import one_line
from kfp_users.worker.call import Call, Dropped
from kfp_users.worker.greenlet_pool import GreenletPool
from kfp_users.worker.open_files import max_calls_in_flight
from kfp_users.worker.pacer import Pacer
from kfp_users.worker.recorder import Recorder
from kfp_users.worker.step_places import StepPlaces
from kfp_users.worker.user_pool import UserPool

T = TypeVar("T")

# Later calls are dropped, or a paused or overloaded worker would send all that it missed in one burst.
_MAX_LATENESS = 2.0
_REPORT_SECONDS = 0.5


class Link(Protocol):
    """The connection to the master."""

    @property
    def alive(self) -> bool: ...
    def tell(self, message: ToMaster) -> None: ...
    def ask(self, message: ToMaster) -> bool | str | None: ...


class TaskCallFailed(CallFailed, RescheduleTask):
    """Ends a plain task without the traceback that Locust would log. The failure is already recorded."""


class Executor:
    def __init__(
        self, environment: Environment, plan: Plan, link: Link, worker: str, operations: Mapping[str, type[Any]]
    ) -> None:
        """`operations` gives the user class of each operation."""
        self.plan = plan
        self.link = link
        self.fixtures = plan.fixtures
        self.prefix = prefix_of(plan.test_id)
        self._loop = LoopWatch()
        transport = Transport(
            plan.server.target, plan.scenario.limits.timeout, spread=True, waiting=self._loop.charge_wait
        )
        self.session = Session(transport, plan.server, Counter())
        self.recorder = Recorder(environment.events.request, self.session)
        self.user_pool = UserPool(environment)
        self.step_places = StepPlaces(link.ask)
        self.zero = inf
        self.finishing = False
        self._worker = worker
        self._loads = plan.scenario.load
        self._classes = [operations[load.do] for load in self._loads]
        self._arrivals = Arrivals(plan.scenario, worker)
        self._pacer = Pacer(self._arrivals, self._dispatch)
        self._greenlets = GreenletPool(self._perform)
        self._in_flight = InFlight(len(self._loads))
        self._max_calls = max_calls_in_flight(plan.scenario)
        self._busy: set[Any] = set()
        self._serial = count()
        self._logged: set[str] = set()
        self._reporter: gevent.Greenlet | None = None

    def unique_name(self, kind: str) -> str:
        return f"{self.prefix}{kind}-{self.plan.number}-{next(self._serial)}"

    def announce_termination(self, run_id: str) -> None:
        """So that the master doesn't count the run's end as a failure."""
        self.link.tell(Terminating(run_id))

    def go(self, zero: float, segments: list[Segment], fixtures: list[Fixture] | None) -> None:
        self.zero, self.fixtures = zero, fixtures or self.fixtures
        if segments and self._worker in (workers := segments[0].workers):
            limit, caps = self.plan.scenario.limits.in_flight, [load.in_flight for load in self._loads]
            self._in_flight.resize(limit, workers.index(self._worker), len(workers), caps)
        self._arrivals.update(segments)
        self._pacer.resume(zero)
        if self._reporter is None:
            self._reporter = gevent.spawn(self._keep_reporting)
            self._loop.start()

    def stop_arrivals(self) -> None:
        self.finishing = True
        self._pacer.stop_at(monotonic() - self.zero)

    def cancel_calls(self) -> None:
        for busy in list(self._busy):
            gevent.get_hub().loop.run_callback(self._interrupt, busy)

    def wait_until_idle(self) -> None:
        while self._busy or not self._pacer.done:
            gevent.sleep(0.01)

    def close(self) -> None:
        """Sends the last report."""
        if self._reporter is not None:
            self._reporter.kill()
        self._loop.close()
        self._greenlets.close()
        self.session.transport.close()
        self.link.tell(Report(self.recorder.flush(), final=True))

    def task_request(self, fixture: Fixture, request: Request[T]) -> T:
        return self.task_call(fixture, request.name, lambda call: call(request))

    def task_call(self, fixture: Fixture, name: str, work: Callable[[Call], T]) -> T:
        """Measures a plain task's call as a separate arrival that is due now."""
        while (segment := self._arrivals.segment_at(monotonic() - self.zero)) is None or not self.link.alive:
            if self.finishing:
                break
            gevent.sleep(0.05)
        if self.finishing or segment is None:
            raise StopUser
        now = monotonic()
        name = f"{name} (task)" if any(load.name == name for load in self._loads) else name
        call = Call(self.session, name, None, fixture, segment, next(self._serial), now, int(now - self.zero))
        self.recorder.scheduled(call)
        # In its own greenlet, so that it is counted even if Locust stops the user meanwhile.
        greenlet = gevent.spawn(self._measure, call, partial(work, call))
        self._busy.add(greenlet)
        outcome: T | CallFailed | Dropped = greenlet.get()
        if isinstance(outcome, Dropped):
            raise RescheduleTask
        if isinstance(outcome, CallFailed):
            raise TaskCallFailed(outcome.error_class, outcome.message, outcome.status)
        return outcome

    def _dispatch(self, arrival: Arrival) -> None:
        due, line, number, segment = arrival.due, arrival.line, arrival.number, arrival.segment
        load, fixtures = self._loads[line], self.fixtures
        call = Call(
            self.session, load.name, load, fixtures[number % len(fixtures)], segment, number, self.zero + due, int(due)
        )
        call.waited = monotonic() - call.due
        self.recorder.scheduled(call)
        if call.waited > _MAX_LATENESS and load.rate:
            self.recorder.dropped(call, TOO_LATE)
        elif not self.link.alive:
            self.recorder.dropped(call, NO_MASTER)
        elif len(self._busy) >= self._max_calls:
            self.recorder.dropped(call, NO_FILES)
        elif self._in_flight.at_own_cap(line):
            self.recorder.dropped(call, LINE_IN_FLIGHT)
        elif not self._in_flight.enter(line):
            self.recorder.dropped(call, IN_FLIGHT)
        else:
            call.starting = True
            self._greenlets.run((line, call))
            call.starting = False

    def _perform(self, item: tuple[int, Call]) -> None:
        line, call = item
        load = self._loads[line]
        try:
            self._measure(call, partial(self.user_pool.perform, self._classes[line], load, call))
        finally:
            self._in_flight.leave(line)

    def _measure(self, call: Call, work: Callable[[], T]) -> T | CallFailed | Dropped:
        current = getcurrent()
        current.kfp_call = call
        self._busy.add(current)
        outcome: T | CallFailed | Dropped
        try:
            outcome = work()
            if call.did_nothing:
                raise Dropped(NO_TARGET)
        except (CallFailed, Dropped) as stopped:
            outcome = stopped.with_traceback(None)
        except (Exception, SystemExit, gevent.Timeout) as error:
            outcome = self._operation_error(call, error)
        current.kfp_call = None
        self._busy.discard(current)
        now = monotonic()
        if isinstance(outcome, Dropped) and call.sent is None:
            self.recorder.dropped(call, str(outcome))
            return outcome
        if isinstance(outcome, Dropped):
            outcome = CallFailed("incomplete", f"dropped after its first request: {outcome}")
        if now > self._loop.behind_from:
            # Its reply waited for the loop.
            call.waited = min(call.waited + now - self._loop.behind_from, now - call.due)
        failure = outcome if isinstance(outcome, CallFailed) else None
        self.recorder.ended(call, failure, now, now - self.zero, self._arrivals.segment_at(now - self.zero))
        return outcome

    def _operation_error(self, call: Call, error: BaseException) -> CallFailed:
        """An exception in an operation's own code fails the call, and names its line."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = one_line(self.session.transport.credentials.redact(f"{type(error).__name__}: {error}"), 500)
        if call.name not in self._logged:
            self._logged.add(call.name)
            logging.error("%s raised %s at %s:%s", call.name, message, frame.filename, frame.lineno)
        return CallFailed("exception", f"{message} ({frame.filename}:{frame.lineno})")

    def _interrupt(self, busy: Any) -> None:
        if busy in self._busy and getattr(busy, "kfp_call", None):
            busy.throw(CallFailed(BROKEN_OFF, "the test ended before the reply came"))

    def _keep_reporting(self) -> None:
        while True:
            gevent.sleep(_REPORT_SECONDS)
            if self.link.alive:
                self.link.tell(Report(self.recorder.flush()))
