"""The read-only roles of the master's observers. A test runs without any of them, and then explains less."""

from msgspec import Struct

from kfp_users.cluster import layout
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.layout import Object
from kfp_users.cluster.places import Places
from kfp_users.cluster.rbac import role_and_binding, rule
from kfp_users.observe.signs.events import NODE_EVENTS_NAMESPACE

COMPONENT = "observer"
# On each role: what the result lacks without it.
PURPOSE_ANNOTATION = "kubernetes.io/description"
PURPOSE = "Lets kfp-load read "
WHOLE_CLUSTER = ""

_POLICIES = rule("networking.k8s.io", ["networkpolicies"], ["list"])
_WEBHOOKS = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]


class ReadRole(Struct, frozen=True):
    part: str
    namespace: str
    purpose: str
    rules: list[Object]


def read_roles(config: DeploymentConfig, places: Places) -> list[ReadRole]:
    if config.service_account or "--no-cluster" in config.options:
        return []
    runs = [
        rule("argoproj.io", ["workflows"], ["list", "watch"]),
        rule("", ["pods", "events"], ["list", "watch"]),
        rule("", ["pods/log"], ["get"]),
        rule("", ["resourcequotas"], ["list"]),
        _POLICIES,
    ]
    roles = [ReadRole("runs", name, "why runs fail or wait, and where their time goes", runs) for name in places.runs]
    roles += [_components_role(name, places) for name in places.config_maps]
    nodes = [rule("", ["nodes"], ["get", "list"]), rule("metrics.k8s.io", ["nodes"], ["get"])]
    roles.append(ReadRole("nodes", WHOLE_CLUSTER, "the health, CPU and memory of the nodes", nodes))
    roles.append(ReadRole("events", NODE_EVENTS_NAMESPACE, "the nodes' events", [rule("", ["events"], ["list"])]))
    webhooks = [
        rule("admissionregistration.k8s.io", _WEBHOOKS, ["list"]),
        rule("", ["namespaces"], ["get"]),
        # A webhook's Service may be in any namespace.
        rule("discovery.k8s.io", ["endpointslices"], ["list"]),
    ]
    roles.append(ReadRole("webhooks", WHOLE_CLUSTER, "the admission webhooks that the runs' pods meet", webhooks))
    metrics: Object = {"nonResourceURLs": ["/metrics"], "resources": [], "verbs": ["get"]}
    roles.append(ReadRole("api", WHOLE_CLUSTER, "the time that Kubernetes' writes and webhooks take", [metrics]))
    if config.allow_node_proxy:
        purpose = "CPU throttling, how full the volumes are, and CPU and memory where there is no metrics-server"
        roles.append(ReadRole("kubelets", WHOLE_CLUSTER, purpose, [rule("", ["nodes/proxy"], ["get"])]))
    return roles


def _components_role(namespace: str, places: Places) -> ReadRole:
    rules = [
        rule("apps", ["deployments", "replicasets"], ["list"]),
        rule("", ["pods", "events"], ["list"]),
        rule("", ["pods/log"], ["get"]),
        rule("", ["pods/proxy"], ["get"]),
        rule("metrics.k8s.io", ["pods"], ["list"]),
    ]
    # To Kubernetes, an empty list of names means all.
    if (names := places.config_maps[namespace]) != []:
        rules.append(rule("", ["configmaps"], ["get"]) | ({"resourceNames": names} if names else {}))
    purpose = "the settings, health, logs, CPU and memory of"
    if namespace != places.kfp:
        return ReadRole("argo", namespace, f"{purpose} Argo's controller", rules)
    rules += [
        rule("apps", ["statefulsets"], ["list"]),
        rule("", ["services", "resourcequotas"], ["list"]),
        rule("discovery.k8s.io", ["endpointslices"], ["list"]),
        _POLICIES,
    ]
    for resource, name in places.owners:
        plural, _, group = resource.partition(".")
        rules.append(rule(group, [plural], ["get"]) | {"resourceNames": [name]})
    return ReadRole("kfp", namespace, f"{purpose} KFP's components", rules)


def objects(config: DeploymentConfig, places: Places) -> list[Object]:
    found = []
    for each in read_roles(config, places):
        # Tests in different namespaces may have the same name.
        name = layout.object_name(config.instance, f"read-{each.part}.{config.namespace}")
        role, binding = role_and_binding(config, name, each.namespace, COMPONENT, each.rules)
        role["metadata"]["annotations"] = {PURPOSE_ANNOTATION: PURPOSE + each.purpose}
        found += [role, binding]
    return found


def is_read_role(found: Object) -> bool:
    """A role or its binding."""
    return bool(found["metadata"]["labels"].get(layout.COMPONENT_LABEL) == COMPONENT)


def annotation(found: list[Object]) -> dict[str, str]:
    """For the settings, by which these are found again."""
    roles = [each["metadata"] for each in found if is_read_role(each) and "rules" in each]
    names = ",".join(f"{each.get('namespace', WHOLE_CLUSTER)}/{each['name']}" for each in roles)
    return {layout.READ_ROLES_ANNOTATION: names} if names else {}
