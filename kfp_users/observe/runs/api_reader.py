"""Reads a run's Workflow from KFP's API, as the persistence agent last reported it."""

from collections.abc import Callable, Collection
from datetime import datetime

import msgspec
from msgspec import Struct, field

from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.objects import State
from kfp_users.api.v1 import KfpV1
from kfp_users.api.wire import decoder, escaped
from kfp_users.kube.workflows import Metadata, Node, Status, Workflow
from kfp_users.results.model import RunRecord

# How a server without v1beta1 answers. One that has it answers 404 for a deleted run too.
_NO_SUCH_ROUTE = (404, 405, 410, 501)
_PHASES = {"RUNNING": "Running", "SUCCEEDED": "Succeeded", "FAILED": "Failed", "CANCELED": "Failed"}


class _Runtime(Struct):
    workflow_manifest: str = ""


class _V1Reply(Struct):
    pipeline_runtime: _Runtime = field(default_factory=_Runtime)


class _Kind(Struct):
    kind: str = "Workflow"


class _Condition(Struct):
    status: str = ""
    reason: str = ""
    message: str = ""


class _TektonStatus(Struct, rename="camel"):
    conditions: list[_Condition] = []
    task_runs: "dict[str, _TektonRun]" = {}

    @property
    def failure(self) -> str | None:
        return next((each.message or each.reason for each in self.conditions if each.status == "False"), None)


class _TektonRun(Struct, rename="camel"):
    pipeline_task_name: str = ""
    status: _TektonStatus = field(default_factory=_TektonStatus)


class _Error(Struct):
    message: str = ""


class _Task(Struct):
    display_name: str = ""
    state: State = ""
    start_time: datetime | None = None
    end_time: datetime | None = None
    error: _Error = field(default_factory=_Error)


class _Details(Struct):
    task_details: list[_Task] = []


class _V2Reply(Struct):
    state: State = ""
    created_at: datetime | None = None
    finished_at: datetime | None = None
    error: _Error = field(default_factory=_Error)
    run_details: _Details = field(default_factory=_Details)


class ApiReader:
    def __init__(self, kfp: Callable[[str], Kfp]) -> None:
        self._kfp = kfp
        # None until a reply has shown it.
        self._has_v1: bool | None = None

    def read(self, record: RunRecord, task_names: Collection[str]) -> Workflow | None:
        """One request, or two to learn that there is no v1beta1. None if the reply doesn't tell. Raises CallFailed."""
        kfp = self._kfp(record.namespace)
        try:
            if self._has_v1 is not False:
                try:
                    reply = kfp.request("GET", f"{KfpV1.ROOT}/runs/{escaped(record.run_id)}", name="get_run")
                except CallFailed as failure:
                    if self._has_v1 or failure.status not in _NO_SUCH_ROUTE:
                        raise
                else:
                    self._has_v1 = True
                    return from_manifest(
                        decoder(_V1Reply)(msgspec.json.encode(reply)).pipeline_runtime.workflow_manifest
                    )
            body = kfp.get_run_json(record.run_id)
            self._has_v1 = False
            return from_task_details(body, task_names)
        except msgspec.DecodeError:
            return None


def from_manifest(manifest: str) -> Workflow | None:
    """It is empty until the agent's first report. Of Tekton's, only a failure is read."""
    if not manifest:
        return Workflow()
    if msgspec.json.decode(manifest, type=_Kind).kind != "Workflow":
        return _tekton_failure(msgspec.json.decode(manifest, type=_TektonRun).status)
    return msgspec.json.decode(manifest, type=Workflow)


def _tekton_failure(status: _TektonStatus) -> Workflow | None:
    """A PipelineRun's own message only counts its failed tasks, so a task's is preferred."""
    if status.failure is None:
        return None
    tasks = (f"{run.pipeline_task_name}: {why}" for run in status.task_runs.values() if (why := run.status.failure))
    return Workflow(status=Status("Failed", next(tasks, status.failure)))


def from_task_details(body: bytes, task_names: Collection[str]) -> Workflow:
    """v2beta1 lists Argo's nodes without their types, messages or parents, so only names and times tell."""
    reply = decoder(_V2Reply)(body)
    tasks = [task for task in reply.run_details.task_details if task.state != "SKIPPED"]
    names = {task.display_name for task in tasks}
    v2 = any(name.startswith("root-driver") for name in names)
    steps = [task for task in tasks if _base(task) in task_names]
    # A step and its executor begin and end together.
    step_of = {(task.start_time, task.state): _base(task) for task in steps}
    nodes = {}
    for index, task in enumerate(tasks):
        name = _base(task)
        is_pod = name == "executor" or name.endswith("-driver") if v2 else name in task_names
        if is_pod and f"{task.display_name}(0)" not in names:
            if name == "executor":
                name = f"{step_of.get((task.start_time, task.state), name)}.executor"
            nodes[str(index)] = Node(
                name=name,
                type="Pod",
                template_name="dag-driver" if name.removesuffix("-driver").split(".")[0] not in task_names else "",
                phase=_PHASES.get(task.state, "Pending"),
                message=task.error.message,
                started_at=task.start_time,
                finished_at=task.end_time,
            )
    status = Status(_PHASES.get(reply.state, ""), reply.error.message, reply.finished_at, nodes)
    return Workflow(Metadata(creation_timestamp=reply.created_at), status)


def _base(task: _Task) -> str:
    return task.display_name.partition("(")[0]
