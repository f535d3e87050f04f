"""The built-in pipelines: their parameters, and their specs in each format."""

import json
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct

from kfp_users.errors import InputError
from kfp_users.pipelines.image import IMAGE
from kfp_users.pipelines.parameters import Parameter, check
from kfp_users.pipelines.spec import Document
from kfp_users.scenario.model import Format, Pipeline

COMPILED = Path(__file__).parent / "compiled"
MOST_STEPS, WIDEST_LOOP = 1000, 10_000
# With their defaults. A parallelism of 0 is no limit, as in the SDK, and a total of 0 is length times branches.
PARAMETERS: dict[str, dict[str, Any]] = {
    "noop": {},
    "sleep": {"seconds": 10.0},
    "chain": {"length": 3, "branches": 1, "total": 0, "seconds": 1.0},
    "fanout": {"width": 10, "parallelism": 0, "after": 0, "seconds": 10.0},
    "fail": {},
    "metrics": {"count": 5},
}
_KINDS = {
    "seconds": Parameter("duration", bounds=(0, 86_400)),
    "count": Parameter("integer", bounds=(1, 1000)),
    "length": Parameter("integer", bounds=(1, MOST_STEPS)),
    "branches": Parameter("integer", bounds=(1, MOST_STEPS)),
    "total": Parameter("integer", bounds=(0, MOST_STEPS)),
    "width": Parameter("integer", bounds=(1, WIDEST_LOOP)),
    "parallelism": Parameter("integer", bounds=(0, WIDEST_LOOP)),
    "after": Parameter("integer", bounds=(0, MOST_STEPS)),
}
_V2_LOOP = "for-loop-2"
# Some builds of `date` print "%N", "N" or nothing for the nanoseconds.
_SCRIPT = (
    'now() { t=$(date +%s.%N); case "$t" in *.[0-9]*) echo "$t";; *) date +%s;; esac; }; '
    'echo "start $(now)"; sleep "$1" || exit; echo "end $(now)"'
)
# A step hands its dsl.Metrics to KFP's launcher in the file that the executor's input names.
_WRITE_METRICS = (
    r"""file=$(echo "$2" | sed -n 's/.*"outputFile": *"\([^"]*\)".*/\1/p'); mkdir -p "${file%/*}" && """
    r"""echo "$3" > "$file" """
)


class Builtin(Struct, frozen=True, kw_only=True):
    name: str
    seconds: float = 0.0
    length: int = 1
    branches: int = 1
    total: int = 0
    width: int | None = None
    parallelism: int = 0
    after: int = 0
    count: int = 0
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
    def metrics(self) -> dict[str, float]:
        """The dsl.Metrics that a run writes."""
        return {f"metric-{number}": number + 0.5 for number in range(self.count)}

    @property
    def steps(self) -> dict[str, str | None]:
        """As the SDK numbers them, each with the one that it follows. A loop repeats the first."""
        count = (self.total or self.length * self.branches) + self.after
        names = ["step"] + [f"step-{number}" for number in range(2, count + 1)]
        # The first branch is whole, and the others share the remaining steps.
        whole, rest = names[: self.length + self.after], names[self.length + self.after :]
        branches = [whole, *(rest[place :: self.branches - 1] for place in range(self.branches - 1))]
        before = {name: last for branch in branches for last, name in pairwise(branch)}
        return {name: before.get(name) for name in names}


def configure(pipeline: Pipeline) -> Builtin:
    defaults = PARAMETERS[pipeline.source]
    given = check({name: _KINDS[name] for name in defaults}, pipeline.params)
    builtin = Builtin(
        name=pipeline.source,
        image=pipeline.image or IMAGE,
        resources=pipeline.resources,
        caching=pipeline.caching,
        **(defaults | given),
    )
    least, most = builtin.length + builtin.branches - 1, builtin.length * builtin.branches
    if not least <= (builtin.total or most) <= min(most, MOST_STEPS):
        raise InputError(
            f"a chain with length {builtin.length:,} and {builtin.branches:,} as branches has {least:,} to {most:,} "
            f"steps, and {MOST_STEPS:,} is the limit. Change `total`, `length` or `branches`."
        )
    return builtin


