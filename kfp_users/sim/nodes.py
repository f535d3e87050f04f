"""A run's steps as the workflow engine shows them: Argo's nodes, drivers included, or Tekton's TaskRuns."""

import json
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

from kfp_users.sim.model import Run
from kfp_users.sim.plan import Step
from kfp_users.sim.status import stamp


@dataclass(slots=True)
class ArgoNode:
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
    ended = {index: time for index, time in execution.ended.items() if time <= as_of}
    return [
        (execution.plan.steps[index], time, ended.get(index))
        for index, time in execution.started.items()
        if time <= as_of
    ]


def argo_nodes(run: Run, as_of: float, retries: bool) -> list[ArgoNode]:
    graph = _Graph(run, retries)
    for step, start, end in step_times(run, as_of):
        graph.add(step, start, end)
    return graph.nodes


class _Graph:
    """Argo names a node after the DAG that holds it, but makes it the child of whatever ran before it.

    With `retries`, the default of KFP 2, each pod and DAG is the first attempt, "(0)", under a Retry node.
    """

    def __init__(self, run: Run, retries: bool) -> None:
        self.nodes: list[ArgoNode] = []
        self._run = run
        self._retries = retries
        self._inner: dict[Step, ArgoNode] = {}

    def add(self, step: Step, start: float, end: float | None) -> None:
        failed = step.index in self._run.execution.failed

        def node(holder: ArgoNode | None, name: str, kind: str, template: str, after: list[ArgoNode]) -> ArgoNode:
            driver = template.endswith("-driver")
            draft = ArgoNode("", "", name, kind, template, start, start if driver else end, failed and not driver)
            return self._place(draft, holder, after)

        v2, name = self._run.work.spec.format == "v2", step.name
        if step.parent is None:
            holder = self._inner[step] = node(None, workflow_name(self._run), "DAG", "entrypoint", [])
            if not v2:
                return
        holder = self._inner[step.parent or step]
        after = [last for earlier in step.after for last in self._last_nodes(earlier)] or [holder]
        if step.kind == "iteration":
            inner = node(holder, f"({name}:{name})", "DAG", "iteration", after)
        elif not v2:
            inner = node(holder, name, {"task": "Pod", "loop": "TaskGroup", "dag": "DAG"}[step.kind], name, after)
        elif step.kind == "task":
            driver = node(holder, f"{name}-driver", "Pod", "system-container-driver", after)
            wrapper = node(holder, name, "DAG", "system-container-executor", [driver])
            inner = node(wrapper, "executor", "Pod", "system-container-impl", [wrapper])
        elif step.kind == "dag":
            driver = node(holder, f"{name}-driver", "Pod", "system-dag-driver", after)
            inner = node(holder, name, "DAG", name, [driver])
        else:
            loop = node(holder, name, "DAG", f"comp-{name}-{name}-iterator", after)
            driver = node(loop, "iteration-driver", "Pod", "system-dag-driver", [loop])
            inner = node(loop, "iteration-iterations", "TaskGroup", f"comp-{name}", [driver])
        self._inner[step] = inner

    def _place(self, node: ArgoNode, holder: ArgoNode | None, after: list[ArgoNode]) -> ArgoNode:
        if holder is None:
            node.name = node.display_name
        elif holder.type == "TaskGroup":
            node.name, node.display_name = holder.name + node.display_name, holder.display_name + node.display_name
        else:
            node.name = f"{holder.name}.{node.display_name}"
        if self._retries and node.type != "TaskGroup":
            after = [self._link(replace(node, type="Retry", children=[]), after)]
            node.name, node.display_name = f"{node.name}(0)", f"{node.display_name}(0)"
        return self._link(node, after)

    def _link(self, node: ArgoNode, after: list[ArgoNode]) -> ArgoNode:
        node.id = f"{self.nodes[0].id}-{zlib.crc32(node.name.encode())}" if self.nodes else node.name
        for earlier in after:
            earlier.children.append(node.id)
        self.nodes.append(node)
        return node

    def _last_nodes(self, step: Step) -> list[ArgoNode]:
        last = [node for child in step.children if not child.before for node in self._last_nodes(child)]
        return last or [self._inner[step]]


def workflow_manifest(run: Run, status: str, as_of: float, retries: bool) -> str:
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
        "status": _tekton_status(run, status, as_of) if tekton else _argo_status(argo_nodes(run, as_of, retries)),
    }
    return json.dumps(manifest, default=str)


def _argo_status(nodes: list[ArgoNode]) -> dict[str, Any]:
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


def _argo_progress(node: ArgoNode) -> dict[str, Any]:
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
        name = f"{workflow_name(run)}-{step.name}-{step.index}"
        if step.parent is None:
            described = {**progress, "taskRuns": {}}
        elif step.kind == "task":
            progress["podName"] = f"{name}-pod"
            described["taskRuns"][name] = {"pipelineTaskName": step.name, "status": progress}
        elif step.kind == "loop":
            described.setdefault("runs", {})[name] = {"pipelineTaskName": step.name, "status": progress}
    return described
