"""A run's tasks and pods in the reply to GET run, whichever server and engine wrote it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from math import inf
from typing import Literal

import msgspec
from msgspec import Struct, field

from kfp_users.api.objects import State, unix_time
from kfp_users.api.wire import decoder
from kfp_users.kube.pods import unix
from kfp_users.kube.workflows import Metadata, Status, Workflow, WorkflowNode

# Argo calls a loop's iterations `name(0:item)` and a retry's attempts `name(0)`.
_FIRST_ITERATION = re.compile(r"([^(]*)\(0:.*\)", re.DOTALL)
_FIRST_ATTEMPT = re.compile(r"(.*)\(0\)", re.DOTALL)
_NOT_RUN = {"SKIPPED", "CACHED", "OMITTED"}
# In every v2 pipeline, the node of the pod that runs the user's code.
_EXECUTOR = "executor"
_PHASES = {"RUNNING": "Running", "SUCCEEDED": "Succeeded", "FAILED": "Failed", "CANCELED": "Failed"}


class Task(Struct, frozen=True):
    """Times are Unix seconds. A task starts when its pod is asked for, so the pod's wait is part of it."""

    name: str
    start: float
    end: float
    kind: Literal["task", "custom"] = "task"


class _Error(Struct):
    message: str = ""


class Detail(Struct, eq=False):
    """An entry of run_details.task_details, or of `tasks` on a server without a metadata store."""

    name: str = ""
    display_name: str = ""
    type: str = ""
    state: State = ""
    create_time: str = ""
    start_time: str = ""
    end_time: str = ""
    error: _Error | None = None

    @property
    def base(self) -> str:
        return self.display_name.partition("(")[0]

    @property
    def task(self) -> Task:
        return _task(self.display_name, self.start_time, self.end_time)


class RunDetails(Struct):
    """Argo's nodes, without their types, messages or parents."""

    task_details: list[Detail] = []


class _Runtime(Struct):
    workflow_manifest: str = ""


class _Reply(Struct):
    state: State = ""
    created_at: str = ""
    finished_at: str = ""
    error: _Error = field(default_factory=_Error)
    tasks: list[Detail] = []
    run_details: RunDetails = field(default_factory=RunDetails)
    pipeline_runtime: _Runtime = field(default_factory=_Runtime)


class _Condition(Struct):
    status: str = ""
    reason: str = ""
    message: str = ""


class _TektonStatus(Struct, rename="camel"):
    start_time: str | None = None
    completion_time: str | None = None
    conditions: list[_Condition] = []
    task_runs: "dict[str, _TektonRun] | None" = None
    runs: "dict[str, _TektonRun] | None" = None

    @property
    def failure(self) -> str | None:
        return next((each.message or each.reason for each in self.conditions if each.status == "False"), None)


class _TektonRun(Struct, rename="camel"):
    kind: str = "Workflow"
    pipeline_task_name: str = ""
    status: _TektonStatus = field(default_factory=_TektonStatus)


def parse_tasks(body: bytes, task_names: Collection[str]) -> list[Task] | None:
    """The user's finished tasks that really ran, by start. None when the server doesn't tell."""
    try:
        reply = decoder(_Reply)(body)
        if reply.tasks:
            ran = (each for each in reply.tasks if each.type == "RUNTIME" and each.state not in _NOT_RUN)
            return finished(_task(each.display_name or each.name, each.create_time, each.end_time) for each in ran)
        if details := reply.run_details.task_details:
            steps, _ = pods_among(details, task_names)
            return (
                None if steps is None else finished(_task(each.base, each.start_time, each.end_time) for each in steps)
            )
        return _tasks_in(reply.pipeline_runtime.workflow_manifest or "{}")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


def finished(tasks: Iterable[Task]) -> list[Task]:
    return sorted((task for task in tasks if task.start <= task.end < inf), key=lambda task: (task.start, task.end))


def pods_among(details: list[Detail], task_names: Collection[str]) -> tuple[list[Detail] | None, list[Detail]]:
    """The steps' pods, or None if they can't be told, and the drivers'. Only names tell a pod from what wraps it."""
    names = {each.base for each in details}
    v2 = "root-driver" in names or (_EXECUTOR in names and _EXECUTOR not in task_names)
    wanted = {_EXECUTOR} if v2 else set(task_names)
    ran = [each for each in details if each.state not in _NOT_RUN]
    drivers = _without_wrappers(each for each in ran if v2 and each.base.endswith("-driver"))
    return _without_wrappers(each for each in ran if each.base in wanted) if wanted & names else None, drivers


