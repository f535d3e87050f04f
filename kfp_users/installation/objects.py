"""The fields of Kubernetes' objects that are decoded. All others are skipped."""

from datetime import datetime, timedelta
from typing import Generic, TypeVar

from msgspec import Struct, field

from kfp_users.kube.pod_status import Condition, ContainerStatus, PodStatus
from kfp_users.results.installation import Owner

T = TypeVar("T")


class _Json(Struct, rename="camel", frozen=True):
    pass


class ListMetadata(_Json, frozen=True):
    next_page: str = field(default="", name="continue")
    remaining_item_count: int | None = None


class Page(_Json, Generic[T], frozen=True):
    items: list[T] | None
    metadata: ListMetadata = ListMetadata()


class OwnerReference(_Json, frozen=True):
    kind: str = ""
    name: str = ""


class Annotations(_Json, frozen=True):
    helm_release: str = field(default="", name="meta.helm.sh/release-name")
    argo_cd_id: str = field(default="", name="argocd.argoproj.io/tracking-id")


class Metadata(_Json, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: list[OwnerReference] = []
    deletion_timestamp: datetime | None = None

    @property
    def owner(self) -> Owner | None:
        """The outermost manager: Flux and Argo CD install Helm's charts too."""
        if self.owner_references:
            return Owner(self.owner_references[0].kind, self.owner_references[0].name)
        labels = self.labels
        names = {
            "Flux": labels.get("kustomize.toolkit.fluxcd.io/name") or labels.get("helm.toolkit.fluxcd.io/name"),
            "Argo CD": self.annotations.argo_cd_id.partition(":")[0] or labels.get("argocd.argoproj.io/instance"),
            "Helm": self.annotations.helm_release,
            "Juju": labels.get("app.kubernetes.io/managed-by") == "juju" and labels.get("app.kubernetes.io/name"),
        }
        return next((Owner(kind, name) for kind, name in names.items() if name), None)


class Named(_Json, frozen=True):
    metadata: Metadata


class Reference(_Json, frozen=True):
    name: str = ""
    key: str = ""
    optional: bool = False


class FieldReference(_Json, frozen=True):
    field_path: str = ""


class ValueFrom(_Json, frozen=True):
    config_map_key_ref: Reference | None = None
    field_ref: FieldReference | None = None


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


class KeyToPath(_Json, frozen=True):
    key: str
    path: str


class ConfigMapVolume(_Json, frozen=True):
    name: str = ""
    items: list[KeyToPath] = []


class Volume(_Json, frozen=True):
    name: str
    config_map: ConfigMapVolume | None = None
    empty_dir: dict[str, str] | None = None


class ContainerPort(_Json, frozen=True):
    container_port: int


class Container(_Json, frozen=True):
    name: str = ""
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    env_from: list[EnvFrom] = []
    resources: Resources = field(default_factory=Resources)
    volume_mounts: list[Mount] = []
    ports: list[ContainerPort] = []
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


class ServicePort(_Json, frozen=True):
    name: str = ""
    port: int = 0


class ServiceSpec(_Json, frozen=True):
    ports: list[ServicePort] = []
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
    addresses: list[str] = []
    conditions: EndpointConditions = EndpointConditions()


class EndpointSlice(_Json, frozen=True):
    metadata: Metadata
    endpoints: list[Endpoint] | None = None
    ports: list[ServicePort] | None = None

    @property
    def service(self) -> str:
        return self.metadata.labels.get("kubernetes.io/service-name", "")

    @property
    def ready(self) -> list[Endpoint]:
        return [each for each in self.endpoints or () if each.conditions.ready is not False]


class WrittenFields(_Json, frozen=True):
    data: dict[str, object] = field(default_factory=dict, name="f:data")


class Write(_Json, frozen=True):
    """The latest by one client, and the fields that this client wrote last."""

    time: datetime | None = None
    fields_v1: WrittenFields = field(default_factory=WrittenFields)


class ConfigMapMetadata(Metadata, frozen=True):
    managed_fields: list[Write] = []
    creation_timestamp: datetime | None = None


class ConfigMap(_Json, frozen=True):
    metadata: ConfigMapMetadata = field(default_factory=ConfigMapMetadata)
    data: dict[str, str] = {}
    immutable: bool = False

    def written_after(self, key: str, time: datetime) -> bool:
        writes, created = self.metadata.managed_fields, self.metadata.creation_timestamp
        if created and self.metadata.owner_references:
            # An operator writes a new one again at once, with the same values.
            time = max(time, created + timedelta(minutes=1))
        return any(each.time and each.time > time and f"f:{key}" in each.fields_v1.data for each in writes)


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
