"""The v1 formats: an Argo Workflow and a Tekton PipelineRun."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kfp_users.pipelines.parameters import Parameter
from kfp_users.pipelines.spec import Document, Loop, Shape, Spec, length, lookup, section, times, total

_PREFIX = "pipelines.kubeflow.org/"
_ARGO_REFERENCE = re.compile(r"\{\{\s*(inputs|workflow)\.parameters\.([\w-]+)\s*\}\}")
_TEKTON_REFERENCE = re.compile(r"\$\(params\.([\w-]+)\)")
_ARGO_POD_KINDS = ("container", "script", "containerSet", "resource", "data")


class _Manifest(Spec):
    def add_padding(self, text: str) -> None:
        section(self.document, "metadata", "annotations")["kfp-load/padding"] = text

    def _parameters(self, defaults: dict[str, Any]) -> dict[str, Parameter]:
        """`defaults` has None for a parameter without one. The 1.8 SDKs write "" and tell the rest in an annotation."""
        try:
            inputs = json.loads(lookup(self.document, "metadata", "annotations", _PREFIX + "pipeline_spec"))["inputs"]
            needed = {each["name"] for each in inputs if "default" not in each and not each.get("optional")}
        except (TypeError, ValueError, KeyError):
            needed = set()
        return {
            name: Parameter("text", required=default is None or (default == "" and name in needed), default=default)
            for name, default in defaults.items()
        }


def _never_cache(template: Document) -> None:
    # Some servers overwrite the label, but none the annotation.
    section(template, "metadata", "annotations")[_PREFIX + "max_cache_staleness"] = "P0D"
    labels = section(template, "metadata", "labels")
    labels[_PREFIX + "cache_enabled"] = labels[_PREFIX + "enable_caching"] = "false"


class ArgoSpec(_Manifest):
    format = "argo"

    def parameters(self) -> dict[str, Parameter]:
        declared = lookup(self.document, "spec", "arguments", "parameters") or []
        return self._parameters(
            {each["name"]: "" if "valueFrom" in each else each.get("value", each.get("default")) for each in declared}
        )

    def embed(self, values: dict[str, Any]) -> None:
        # Through v2beta1, the server accepts parameters for a v1 pipeline and silently runs it with its defaults.
        for each in lookup(self.document, "spec", "arguments", "parameters") or []:
            if each["name"] in values:
                each.pop("valueFrom", None)
                each["value"] = values[each["name"]]

    def disable_caching(self) -> None:
        for template in self._templates().values():
            for each in (template, *(call["inline"] for call in _calls(template) if "inline" in call)):
                each.pop("memoize", None)
                if _is_pod(each):
                    _never_cache(each)

    def shape(self, values: dict[str, Any]) -> Shape:
        spec, shape = self.document["spec"], Shape()
        if "entrypoint" in spec and "workflowTemplateRef" not in spec:
            walk = _ArgoWalk(self._templates(), values, shape)
            arguments = {"parameters": [{"name": name, "value": value} for name, value in values.items()]}
            calls = [
                {"template": spec[key], "arguments": arguments} for key in ("entrypoint", "onExit") if spec.get(key)
            ]
            pods = total(walk.call(call, {}, spec.get("parallelism"), ()) for call in calls)
            shape.pods = None if spec.get("hooks") else pods
        return shape

    def _templates(self) -> dict[str, Document]:
        return {template["name"]: template for template in self.document["spec"].get("templates") or []}


class _ArgoWalk:
    def __init__(self, templates: dict[str, Document], values: dict[str, Any], shape: Shape) -> None:
        self.templates, self.values, self.shape = templates, values, shape

    def call(self, call: Document, inputs: dict[str, Any], limit: int | None, above: tuple[str, ...]) -> int | None:
        """The pods of a DAG task or a step. `limit` is the tightest parallelism of the templates around it."""
        self.shape.count_task()
        name = call.get("template", "")
        if "templateRef" in call or name in above or "{{" in name:
            return None
        template = call.get("inline") or self.templates[name]
        if _is_pod(template):
            self.shape.task_names |= {name, call.get("name", "")} - {""}
            pods: int | None = 1
        else:
            given = (lookup(template, "inputs", "parameters") or []) + (lookup(call, "arguments", "parameters") or [])
            inner = {each["name"]: self._value(each.get("value", each.get("default")), inputs) for each in given}
            path = (*above, name) if name else above
            pods = total(self.call(each, inner, _tightest(limit, template), path) for each in _calls(template))
        if call.keys() & {"withItems", "withParam", "withSequence"}:
            width = self._width(call, inputs)
            # The 1.8 SDK writes a loop's limit on the template of one iteration.
            self.shape.loops.append(Loop(width, _tightest(limit, template)))
            pods = times(width, pods)
        conditional = call.keys() & {"when", "hooks", "onExit"} or re.search(r"[.!|]", call.get("depends", ""))
        return None if conditional else pods

    def _width(self, call: Document, inputs: dict[str, Any]) -> int | None:
        if "withSequence" not in call:
            return length(call.get("withItems", self._value(call.get("withParam"), inputs)))
        sequence = {key: self._value(value, inputs) for key, value in call["withSequence"].items()}
        try:
            if "count" in sequence:
                return int(sequence["count"])
            return abs(int(sequence["end"]) - int(sequence.get("start", 0))) + 1
        except (TypeError, ValueError):
            return None

    def _value(self, value: Any, inputs: dict[str, Any]) -> Any:
        if isinstance(value, str) and (match := _ARGO_REFERENCE.fullmatch(value)):
            return (inputs if match[1] == "inputs" else self.values).get(match[2])
        return value


def _tightest(limit: int | None, template: Document) -> int | None:
    return min(filter(None, (limit, template.get("parallelism"))), default=None)


def _is_pod(template: Document) -> bool:
    return any(kind in template for kind in _ARGO_POD_KINDS)


def _calls(template: Document) -> list[Document]:
    steps = [step for group in template.get("steps") or [] for step in group]
    return [*(lookup(template, "dag", "tasks") or []), *steps]


class TektonSpec(_Manifest):
    format = "tekton"

    def parameters(self) -> dict[str, Parameter]:
        spec = self.document["spec"]
        defaults = {each["name"]: each.get("default") for each in lookup(spec, "pipelineSpec", "params") or []}
        return self._parameters(defaults | {each["name"]: each.get("value") for each in spec.get("params") or []})

    def embed(self, values: dict[str, Any]) -> None:
        # The server refuses a run's parameter that isn't listed here.
        if values:
            kept = [each for each in self.document["spec"].get("params") or [] if each["name"] not in values]
            self.document["spec"]["params"] = kept + [{"name": name, "value": value} for name, value in values.items()]

    def disable_caching(self) -> None:
        for task in _embedded_tasks(self.document["spec"].get("pipelineSpec") or {}):
            _never_cache(task)

    def shape(self, values: dict[str, Any]) -> Shape:
        shape = Shape()
        if pipeline := self.document["spec"].get("pipelineSpec"):
            shape.pods = self._pods(pipeline, values, shape)
        return shape

    def _pods(self, pipeline: Document, values: dict[str, Any], shape: Shape) -> int | None:
        return total(self._task_pods(task, values, shape) for task in _pipeline_tasks(pipeline))

    def _task_pods(self, task: Document, values: dict[str, Any], shape: Shape) -> int | None:
        pods: int | None
        if loop := _loop(task):
            passed = {each["name"]: _tekton_value(each.get("value"), values) for each in task.get("params") or []}
            width = length(passed.get(loop.get("iterateParam")))
            shape.loops.append(Loop(width, loop.get("parallelism") or 1))
            pods = times(width, self._pods(loop["pipelineSpec"], passed, shape))
        elif lookup(task, "taskRef", "apiVersion") or lookup(task, "taskSpec", "apiVersion"):
            # A custom task: its controller decides what runs.
            pods = None
        else:
            shape.task_names.add(task["name"])
            pods = 1
        return None if task.get("when") or task.get("matrix") else pods


def _tekton_value(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, str) and (match := _TEKTON_REFERENCE.fullmatch(value)):
        return values.get(match[1])
    return value


def _pipeline_tasks(pipeline: Document) -> list[Document]:
    return [*(pipeline.get("tasks") or []), *(pipeline.get("finally") or [])]


def _loop(task: Document) -> Document | None:
    loop: Document | None = lookup(task, "taskSpec", "spec")
    return loop if lookup(task, "taskSpec", "kind") == "PipelineLoop" else None


def _embedded_tasks(pipeline: Document) -> Iterator[Document]:
    for task in _pipeline_tasks(pipeline):
        if "taskSpec" in task:
            yield task["taskSpec"]
        if loop := _loop(task):
            yield from _embedded_tasks(loop["pipelineSpec"])
