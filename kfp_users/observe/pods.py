"""Puts the counts of our pods on the timeline."""

from collections import deque

from kfp_users.observe.base import Context
from kfp_users.results.model import Unit

SERIES: dict[str, tuple[str, Unit]] = {
    "pods.running": ("Pods running", "number"),
    "pods.waiting": ("Pods waiting", "number"),
    "pods.unschedulable": ("Pods unschedulable", "number"),
}
_MOST_PENDING = 1000


class PodCounts:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._pending: deque[tuple[float, dict[str, float]]] = deque(maxlen=_MOST_PENDING)

    def add(self, counts: dict[str, float]) -> None:
        self._pending.append((self._context.now(), counts))
        self.flush()

    def flush(self) -> None:
        """Zeros mean something only once one of our runs has shown that we watch the right place."""
        while self._pending and self._context.observations.run_namespaces:
            at, counts = self._pending.popleft()
            self._context.record(counts, SERIES, at)
