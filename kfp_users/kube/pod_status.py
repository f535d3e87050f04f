"""The fields of a pod's status that are decoded, for the pods of runs and for KFP's own."""

from datetime import datetime

from msgspec import Struct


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
    restart_count: int = 0
    state: State = State()
    last_state: State = State()


class PodStatus(_Json, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = []
    init_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []
