"""A step's calls on a server that keeps tasks and artifacts itself, with no metadata store."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import msgspec

from kfp_users.api.steps import Step, StepRun, StepStore, new_fingerprint, now
from kfp_users.api.transport import Request
from kfp_users.api.v2 import KfpV2
from kfp_users.api.wire import escaped, nothing

T = TypeVar("T")
Task = dict[str, Any]


class TaskSteps(StepStore):
    def look_up(self, pipeline: str, fingerprint: str) -> None:
        body = {"namespace": self._namespace, "cache_fingerprint": fingerprint}
        self._send("FindCachedTask", "POST", "/tasks:findCached", nothing, body, "cache_lookup")

    def begin(self, run_id: str, pipeline: str) -> StepRun:
        root = {"name": pipeline, "display_name": pipeline, "run_id": run_id, "type": "ROOT", "scope_path": "root"}
        created = self._create(root | {"state": "RUNNING", "create_time": now(), "pods": [_pod(pipeline, "DRIVER")]})
        return StepRun(run_id, pipeline, created["task_id"])

    def write(self, step: Step) -> None:
        self._launch(step, self._drive(step))

    def _drive(self, step: Step) -> str:
        run, fingerprint = step.run, new_fingerprint()
        self._get_run(run)
        for _ in range(2):
            self._get_task(run, run.parent)
        self.look_up(run.pipeline, fingerprint)
        given = {
            "value": 1,
            "parameter_key": "number",
            "type": "RUNTIME_VALUE_INPUT",
            "producer": {"task_name": run.pipeline},
        }
        own = {
            "pods": [_pod(step.name, "DRIVER")],
            "inputs": {"parameters": [given]},
            "cache_fingerprint": fingerprint,
            "state": "RUNNING",
        }
        new = {"name": step.name, "display_name": step.name, "run_id": run.id, "type": "RUNTIME", "create_time": now()}
        task = self._create(new | own | {"parent_task_id": run.parent, "scope_path": f"root.{step.name}"})
        task.pop("outputs", None)
        self._send("UpdateTask", "PATCH", _path(run.id, task["task_id"]), _task, task | own, "update_task")
        return str(task["task_id"])

    def _launch(self, step: Step, task_id: str) -> None:
        run = step.run
        self._get_run(run)
        self._get_task(run, run.parent)
        task = self._get_task(run, task_id)
        task["pods"] = [*task.get("pods", ()), _pod(step.name, "EXECUTOR")]
        artifacts = [
            {
                "artifact": {"name": each.key, "type": each.type, "uri": each.uri, "created_at": now()}
                | {"namespace": self._namespace}
                | ({"metadata": each.metadata} if each.metadata else {}),
                "run_id": run.id,
                "task_id": task_id,
                "producer_key": each.key,
            }
            for each in step.outputs
        ]
        made = partial(_with, "artifacts")
        self._send(
            "CreateArtifactsBulk", "POST", "/artifacts:batchCreate", made, {"artifacts": artifacts}, "create_artifact"
        )
        # To pass its outputs on to the parent, which wants none.
        self._get_task(run, task_id)
        self._get_task(run, run.parent)
        body = {"tasks": {task_id: task | {"state": "SUCCEEDED", "end_time": now()}}}
        self._send(
            "UpdateTasksBulk", "POST", f"{_path(run.id)}:batchUpdate", partial(_with, "tasks"), body, "update_task"
        )
        # To see whether the parent has ended.
        self._get_run(run)

    def _create(self, task: Task) -> Task:
        return self._send("CreateTask", "POST", _path(task["run_id"]), _task, task, "create_task")

    def _get_task(self, run: StepRun, task_id: str) -> Task:
        return self._send("GetTask", "GET", _path(run.id, task_id), _task, None, "other")

    def _get_run(self, run: StepRun) -> None:
        self._send("GetRun", "GET", f"/runs/{escaped(run.id)}?view=FULL", partial(_with, "tasks"), None, "get_run")

    def _send(self, name: str, method: str, path: str, decode: Callable[[bytes], T], body: object, part: str) -> T:
        data, creates = b"" if body is None else msgspec.json.encode(body), name.startswith("Create")
        return self._call(Request(name, method, KfpV2.ROOT + path, decode, data, repeatable=not creates, part=part))


def _path(run_id: str, task_id: str = "") -> str:
    return f"/runs/{escaped(run_id)}/tasks{task_id and f'/{escaped(task_id)}'}"


def _pod(name: str, kind: str) -> dict[str, str]:
    return {"name": f"{name}-{kind.lower()}", "uid": str(uuid4()), "type": kind}


def _task(body: bytes) -> Task:
    task = msgspec.json.decode(body, type=Task)
    if not isinstance(task.get("task_id"), str):
        raise ValueError("the reply has no task_id")
    return task


def _with(key: str, body: bytes) -> None:
    """A run's reply grows with its tasks, so it is only skimmed."""
    if key not in msgspec.json.decode(body, type=dict[str, msgspec.Raw]):
        raise ValueError(f"the reply has no {key}")
