"""A clock for tests, which jumps to the next deadline whenever every greenlet is waiting."""

import heapq
from itertools import count

import gevent
from gevent.event import Event

_EPOCH = 1_800_000_000
# Like a real clock, it always moves on during a wait, however short.
_RESOLUTION = 1e-6


class VirtualClock:
    def __init__(self):
        self._now = 1000.0
        self._slept = 0.0
        self._timers = []
        self._order = count()
        self._greenlets = []

    def monotonic(self):
        return self._now

    def time(self):
        return _EPOCH + self._now + self._slept

    def freeze(self, seconds, *, machine_sleeps=False):
        """Time passes while nothing runs. A sleeping machine stops its monotonic clock too."""
        if machine_sleeps:
            self._slept += seconds
        else:
            self._now += seconds

    def sleep(self, seconds):
        self._timer(seconds).wait()

    def wait(self, event, timeout):
        if timeout is None or event.is_set():
            return event.wait()
        gevent.wait([event, self._timer(timeout)], count=1)
        return event.is_set()

    def spawn(self, work, *args, **kwargs):
        """A greenlet that ends with `run` at the latest. An exception in it fails `run`."""
        self._greenlets.append(gevent.spawn(work, *args, **kwargs))
        return self._greenlets[-1]

    def run(self, work, limit=3600):
        """Returns what `work` returns, or raises what it raises. Fails if that takes over `limit` virtual seconds."""

        def outcome():
            try:
                return work(), None
            except Exception as error:
                return None, error

        main, deadline = self.spawn(outcome), self._now + limit
        try:
            while True:
                gevent.idle()
                if main.ready():
                    break
                assert self._timers, "deadlock: every greenlet waits, and none of them for the clock"
                due, _, timer = heapq.heappop(self._timers)
                self._now = max(self._now, due)
                assert self._now <= deadline, f"still running after {limit} virtual seconds"
                timer.set()
        finally:
            greenlets, self._greenlets = self._greenlets, []
            gevent.killall(greenlets, timeout=30)
        for greenlet in greenlets:
            greenlet.get(block=False)
        value, error = main.value
        if error:
            raise error
        return value

    def _timer(self, seconds):
        timer = Event()
        heapq.heappush(self._timers, (self._now + max(seconds, _RESOLUTION), next(self._order), timer))
        return timer
