"""The pretend cluster: a queue of timed events, and executions that compete for run slots and pods."""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from kfp_users.sim.plan import Plan, Step
from kfp_users.sim.settings import SimSettings


class Timeline:
    """Time moves only in `advance`, which plays each event at its own time however late it is called."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def at(self, time: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (max(self.now, time), next(self._order), action))

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        self.at(self.now + seconds, action)

    def advance(self, now: float) -> None:
        while self._events and self._events[0][0] <= now:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = max(self.now, now)


@dataclass(eq=False, slots=True)
class Execution:
    """One attempt at a run. Times are kept by step index; `report` hears RUNNING, SUCCEEDED and FAILED."""

    plan: Plan
    task_seconds: float
    fails: bool
    report: Callable[[str], None]
    started: dict[int, float] = field(default_factory=dict)
    ended: dict[int, float] = field(default_factory=dict)
    failed: tuple[int, ...] = ()
    over: bool = False
    opened_children: dict[int, int] = field(default_factory=dict)
    ended_children: dict[int, int] = field(default_factory=dict)


class Cluster:
    def __init__(self, timeline: Timeline, settings: Callable[[], SimSettings]) -> None:
        self._timeline = timeline
        self._settings = settings
        self._waiting_runs: deque[Execution] = deque()
        self._waiting_tasks: deque[tuple[Execution, Step]] = deque()
        self._running_runs = 0
        self._running_tasks = 0
        self._next_task_start = 0.0
        self._wake_at: float | None = None
        self.peak_tasks = 0

    def submit(self, execution: Execution) -> None:
        self._waiting_runs.append(execution)
        self.wake(self._timeline.now)

    def stop(self, execution: Execution) -> None:
        """Ends an execution early, failing whatever it was doing."""
        if execution.over:
            return
        execution.failed = tuple(index for index in execution.started if index not in execution.ended)
        for index in execution.failed:
            execution.ended[index] = self._timeline.now
            self._running_tasks -= execution.plan.steps[index].kind == "task"
        self._finish(execution, "FAILED")

    def wake(self, time: float) -> None:
        """Has the queues looked at by `time`."""
        if self._wake_at is None or time < self._wake_at:
            self._wake_at = time
            self._timeline.at(time, self._dispatch)

    def _dispatch(self) -> None:
        settings, now = self._settings(), self._timeline.now
        if self._wake_at is None or now < self._wake_at:
            return  # An earlier call took this one's place.
        self._wake_at = None
        while self._waiting_runs and _has_room(self._running_runs, settings.run_slots):
            execution = self._waiting_runs.popleft()
            if not execution.over:
                self._running_runs += 1
                execution.report("RUNNING")
                self._open(execution, execution.plan.steps[0])
        while self._waiting_tasks and _has_room(self._running_tasks, settings.task_slots):
            if settings.task_start_rate and now < self._next_task_start:
                self.wake(self._next_task_start)
                return
            execution, step = self._waiting_tasks.popleft()
            if not execution.over:
                self._next_task_start = now + (1 / settings.task_start_rate if settings.task_start_rate else 0)
                self._start_task(execution, step)

    def _start_task(self, execution: Execution, step: Step) -> None:
        def end() -> None:
            if not execution.over:
                self._running_tasks -= 1
                self._close(execution, step)
                self.wake(self._timeline.now)

        self._running_tasks += 1
        self.peak_tasks = max(self.peak_tasks, self._running_tasks)
        execution.started[step.index] = self._timeline.now
        self._timeline.after(execution.task_seconds, end)

    def _open(self, execution: Execution, step: Step) -> None:
        if step.kind == "task":
            self._waiting_tasks.append((execution, step))
            return
        execution.started[step.index] = self._timeline.now
        ready = [child for child in step.children if not child.after]
        if step.limit and not self._settings().ignore_parallelism:
            ready = ready[: step.limit]
            execution.opened_children[step.index] = len(ready)
        for child in ready:
            self._open(execution, child)
        if not step.children:
            self._close(execution, step)

    def _close(self, execution: Execution, step: Step, cause: tuple[int, ...] = ()) -> None:
        """`cause` holds the inner steps whose end ends this one: in a failing run, the last of those fail."""
        execution.ended[step.index] = self._timeline.now
        parent, cause = step.parent, (*cause, step.index)
        if parent is None:
            execution.failed = cause if execution.fails else ()
            self._finish(execution, "FAILED" if execution.fails else "SUCCEEDED")
            return
        ended = execution.ended_children[parent.index] = execution.ended_children.get(parent.index, 0) + 1
        if ended == len(parent.children):
            self._close(execution, parent, cause)
            return
        for later in step.before:
            if all(earlier.index in execution.ended for earlier in later.after):
                self._open(execution, later)
        opened = execution.opened_children.get(parent.index, len(parent.children))
        if opened < len(parent.children):
            execution.opened_children[parent.index] += 1
            self._open(execution, parent.children[opened])

    def _finish(self, execution: Execution, state: str) -> None:
        execution.over = True
        execution.ended_children.clear()
        self._running_runs -= bool(execution.started)
        execution.report(state)
        self.wake(self._timeline.now)


def _has_room(used: int, limit: int | None) -> bool:
    return limit is None or used < limit
