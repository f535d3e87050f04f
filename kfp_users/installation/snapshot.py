"""One reading of the installation, and the record that is made from it."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct

from kfp_users.installation.container import ConfigMaps, Configuration
from kfp_users.installation.objects import EndpointSlice, NodeObject, Pod, QuotaObject, Service, WorkloadObject
from kfp_users.installation.others import Use, named_as
from kfp_users.installation.roles import image_version, is_named_for_role, main_container, role_of, role_of_name
from kfp_users.installation.settings import argo_lease, read_settings
from kfp_users.results.installation import (
    ClusterNode,
    Installation,
    OwningResource,
    Quota,
    Replica,
    Role,
    Setting,
    Workload,
)

_MAX_WORKLOADS = 60
# The API server's variables that name a backend, newest first. Their values are compared, and never kept.
_HOST_VARIABLES: dict[Role, tuple[str, ...]] = {
    "database": ("DBCONFIG_POSTGRESQLCONFIG_HOST", "DBCONFIG_MYSQLCONFIG_HOST", "DBCONFIG_HOST"),
    "object-store": ("OBJECTSTORECONFIG_HOST",),
    "metadata-store": (),
}
BACKENDS = tuple(_HOST_VARIABLES)
_DATA_FOLDERS = ("/var/lib/mysql", "/var/lib/postgresql", "/bitnami", "/data")
_ORDER: list[Role] = ["api-server", "persistence-agent", "workflow-controller", "schedule-controller"]
_ORDER += ["metadata-store", "database", "object-store", "ui", "other"]


class Component(Struct, kw_only=True):
    role: Role
    workload: WorkloadObject
    settings: dict[str, Setting]
    # Including those that are ending. None if they can't be read.
    pods: list[Pod] | None
    lease: str = ""


class Snapshot(Struct, kw_only=True):
    """None means "could not be read"."""

    namespace: str = ""
    context: str = ""
    # Whether this process is on the cluster's own network.
    inside: bool = False
    kubernetes_version: str | None = None
    components: list[Component] | None = None
    # The roles that no workload in the whole cluster has.
    not_installed: list[Role] = []
    backends: dict[Role, Service] = {}
    metadata_store: bool | None = None
    services: list[Service] = []
    endpoint_slices: list[EndpointSlice] | None = None
    quotas: list[QuotaObject] | None = None
    nodes: list[NodeObject] | None = None
    node_count: int | None = None
    quotas_unread: list[str] = []
    owners: list[OwningResource] = []
    # What the pods take that belong to no run.
    others_by_namespace: dict[str, Use] = {}
    others_by_node: dict[str, Use] | None = None


def find_backends(
    workloads: list[WorkloadObject], services: list[Service], config_maps: ConfigMaps
) -> dict[Role, Service | None]:
    """The Service of each backend, or None for one that the API server reaches elsewhere.

    A site with a managed database may have left `mysql` in place, scaled to zero, and that is no fault.
    """
    api_server = next((each for each in workloads if role_of(each) == "api-server"), None)
    config = Configuration(main_container(api_server), config_maps) if api_server else None
    backends: dict[Role, Service | None] = {}
    for role, variables in _HOST_VARIABLES.items():
        setting = next(filter(None, map(config.variable, variables)), None) if config else None
        if setting and setting.value:
            backends[role] = next((each for each in services if is_name_of(each, setting.value)), None)
        elif named := [each for each in services if role_of_name(each.metadata.name) == role]:
            backends[role] = named[0]
    return backends


def is_name_of(service: Service, host: str) -> bool:
    """Whether a pod in the Service's namespace reaches it as `host`."""
    name, namespace = service.metadata.name, service.metadata.namespace
    is_dns_name = host in (name, f"{name}.{namespace}") or f"{host}.".startswith(f"{name}.{namespace}.svc.")
    return is_dns_name or host in service.spec.cluster_ips


def components_of(
    workloads: list[WorkloadObject],
    pods: list[Pod] | None,
    backends: dict[Role, Service | None],
    config_maps: ConfigMaps,
) -> list[Component]:
    """Of one namespace. Each role goes to one workload, so that a spare copy that is scaled to zero is no fault."""
    workloads = [each for each in workloads if not each.metadata.name.startswith("kfp-load")]
    workloads.sort(key=lambda each: (each.spec.replicas == 0, not is_named_for_role(each), each.metadata.name))
    components: list[Component] = []
    for workload in workloads:
        role = _role(workload, workloads, backends)
        if any(each.role == role for each in components):
            role = "other"
        container, pod = main_container(workload), workload.spec.template.spec
        config = Configuration(container, config_maps, pod.containers.index(container) if pod.containers else 0)
        own = None if pods is None else pods_of(workload, pods)
        settings = read_settings(role, config, pod.volumes, _first_start(own or [], container.name))
        lease = argo_lease(config) if role == "workflow-controller" else ""
        components.append(Component(role=role, workload=workload, settings=settings, pods=own, lease=lease))
    return in_order(components)[:_MAX_WORKLOADS]


