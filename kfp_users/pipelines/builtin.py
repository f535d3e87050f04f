"""The built-in pipelines: their parameters, and their specs in each format."""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

from msgspec import Struct

from kfp_users.errors import InputError
from kfp_users.pipelines.parameters import Parameter, check
from kfp_users.pipelines.spec import Document
from kfp_users.scenario.model import Format, Pipeline

COMPILED = Path(__file__).parent / "compiled"
IMAGE = "busybox:1.37"
# With their defaults. A parallelism of 0 is no limit, as in the SDK.
PARAMETERS: dict[str, dict[str, Any]] = {
    "noop": {},
    "sleep": {"seconds": 10.0},
    "chain": {"length": 3, "seconds": 1.0},
    "fanout": {"width": 10, "parallelism": 0, "seconds": 10.0},
    "fail": {},
}
_KINDS = {
    "seconds": Parameter("duration", bounds=(0, 86_400)),
    "length": Parameter("integer", bounds=(1, 1000)),
    "width": Parameter("integer", bounds=(1, 10_000)),
    "parallelism": Parameter("integer", bounds=(0, 10_000)),
}
# Some builds of `date` print "%N", "N" or nothing for the nanoseconds.
_SCRIPT = (
    'now() { t=$(date +%s.%N); case "$t" in *.[0-9]*) echo "$t";; *) date +%s;; esac; }; '
    'echo "start $(now)"; sleep "$1" || exit; echo "end $(now)"'
)


class Builtin(Struct, frozen=True, kw_only=True):
    name: str
    seconds: float = 0.0
    length: int = 1
    width: int | None = None
    parallelism: int = 0
    image: str = IMAGE
    resources: dict[str, int] = {}
    caching: bool = False

    @property
    def title(self) -> str:
        return f"kfp-load-{self.name}"

    @property
    def timed(self) -> bool:
        """Whether a run takes the parameter `seconds`."""
        return "seconds" in PARAMETERS[self.name]

    @property
    def steps(self) -> list[str]:
        """As the SDK numbers them."""
        return ["step"] + [f"step-{number}" for number in range(2, self.length + 1)]


def configure(pipeline: Pipeline) -> Builtin:
    defaults = PARAMETERS[pipeline.source]
    given = check({name: _KINDS[name] for name in defaults}, pipeline.params)
    return Builtin(
        name=pipeline.source,
        image=pipeline.image or IMAGE,
        resources=pipeline.resources,
        caching=pipeline.caching,
        **(defaults | given),
    )


def command(builtin: Builtin) -> list[str]:
    """A step's command. Its one argument is the seconds to sleep."""
    return ["sh", "-c", _SCRIPT + ("; exit 1" if builtin.name == "fail" else ""), "step"]


def build(builtin: Builtin, form: Format) -> Document:
    return {"v2": _v2, "argo": _argo, "tekton": _tekton}[form](builtin)


def _v2(builtin: Builtin) -> Document:
    """The SDK's output, reshaped. A test holds the result equal to what the SDK compiles for that shape."""
    if len(builtin.resources) > 1:
        raise InputError(
            f"a v2 pipeline can ask for one extended resource, not {len(builtin.resources)}. "
            "Keep one under `resources`, or set `format: argo`."
        )
    spec: Document = json.loads((COMPILED / f"{builtin.name}.json").read_bytes())
    components, executors = spec["components"], spec["deploymentSpec"]["executors"]
    tasks = spec["root"]["dag"]["tasks"]

    container = executors["exec-step"]["container"]
    container["image"] = builtin.image
    for resource, count in builtin.resources.items():
        accelerator = {"type": resource, "resourceType": resource, "count": str(count), "resourceCount": str(count)}
        container["resources"] = {"accelerator": accelerator}
    if builtin.caching:
        step = (components["comp-for-loop-2"]["dag"]["tasks"] if builtin.width else tasks)["step"]
        step["cachingOptions"] = {"enableCache": True}
    if builtin.timed:
        spec["root"]["inputDefinitions"]["parameters"]["seconds"]["defaultValue"] = builtin.seconds
    if builtin.width:
        (loop,) = tasks.values()
        loop["parameterIterator"]["items"]["raw"] = json.dumps(list(range(builtin.width)))
        if builtin.parallelism:
            loop["iteratorPolicy"] = {"parallelismLimit": builtin.parallelism}
    for before, name in zip(builtin.steps, builtin.steps[1:], strict=False):
        executors[f"exec-{name}"] = deepcopy(executors["exec-step"])
        components[f"comp-{name}"] = deepcopy(components["comp-step"]) | {"executorLabel": f"exec-{name}"}
        tasks[name] = deepcopy(tasks["step"]) | {
            "componentRef": {"name": f"comp-{name}"},
            "dependentTasks": [before],
            "taskInfo": {"name": name},
        }
    return spec


