"""What the server answers, under the same names for both API versions. Only the fields that we use are decoded."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct, field

from kfp_users.api.proto_json import enum

T_co = TypeVar("T_co", covariant=True)

Id = Annotated[str, Meta(min_length=1, max_length=255)]
State = Annotated[
    str, enum("", "PENDING", "RUNNING", "SUCCEEDED", "SKIPPED", "FAILED", "CANCELING", "CANCELED", "PAUSED")
]

_SUCCEEDED = ("Succeeded", "Completed", "Skipped")
_FAILED = (
    *("Failed", "Error", "Canceled", "Terminated", "CouldntGetTask", "Cancelled", "PipelineRunCancelled"),
    *("PipelineRunCouldntCancel", "PipelineRunTimeout", "StoppedRunFinally", "CancelledRunFinally"),
    "InvalidTaskResultReference",
)
V1_END_STATES = _SUCCEEDED + _FAILED
_ENDS = {state.upper(): state in _SUCCEEDED for state in V1_END_STATES}


# Timestamps have whole seconds, so runs share them.
@lru_cache(maxsize=256)
def unix_time(stamp: str) -> float | None:
    """None for a time that is absent, or the 1970 or year 1 that stands for absent."""
    try:
        moment = datetime.fromisoformat(stamp)
    except ValueError:
        return None
    return moment.timestamp() if moment.year > 1970 else None


class Named(Struct, gc=False):
    """A pipeline, version, experiment or recurring run."""

    id: Id
    name: str = ""
    created_at: str = ""
    # Experiments and runs only.
    storage_state: Annotated[str, enum("", "AVAILABLE", "ARCHIVED")] = ""

    @property
    def archived(self) -> bool:
        return self.storage_state.endswith("ARCHIVED")


class Metric(Struct, gc=False):
    name: str = ""
    number_value: float | str = 0.0


class StateChange(Struct, gc=False):
    state: State = ""
    update_time: str = ""


class VersionRef(Struct, frozen=True, gc=False):
    pipeline_id: str = ""
    pipeline_version_id: str = ""


class Run(Named):
    state: State = ""
    scheduled_at: str = ""
    finished_at: str = ""
    state_history: tuple[StateChange, ...] = ()
    recurring_run_id: str = ""
    pipeline_version_reference: VersionRef | None = None
    # v1beta1 only.
    metrics: tuple[Metric, ...] = ()
    # v2beta1 only.
    experiment_id: str = ""

    @property
    def ended(self) -> bool:
        return self.state.upper() in _ENDS

    @property
    def succeeded(self) -> bool:
        return _ENDS.get(self.state.upper(), False)


class RecurringRun(Named):
    experiment_id: str = ""
    pipeline_version_reference: VersionRef | None = None


class Outputs(Struct, gc=False):
    artifacts: tuple[Metric, ...] = ()


class TaskOutputs(Struct, gc=False):
    artifacts: tuple[Outputs, ...] = ()


class RunTask(Struct, gc=False):
    """Only on servers with the artifact API."""

    outputs: TaskOutputs = field(default_factory=TaskOutputs)


class Page(Struct, Generic[T_co], frozen=True):
    items: Sequence[T_co] = ()
    total_size: int = 0
    next_page_token: str = ""
