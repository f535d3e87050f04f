"""What the phases of one test share, and what they need from Locust's users and from the workers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from kfp_users.clock import Clock
from kfp_users.master.result_builder import ResultBuilder
from kfp_users.master.stopping import Stop
from kfp_users.messages import Go, Plan, ToMaster
from kfp_users.report.live import Status
from kfp_users.tracking.tracker import RunTracker

if TYPE_CHECKING:
    from kfp_users.master.preflight import PreparedTest

# Takes a worker's name and its message, and returns the answer.
MessageHandler = Callable[[str, ToMaster], bool | str | None]


class Users(Protocol):
    """Locust's users."""

    def spawn(self) -> None: ...
    def count(self) -> int: ...
    def idle_lines(self) -> frozenset[int]: ...
    def freeze(self) -> None: ...


class WorkerState(Struct):
    """A worker that was sent the plan."""

    ready: bool = False
    problem: str | None = None
    # When it sent its final report.
    finished_at: float | None = None
    lost: bool = False

    @property
    def working(self) -> bool:
        return self.ready and self.finished_at is None and not self.lost


class WorkerGroup(Protocol):
    """Implemented by `workers.Workers`, which describes the methods."""

    @property
    def members(self) -> Mapping[str, WorkerState]: ...
    @property
    def distributed(self) -> bool: ...
    @property
    def working(self) -> list[str]: ...
    def check_workers(self) -> None: ...
    def send_plan(self, plan: Plan, handler: MessageHandler) -> None: ...
    def go(self, message: Go) -> None: ...
    def finish(self, *, cancel_calls: bool) -> None: ...
    def release(self) -> None: ...
    def find_lost(self) -> list[str]: ...


@dataclass(kw_only=True)
class RunningTest:
    prepared: "PreparedTest"
    builder: ResultBuilder
    tracker: RunTracker
    workers: WorkerGroup
    users: Users
    stop: Stop
    status: Status
    clock: Clock
    say: Callable[[str], None]
    # True once no more calls or runs are started.
    load_over: bool = False
    # The answer as far as it is known.
    so_far: str = ""
    # Monotonic times: when the phase began, and when its detail last changed.
    phase_began: float = 0.0
    progressed: float = 0.0

    def show(self, phase: str, detail: str = "") -> None:
        so_far = f"so far {self.so_far}" if self.so_far and not self.load_over else ""
        if phase != self.status.phase:
            self.status.phase = phase
            self.phase_began = self.progressed = self.clock.monotonic()
        self.progress("; ".join(filter(None, [detail, so_far])))

    def progress(self, detail: str) -> None:
        if detail != self.status.detail:
            self.progressed = self.clock.monotonic()
        self.status.detail = detail
