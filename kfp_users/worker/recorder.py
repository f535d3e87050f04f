"""Counts and times calls, for the next report to the master and for Locust's statistics."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic, process_time

import psutil
from locust.event import EventHook

from kfp_users.api.failures import CallFailed
from kfp_users.api.session import Session
from kfp_users.results.delta import Delta, add_error, masked
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import ErrorGroup
from kfp_users.results.tally import CallTally
from kfp_users.schedule.timetable import Segment
from kfp_users.worker.call import Call

# The type of our rows in Locust's statistics.
REQUEST_TYPE = "KFP"


class Recorder:
    def __init__(self, request_event: EventHook, session: Session) -> None:
        self.delta = Delta()
        self._fire: Callable[..., None] = request_event.fire
        self._session = session
        self._process = psutil.Process()
        self._cpu_read = (monotonic(), process_time())

    def scheduled(self, call: Call) -> None:
        self._tally(call).scheduled += 1

    def dropped(self, call: Call, reason: str) -> None:
        tally = self._tally(call)
        tally.dropped += 1
        tally.drops[reason] = tally.drops.get(reason, 0) + 1
        self._record_lateness(call)

    def ended(self, call: Call, failure: CallFailed | None, now: float, at: float, current: Segment | None) -> None:
        """`now` is monotonic, and `at` the same moment on the test's clock, within the `current` segment."""
        tally, delta, latency = self._tally(call), self.delta, now - call.due
        tally.requests += call.requests
        for part, seconds in call.parts:
            tally.part(part).add(seconds)
        second = (call.name, int(at))
        counts = delta.ended.get(second) or delta.ended.setdefault(second, [0, 0])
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
            error = self._record_error(call, failure, at - latency)
        self._record_lateness(call)
        self._fire(
            request_type=REQUEST_TYPE,
            name=call.name,
            # Locust prints a percentile unrounded when it is the lowest or the highest time.
            response_time=round(latency * 100_000) / 100,
            response_length=call.reply_bytes,
            exception=error,
            context={},
        )

    def flush(self) -> Delta:
        delta, self.delta = self.delta, Delta()
        counts, transport = self._session.counts, self._session.transport
        delta.other_requests = dict(counts)
        counts.clear()
        delta.unanswered_creates, transport.unanswered_creates = transport.unanswered_creates, 0
        now, used = monotonic(), process_time()
        if now - self._cpu_read[0] >= 0.9:
            delta.cpu = (used - self._cpu_read[1]) / (now - self._cpu_read[0])
            # This opens a file, which can fail at the open-file limit. The report must still be sent.
            with suppress(OSError):
                delta.memory_bytes = self._process.memory_info().rss
            self._cpu_read = (now, used)
        return delta

    def _tally(self, call: Call) -> CallTally:
        segment, cells = call.segment, self.delta.cells
        cell = (call.name, call.fixture.namespace, segment.stage, segment.warmup, call.second)
        tally = cells.get(cell)
        if tally is None:
            tally = cells[cell] = CallTally()
        return tally

    def _record_lateness(self, call: Call) -> None:
        # A plain task has no due time, and the warm-up isn't judged.
        if call.load is not None and not call.segment.warmup:
            lateness = self.delta.lateness.get(call.segment.stage)
            if lateness is None:
                lateness = self.delta.lateness[call.segment.stage] = Histogram()
            lateness.add(call.waited)

    def _record_error(self, call: Call, failure: CallFailed, due_at: float) -> CallFailed:
        """Records the error at its call's due time, and returns it with IDs masked, so that Locust groups it."""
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
