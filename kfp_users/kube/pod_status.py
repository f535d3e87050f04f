"""A pod's status, and the one reading of why it isn't running: for runs' pods, KFP's and our own."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

# What every pod waits for at first.
STARTING = ("", "Pending", "ContainerCreating", "PodInitializing")
IMAGE_BACKOFF = "ImagePullBackOff"
IMAGE_ERRORS = (IMAGE_BACKOFF, "InvalidImageName", "ErrImageNeverPull", "ImageInspectError")
# Waiting won't end these.
BROKEN = (*IMAGE_ERRORS, "CreateContainerConfigError", "CreateContainerError", "RunContainerError")


class _Json(Struct, rename="camel", frozen=True, gc=False):
    pass


class Condition(_Json, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class StateDetail(_Json, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class State(_Json, frozen=True):
    waiting: StateDetail | None = None
    running: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(_Json, frozen=True):
    name: str
    image: str = ""
    restart_count: int = 0
    state: State = State()
    last_state: State = State()


class Obstacle(NamedTuple):
    reason: str
    message: str = ""
    # None when it is the whole pod's.
    container: ContainerStatus | None = None


class PodStatus(_Json, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = []
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []

    def condition(self, kind: str) -> Condition:
        return next((each for each in self.conditions if each.type == kind), Condition(kind, "Unknown"))

    @property
    def obstacle(self) -> Obstacle:
        """Why it isn't running, in Kubernetes' words. The reason is one of STARTING if nothing is wrong."""
        if self.reason:
            return Obstacle(self.reason, self.message)
        if (scheduling := self.condition("PodScheduled")).status == "False":
            return Obstacle(scheduling.reason or "Unschedulable", scheduling.message)
        found = []
        for each in self.init_container_statuses + self.container_statuses:
            if waiting := each.state.waiting:
                found.append(Obstacle(steady(waiting.reason), waiting.message, each))
            elif (ended := each.state.terminated) and (ended.exit_code or ended.reason not in ("", "Completed")):
                # Not its message: that may be the end of the log, with anything in it.
                found.append(Obstacle(ended.reason or "Error", "", each))
        return min(found, key=lambda each: each.reason in STARTING, default=Obstacle("Pending"))


def steady(reason: str) -> str:
    """The kubelet alternates between two reasons for one image."""
    return IMAGE_BACKOFF if reason == "ErrImagePull" else reason
