"""The rights without which a test can't do what its scenario asks."""

from collections import defaultdict
from contextlib import suppress

from msgspec.structs import replace

from kfp_users.cluster import layout
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.layout import Object
from kfp_users.cluster.places import Places
from kfp_users.kube.client import Kube, KubeError
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import Trait

_KFP_GROUP = "pipelines.kubeflow.org"
_BASIC = ["create", "get", "list", "delete"]
# What the built-in operations and cleanup ask of a multi-user server.
_KFP_VERBS = {
    "pipelines": _BASIC,
    "experiments": [*_BASIC, "archive"],
    "runs": [*_BASIC, "archive", "terminate", "retry", "reportMetrics"],
    "jobs": [*_BASIC, "disable"],
}


def rule(group: str, resources: list[str], verbs: list[str]) -> Object:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs}


def grantable(kube: Kube, config: DeploymentConfig, places: Places) -> Places:
    """Users can grant only the rights that they have, and an older KFP's roles give them none on artifacts."""
    if not (config.multi_user and places.task_api):
        return places
    with suppress(KubeError):
        return replace(places, task_api=kube.may("list", "artifacts", namespace=places.runs[0], group=_KFP_GROUP))
    return places


def _kfp_rules(scenario: Scenario, places: Places) -> list[Object]:
    verbs = dict(_KFP_VERBS)
    if places.task_api:
        verbs["artifacts"] = ["get", "list"]
        if scenario.lines_with(Trait.WRITES_STEPS):
            verbs |= {"artifacts": ["create", "get", "list"], "runs": [*verbs["runs"], "update"]}
    return [rule(_KFP_GROUP, [kind], each) for kind, each in verbs.items()]


def rules(config: DeploymentConfig, scenario: Scenario, places: Places) -> dict[str, list[Object]]:
    """By namespace."""
    if config.service_account:
        return {}
    found = defaultdict(list)
    # The master stores its results. It can't read or change any ConfigMap.
    found[config.namespace].append(rule("", ["configmaps"], ["create"]))
    if config.multi_user:
        for namespace in places.runs:
            found[namespace] += _kfp_rules(scenario, places)
    if scenario.observe.pods:
        for namespace in places.runs:
            found[namespace].append(rule("", ["pods", "events"], ["list", "watch"]))
    for workload in scenario.wait_for:
        waiting = rule("apps", [f"{workload.kind.lower()}s"], ["get"]) | {"resourceNames": [workload.name]}
        found[workload.namespace].append(waiting)
    return dict(found)


def access(config: DeploymentConfig, scenario: Scenario, places: Places) -> list[Object]:
    """The service account with its roles and bindings."""
    if config.service_account:
        return []
    name = layout.object_name(config.instance)
    metadata = {"name": name, "namespace": config.namespace, "labels": layout.labels(config.instance, "access")}
    objects: list[Object] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}]
    for namespace, granted in rules(config, scenario, places).items():
        objects += role_and_binding(config, name, namespace, "access", granted)
    return objects


def role_kinds(namespace: str) -> tuple[str, str]:
    """Of a role and of its binding. An empty namespace means the whole cluster."""
    return ("Role", "RoleBinding") if namespace else ("ClusterRole", "ClusterRoleBinding")


def role_and_binding(
    config: DeploymentConfig, name: str, namespace: str, component: str, granted: list[Object]
) -> tuple[Object, Object]:
    """For the test's own service account."""

    def head(kind: str) -> Object:
        place = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **place, "labels": layout.labels(config.instance, component)}
        return {"apiVersion": f"{layout.RBAC_GROUP}/v1", "kind": kind, "metadata": metadata}

    role, binding = role_kinds(namespace)
    account = {"kind": "ServiceAccount", "name": layout.object_name(config.instance), "namespace": config.namespace}
    reference = {"apiGroup": layout.RBAC_GROUP, "kind": role, "name": name}
    return head(role) | {"rules": granted}, head(binding) | {"roleRef": reference, "subjects": [account]}
