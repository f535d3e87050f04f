"""Time, as a parameter, so that tests can run minutes of waiting in an instant."""

import time
from typing import Protocol

import gevent
from gevent.event import Event


class Clock(Protocol):
    def monotonic(self) -> float: ...

    def time(self) -> float:
        """Unix seconds."""

    def sleep(self, seconds: float) -> None: ...

    def wait(self, event: Event, timeout: float | None) -> bool:
        """Whether the event was set before the timeout."""


class SystemClock:
    def monotonic(self) -> float:
        return time.monotonic()

    def time(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        gevent.sleep(seconds)

    def wait(self, event: Event, timeout: float | None) -> bool:
        return bool(event.wait(timeout))


SYSTEM_CLOCK: Clock = SystemClock()
