"""Prints a pod's log."""

import math
import re
import time
from collections.abc import Callable

from kfp_users.cluster.namespace import Namespace

Say = Callable[[str], None]

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f-\x9f]")


class LogPrinter:
    """Shows each line once. It polls, because a stream can stop without an error."""

    def __init__(self, namespace: Namespace, say: Say, from_start: bool = True) -> None:
        self._namespace, self._say = namespace, say
        self._read_at = None if from_start else time.time()
        self._shown: set[str] = set()

    def show_new(self, pod: str) -> list[str]:
        now = time.time()
        # The windows overlap by more than a call can take.
        window = {} if self._read_at is None else {"sinceSeconds": max(math.ceil(now - self._read_at), 0) + 40}
        stamped = self._namespace.log(pod, timestamps="true", **window)
        if not stamped:
            return []
        new = [_ESCAPES.sub("", line.partition(" ")[2]) for line in stamped if line not in self._shown]
        self._read_at, self._shown = now, set(stamped)
        for line in new:
            self._say(line)
        return new

    def show_last(self, pod: str, count: int) -> None:
        for line in self._namespace.log(pod, tailLines=count):
            self._say(_ESCAPES.sub("", line))
