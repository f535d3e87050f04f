"""What a spec's steps ask of a node. Amounts are cores, bytes or devices, under names such as `requests.cpu`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from kfp_users.results.installation import parse_quantity

Amounts = dict[str, float]
# By the name of a task.
SpecResources = dict[str, Amounts]

# Any other device's name would be the site's own text.
_NAMES = ("cpu", "memory", "nvidia.com/gpu", "amd.com/gpu", "google.com/tpu", "aws.amazon.com/neuron")
# The older fields of a v2 spec are numbers in these units.
_UNITS = {"cpu": 1.0, "memory": 1e9}


@lru_cache(maxsize=8)
def resources_in(spec: bytes) -> SpecResources | None:
    """Of a v2 spec or an Argo Workflow. None for any other, and where an amount is known only at run time."""
    try:
        document = msgspec.json.decode(spec)
        if manifest := document.get("workflow_manifest"):
            document = msgspec.json.decode(manifest) if manifest.startswith("{") else yaml.safe_load(manifest)
        document = document.get("pipeline_spec", document)
        return _of_v2(document) if "root" in document else _of_argo(document["spec"]["templates"])
    except (ValueError, yaml.YAMLError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def _of_v2(spec: dict[str, Any]) -> SpecResources:
    components, executors = spec["components"], spec["deploymentSpec"]["executors"]
    found = {}
    for owner in (spec["root"], *components.values()):
        for name, task in owner.get("dag", {}).get("tasks", {}).items():
            if label := components[task["componentRef"]["name"]].get("executorLabel"):
                found[name] = _of_executor(executors[label].get("container", {}).get("resources", {}))
    return found


def _of_executor(resources: dict[str, Any]) -> Amounts:
    kinds: dict[str, dict[str, Any]] = {"Request": {}, "Limit": {}}
    for kind, amounts in kinds.items():
        for name, unit in _UNITS.items():
            amounts[name] = resources.get(f"resource{name.title()}{kind}") or unit * resources.get(f"{name}{kind}", 0)
    if device := resources.get("accelerator"):
        count = device.get("resourceCount") or device.get("count")
        kinds["Limit"][device.get("resourceType") or device.get("type")] = count
    return _amounts(kinds["Request"], kinds["Limit"])


def _of_argo(templates: list[dict[str, Any]]) -> SpecResources:
    found = {}
    for template in templates:
        if container := template.get("container") or template.get("script"):
            if "podSpecPatch" in template:
                raise ValueError("set at run time")
            resources = container.get("resources") or {}
            found[template["name"]] = _amounts(resources.get("requests", {}), resources.get("limits", {}))
    tasks = [task for template in templates for task in template.get("dag", {}).get("tasks", ())]
    return {task["name"]: found[task["template"]] for task in tasks if task.get("template") in found} or found


def _amounts(requests: Mapping[str, Any], limits: Mapping[str, Any]) -> Amounts:
    """A limit without a request is the request too."""
    found = {}
    for name in {*requests, *limits}:
        request, limit = requests.get(name) or limits.get(name), limits.get(name)
        if request and name not in _NAMES and "/" in name:
            raise ValueError("an unknown device")
        for kind, written in (("requests", request), ("limits", limit)):
            if written and name in _NAMES:
                if (amount := parse_quantity(str(written))) is None:
                    raise ValueError("set at run time")
                found[f"{kind}.{name}"] = amount
    return found


def of_a_step(spec: SpecResources, task_seconds: Mapping[str, float]) -> Amounts:
    """The mean over the steps' time, or over the steps if that isn't known."""
    timed = [(amounts, task_seconds[name]) for name, amounts in spec.items() if task_seconds.get(name)]
    return mean_of(timed or [(amounts, 1.0) for amounts in spec.values()])


def mean_of(weighted: Iterable[tuple[Amounts, float]]) -> Amounts:
    totals: Counter[str] = Counter()
    whole = 0.0
    for amounts, weight in weighted:
        totals.update({name: amount * weight for name, amount in amounts.items()})
        whole += weight
    return {name: totals[name] / whole for name in sorted(totals) if totals[name]}
