"""The few fields of a pod and of an event that timing and diagnosis need."""

import re
from datetime import datetime

from msgspec import Struct, field

from kfp_users.kube.pod_status import ContainerStatus, PodStatus
from kfp_users.text import go_seconds, one_line

RUN_LABEL = "pipeline/runid"

_ROLE = "pipelines.kubeflow.org/runtime-role"
# Argo names a pod after its template. KFP's own are these.
_SYSTEM_POD = re.compile(r"-system-(dag-driver|container-driver|importer)(-workspace)?-\d+$")
_V2_LABEL = "pipelines.kubeflow.org/v2_component"
_NODE_NAME = "workflows.argoproj.io/node-name"
_DRIVER_NODE = re.compile(r"-driver(\(\d+\))?$")
_PULLED = re.compile(r'Successfully pulled image ".*?" in (\S+)(?: \((\S+) including waiting\))?')


class _Metadata(Struct, rename="camel", gc=False):
    name: str
    uid: str
    creation_timestamp: datetime
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: datetime | None = None


class _Resources(Struct, gc=False):
    limits: dict[str, str] = {}


class ContainerSpec(Struct, gc=False):
    name: str
    image: str = ""
    resources: _Resources = field(default_factory=_Resources)


class _DnsConfig(Struct, gc=False):
    searches: list[str] = []


class _HostAlias(Struct, gc=False):
    hostnames: list[str] = []


class _Spec(Struct, rename="camel", gc=False):
    node_name: str = ""
    dns_policy: str = "ClusterFirst"
    dns_config: _DnsConfig | None = None
    host_network: bool = False
    host_aliases: list[_HostAlias] | None = None
    init_containers: list[ContainerSpec] = []
    containers: list[ContainerSpec] = []


class Pod(Struct, gc=False):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def run_id(self) -> str:
        return self.metadata.labels.get(RUN_LABEL, "")

    @property
    def node_name(self) -> str:
        """The name of its node in the Workflow; empty unless it is Argo's."""
        return self.metadata.annotations.get(_NODE_NAME, "")

    @property
    def containers(self) -> list[ContainerStatus]:
        """Init containers, the user's, Argo's `wait` and then sidecars: the order in which a failure counts."""
        own = self._user_containers()
        names = {each.name for each in own}
        others = [each for each in self.status.container_statuses if each.name not in names]
        return self.status.init_container_statuses + own + sorted(others, key=lambda each: each.name != "wait")

    @property
    def running(self) -> str:
        """The container that it waits for. An init container that runs beside later ones is a sidecar."""
        inits = self.status.init_container_statuses
        order = reversed(inits) if self.started is None else self.containers[len(inits) :]
        return next((each.name for each in order if each.state.running), "")

    @property
    def changed(self) -> float:
        """When it was created or scheduled, or a container last started or ended."""
        states = [state for each in self.containers if (state := each.state.running or each.state.terminated)]
        stamps = [self.metadata.creation_timestamp, *(state.finished_at or state.started_at for state in states)]
        return max(self.scheduled or 0.0, *(unix(stamp) or 0.0 for stamp in stamps))

    def spec_of(self, container: str) -> ContainerSpec:
        specs = self.spec.init_containers + self.spec.containers
        return next((each for each in specs if each.name == container), ContainerSpec(container))

    def default_limits(self, container: str) -> list[str]:
        """The resources whose limit a LimitRange has set."""
        added = self.metadata.annotations.get("kubernetes.io/limit-ranger", "")
        found = re.search(rf"[:;] ([^:;]+) limit for (?:init )?container {re.escape(container)}(?:;|$)", added)
        return found[1].split(", ") if found else []

    @property
    def own_dns(self) -> dict[str, str]:
        """The fields that make it resolve names otherwise than other pods do."""
        spec = self.spec
        fields = {
            "dnsPolicy": spec.dns_policy * (not spec.dns_policy.startswith("ClusterFirst")),
            "hostNetwork": "true" * (spec.host_network and spec.dns_policy == "ClusterFirst"),
            "dnsConfig.searches": ", ".join(spec.dns_config.searches if spec.dns_config else ()),
            "hostAliases": ", ".join(name for each in spec.host_aliases or () for name in each.hostnames),
        }
        return {name: one_line(value, 200) for name, value in fields.items() if value}

    @property
    def user_task(self) -> bool:
        meta = self.metadata
        if meta.annotations.get(_ROLE) == "driver" or _SYSTEM_POD.search(meta.name):
            return False
        # Before KFP 2.17, and where Argo cut a long pod name short or names pods by node ID.
        return not (_V2_LABEL in meta.labels and _DRIVER_NODE.search(meta.annotations.get(_NODE_NAME, "")))

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def scheduled(self) -> float | None:
        condition = self.status.condition("PodScheduled")
        return unix(condition.last_transition_time) if condition.status == "True" else None

    @property
    def unschedulable(self) -> str:
        """The scheduler's reasons without their node counts, which change from one attempt to the next."""
        condition = self.status.condition("PodScheduled")
        if condition.status != "False":
            return ""
        _, found, reasons = condition.message.partition(" are available: ")
        reasons = re.split(r"\.(?: |$)", reasons)[0]
        plain = re.sub(r"(^|, )\d+ ", r"\1", reasons) if found else condition.message.rstrip(".")
        return one_line(plain or condition.reason or "Unschedulable", 200)

    @property
    def started(self) -> float | None:
        states = [
            state
            for container in self._user_containers()
            for state in (container.state.running, container.state.terminated, container.last_state.terminated)
            if state and state.reason != "StartError"
        ]
        return min(filter(None, (unix(state.started_at) for state in states)), default=None)

    @property
    def finished(self) -> float | None:
        states = [container.state.terminated for container in self._user_containers()]
        if not all(states):
            return None
        return max(filter(None, (unix(state.finished_at) for state in states if state)), default=None)

    @property
    def waiting(self) -> str:
        """Why it hasn't started, if it hasn't."""
        reason = self.unschedulable
        return f"Unschedulable ({reason})" if reason else one_line(self.status.obstacle.reason or "Pending", 200)

    def _user_containers(self) -> list[ContainerStatus]:
        """Argo's `main` or Tekton's steps, without the sidecars that start before them and end after."""
        containers = self.status.container_statuses
        return (
            [container for container in containers if container.name in ("main", "step-main")]
            or [container for container in containers if container.name.startswith("step-")]
            or [container for container in containers if container.name != "wait"]
        )


class _Involved(Struct, rename="camel", gc=False):
    uid: str = ""
    name: str = ""
    field_path: str = ""


class Event(Struct, rename="camel", gc=False):
    involved_object: _Involved = field(default_factory=_Involved)
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None

    @property
    def pull_s(self) -> float | None:
        """How long the pull took, with its wait behind others. None when the image was on the node already."""
        match = _PULLED.match(self.message)
        return go_seconds(match[2] or match[1]) if match else None


def unix(stamp: datetime | None) -> float | None:
    """A container that failed to start is stamped 1970."""
    seconds = stamp.timestamp() if stamp else 0.0
    return seconds if seconds > 0 else None
