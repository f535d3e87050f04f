"""The fields of Kubernetes' objects that are decoded. All others are skipped."""

from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

from kfp_users.kube.pod_status import Condition, ContainerStatus, PodStatus

T = TypeVar("T")


class _Json(Struct, rename="camel", frozen=True):
    pass


class ListMetadata(_Json, frozen=True):
    next_page: str = field(default="", name="continue")
    remaining_item_count: int | None = None


class Page(_Json, Generic[T], frozen=True):
    items: list[T] | None
    metadata: ListMetadata = ListMetadata()


class Metadata(_Json, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    deletion_timestamp: datetime | None = None


class Reference(_Json, frozen=True):
    name: str = ""
    key: str = ""
    optional: bool = False


class ValueFrom(_Json, frozen=True):
    config_map_key_ref: Reference | None = None


class Variable(_Json, frozen=True):
    name: str
    value: str = ""
    value_from: ValueFrom | None = None


class EnvFrom(_Json, frozen=True):
    prefix: str = ""
    # None for a Secret.
    config_map_ref: Reference | None = None


class Resources(_Json, frozen=True):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Mount(_Json, frozen=True):
    name: str
    mount_path: str
    sub_path: str = ""


class Volume(_Json, frozen=True):
    name: str
    config_map: Reference | None = None


class Container(_Json, frozen=True):
    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    env_from: list[EnvFrom] = []
    resources: Resources = field(default_factory=Resources)
    volume_mounts: list[Mount] = []
    restart_policy: str = ""


class PodSpec(_Json, frozen=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    volumes: list[Volume] = []
    node_name: str = ""


class Template(_Json, frozen=True):
    spec: PodSpec
    metadata: Metadata = field(default_factory=Metadata)


class Selector(_Json, frozen=True):
    match_labels: dict[str, str] = {}


class WorkloadSpec(_Json, frozen=True):
    template: Template
    selector: Selector
    replicas: int = 1


class WorkloadStatus(_Json, frozen=True):
    ready_replicas: int = 0
    conditions: list[Condition] = []


class WorkloadObject(_Json, frozen=True):
    """A Deployment or a StatefulSet."""

    metadata: Metadata
    spec: WorkloadSpec
    status: WorkloadStatus = field(default_factory=WorkloadStatus)
    # The items of a list have none, so the reader sets it.
    kind: str = "Deployment"


class Pod(_Json, frozen=True):
    metadata: Metadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def active(self) -> bool:
        return self.metadata.deletion_timestamp is None and self.status.phase not in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)

    @property
    def containers(self) -> list[ContainerStatus]:
        return self.status.init_container_statuses + self.status.container_statuses


class ServiceSpec(_Json, frozen=True):
    type: str = "ClusterIP"
    selector: dict[str, str] = {}
    cluster_ips: list[str] = field(default_factory=list, name="clusterIPs")


class Service(_Json, frozen=True):
    metadata: Metadata
    spec: ServiceSpec

    def selects(self, workload: WorkloadObject) -> bool:
        labels = workload.spec.template.metadata.labels
        return bool(self.spec.selector) and self.spec.selector.items() <= labels.items()


class EndpointConditions(_Json, frozen=True):
    # Kubernetes takes an unknown state as ready.
    ready: bool | None = None


class Endpoint(_Json, frozen=True):
    conditions: EndpointConditions = EndpointConditions()


class EndpointSlice(_Json, frozen=True):
    metadata: Metadata
    endpoints: list[Endpoint] | None = None


class ConfigMap(_Json, frozen=True):
    data: dict[str, str] = {}


class QuotaSpec(_Json, frozen=True):
    hard: dict[str, str] = {}
    scopes: list[str] = []
    scope_selector: dict[str, object] | None = None


class QuotaStatus(_Json, frozen=True):
    used: dict[str, str] = {}


class QuotaObject(_Json, frozen=True):
    metadata: Metadata
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class Taint(_Json, frozen=True):
    effect: str = ""


class NodeSpec(_Json, frozen=True):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeInfo(_Json, frozen=True):
    kubelet_version: str = ""


class NodeStatus(_Json, frozen=True):
    allocatable: dict[str, str] = {}
    conditions: list[Condition] = []
    node_info: NodeInfo = NodeInfo()


class NodeObject(_Json, frozen=True):
    metadata: Metadata
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Version(_Json, frozen=True):
    git_version: str