def workflow_in_v1(body: bytes) -> Workflow | None:
    """It is empty until the agent's first report. Of Tekton's, only a failure is read. Raises DecodeError."""
    manifest = decoder(_Reply)(body).pipeline_runtime.workflow_manifest or "{}"
    if (run := msgspec.json.decode(manifest, type=_TektonRun)).kind == "Workflow":
        return msgspec.json.decode(manifest, type=Workflow)
    if run.status.failure is None:
        return None
    # A PipelineRun's own message only counts its failed tasks, so a task's is preferred.
    tasks = (run.status.task_runs or {}).values()
    said = (f"{each.pipeline_task_name}: {why}" for each in tasks if (why := each.status.failure))
    return Workflow(status=Status("Failed", next(said, run.status.failure)))


def workflow_in_v2(body: bytes, task_names: Collection[str]) -> Workflow:
    """With only its pods' nodes. Raises DecodeError."""
    reply = decoder(_Reply)(body)
    details = reply.run_details.task_details
    steps, drivers = pods_among(details, task_names)
    # A step and its executor begin and end together.
    step_of = {(each.start_time, each.state): each.base for each in details if each.base in task_names}
    nodes = {}
    for index, pod in enumerate([*drivers, *(steps or ())]):
        name = (
            f"{step_of.get((pod.start_time, pod.state), _EXECUTOR)}.{_EXECUTOR}" if pod.base == _EXECUTOR else pod.base
        )
        nodes[str(index)] = WorkflowNode(
            name=name,
            type="Pod",
            template_name="" if name.removesuffix("-driver").split(".")[0] in task_names else "dag-driver",
            phase=_PHASES.get(pod.state, "Pending"),
            message=pod.error.message if pod.error else "",
            started_at=_moment(pod.start_time),
            finished_at=_moment(pod.end_time),
        )
    status = Status(_PHASES.get(reply.state, ""), reply.error.message, _moment(reply.finished_at), nodes)
    return Workflow(Metadata(creation_timestamp=_moment(reply.created_at)), status)


def _without_wrappers(nodes: Iterable[Detail]) -> list[Detail]:
    """Each first attempt or iteration has one node around it: the one of the same name that began last before it."""
    by_name: dict[str, list[Detail]] = defaultdict(list)
    for node in nodes:
        by_name[node.display_name].append(node)
    firsts = [
        (match[1], node.task)
        for name, group in by_name.items()
        if (match := _FIRST_ATTEMPT.fullmatch(name) or _FIRST_ITERATION.fullmatch(name))
        for node in group
    ]
    for name, count in Counter(name for name, _ in firsts).items():
        if count >= len(by_name[name]):
            by_name[name] = []
    times = {node: node.task for name in {name for name, _ in firsts} for node in by_name[name]}
    for name, inner in firsts:
        if group := by_name[name]:
            ranks = [
                (task.end < inner.end, abs(inner.start - task.start), task.end)
                for task in map(times.__getitem__, group)
            ]
            del group[ranks.index(min(ranks))]
    return [node for group in by_name.values() for node in group]


def _tasks_in(manifest: str) -> list[Task] | None:
    if nodes := msgspec.json.decode(manifest, type=Workflow).status.nodes:
        pods = [
            Task(node.display_name.partition("(")[0], unix(node.started_at) or inf, unix(node.finished_at) or inf)
            for node in nodes.values()
            if node.type == "Pod" and node.phase.upper() not in _NOT_RUN
        ]
        v2 = any(pod.name == "root-driver" for pod in pods)
        return finished(pod for pod in pods if pod.name == _EXECUTOR or not v2)
    status = msgspec.json.decode(manifest, type=_TektonRun).status
    tasks = [
        _task(run.pipeline_task_name or name, run.status.start_time, run.status.completion_time, custom=custom)
        for custom, runs in ((False, status.task_runs), (True, status.runs))
        for name, run in (runs or {}).items()
    ]
    return finished(tasks) if tasks else None


def _task(name: str, start: str | None, end: str | None, *, custom: bool = False) -> Task:
    """A time is infinite until it has come."""
    return Task(name, unix_time(start or "") or inf, unix_time(end or "") or inf, "custom" if custom else "task")


def _moment(stamp: str) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if (seconds := unix_time(stamp)) else None
