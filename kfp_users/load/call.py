"""One arrival, from its due time to its entry in the books."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic, process_time
from typing import TypeVar

import psutil
from locust.event import EventHook

from kfp_users.api.failures import CallFailed
from kfp_users.api.transport import Errand, Request
from kfp_users.lifecycle.site import Site
from kfp_users.lifecycle.spaces import Space
from kfp_users.results.delta import Delta, add_error, masked
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import ErrorGroup
from kfp_users.results.tally import SETUP_FAILED, CallTally
from kfp_users.scenario.model import Load
from kfp_users.schedule.timetable import Segment

T = TypeVar("T")

# The type of our rows in Locust's statistics.
REQUEST_TYPE = "KFP"


class Dropped(Exception):
    """The arrival is given up before anything is measured."""


class Call:
    """Also the Caller through which the operation's requests go. Its times are `monotonic()`."""

    __slots__ = (
        *("_apart", "_site", "due", "load", "name", "number", "reply_bytes", "requests", "second", "segment"),
        *("sent", "space", "waited"),
    )

    def __init__(
        self,
        site: Site,
        name: str,
        load: Load | None,
        space: Space,
        segment: Segment,
        number: int,
        due: float,
        second: int,
    ) -> None:
        self._site = site
        self.name = name
        self.load = load
        self.space = space
        self.segment = segment
        self.number = number
        self.due = due
        self.second = second
        self.sent: float | None = None
        # How long the generator kept it from being sent.
        self.waited = 0.0
        self.requests = self.reply_bytes = 0
        self._apart = False

    @property
    def measuring(self) -> bool:
        return not self._apart

    def __call__(self, request: Request[T]) -> T:
        if self._apart:
            return Errand(self._site.transport, self._site.counts, "setup", attempts=1)(request)
        if self.sent is None:
            self.sent = monotonic()
        self.requests += 1
        reply, size = self._site.transport.send(request)
        self.reply_bytes += size
        return reply

    @contextmanager
    def unmeasured(self) -> Iterator[None]:
        if self._apart:
            yield
            return
        began, self._apart = monotonic(), True
        try:
            yield
        except CallFailed as failure:
            if self.sent is None:
                raise Dropped(f"{SETUP_FAILED}: {failure.error_class}") from None
            raise
        finally:
            self._apart = False
            spent = monotonic() - began
            self.due += spent
            if self.sent is not None:
                self.sent += spent


class Recorder:
    def __init__(self, request_event: EventHook, site: Site) -> None:
        self.delta = Delta()
        self._fire: Callable[..., None] = request_event.fire
        self._site = site
        self._process = psutil.Process()
        self._cpu_read = (monotonic(), process_time())

    def scheduled(self, call: Call) -> None:
        self._tally(call).scheduled += 1

    def dropped(self, call: Call, reason: str) -> None:
        tally = self._tally(call)
        tally.dropped += 1
        tally.drops[reason] = tally.drops.get(reason, 0) + 1
        self._late(call)

    def ended(self, call: Call, failure: CallFailed | None, now: float, at: float, current: Segment | None) -> None:
        """`now` is monotonic, and `at` the same moment on the test's clock, within the `current` segment."""
        tally, delta, latency = self._tally(call), self.delta, now - call.due
        tally.requests += call.requests
        counts = delta.ended.get((call.name, int(at))) or delta.ended.setdefault((call.name, int(at)), [0, 0])
        error = None
        if failure is None:
            tally.ok += 1
            counts[0] += 1
            tally.latency.add(latency)
            if call.sent is not None:
                tally.service.add(now - call.sent)
                tally.reply_bytes.add(call.reply_bytes)
            if current is not None and not current.warmup:
                key = (call.name, current.stage)
                delta.achieved[key] = delta.achieved.get(key, 0) + 1
        else:
            tally.failed += 1
            counts[1] += 1
            tally.failed_latency.add(latency)
            tally.errors[failure.error_class] = tally.errors.get(failure.error_class, 0) + 1
            error = self._group(call, failure, at - latency)
        self._late(call)
        self._fire(
            request_type=REQUEST_TYPE,
            name=call.name,
            response_time=latency * 1000,
            response_length=call.reply_bytes,
            exception=error,
            context={},
        )

    def flush(self) -> Delta:
        delta, self.delta = self.delta, Delta()
        counts, transport = self._site.counts, self._site.transport
        delta.other_requests = dict(counts)
        counts.clear()
        delta.unanswered_creates, transport.unanswered_creates = transport.unanswered_creates, 0
        now, used = monotonic(), process_time()
        if now - self._cpu_read[0] >= 0.9:
            delta.cpu = (used - self._cpu_read[1]) / (now - self._cpu_read[0])
            # It opens a file, and failing to must not cost the report.
            with suppress(OSError):
                delta.memory_bytes = self._process.memory_info().rss
            self._cpu_read = (now, used)
        return delta

    def _tally(self, call: Call) -> CallTally:
        segment, cells = call.segment, self.delta.cells
        cell = (call.name, call.space.namespace, segment.stage, segment.warmup, call.second)
        tally = cells.get(cell)
        if tally is None:
            tally = cells[cell] = CallTally()
        return tally

    def _late(self, call: Call) -> None:
        # A plain task has no due time, and the warm-up isn't judged.
        if call.load is not None and not call.segment.warmup:
            lateness = self.delta.lateness.get(call.segment.stage)
            if lateness is None:
                lateness = self.delta.lateness[call.segment.stage] = Histogram()
            lateness.add(call.waited)

    def _group(self, call: Call, failure: CallFailed, due_at: float) -> CallFailed:
        """Enters the error, by its call's due time as on the timeline, and gives it as Locust should group it."""
        cause = masked(failure.message)
        group = ErrorGroup(
            operation=call.name,
            error_class=failure.error_class,
            cause=cause,
            count=1,
            first_at=round(due_at, 3),
            example=failure.message,
        )
        add_error(self.delta.errors, group)
        return CallFailed(failure.error_class, cause)
