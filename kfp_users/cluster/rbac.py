"""The rights that a test needs, and no others."""

from collections import defaultdict
from urllib.parse import urlsplit

from kfp_users.cluster import layout
from kfp_users.cluster.launch import Launch, Object
from kfp_users.errors import InputError
from kfp_users.scenario.model import Scenario

_BASIC = ["create", "get", "list", "delete"]
# What the built-in operations and cleanup ask of a multi-user server.
_KFP_VERBS = {
    "pipelines": _BASIC,
    "experiments": [*_BASIC, "archive"],
    "runs": [*_BASIC, "archive", "terminate", "retry", "reportMetrics"],
    "jobs": [*_BASIC, "disable"],
}


def _rule(group: str, resources: list[str], verbs: list[str]) -> Object:
    return {"apiGroups": [group], "resources": resources, "verbs": verbs}


def runs_namespaces(launch: Launch, scenario: Scenario) -> list[str]:
    """Where the runs' pods are. Unless the scenario says, the observer looks in `kubeflow` and its own namespace."""
    if scenario.namespaces or launch.multi_user:
        return scenario.namespaces or [launch.namespace]
    service = (urlsplit(launch.host).hostname or "").split(".")
    if len(service) == 1:
        return [launch.namespace]
    in_cluster = service[2:3] == ["svc"] or (len(service) == 2 and service[0].startswith("ml-pipeline"))
    beside_kfp = service[1] if in_cluster else "kubeflow"
    if beside_kfp not in ("kubeflow", launch.namespace):
        raise InputError(
            f"{scenario.path}: it observes pods, but doesn't say where runs execute. Add `namespaces: [{beside_kfp}]`."
        )
    return [beside_kfp]


def rules(launch: Launch, scenario: Scenario) -> dict[str, list[Object]]:
    """By namespace."""
    if launch.service_account:
        return {}
    found = defaultdict(list)
    # The master stores its results. It can't read or change any ConfigMap.
    found[launch.namespace].append(_rule("", ["configmaps"], ["create"]))
    if launch.multi_user:
        for namespace in scenario.namespaces or [launch.namespace]:
            found[namespace] += [_rule("pipelines.kubeflow.org", [kind], verbs) for kind, verbs in _KFP_VERBS.items()]
    if scenario.observe.pods:
        for namespace in runs_namespaces(launch, scenario):
            found[namespace].append(_rule("", ["pods", "events"], ["list", "watch"]))
    for workload in scenario.wait_for:
        rule = _rule("apps", [f"{workload.kind.lower()}s"], ["get"]) | {"resourceNames": [workload.name]}
        found[workload.namespace].append(rule)
    return dict(found)


def access(launch: Launch, scenario: Scenario) -> list[Object]:
    """The service account with its roles and bindings."""
    if launch.service_account:
        return []
    name = layout.object_name(launch.instance)

    def metadata(namespace: str) -> Object:
        return {"name": name, "namespace": namespace, "labels": layout.labels(launch.instance, "access")}

    objects: list[Object] = [{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(launch.namespace)}]
    for namespace, granted in rules(launch, scenario).items():
        version = "rbac.authorization.k8s.io/v1"
        objects.append({"apiVersion": version, "kind": "Role", "metadata": metadata(namespace), "rules": granted})
        objects.append(
            {
                "apiVersion": version,
                "kind": "RoleBinding",
                "metadata": metadata(namespace),
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": launch.namespace}],
            }
        )
    return objects
