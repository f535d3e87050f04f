"""Places figures on the test's clock, and keeps them back until the cluster is known to be the server's."""

from collections import deque
from collections.abc import Callable, Iterable

from kfp_users.observe.base import Context
from kfp_users.observe.components.figures import Figure
from kfp_users.observe.components.totals import Totals

MAX_KEPT_BACK = 20_000


class Timeline:
    def __init__(self, context: Context, unix_time: Callable[[], float]) -> None:
        self._context = context
        self._unix_time = unix_time
        self._kept_back: deque[tuple[float, Figure]] = deque(maxlen=MAX_KEPT_BACK)
        self._latest: dict[str, float] = {}
        self.totals = Totals()

    def add(self, figures: Iterable[Figure], max_age: float) -> None:
        """`max_age` is how long the source may cache. A figure that seems older, or from the future, shows that
        the source's clock differs from ours, and is placed at that bound."""
        for figure in figures:
            if figure.taken == self._latest.get(figure.name):
                continue
            self._latest[figure.name] = figure.taken
            age = min(max(self._unix_time() - figure.taken, 0.0), max_age)
            at = self._context.now() - age - figure.window / 2
            self.totals.add(figure, at + figure.window / 2)
            if at >= 0:
                self._kept_back.append((at, figure))
        self.record()

    def record(self) -> None:
        while self._kept_back and self._context.observations.cluster_verified:
            at, figure = self._kept_back.popleft()
            self._context.record({figure.name: figure.value}, {figure.name: figure.label_and_unit}, at)
