"""What a run of a pipeline has to do: a tree of DAGs and loops, with tasks as its leaves."""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any, Literal

from kfp_users.sim.specs import Spec
from kfp_users.sim.status import invalid

MAX_STEPS = 50_000
Kind = Literal["task", "dag", "loop", "iteration"]


@dataclass(eq=False, slots=True)
class Step:
    index: int
    name: str
    kind: Kind
    parent: "Step | None"
    limit: int = 0
    children: list["Step"] = field(default_factory=list)
    after: list["Step"] = field(default_factory=list)
    before: list["Step"] = field(default_factory=list)


class Plan:
    """The steps of one spec, the root first. Conditions count as true."""

    def __init__(self, spec: Spec, widths: dict[str, int]) -> None:
        self.steps: list[Step] = []
        self._widths = widths
        self._document = spec.document
        root = self._add("root", "dag", None)
        if spec.format == "v2":
            self._v2_dag(root, spec.document["root"])
        elif spec.format == "argo":
            self._argo_template(root, spec.document["spec"]["entrypoint"])
        else:
            self._tekton_dag(root, spec.document["spec"])
        self.depth = max(1, _depth(root))

    def _add(self, name: str, kind: Kind, parent: Step | None) -> Step:
        if len(self.steps) >= MAX_STEPS:
            raise invalid(f"the simulator runs at most {MAX_STEPS} steps in one run")
        step = Step(len(self.steps), name, kind, parent)
        self.steps.append(step)
        if parent:
            parent.children.append(step)
        return step

    def _link(self, steps: dict[str, Step], tasks: dict[str, Any], key: str) -> None:
        for name, task in tasks.items():
            for earlier in task.get(key, []):
                steps[name].after.append(steps[earlier])
                steps[earlier].before.append(steps[name])

    def _loop(self, name: str, parent: Step, width: int, limit: int, fill: Callable[[Step], None]) -> Step:
        loop = self._add(name, "loop", parent)
        loop.limit = limit
        for number in range(width):
            fill(self._add(str(number), "iteration", loop))
        return loop

    def _v2_dag(self, parent: Step, component: dict[str, Any]) -> None:
        tasks = component.get("dag", {}).get("tasks", {})
        self._link({name: self._v2_task(parent, name, task) for name, task in tasks.items()}, tasks, "dependentTasks")

    def _v2_task(self, parent: Step, name: str, task: dict[str, Any]) -> Step:
        component = self._document["components"][task["componentRef"]["name"]]
        if "parameterIterator" in task:
            items = task["parameterIterator"]["items"]
            if "raw" in items:
                width = len(json.loads(items["raw"]))
            else:  # A list that a task computes has no length here, and gets one iteration.
                width = self._widths.get(items["inputParameter"].removeprefix("pipelinechannel--"), 1)
            limit = int(task.get("iteratorPolicy", {}).get("parallelismLimit", 0))
            return self._loop(name, parent, width, limit, lambda iteration: self._v2_dag(iteration, component))
        step = self._add(name, "dag" if "dag" in component else "task", parent)
        self._v2_dag(step, component)
        return step

    def _argo_template(self, parent: Step, name: str) -> None:
        template = self._argo_templates[name]
        if "dag" not in template:
            self._add(name, "task", parent)
            return
        tasks = {task["name"]: task for task in template["dag"]["tasks"]}
        limit = int(template.get("parallelism", 0))
        self._link({key: self._argo_task(parent, task, limit) for key, task in tasks.items()}, tasks, "dependencies")

    def _argo_task(self, parent: Step, task: dict[str, Any], limit: int) -> Step:
        name, template = task["name"], task["template"]
        count = str(task.get("withSequence", {}).get("count", 0))
        if not count.isdigit():
            count = str(self._widths.get(count.removesuffix("}}").rpartition(".")[2], 1))
        width = len(task.get("withItems", [])) or int(count)
        if width:
            return self._loop(name, parent, width, limit, lambda iteration: self._argo_template(iteration, template))
        if "dag" not in self._argo_templates[template]:
            return self._add(name, "task", parent)
        step = self._add(name, "dag", parent)
        self._argo_template(step, template)
        return step

    def _tekton_dag(self, parent: Step, body: dict[str, Any]) -> None:
        tasks = {task["name"]: task for task in body.get("pipelineSpec", {}).get("tasks", [])}
        self._link({name: self._tekton_task(parent, task) for name, task in tasks.items()}, tasks, "runAfter")

    def _tekton_task(self, parent: Step, task: dict[str, Any]) -> Step:
        if task.get("taskSpec", {}).get("kind") != "PipelineLoop":
            return self._add(task["name"], "task", parent)
        loop = task["taskSpec"]["spec"]
        items = next((each["value"] for each in task["params"] if each["name"] == loop.get("iterateParam")), "")
        width = len(json.loads(items)) if items.startswith("[") else 1
        limit = int(loop.get("parallelism", 1))
        return self._loop(task["name"], parent, width, limit, lambda iteration: self._tekton_dag(iteration, loop))

    @functools.cached_property
    def _argo_templates(self) -> dict[str, Any]:
        return {template["name"]: template for template in self._document["spec"]["templates"]}


def _depth(step: Step) -> int:
    """The number of tasks on the longest path through a step."""
    if step.kind == "task":
        return 1
    reached: dict[Step, int] = {}
    for child in TopologicalSorter({child: child.after for child in step.children}).static_order():
        reached[child] = _depth(child) + max((reached[earlier] for earlier in child.after), default=0)
    return max(reached.values(), default=0)


def plan_for(spec: Spec, parameters: dict[str, Any]) -> Plan:
    """A loop's width may come from a parameter: a list's length or, in Argo, a count."""
    widths = {name: len(value) for name, value in parameters.items() if isinstance(value, list)}
    if spec.format == "argo":
        widths |= {name: int(value) for name, value in parameters.items() if re.fullmatch("[0-9]{1,9}", str(value))}
    return _cached_plan(spec, tuple(widths.items()))


@functools.lru_cache(maxsize=256)
def _cached_plan(spec: Spec, widths: tuple[tuple[str, int], ...]) -> Plan:
    try:
        return Plan(spec, dict(widths))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise invalid(f"Failed to compile the pipeline: {error!r}") from None
