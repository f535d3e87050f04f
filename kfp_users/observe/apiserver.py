"""Figures from successive scrapes of the API server's /metrics."""

import time
from functools import partial

from msgspec import Struct

from kfp_users import exposition
from kfp_users.observe.base import Observer
from kfp_users.results.model import Unit

SERIES: dict[str, tuple[str, Unit]] = {
    "apiserver.cpu": ("API server CPU", "cores"),
    "apiserver.cores": ("API server cores (GOMAXPROCS)", "cores"),
    "apiserver.memory": ("API server memory", "bytes"),
    "apiserver.memory_limit": ("API server memory limit (GOMEMLIMIT)", "bytes"),
    "apiserver.restarts": ("API server restarts", "number"),
    "apiserver.handling_time": ("API server handling time (mean)", "seconds"),
}

# Go reports the largest int64 when no memory limit is set.
_NO_LIMIT = 2.0**62
# How far the server's clock may be behind ours, when telling a restarted process from another replica.
_SKEW, _LARGE_SKEW = 3.0, 60.0
# This many of the first samples use a new connection, which shows whether there are several replicas.
_SAMPLES_TO_LOOK_AROUND = 5
# Scrapes in one sample, and in a row, that may reach other replicas than the one that is followed.
_TRIES, _TRIES_UNTIL_GONE = 4, 40
# A large /metrics costs the server too, so each of these bytes adds a second to the interval.
_BYTES_PER_SECOND = 1_000_000


class ApiServerObserver(Observer):
    def start(self) -> None:
        if self.context.scenario.observe.apiserver:
            server = ApiServer(time.time())
            self.context.repeat("The API server's /metrics", lambda: self._sample(server))

    def _sample(self, server: "ApiServer") -> float:
        size = 0
        for _ in range(_TRIES):
            body = self.context.scrape(reconnect=server.wants_new_connection)
            size += len(body)
            if (figures := server.read(body, time.monotonic())) is not None:
                break
        if server.replicated:
            message = "The API server has several replicas. The apiserver figures are those of one, not their total."
            self.context.note("replicas", message)
        if figures == {}:
            raise ValueError("the reply holds no process metrics. KFP's UI doesn't serve them; point -H at port 8888")
        self.context.record(figures or {}, SERIES)
        return size / _BYTES_PER_SECOND


class _Counters(Struct):
    now: float
    cpu: float | None
    handling: float | None
    calls: float | None


class ApiServer:
    """A Service may answer from any replica, so one process is followed for as long as it lives."""

    def __init__(self, began: float) -> None:
        """`began` is the Unix time of the first scrape."""
        self._began = began
        self._first: float | None = None
        self._last: _Counters | None = None
        # Processes are known by their start times.
        self._followed: float | None = None
        self._known: set[float] = set()
        self._known_when_last_seen: set[float] = set()
        self._samples = self._misses = self._restarts = 0
        self.replicated = False

    @property
    def wants_new_connection(self) -> bool:
        return bool(self._misses) or (not self.replicated and self._samples < _SAMPLES_TO_LOOK_AROUND)

    def read(self, body: bytes, now: float) -> dict[str, float] | None:
        """What this scrape tells, by the names in SERIES, or None if it is another replica's. `now` is steady."""
        total = partial(exposition.total, body.decode(errors="replace"))
        self._first = now if self._first is None else self._first
        started = total("process_start_time_seconds")
        if started is not None and not self._follows(started):
            return None
        self._samples += 1
        counters = _Counters(
            now,
            total("process_cpu_seconds_total"),
            total("grpc_server_handling_seconds_sum"),
            total("grpc_server_handling_seconds_count"),
        )
        limit = total("go_gc_gomemlimit_bytes")
        figures = {
            "apiserver.memory": total("process_resident_memory_bytes"),
            "apiserver.cores": total("go_sched_gomaxprocs_threads"),
            "apiserver.memory_limit": limit if limit and limit < _NO_LIMIT else None,
        }
        if started is not None:
            figures["apiserver.restarts"] = self._restarts
        if before := self._last:
            figures["apiserver.cpu"] = _ratio(_rise(before.cpu, counters.cpu), now - before.now)
            # The histogram appears with the first call.
            figures["apiserver.handling_time"] = _ratio(
                _rise(before.handling or 0.0, counters.handling), _rise(before.calls or 0.0, counters.calls)
            )
        self._last = counters
        return {name: value for name, value in figures.items() if value is not None}

    def _follows(self, started: float) -> bool:
        self._known.add(started)
        if self._followed not in (None, started) and self._last:
            last_seen = self._began + self._last.now - (self._first or 0.0)
            replaced = not self.replicated and started > last_seen - _SKEW
            self._misses += 1
            if not replaced and self._misses < _TRIES_UNTIL_GONE:
                self.replicated = True
                return False
            # Without a new process, the replica was only removed.
            self._restarts += any(each > last_seen - _LARGE_SKEW for each in self._known - self._known_when_last_seen)
            self._last = None
        self._followed, self._misses, self._known_when_last_seen = started, 0, set(self._known)
        return True


def _rise(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None or after < before else after - before


def _ratio(amount: float | None, over: float | None) -> float | None:
    return amount / over if amount is not None and over else None
