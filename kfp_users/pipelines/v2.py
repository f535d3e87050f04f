"""The v2 format: a pipeline spec, with or without a platform spec."""

from contextlib import suppress
from typing import Any

from kfp_users.errors import InputError
from kfp_users.pipelines.parameters import Kind, Parameter
from kfp_users.pipelines.spec import Document, Loop, Shape, Spec, length, lookup, section, times, total
from kfp_users.text import one_line

_NUMBERS = ("NUMBER_INTEGER", "NUMBER_DOUBLE")
_KINDS: dict[str, Kind] = {
    "NUMBER_INTEGER": "integer",
    "NUMBER_DOUBLE": "number",
    "BOOLEAN": "boolean",
    "STRING": "string",
    "LIST": "list",
    "STRUCT": "mapping",
    # An exit handler's component, compiled alone. It can be uploaded, but not run.
    "TASK_FINAL_STATUS": "mapping",
    "TASK_CONFIG": "mapping",
    # Schema 2.0.0, under `type`.
    "INT": "integer",
    "DOUBLE": "number",
}


class V2Spec(Spec):
    format = "v2"

    def __init__(self, document: Document, platform: Document | None = None) -> None:
        super().__init__(document)
        self.platform = platform
        # Go writes 0.00001 as 1e-05, which is text to PyYAML.
        for component in self._components():
            for declared in _inputs(component).values():
                if declared.get("parameterType") in _NUMBERS and isinstance(declared.get("defaultValue"), str):
                    with suppress(ValueError):
                        declared["defaultValue"] = float(declared["defaultValue"])

    def documents(self) -> list[Document]:
        return [self.document, self.platform] if self.platform else [self.document]

    def inline(self) -> Document:
        return {"pipeline_spec": self.document, "platform_spec": self.platform} if self.platform else self.document

    def parameters(self) -> dict[str, Parameter]:
        return {
            name: Parameter(
                _kind(name, declared),
                required=not declared.get("isOptional") and "defaultValue" not in declared,
                default=declared.get("defaultValue"),
                optional=bool(declared.get("isOptional")) and declared.get("defaultValue") is None,
                choices=tuple(declared.get("literals") or ()),
            )
            for name, declared in _inputs(self.document["root"]).items()
        }

    def embed(self, values: dict[str, Any]) -> None:
        """The server honours a v2 run's parameters."""

    def disable_caching(self) -> None:
        for component in self._components():
            for task in _tasks(component).values():
                if task.get("cachingOptions"):
                    task["cachingOptions"] = {}

    def add_padding(self, text: str) -> None:
        # The description is stored with the version, but isn't copied into a run's workflow.
        info = section(self.document, "pipelineInfo")
        info["description"] = f"{info.get('description') or ''} {text}".lstrip()

    def shape(self, values: dict[str, Any]) -> Shape:
        shape = Shape()
        shape.pods = self._pods(self.document["root"], values, shape)
        return shape

    def _components(self) -> list[Document]:
        return [self.document["root"], *(self.document.get("components") or {}).values()]

    def _pods(self, component: Document, values: dict[str, Any], shape: Shape) -> int | None:
        """Of one execution of a component: its driver, and what that starts."""
        if "dag" in component:
            return total([1, *(self._task_pods(key, task, values, shape) for key, task in _tasks(component).items())])
        executor = self.document["deploymentSpec"]["executors"][component["executorLabel"]]
        # An importer has no driver, and the driver itself makes and deletes volumes.
        image = lookup(executor, "container", "image") or ""
        return 1 if "importer" in executor or image.startswith("argostub/") else 2

    def _task_pods(self, key: str, task: Document, values: dict[str, Any], shape: Shape) -> int | None:
        shape.count_task()
        component = self.document["components"][task["componentRef"]["name"]]
        if "dag" not in component:
            shape.task_names |= {key, lookup(task, "taskInfo", "name") or key}
        defaults = {name: declared.get("defaultValue") for name, declared in _inputs(component).items()}
        passed = {name: _value(source, values) for name, source in (lookup(task, "inputs", "parameters") or {}).items()}
        pods = self._pods(component, defaults | passed, shape)
        if "parameterIterator" in task or "artifactIterator" in task:
            items = lookup(task, "parameterIterator", "items") or {}
            width = length(items.get("raw") or passed.get(items.get("inputParameter", "")))
            shape.loops.append(Loop(width, int(lookup(task, "iteratorPolicy", "parallelismLimit") or 0) or None))
            pods = total([1, times(width, pods)])
        return None if lookup(task, "triggerPolicy", "condition") else pods


def _kind(name: str, declared: Document) -> Kind:
    written = declared.get("parameterType") or declared.get("type")
    if written not in _KINDS:
        cause = one_line(f'parameter "{name}" has the unknown type {written!r}', 200)
        raise InputError(f"{cause}. Compile the pipeline again.")
    return _KINDS[written]


def _tasks(component: Document) -> dict[str, Document]:
    return lookup(component, "dag", "tasks") or {}


def _inputs(component: Document) -> dict[str, Document]:
    return lookup(component, "inputDefinitions", "parameters") or {}


def _value(source: Document, values: dict[str, Any]) -> Any:
    """A task's input, or None if only the run will tell."""
    if "parameterExpressionSelector" in source:
        return None
    if "componentInputParameter" in source:
        return values.get(source["componentInputParameter"])
    return lookup(source, "runtimeValue", "constant")
