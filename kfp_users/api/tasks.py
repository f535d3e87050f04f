"""The user's own tasks in the reply to GET run, whichever server and engine wrote it."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from math import inf
from typing import Literal

import msgspec
from msgspec import Struct, field

from kfp_users.api.objects import State
from kfp_users.api.wire import decoder

# Argo calls a loop's iterations `name(0:item)` and a retry's attempts `name(0)`.
_FIRST_ITERATION = re.compile(r"([^(]*)\(0:.*\)", re.DOTALL)
_FIRST_ATTEMPT = re.compile(r"(.*)\(0\)", re.DOTALL)
_NOT_RUN = {"SKIPPED", "CACHED", "OMITTED"}
# In every v2 pipeline, the node of the pod that runs the user's code.
_EXECUTOR = "executor"


class Task(Struct, frozen=True):
    """Times are Unix seconds. A task starts when its pod is asked for, so the pod's wait is part of it."""

    name: str
    start: float
    end: float
    kind: Literal["task", "custom"] = "task"


class _Detail(Struct):
    """An entry of run_details.task_details, or of `tasks` on a server without a metadata store."""

    name: str = ""
    display_name: str = ""
    type: str = ""
    state: State = ""
    create_time: str | None = None
    start_time: str | None = None
    end_time: str | None = None


class _RunDetails(Struct):
    task_details: list[_Detail] = []


class _Runtime(Struct):
    workflow_manifest: str = ""


class _Reply(Struct):
    tasks: list[_Detail] = []
    run_details: _RunDetails | None = None
    pipeline_runtime: _Runtime | None = None


class _Node(Struct, rename="camel"):
    display_name: str = ""
    type: str = ""
    phase: str = ""
    started_at: str | None = None
    finished_at: str | None = None


class _TektonTimes(Struct, rename="camel"):
    start_time: str | None = None
    completion_time: str | None = None


class _TektonRun(Struct, rename="camel"):
    pipeline_task_name: str = ""
    status: _TektonTimes | None = None


class _Status(Struct, rename="camel"):
    nodes: dict[str, _Node] | None = None
    task_runs: dict[str, _TektonRun] | None = None
    runs: dict[str, _TektonRun] | None = None


class _Manifest(Struct):
    status: _Status = field(default_factory=_Status)


def parse_tasks(body: bytes, task_names: Collection[str]) -> list[Task] | None:
    """The finished tasks that really ran, by start. None when the server doesn't tell."""
    tasks: list[Task] | None
    try:
        reply = decoder(_Reply)(body)
        if reply.tasks:
            tasks = _from_task_list(reply.tasks)
        elif reply.run_details and reply.run_details.task_details:
            tasks = _from_details(reply.run_details.task_details, task_names)
        elif reply.pipeline_runtime and reply.pipeline_runtime.workflow_manifest:
            tasks = _from_manifest(msgspec.json.decode(reply.pipeline_runtime.workflow_manifest, type=_Manifest).status)
        else:
            return None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if tasks is None:
        return None
    return sorted((task for task in tasks if task.start <= task.end < inf), key=lambda task: (task.start, task.end))


def _from_task_list(entries: list[_Detail]) -> list[Task]:
    return [
        Task(entry.display_name or entry.name, _time(entry.create_time), _time(entry.end_time))
        for entry in entries
        if entry.type == "RUNTIME" and entry.state not in _NOT_RUN
    ]


def _from_details(details: list[_Detail], task_names: Collection[str]) -> list[Task] | None:
    """These are Argo's nodes without their types, so only names tell a pod from what wraps it."""
    names = {_base(detail.display_name) for detail in details}
    is_v2 = "root-driver" in names or (_EXECUTOR in names and _EXECUTOR not in task_names)
    wanted = {_EXECUTOR} if is_v2 else set(task_names)
    if not wanted & names:
        return None
    return _without_wrappers(
        Task(detail.display_name, _time(detail.start_time), _time(detail.end_time))
        for detail in details
        if _base(detail.display_name) in wanted and detail.state not in _NOT_RUN
    )


def _without_wrappers(nodes: Iterable[Task]) -> list[Task]:
    """Each first attempt or iteration has one node around it: the one of the same name that began last before it."""
    by_name: dict[str, list[Task]] = defaultdict(list)
    for node in nodes:
        by_name[node.name].append(node)
    firsts = [
        (match[1], node)
        for name, group in by_name.items()
        if (match := _FIRST_ATTEMPT.fullmatch(name) or _FIRST_ITERATION.fullmatch(name))
        for node in group
    ]
    inner_counts: dict[str, int] = defaultdict(int)
    for name, _ in firsts:
        inner_counts[name] += 1
    for name, count in inner_counts.items():
        if count >= len(by_name[name]):
            by_name[name] = []
    for name, inner in firsts:
        if group := by_name[name]:
            group.remove(min(group, key=lambda node: (node.end < inner.end, abs(inner.start - node.start), node.end)))
    return [Task(_base(node.name), node.start, node.end) for group in by_name.values() for node in group]


def _from_manifest(status: _Status) -> list[Task] | None:
    if status.nodes:
        pods = [node for node in status.nodes.values() if node.type == "Pod" and node.phase.upper() not in _NOT_RUN]
        if any(_base(node.display_name) == "root-driver" for node in pods):
            pods = [node for node in pods if _base(node.display_name) == _EXECUTOR]
        return [Task(_base(node.display_name), _time(node.started_at), _time(node.finished_at)) for node in pods]
    if status.task_runs or status.runs:
        return _from_tekton(status.task_runs, "task") + _from_tekton(status.runs, "custom")
    return None


def _from_tekton(runs: dict[str, _TektonRun] | None, kind: Literal["task", "custom"]) -> list[Task]:
    return [
        Task(run.pipeline_task_name or name, _time(run.status.start_time), _time(run.status.completion_time), kind)
        for name, run in (runs or {}).items()
        if run.status
    ]


def _base(name: str) -> str:
    return name.partition("(")[0]


def _time(text: str | None) -> float:
    """Infinite for what hasn't happened yet, which servers write as nothing, year 1 or 1970."""
    try:
        seconds = datetime.fromisoformat(text or "").timestamp()
    except (ValueError, OverflowError):
        return inf
    return seconds if seconds > 0 else inf
