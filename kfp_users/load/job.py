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
from kfp_users.api.transport import Request, Transport
from kfp_users.lifecycle.names import prefix_of
from kfp_users.lifecycle.site import Site
from kfp_users.lifecycle.spaces import Space
from kfp_users.load.call import Call, Dropped, Recorder
from kfp_users.load.messages import Plan, Report, ToMaster
from kfp_users.load.pacer import Crew, Pacer
from kfp_users.load.roster import Roster
from kfp_users.load.sockets import room_for_calls
from kfp_users.results.tally import IN_FLIGHT, NO_FILES, NO_MASTER, TOO_LATE
from kfp_users.schedule.arrivals import Arrival, Arrivals
from kfp_users.schedule.in_flight import InFlight
from kfp_users.schedule.timetable import Segment

T = TypeVar("T")

# Sending what a frozen or swamped worker missed would hit the server in one burst.
_LATEST = 2.0
_REPORT_SECONDS = 0.5


class Link(Protocol):
    """The way to the master."""

    @property
    def alive(self) -> bool: ...
    def tell(self, message: ToMaster) -> None: ...
    def ask(self, message: ToMaster) -> bool | str | None: ...


class TaskCallFailed(CallFailed, RescheduleTask):
    """Ends a plain task without the traceback that Locust would log. The failure is in the books already."""


class Job:
    def __init__(
        self, environment: Environment, plan: Plan, link: Link, worker: str, operations: Mapping[str, type[Any]]
    ) -> None:
        """`operations` gives the user class of each operation."""
        self.plan = plan
        self.link = link
        self.spaces = plan.spaces
        self.prefix = prefix_of(plan.test_id)
        self.site = Site(Transport(plan.server.target, plan.scenario.limits.timeout), plan.server, Counter())
        self.recorder = Recorder(environment.events.request, self.site)
        self.roster = Roster(environment)
        self.zero = inf
        self.finishing = False
        self._worker = worker
        self._loads = plan.scenario.load
        self._classes = [operations[load.do] for load in self._loads]
        self._arrivals = Arrivals(plan.scenario, worker)
        self._pacer = Pacer(self._arrivals, self._dispatch)
        self._crew = Crew(self._perform)
        self._in_flight = InFlight(len(self._loads))
        self._room = room_for_calls(plan.scenario)
        self._busy: set[Any] = set()
        self._serial = count()
        self._logged: set[str] = set()
        self._reporter: gevent.Greenlet | None = None

    def unique_name(self, kind: str) -> str:
        return f"{self.prefix}{kind}-{self.plan.number}-{next(self._serial)}"

    def go(self, zero: float, segments: list[Segment], spaces: list[Space] | None) -> None:
        self.zero, self.spaces = zero, spaces or self.spaces
        if segments and self._worker in (workers := segments[0].workers):
            self._in_flight.resize(self.plan.scenario.limits.in_flight, workers.index(self._worker), len(workers))
        self._arrivals.update(segments)
        self._pacer.resume(zero)
        if self._reporter is None:
            self._reporter = gevent.spawn(self._keep_reporting)

    def stop_arrivals(self) -> None:
        self.finishing = True
        self._pacer.stop_at(monotonic() - self.zero)

    def break_off(self) -> None:
        for busy in list(self._busy):
            gevent.get_hub().loop.run_callback(self._interrupt, busy)

    def wait_until_idle(self) -> None:
        while self._busy or not self._pacer.done:
            gevent.sleep(0.01)

    def close(self) -> None:
        """Sends the last report."""
        if self._reporter is not None:
            self._reporter.kill()
        self._crew.dismiss()
        self.site.transport.close()
        self.link.tell(Report(self.recorder.flush(), final=True))

    def task_request(self, space: Space, request: Request[T]) -> T:
        return self.task_call(space, request.name, lambda call: call(request))

    def task_call(self, space: Space, name: str, work: Callable[[Call], T]) -> T:
        """Measures a plain task's call as an arrival of its own, due now."""
        while (segment := self._arrivals.segment_at(monotonic() - self.zero)) is None or not self.link.alive:
            if self.finishing:
                break
            gevent.sleep(0.05)
        if self.finishing or segment is None:
            raise StopUser
        now = monotonic()
        name = f"{name} (task)" if any(load.name == name for load in self._loads) else name
        call = Call(self.site, name, None, space, segment, next(self._serial), now, int(now - self.zero))
        self.recorder.scheduled(call)
        # In its own greenlet, so that it is counted even if Locust stops the user meanwhile.
        runner = gevent.spawn(self._measure, call, partial(work, call))
        self._busy.add(runner)
        outcome: T | CallFailed | Dropped = runner.get()
        if isinstance(outcome, Dropped):
            raise RescheduleTask
        if isinstance(outcome, CallFailed):
            raise TaskCallFailed(outcome.error_class, outcome.message, outcome.status)
        return outcome

    def _dispatch(self, arrival: Arrival) -> None:
        due, line, number, _, segment = arrival
        load, spaces = self._loads[line], self.spaces
        call = Call(
            self.site, load.name, load, spaces[number % len(spaces)], segment, number, self.zero + due, int(due)
        )
        call.waited = monotonic() - call.due
        self.recorder.scheduled(call)
        if call.waited > _LATEST and load.rate:
            self.recorder.dropped(call, TOO_LATE)
        elif not self.link.alive:
            self.recorder.dropped(call, NO_MASTER)
        elif len(self._busy) >= self._room:
            self.recorder.dropped(call, NO_FILES)
        elif not self._in_flight.enter(line):
            self.recorder.dropped(call, IN_FLIGHT)
        else:
            self._crew.give((line, call))

    def _perform(self, item: tuple[int, Call]) -> None:
        line, call = item
        load = self._loads[line]
        try:
            self._measure(call, lambda: getattr(self.roster.pick(self._classes[line], call), load.do)(**load.options))
        finally:
            self._in_flight.leave(line)

    def _measure(self, call: Call, work: Callable[[], T]) -> T | CallFailed | Dropped:
        current = getcurrent()
        current.kfp_call = call
        self._busy.add(current)
        outcome: T | CallFailed | Dropped
        try:
            outcome = work()
        except (CallFailed, Dropped) as stopped:
            outcome = stopped.with_traceback(None)
        except (Exception, SystemExit, gevent.Timeout) as error:
            outcome = self._own_error(call, error)
        current.kfp_call = None
        self._busy.discard(current)
        now = monotonic()
        if isinstance(outcome, Dropped) and call.sent is None:
            self.recorder.dropped(call, str(outcome))
            return outcome
        if isinstance(outcome, Dropped):
            outcome = CallFailed("incomplete", f"given up after its first request: {outcome}")
        failure = outcome if isinstance(outcome, CallFailed) else None
        self.recorder.ended(call, failure, now, now - self.zero, self._arrivals.segment_at(now - self.zero))
        return outcome

    def _own_error(self, call: Call, error: BaseException) -> CallFailed:
        """An exception in an operation's own code fails the call, and names its line."""
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = self.site.transport.credentials.redact(f"{type(error).__name__}: {error}")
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
