"""The stored objects, in one form for both API versions."""

from dataclasses import dataclass, field
from typing import Any

from kfp_users.sim.cluster import Execution
from kfp_users.sim.specs import Spec
from kfp_users.sim.triggers import Trigger


@dataclass(eq=False, slots=True, kw_only=True)
class Row:
    id: str
    name: str
    created_at: int
    namespace: str = ""
    description: str = ""
    readable: bool = True


@dataclass(eq=False, slots=True, kw_only=True)
class Experiment(Row):
    storage_state: str = "AVAILABLE"
    last_run_created_at: int = 0


@dataclass(eq=False, slots=True, kw_only=True)
class Pipeline(Row):
    display_name: str


@dataclass(eq=False, slots=True, kw_only=True)
class Version(Row):
    display_name: str
    pipeline_id: str
    spec: Spec


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """What a client asks for when it creates a run or a recurring run."""

    name: str
    description: str = ""
    experiment_id: str = ""
    pipeline_id: str = ""
    version_id: str = ""
    spec: Spec | None = None
    parameters: dict[str, Any]
    workflow_parameters: dict[str, str] = field(default_factory=dict)  # From v1beta1; a v2 pipeline ignores them.
    service_account: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """An order with its references looked up."""

    spec: Spec
    pipeline_id: str
    pipeline_name: str
    version_id: str
    parameters: dict[str, Any]
    service_account: str


@dataclass(eq=False, slots=True, kw_only=True)
class Run(Row):
    experiment_id: str
    work: Work
    scheduled_at: int
    recurring_run_id: str = ""
    storage_state: str = "AVAILABLE"
    state: str = "PENDING"
    finished_at: int = 0
    terminated: bool = False
    history: list[tuple[str, int]] = field(default_factory=list)
    execution: Execution = field(init=False)
    metrics: dict[tuple[str, str], dict[str, Any]] = field(default_factory=dict)


@dataclass(eq=False, slots=True, kw_only=True)
class RecurringRun(Row):
    experiment_id: str
    work: Work
    trigger: Trigger
    max_concurrency: int
    no_catchup: bool
    enabled: bool
    updated_at: int
    last_slot: int | None = None
    runs_made: int = 0
    active_runs: int = 0


@dataclass(eq=False, slots=True, kw_only=True)
class Task(Row):
    """A task of the `next` flavour, with the rest of its reply."""

    run_id: str
    parent_id: str
    fields: dict[str, Any]


@dataclass(eq=False, slots=True, kw_only=True)
class Artifact(Row):
    run_id: str
    task_id: str
    task_name: str
    key: str
    type: str
    fields: dict[str, Any]
