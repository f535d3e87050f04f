"""The resources whose operators own KFP's objects, and the field of each that carries a setting. No I/O."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple
from urllib.parse import quote

from kfp_users.installation.documents import value_at
from kfp_users.installation.edits import Edit
from kfp_users.results.installation import Owner

Path = tuple[str, ...]
Document = dict[str, Any]


class Operator(NamedTuple):
    # Its resource: as kubectl names the kind, as a role does, and the API's version.
    short_name: str
    resource: str
    version: str
    namespaced: bool
    # By "ROLE/SETTING", "ROLE/resources" or "quota".
    fields: Mapping[str, Path]
    # What a part of the resource must have once it exists: the defaults of its schema, and what was implied without it.
    implied: Mapping[Path, Document] = {}
    # Whether the owned object shows exactly what the resource says, so that a change needs no reading of the resource.
    mirrored: bool = False
    # If it merges its own values into an object: the ConfigMap keys, and the "ROLE/replicas", among them. It then
    # leaves other keys and replicas alone, and the variables of our settings. None if it replaces the object.
    writes: tuple[str, ...] | None = None

    def path(self, namespace: str, name: str) -> str:
        plural, _, group = self.resource.partition(".")
        scope = f"/namespaces/{quote(namespace, safe='')}" * self.namespaced
        return f"/apis/{group}/{self.version}{scope}/{plural}/{quote(name, safe='')}"


OPERATORS = {
    "Profile": Operator(
        "profile.kubeflow.org",
        "profiles.kubeflow.org",
        "v1",
        namespaced=False,
        fields={"quota": ("spec", "resourceQuotaSpec", "hard")},
        mirrored=True,
    ),
    "DataSciencePipelinesApplication": Operator(
        "dspa",
        "datasciencepipelinesapplications.datasciencepipelinesapplications.opendatahub.io",
        "v1",
        namespaced=True,
        fields={
            "api-server/resources": ("spec", "apiServer", "resources"),
            "persistence-agent/resources": ("spec", "persistenceAgent", "resources"),
            "persistence-agent/NUM_WORKERS": ("spec", "persistenceAgent", "numWorkers"),
            "schedule-controller/resources": ("spec", "scheduledWorkflow", "resources"),
            "workflow-controller/resources": ("spec", "workflowController", "resources"),
            "metadata-store/resources": ("spec", "mlmd", "grpc", "resources"),
            "database/resources": ("spec", "database", "mariaDB", "resources"),
            "object-store/resources": ("spec", "objectStorage", "minio", "resources"),
        },
        implied={
            ("spec", "workflowController"): {"deploy": True},
            ("spec", "mlmd"): {"deploy": True},
            ("spec", "database", "mariaDB"): {
                "deploy": True,
                "username": "mlpipeline",
                "pipelineDBName": "mlpipeline",
                "pvcSize": "10Gi",
            },
        },
        writes=("artifactRepository", "config.json", "metadata-store/replicas"),
    ),
}


def operator_of(owner: Owner | None) -> Operator | None:
    return OPERATORS.get(owner.kind) if owner else None


def operator_named(kind: str) -> Operator | None:
    return next((each for each in OPERATORS.values() if each.short_name == kind), None)


def carried_part(operator: Operator, resource: Document) -> Document:
    """The table's fields, and those of their parents that exist. The rest may name hosts and logins."""
    part: Document = {}
    for path in operator.fields.values():
        parent = part
        for depth, key in enumerate(path, 1):
            if (value := value_at(resource, path[:depth])) is None:
                break
            parent = parent.setdefault(key, value if depth == len(path) else {})
    return part


def with_value(operator: Operator, resource: Document, path: Path, value: object) -> Document:
    changed = parent = deepcopy(resource)
    for depth, key in enumerate(path[:-1], 1):
        parent = parent.setdefault(key, dict(operator.implied.get(path[:depth], {})))
    parent[path[-1]] = value
    return changed


def differences(before: object, after: object, path: Path = ()) -> Iterator[tuple[Path, str | None, str | None]]:
    """As JSON. A part that is new comes whole: an empty one that an undo left would replace the operator's defaults."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from differences(before.get(key), after.get(key), (*path, key))
    elif before != after:
        old, new = (None if each is None else json.dumps(each) for each in (before, after))
        yield path, old, new


def is_in_table(operator: Operator, edit: Edit) -> bool:
    """Whether it touches only what the table lists. A stored undo must not change who owns a Profile, or an image."""

    def is_listed(path: Path, value: object) -> bool:
        if any(path[: len(each)] == each for each in operator.fields.values()):
            return True
        if isinstance(value, dict) and value:
            return all(is_listed((*path, key), each) for key, each in value.items())
        return path[:-1] in operator.implied and (path[-1], value) in operator.implied[path[:-1]].items()

    path = tuple(map(str, edit.path))
    try:
        values = [json.loads(each) for each in (edit.old, edit.new) if each is not None]
    except ValueError:
        return False
    leads_to_field = any(path[: len(each)] == each[: len(path)] for each in operator.fields.values())
    return edit.form == "json" and len(path) > 1 and leads_to_field and all(is_listed(path, each) for each in values)
