"""Which of the test's runs a worker's next step goes under."""

from collections import defaultdict
from collections.abc import Callable

import msgspec
from gevent.lock import Semaphore

from kfp_users.api.steps import StepRun
from kfp_users.messages import TakeStepRun, ToMaster


class StepPlaces:
    def __init__(self, ask: Callable[[ToMaster], bool | str | None]) -> None:
        self._ask = ask
        self._lock = Semaphore()
        # A run is listed once for each step that it still has room for.
        self._free: defaultdict[tuple[str, str, int], list[StepRun]] = defaultdict(list)

    def take(self, namespace: str, pipeline: str, steps_per_run: int) -> StepRun | None:
        free = self._free[namespace, pipeline, steps_per_run]
        with self._lock:
            if not free and isinstance(answer := self._ask(TakeStepRun(namespace, pipeline)), str):
                free += [msgspec.json.decode(answer, type=StepRun)] * steps_per_run
            return free.pop() if free else None
