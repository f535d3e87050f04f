"""A run's steps as the workflow engine shows them: Argo's nodes, drivers included, or Tekton's TaskRuns."""

import json
import zlib
from dataclasses import dataclass, field
from typing import Any

from kfp_users.sim.model import Run
from kfp_users.sim.plan import Step
from kfp_users.sim.status import stamp


@dataclass(slots=True)
class Node:
    id: str
    name: str
    display_name: str
    type: str
    template: str
    started: float
    ended: float | None
    failed: bool
    children: list[str] = field(default_factory=list)

    @property
    def phase(self) -> str:
        return "Running" if self.ended is None else "Failed" if self.failed else "Succeeded"


def workflow_name(run: Run) -> str:
    return run.name if run.recurring_run_id else f"{run.work.spec.name}-{run.id[:5]}"


def step_times(run: Run, as_of: float) -> list[tuple[Step, float, float | None]]:
    """The steps that had started by `as_of`, each with its start and its end so far."""
    execution = run.execution
    ended = {index: time for index, time in execution.ended.items() if time <= as_of or run.finished_at}
    return [
        (execution.plan.steps[index], time, ended.get(index))
        for index, time in execution.started.items()
        if time <= as_of or run.finished_at
    ]


def argo_nodes(run: Run, as_of: float) -> list[Node]:
    workflow, v2 = workflow_name(run), run.work.spec.format == "v2"
    nodes: list[Node] = []
    containers: dict[Step | None, Node] = {}

    def add(parent: Node | None, name: str, kind: str, template: str, start: float, end: float | None) -> Node:
        path = f"{parent.name}{'' if name.startswith('(') else '.'}{name}" if parent else name
        shown = parent.display_name + name if parent and name.startswith("(") else name
        identifier = f"{workflow}-{zlib.crc32(path.encode())}" if parent else workflow
        nodes.append(Node(identifier, path, shown, kind, template, start, end, failed and "driver" not in template))
        if parent:
            parent.children.append(identifier)
        return nodes[-1]

    for step, start, end in step_times(run, as_of):
        failed = step.index in run.execution.failed
        parent = containers.get(step.parent)
        if parent is None:
            parent = containers[step] = add(None, workflow, "DAG", "entrypoint", start, end)
            if not v2:
                continue
        if not v2:
            kind = {"task": "Pod", "loop": "TaskGroup"}.get(step.kind, "DAG")
            name = f"({step.name}:{step.name})" if step.kind == "iteration" else step.name
            containers[step] = add(parent, name, kind, step.name, start, end)
        elif step.kind == "task":
            add(parent, f"{step.name}-driver", "Pod", "system-container-driver", start, start)
            wrapper = add(parent, step.name, "DAG", "system-container-executor", start, end)
            add(wrapper, "executor", "Pod", "system-container-impl", start, end)
        elif step.kind == "dag":
            add(parent, f"{step.name}-driver", "Pod", "system-dag-driver", start, start)
            containers[step] = add(parent, step.name, "DAG", step.name, start, end)
        elif step.kind == "loop":
            loop = add(parent, step.name, "DAG", f"comp-{step.name}-{step.name}-iterator", start, end)
            add(loop, "iteration-driver", "Pod", "system-dag-driver", start, start)
            containers[step] = add(loop, "iteration-iterations", "TaskGroup", "iteration", start, end)
        else:
            iteration = add(parent, f"({step.name}:{step.name})", "DAG", "iteration", start, end)
            add(iteration, "iteration-item-driver", "Pod", "system-dag-driver", start, start)
            containers[step] = add(iteration, "iteration-item", "DAG", "iteration-item", start, end)
    return nodes


def workflow_manifest(run: Run, status: str, as_of: float) -> str:
    """The Workflow or PipelineRun, as v1beta1 gives it in pipeline_runtime."""
    metadata = {
        "name": workflow_name(run),
        "namespace": run.namespace or "kubeflow",
        "creationTimestamp": stamp(run.created_at),
        "labels": {"pipeline/runid": run.id},
    }
    spec = run.work.spec
    tekton = spec.format == "tekton"
    manifest = {
        "kind": "PipelineRun" if tekton else "Workflow",
        "apiVersion": "tekton.dev/v1beta1" if tekton else "argoproj.io/v1alpha1",
        "metadata": metadata,
        "spec": spec.document.get("spec", {"entrypoint": "entrypoint"}),
        "status": _tekton_status(run, status, as_of) if tekton else _argo_status(run, as_of),
    }
    return json.dumps(manifest, default=str)


def _argo_status(run: Run, as_of: float) -> dict[str, Any]:
    nodes = argo_nodes(run, as_of)
    if not nodes:
        return {"startedAt": None, "finishedAt": None}
    described = {
        node.id: {
            "id": node.id,
            "name": node.name,
            "displayName": node.display_name,
            "type": node.type,
            "templateName": node.template,
            **_argo_progress(node),
            **({"children": node.children} if node.children else {}),
        }
        for node in nodes
    }
    return {**_argo_progress(nodes[0]), "nodes": described}


def _argo_progress(node: Node) -> dict[str, Any]:
    return {"phase": node.phase, "startedAt": stamp(node.started), "finishedAt": node.ended and stamp(node.ended)}


def _tekton_status(run: Run, status: str, as_of: float) -> dict[str, Any]:
    described: dict[str, Any] = {}
    for step, start, end in step_times(run, as_of):
        failed = step.index in run.execution.failed
        reason = "Running" if end is None else "Failed" if failed else "Succeeded"
        progress = {
            "conditions": [
                {
                    "type": "Succeeded",
                    "status": "Unknown" if end is None else str(not failed),
                    "reason": reason if step.parent else status,
                }
            ],
            "startTime": stamp(start),
            **({} if end is None else {"completionTime": stamp(end)}),
        }
        if step.parent is None:
            described = {**progress, "taskRuns": {}}
        else:
            name = f"{workflow_name(run)}-{step.name}"
            described["taskRuns"][name] = {
                "pipelineTaskName": step.name,
                "status": {**progress, "podName": f"{name}-pod"},
            }
    return described
