"""Following a pod from the laptop: its log, a connection that comes and goes, and Ctrl-C."""

import math
import re
import time
from collections.abc import Callable
from typing import TypeVar

from kfp_users.cluster.kube import ClusterError, Kube
from kfp_users.text import duration

Say = Callable[[str], None]
T = TypeVar("T")

POLL_S = 1.0
PATIENCE_S = 300.0
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f]")


class Log:
    """Shows each line once. It polls, because a stream can die without a word."""

    def __init__(self, kube: Kube, say: Say, from_start: bool = True) -> None:
        self._kube, self._say = kube, say
        self._read_at = None if from_start else time.time()
        self._shown: set[str] = set()

    def show_new(self, pod: str) -> list[str]:
        now = time.time()
        # The windows overlap by more than a call can take.
        window = {} if self._read_at is None else {"since_seconds": max(math.ceil(now - self._read_at), 0) + 40}
        stamped = self._kube.log(pod, timestamps=True, **window)
        if not stamped:
            return []
        new = [_ESCAPES.sub("", line.partition(" ")[2]) for line in stamped if line not in self._shown]
        self._read_at, self._shown = now, set(stamped)
        for line in new:
            self._say(line)
        return new

    def show_last(self, pod: str, count: int) -> None:
        for line in self._kube.log(pod, tail_lines=count):
            self._say(_ESCAPES.sub("", line))


def patiently(step: Callable[[], T], say: Say, give_up: Callable[[], bool]) -> T:
    """Repeat `step` through an outage of Kubernetes' API, or of the way to it."""
    since = None
    while True:
        try:
            return step()
        except ClusterError as error:
            if not error.passing or give_up() or (since and time.monotonic() - since > PATIENCE_S):
                raise
            if not since:
                since = time.monotonic()
                say(f"{error} Trying again for {duration(PATIENCE_S)}.")
            time.sleep(2 * POLL_S)
