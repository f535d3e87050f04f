"""What the `next` flavour adds to v2beta1: tasks and artifacts, which replace the metadata server."""

from collections import defaultdict

import msgspec
from flask import request

from kfp_users.sim import v2
from kfp_users.sim.model import Artifact, Run, Task
from kfp_users.sim.nodes import step_times, workflow_name
from kfp_users.sim.plan import Step
from kfp_users.sim.routes import Api, Paths
from kfp_users.sim.status import invalid, not_found, stamp
from kfp_users.sim.store import task_table
from kfp_users.sim.wire import Json, Message, decode, present

NEXT_PATHS: Paths = {
    "create_task": ("POST", "runs/<id>/tasks", None),
    "list_tasks": ("GET", "runs/<id>/tasks", None),
    "get_task": ("GET", "runs/<id>/tasks/<task_id>", None),
    "update_task": ("PATCH", "runs/<id>/tasks/<task_id>", None),
    "update_tasks": ("POST", "runs/<id>/tasks:batchUpdate", None),
    "find_cached_task": ("POST", "tasks:findCached", None),
    "create_artifact": ("POST", "artifacts", None),
    "create_artifacts": ("POST", "artifacts:batchCreate", None),
    "get_artifact": ("GET", "artifacts/<id>", None),
    "list_artifacts": ("GET", "artifacts", None),
    "list_artifact_tasks": ("GET", "artifact_tasks", None),
}
_LARGEST_FULL_PAGE = 100


class TaskBody(Message, omit_defaults=True):
    name: str = ""
    display_name: str = ""
    run_id: str = ""
    parent_task_id: str = ""
    type: str = ""
    state: str = ""
    scope_path: str = ""
    task_id: str = ""
    cache_fingerprint: str = ""
    create_time: str = ""
    end_time: str = ""
    pods: tuple[Json, ...] = ()
    state_history: tuple[Json, ...] = ()
    inputs: Json | None = None
    outputs: Json | None = None


class TasksBody(Message):
    tasks: dict[str, TaskBody]


class ArtifactFields(Message, omit_defaults=True):
    name: str = ""
    type: str = ""
    namespace: str = ""
    description: str = ""
    uri: str = ""
    created_at: str = ""
    metadata: Json | None = None
    number_value: float | None = None


class ArtifactBody(Message):
    artifact: ArtifactFields
    run_id: str = ""
    task_id: str = ""
    producer_key: str = ""


class ArtifactsBody(Message):
    artifacts: list[ArtifactBody]


