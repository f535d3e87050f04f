"""Figures from successive scrapes of the API server's /metrics."""

import re
from math import fsum, isfinite

from msgspec import Struct

from kfp_users.results.readings import Unit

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
_SKEW = 60.0


def samples(body: bytes, name: str) -> list[float]:
    """One metric's values. The page grows by a series for each workflow, so the rest of it is never parsed."""
    pattern = rb"\n" + name.encode() + rb"(?:\{[^\n]*\})?[ \t]+([-+0-9.eE]+)(?=\s|$)"
    values = []
    for found in re.findall(pattern, b"\n" + body):
        try:
            values.append(float(found))
        except ValueError:
            continue
    return [value for value in values if isfinite(value)]


class _Counters(Struct):
    now: float
    cpu: float | None
    handling: float | None
    calls: float | None


class ApiServer:
    """A Service may answer from any replica, so counters are compared only with those of the same process."""

    def __init__(self, began: float) -> None:
        """`began` is the Unix time at which observing begins."""
        self._began = began
        self._last: dict[float | None, _Counters] = {}
        self._current: float | None = None
        self._restarts = 0
        self.replicated = False

    def read(self, body: bytes, now: float) -> dict[str, float]:
        """What this scrape tells, by the names in SERIES. `now` is on any steady clock."""

        def total(name: str) -> float | None:
            values = samples(body, name)
            return fsum(values) if values else None

        started = total("process_start_time_seconds")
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
            self._identify(started)
            figures["apiserver.restarts"] = self._restarts
        if before := self._last.get(started):
            figures["apiserver.cpu"] = _ratio(_rise(before.cpu, counters.cpu), now - before.now)
            # The histogram appears with the first call.
            figures["apiserver.handling_time"] = _ratio(
                _rise(before.handling or 0.0, counters.handling), _rise(before.calls or 0.0, counters.calls)
            )
        self._last[started] = counters
        return {name: value for name, value in figures.items() if value is not None}

    def _identify(self, started: float) -> None:
        if self._current is not None and started != self._current:
            if started in self._last:
                self.replicated = True
            elif started > max(self._began - _SKEW, self._current):
                self._restarts += 1
        self._current = started


def _rise(before: float | None, after: float | None) -> float | None:
    return None if before is None or after is None or after < before else after - before


def _ratio(amount: float | None, over: float | None) -> float | None:
    return amount / over if amount is not None and over else None