def _first_start(pods: list[Pod], container: str) -> datetime | None:
    states = (each.state for pod in pods if pod.active for each in pod.containers if each.name == container)
    return min((each.running.started_at for each in states if each.running and each.running.started_at), default=None)


def in_order(components: Iterable[Component]) -> list[Component]:
    return sorted(components, key=lambda each: (_ORDER.index(each.role), each.workload.metadata.name))


def pods_of(workload: WorkloadObject, pods: list[Pod]) -> list[Pod]:
    # Kubernetes shortens a long name in the names of its pods.
    prefix, labels = f"{workload.metadata.name}-"[:58], workload.spec.selector.match_labels.items()
    return [pod for pod in pods if pod.metadata.name.startswith(prefix) and labels <= pod.metadata.labels.items()]


def _role(workload: WorkloadObject, workloads: list[WorkloadObject], backends: dict[Role, Service | None]) -> Role:
    for role, service in backends.items():
        if service and service.selects(workload):
            return role
    role = role_of(workload)
    if role not in backends:
        return role
    service = backends[role]
    has_wrong_selector = service and service.spec.selector and not any(map(service.selects, workloads))
    return role if has_wrong_selector else "other"


def describe(snapshot: Snapshot) -> Installation:
    components, quotas, nodes = snapshot.components, snapshot.quotas, snapshot.nodes
    services = [*snapshot.services, *snapshot.backends.values()]
    return Installation(
        kubernetes_version=snapshot.kubernetes_version,
        context=snapshot.context,
        workloads=None if components is None else [_workload(each, services) for each in components],
        quotas=None if quotas is None else [_quota(each, snapshot.others_by_namespace) for each in quotas],
        nodes=None if nodes is None else [_node(each, snapshot.others_by_node) for each in nodes],
        node_count=snapshot.node_count,
        quotas_unread=snapshot.quotas_unread,
        owners=snapshot.owners,
        metadata_store=snapshot.metadata_store,
    )


def _workload(component: Component, services: list[Service]) -> Workload:
    workload, container = component.workload, main_container(component.workload)
    own = [
        each for each in services if each.metadata.namespace == workload.metadata.namespace and each.selects(workload)
    ]
    addresses = [address for each in own for address in (each.metadata.name, *each.spec.cluster_ips)]
    scratch = {each.name for each in workload.spec.template.spec.volumes if each.empty_dir is not None}
    return Workload(
        role=component.role,
        kind=workload.kind,
        namespace=workload.metadata.namespace,
        name=workload.metadata.name,
        container=container.name,
        image=container.image,
        version=image_version(container.image),
        replicas=workload.spec.replicas,
        requests=container.resources.requests,
        limits=_set(container.resources.limits),
        settings=component.settings,
        pods=None
        if component.pods is None
        else [_replica(pod, container.name) for pod in component.pods if pod.active],
        # A headless Service's IP is "None".
        addresses=[each for each in dict.fromkeys(addresses) if each != "None"],
        owner=workload.metadata.owner,
        lease=component.lease,
        ephemeral=component.role in ("database", "object-store")
        and any(each.name in scratch and each.mount_path.startswith(_DATA_FOLDERS) for each in container.volume_mounts),
    )


def _replica(pod: Pod, container: str) -> Replica:
    restarts = sum(each.restart_count for each in pod.status.container_statuses)
    limits = next((each.resources.limits for each in pod.spec.containers if each.name == container), {})
    return Replica(
        limits=_set(limits), name=pod.metadata.name, node=pod.spec.node_name, ready=pod.ready, restarts=restarts
    )


def _set(limits: dict[str, str]) -> dict[str, str]:
    """A limit of zero is none."""
    return {name: amount for name, amount in limits.items() if amount != "0"}


def _quota(quota: QuotaObject, others: dict[str, Use]) -> Quota:
    return Quota(
        namespace=quota.metadata.namespace,
        name=quota.metadata.name,
        hard=quota.spec.hard,
        used=quota.status.used,
        scoped=bool(quota.spec.scopes or quota.spec.scope_selector),
        used_by_others=named_as(quota.spec.hard, others.get(quota.metadata.namespace)),
        owner=quota.metadata.owner,
    )


def _node(node: NodeObject, others: dict[str, Use] | None) -> ClusterNode:
    return ClusterNode(
        name=node.metadata.name,
        version=node.status.node_info.kubelet_version,
        allocatable={name: amount for name, amount in node.status.allocatable.items() if amount != "0"},
        schedulable=not node.spec.unschedulable,
        tainted=any(taint.effect != "PreferNoSchedule" for taint in node.spec.taints),
        used_by_others=named_as(
            node.status.allocatable, None if others is None else others.get(node.metadata.name, {})
        ),
    )