def _container(builtin: Builtin, seconds: str) -> Document:
    container: Document = {
        "image": builtin.image,
        "command": command(builtin),
        "args": [seconds if builtin.timed else "0"],
    }
    if builtin.resources:
        container["resources"] = {"limits": {name: str(count) for name, count in builtin.resources.items()}}
    return container


def _in_order(builtin: Builtin, key: str) -> list[Document]:
    """The steps, each naming the one before it under `key`."""
    steps = builtin.steps
    return [{"name": name} | ({key: [steps[index - 1]]} if index else {}) for index, name in enumerate(steps)]


def _argo(builtin: Builtin) -> Document:
    steps = {"tasks": [task | {"template": "step"} for task in _in_order(builtin, "dependencies")]}
    root: Document = {"name": builtin.title, "dag": steps}
    templates = [root, {"name": "step", "container": _container(builtin, "{{workflow.parameters.seconds}}")}]
    if builtin.width:
        # With a DAG around each iteration, as the 1.8 SDK has it, every pod is listed as plain "step".
        templates.append({"name": "for-loop", "dag": steps})
        loop = {"name": "for-loop", "template": "for-loop", "withSequence": {"count": str(builtin.width)}}
        root["dag"] = {"tasks": [loop]}
        if builtin.parallelism:
            root["parallelism"] = builtin.parallelism
    parameters = [{"name": "seconds", "value": str(builtin.seconds)}] if builtin.timed else []
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "metadata": {"generateName": f"{builtin.title}-"},
        "spec": {"entrypoint": builtin.title, "arguments": {"parameters": parameters}, "templates": templates},
    }


def _tekton(builtin: Builtin) -> Document:
    declared = [{"name": "seconds", "type": "string"}] if builtin.timed else []
    passed = [{"name": "seconds", "value": "$(params.seconds)"}] if builtin.timed else []
    container = {"name": "main"} | _container(builtin, "$(params.seconds)")
    tasks = [
        task | {"params": passed, "taskSpec": {"params": declared, "steps": [container]}}
        for task in _in_order(builtin, "runAfter")
    ]
    if builtin.width:
        loop: Document = {
            "iterateParam": "item",
            "pipelineSpec": {"params": [*declared, {"name": "item", "type": "string"}], "tasks": tasks},
            # Without one, a PipelineLoop runs its iterations one by one.
            "parallelism": builtin.parallelism or builtin.width,
        }
        tasks = [
            {
                "name": "for-loop",
                "params": [*passed, {"name": "item", "value": json.dumps(list(range(builtin.width)))}],
                "taskSpec": {"apiVersion": "custom.tekton.dev/v1alpha1", "kind": "PipelineLoop", "spec": loop},
            }
        ]
    return {
        # Older kfp-tekton servers take nothing else, and newer ones convert it.
        "apiVersion": "tekton.dev/v1beta1",
        "kind": "PipelineRun",
        "metadata": {"name": builtin.title},
        "spec": {
            "params": [{"name": "seconds", "value": str(builtin.seconds)}] if builtin.timed else [],
            "pipelineSpec": {"params": declared, "tasks": tasks},
        },
    }