class NextApi(Api):
    def show_run(self, run: Run) -> Json:
        body = super().show_run(run)
        if self.store.settings.flavour == "next":
            tasks = self._tasks(run)
            body |= present(task_count=len(tasks), tasks=_full_view() and [self._show_task(task) for task in tasks])
        return body

    def list_runs(self) -> Json:
        if self.store.settings.flavour == "next" and _full_view():
            return self.page("runs", self.show_run, self.store.runs, self.run_scope(), _LARGEST_FULL_PAGE)
        return self.page("runs", self.show_run, self.store.runs, self.run_scope())

    def create_task(self, id: str) -> Json:
        run, body = self.find(self.store.runs, id), decode(request.get_data(), TaskBody)
        row = self.store.new_row(body.name, "", run.namespace)
        history = body.state and [{"update_time": stamp(self.store.now), "state": body.state}]
        fields = msgspec.to_builtins(body) | present(state_history=history)
        task = Task(**row, run_id=run.id, parent_id=body.parent_task_id, fields=fields)
        return self._show_task(self.store.tasks.add(task))

    def list_tasks(self, id: str) -> Json:
        table = task_table()
        for task in self._tasks(self.find(self.store.runs, id)):
            table.add(task)
        return self.page("tasks", self._show_task, table, present(parent_id=request.args.get("parent_id")))

    def get_task(self, id: str, task_id: str) -> Json:
        return self._show_task(self._task(self.find(self.store.runs, id), task_id))

    def update_task(self, id: str, task_id: str) -> Json:
        return self._update(id, task_id, decode(request.get_data(), TaskBody))

    def update_tasks(self, id: str) -> Json:
        changes = decode(request.get_data(), TasksBody).tasks
        return {"tasks": {task_id: self._update(id, task_id, body) for task_id, body in changes.items()}}

    def find_cached_task(self) -> Json:
        """The simulator has no cache."""
        return {}

    def create_artifact(self) -> Json:
        return self._add_artifact(decode(request.get_data(), ArtifactBody))

    def create_artifacts(self) -> Json:
        return {"artifacts": [self._add_artifact(each) for each in decode(request.get_data(), ArtifactsBody).artifacts]}

    def get_artifact(self, id: str) -> Json:
        return _show_artifact(self.read(self.store.artifacts, id))

    def list_artifacts(self) -> Json:
        return self.page("artifacts", _show_artifact, self.store.artifacts, self.namespace_scope())

    def list_artifact_tasks(self) -> Json:
        names = {"run_id": "run_ids", "task_id": "task_ids", "id": "artifact_ids"}
        scope = present(**{attribute: set(request.args.getlist(name)) for attribute, name in names.items()})
        if not scope:
            raise invalid("At least one filter (task_ids, run_ids, or artifact_ids) is required")
        return self.page("artifact_tasks", _show_artifact_task, self.store.artifacts, scope)

    def _add_artifact(self, body: ArtifactBody) -> Json:
        given = body.artifact
        if not all((given.namespace, given.type, given.name, body.run_id, body.task_id, body.producer_key)):
            raise invalid("An artifact's namespace, type and name, and run_id, task_id and producer_key are required")
        if given.type == "Metric" and given.number_value is None:
            raise invalid("number_value is required for a Metric artifact")
        run = self.find(self.store.runs, body.run_id)
        task = self._task(run, body.task_id)
        artifact = Artifact(
            **self.store.new_row(given.name, given.description, self.allow(given.namespace)),
            run_id=run.id,
            task_id=task.id,
            task_name=task.name,
            key=body.producer_key,
            type=given.type,
            fields=msgspec.to_builtins(msgspec.structs.replace(given, namespace="")),
        )
        return _show_artifact(self.store.artifacts.add(artifact))

    def _update(self, run_id: str, task_id: str, body: TaskBody) -> Json:
        task = self._task(self.find(self.store.runs, run_id), task_id)
        task.fields |= msgspec.to_builtins(body)
        return self._show_task(task)

    def _task(self, run: Run, task_id: str) -> Task:
        if (task := next((task for task in self._tasks(run) if task.id == task_id), None)) is None:
            raise not_found("task", task_id)
        return task

    def _tasks(self, run: Run) -> list[Task]:
        """Those that the run's drivers made, then those that clients posted."""
        times = step_times(run, self.store.reported_until(run)) if run.work.spec.format == "v2" else []
        executed = [_executed(run, step, start, end) for step, start, end in times if step.kind != "iteration"]
        return executed + self.store.tasks.where("run_id", run.id)

    def _show_task(self, task: Task) -> Json:
        artifacts, limit = self.store.artifacts.where("run_id", task.run_id), self.store.settings.metrics_limit
        by_key: defaultdict[str, list[Json]] = defaultdict(list)
        for artifact in artifacts if limit is None or len(artifacts) <= limit else []:
            if artifact.task_id == task.id:
                by_key[artifact.key].append(_show_artifact(artifact))
        outputs = [
            {"artifacts": made, "type": "OUTPUT", "artifact_key": key, "producer": {"task_name": task.name}}
            for key, made in by_key.items()
        ]
        return {
            **task.fields,
            **present(name=task.name, task_id=task.id, run_id=task.run_id, parent_task_id=task.parent_id),
            "create_time": stamp(task.created_at),
            "inputs": {},
            "outputs": present(artifacts=outputs),
        }


def _full_view() -> bool:
    return request.args.get("view") == "FULL"


def _executed(run: Run, step: Step, start: float, end: float | None) -> Task:
    lineage = _lineage(step)
    named = [each for each in lineage if each.kind != "iteration"]
    state = "RUNNING" if end is None else "FAILED" if step.index in run.execution.failed else "SUCCEEDED"
    history = [(start, "RUNNING")] if end is None else [(start, "RUNNING"), (end, state)]
    pods = (
        {"container-driver": "DRIVER", "container-impl": "EXECUTOR"}
        if step.kind == "task"
        else {"dag-driver": "DRIVER"}
    )
    fields = present(
        display_name="Loop" if step.kind == "loop" else step.name if step.parent else run.name,
        pods=[
            {"name": f"{workflow_name(run)}-system-{name}-{step.index}", "type": kind} for name, kind in pods.items()
        ],
        end_time=end and stamp(end),
        state=state,
        state_history=[{"update_time": stamp(time), "state": entered} for time, entered in history],
        type=("RUNTIME" if step.kind == "task" else step.kind.upper()) if step.parent else "ROOT",
        scope_path=".".join(each.name for each in named),
    )
    fields["type_attributes"] = present(
        iteration_count=step.kind == "loop" and str(len(step.children)),
        iteration_index=next((each.name for each in reversed(lineage) if each.kind == "iteration"), ""),
    )
    return Task(
        id=v2.task_id(run, step.index),
        name=step.name if step.parent else "ROOT",
        created_at=int(start),
        run_id=run.id,
        parent_id=v2.task_id(run, named[-2].index) if step.parent else "",
        fields=fields,
    )


def _lineage(step: Step) -> list[Step]:
    return [*_lineage(step.parent), step] if step.parent else [step]


def _show_artifact(artifact: Artifact) -> Json:
    stored = present(artifact_id=artifact.id, created_at=stamp(artifact.created_at), namespace=artifact.namespace)
    return stored | artifact.fields


def _show_artifact_task(artifact: Artifact) -> Json:
    return {
        "id": artifact.id,
        "artifact_id": artifact.id,
        "run_id": artifact.run_id,
        "task_id": artifact.task_id,
        "type": "OUTPUT",
        "producer": {"task_name": artifact.task_name},
        "key": artifact.key,
    }
