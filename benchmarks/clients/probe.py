"""The packaged locustfile, with a look inside each process. PROBE says at what; probe-<pid>.json gets the answer."""

import json
import os
from pathlib import Path
from time import monotonic
from typing import Any

import gevent
from locust import events
from locust.runners import Runner, WorkerRunner

from kfp_users.plugin.entry.locustfile import *  # noqa: F403

_TICK = 0.02


class Probe:
    def __init__(self, runner: Runner) -> None:
        self._stall = self._silence = 0.0
        self._heard_at: float | None = None
        self._latencies: list[float] = []
        if os.environ["PROBE"] == "latencies":
            events.request.add_listener(self._on_request)
        elif not isinstance(runner, WorkerRunner):
            gevent.spawn(self._watch_loop)
        events.heartbeat_received.add_listener(self._on_heartbeat)
        events.quitting.add_listener(self._save)

    def _watch_loop(self) -> None:
        while True:
            began = monotonic()
            gevent.sleep(_TICK)
            self._stall = max(self._stall, monotonic() - began - _TICK)

    def _on_request(self, response_time: float, **_: Any) -> None:
        self._latencies.append(response_time / 1000)

    def _on_heartbeat(self, **_: Any) -> None:
        """The master's answer to a worker's heartbeat, so a gap shows a delay on either side."""
        now = monotonic()
        self._silence, self._heard_at = max(self._silence, now - (self._heard_at or now)), now

    def _save(self, **_: Any) -> None:
        self._on_heartbeat()
        seen = {
            "longest_stall": self._stall,
            "longest_silence": self._silence,
            "latencies": self._latencies,
        }
        Path(f"probe-{os.getpid()}.json").write_text(json.dumps(seen))


events.init.add_listener(lambda runner, **_: Probe(runner))
