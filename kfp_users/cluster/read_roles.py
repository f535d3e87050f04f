"""The read-only roles of the master's observers. A test runs without any of them, and then explains less."""

from urllib.parse import urlsplit

from msgspec import Struct

from kfp_users.cluster import layout
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.layout import Object
from kfp_users.cluster.rbac import role_and_binding, rule
from kfp_users.scenario.model import Scenario

COMPONENT = "observer"
# On each role: what the result lacks without it.
PURPOSE_ANNOTATION = "kubernetes.io/description"
PURPOSE = "Lets kfp-load read "
WHOLE_CLUSTER = ""

# Those from which KFP's and Argo's manifests take the settings that a result records.
_CONFIG_MAPS = ["pipeline-install-config", "workflow-controller-configmap"]
_WEBHOOKS = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations"]


class ReadRole(Struct, frozen=True):
    part: str
    namespace: str
    purpose: str
    rules: list[Object]


def kfp_namespace(config: DeploymentConfig) -> str:
    """The host names it only if it is KFP's own Service, and not a gateway's."""
    service, *domain = (urlsplit(config.host).hostname or "").split(".")
    if not domain:
        return config.namespace
    is_kfp = service.startswith(("ml-pipeline", "ds-pipeline"))
    return domain[0] if is_kfp and domain[1:2] in ([], ["svc"]) else "kubeflow"


def read_roles(config: DeploymentConfig, scenario: Scenario) -> list[ReadRole]:
    if config.service_account or "--no-cluster" in config.options:
        return []
    beside_kfp = kfp_namespace(config)
    policies = rule("networking.k8s.io", ["networkpolicies"], ["list"])
    runs = [
        rule("argoproj.io", ["workflows"], ["list", "watch"]),
        rule("", ["pods", "events"], ["list", "watch"]),
        rule("", ["pods/log"], ["get"]),
        rule("", ["resourcequotas"], ["list"]),
        policies,
    ]
    kfp = [
        rule("apps", ["deployments", "statefulsets", "replicasets"], ["list"]),
        rule("", ["pods", "services", "resourcequotas", "events"], ["list"]),
        rule("", ["pods/log"], ["get"]),
        rule("discovery.k8s.io", ["endpointslices"], ["list"]),
        # Kubeflow's manifests add a hash to the names, so there they aren't known beforehand.
        rule("", ["configmaps"], ["get"]) | ({} if config.multi_user else {"resourceNames": _CONFIG_MAPS}),
        rule("", ["pods/proxy"], ["get"]),
        rule("metrics.k8s.io", ["pods"], ["list"]),
        policies,
    ]
    nodes = [rule("", ["nodes"], ["get", "list"]), rule("metrics.k8s.io", ["nodes"], ["get"])]
    run_namespaces = scenario.namespaces or [config.namespace if config.multi_user else beside_kfp]
    roles = [
        ReadRole("runs", name, "why runs fail or wait, and where their time goes", runs) for name in run_namespaces
    ]
    roles.append(ReadRole("kfp", beside_kfp, "the settings, health, logs, CPU and memory of KFP's components", kfp))
    roles.append(ReadRole("nodes", WHOLE_CLUSTER, "the health, CPU and memory of the nodes", nodes))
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


def objects(config: DeploymentConfig, scenario: Scenario) -> list[Object]:
    found = []
    for each in read_roles(config, scenario):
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