def command(builtin: Builtin) -> list[str]:
    """A step's command. Its first argument is the seconds to sleep."""
    ending = {"fail": "; exit 1", "metrics": f"; {_WRITE_METRICS}"}.get(builtin.name, "")
    return ["sh", "-c", _SCRIPT + ending, "step"]


def metrics_arguments(builtin: Builtin) -> list[str]:
    return ["0", "{{$}}", json.dumps({"artifacts": {"metrics": {"artifacts": [{"metadata": builtin.metrics}]}}})]


def build(builtin: Builtin, form: Format) -> Document:
    if builtin.metrics and form != "v2":
        raise InputError("only a v2 pipeline can write dsl.Metrics. Give the built-in `metrics` the key `format: v2`.")
    return {"v2": _v2, "argo": _argo, "tekton": _tekton}[form](builtin)


def _v2(builtin: Builtin) -> Document:
    """The SDK's output, reshaped. A test checks that the result equals what the SDK compiles for that shape."""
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
    if builtin.metrics:
        container["args"] = metrics_arguments(builtin)
    step = (components[f"comp-{_V2_LOOP}"]["dag"]["tasks"] if builtin.width else tasks)["step"]
    if builtin.caching:
        step["cachingOptions"] = {"enableCache": True}
    if builtin.timed:
        spec["root"]["inputDefinitions"]["parameters"]["seconds"]["defaultValue"] = builtin.seconds
    if builtin.width:
        (loop,) = tasks.values()
        loop["parameterIterator"]["items"]["raw"] = json.dumps(list(range(builtin.width)))
        if builtin.parallelism:
            loop["iteratorPolicy"] = {"parallelismLimit": builtin.parallelism}
    for task in _later_steps(builtin, "dependentTasks", _V2_LOOP):
        name = task.pop("name")
        executors[f"exec-{name}"] = deepcopy(executors["exec-step"])
        components[f"comp-{name}"] = deepcopy(components["comp-step"]) | {"executorLabel": f"exec-{name}"}
        tasks[name] = task | {
            "cachingOptions": dict(step["cachingOptions"]),
            "componentRef": {"name": f"comp-{name}"},
            "inputs": {"parameters": {"seconds": {"componentInputParameter": "seconds"}}},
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


def _later_steps(builtin: Builtin, key: str, loop: str) -> list[Document]:
    """All but the first, each naming under `key` the step or the loop that it follows."""
    _, *later = builtin.steps.items()
    return [
        {"name": name} | ({key: [loop if builtin.width and before == "step" else before]} if before else {})
        for name, before in later
    ]


def _argo(builtin: Builtin) -> Document:
    steps = [{"name": "step"}, *_later_steps(builtin, "dependencies", "for-loop")]
    tasks = [step | {"template": "step"} for step in steps]
    root: Document = {"name": builtin.title, "dag": {"tasks": tasks}}
    templates = [root, {"name": "step", "container": _container(builtin, "{{workflow.parameters.seconds}}")}]
    if builtin.width:
        # With a DAG around each iteration, as the 1.8 SDK has it, every pod is listed as plain "step".
        templates.append({"name": "for-loop", "dag": {"tasks": tasks[:1]}})
        tasks[0] = {"name": "for-loop", "template": "for-loop", "withSequence": {"count": str(builtin.width)}}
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
        for task in ({"name": "step"}, *_later_steps(builtin, "runAfter", "for-loop"))
    ]
    if builtin.width:
        loop: Document = {
            "iterateParam": "item",
            "pipelineSpec": {"params": [*declared, {"name": "item", "type": "string"}], "tasks": tasks[:1]},
            # Without one, a PipelineLoop runs its iterations one by one.
            "parallelism": builtin.parallelism or builtin.width,
        }
        tasks[0] = {
            "name": "for-loop",
            "params": [*passed, {"name": "item", "value": json.dumps(list(range(builtin.width)))}],
            "taskSpec": {"apiVersion": "custom.tekton.dev/v1alpha1", "kind": "PipelineLoop", "spec": loop},
        }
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
