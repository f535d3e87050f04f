"""What a result records of the installation under test. It holds no secret's value. None means "could not be read"."""

import re
import shlex
from typing import Any, Literal

from msgspec import Struct, field

from kfp_users.results.database import Database, TimedList
from kfp_users.results.run_evidence import RunProblem
from kfp_users.results.signs import Signs
from kfp_users.text import go_seconds

# The parts of KFP that are recognised. Any other workload beside them has the role "other".
Role = Literal[
    "api-server",
    "persistence-agent",
    "workflow-controller",
    "schedule-controller",
    "metadata-store",
    "database",
    "object-store",
    "ui",
    "dns",
    "other",
]
# The value of a limit that isn't set.
UNLIMITED = "unlimited"

_FACTORS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15, "E": 1e18}
_FACTORS |= {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTPE", 1)}
# A quota of zero for any other resource, such as load balancers, forbids only what runs don't need.
_NEEDED_BY_RUNS = re.compile(r"(count/)?pods|count/workflows\.argoproj\.io|(requests\.|limits\.)?(cpu|memory)")


def parse_quantity(quantity: str | None) -> float | None:
    """A Kubernetes quantity, such as 500m or 2Gi, as a number. None if it is anything else."""
    match = re.fullmatch(r"(\d+\.?\d*(?:[eE][-+]?\d{1,2})?|\.\d+)([a-zA-Z]*)", quantity or "")
    return float(match[1]) * _FACTORS[match[2]] if match and match[2] in _FACTORS else None


def kubectl_command(context: str | None, namespace: str, *words: str) -> str:
    """A command for people to run."""
    scope = [*(["--context", context] if context else []), *(["-n", namespace] if namespace else [])]
    return shlex.join(["kubectl", *scope, *words])


class Owner(Struct, frozen=True):
    """What manages an object, and so has to be told of a change to it."""

    # "Helm", "Argo CD", "Flux", "Juju", or the kind of an operator's resource, such as Profile.
    kind: str
    name: str


class OwningResource(Struct, frozen=True, kw_only=True):
    """An operator's resource, such as a Profile."""

    kind: str
    name: str
    # Of the whole object, only the fields that carry settings.
    content: dict[str, Any]
    # Its own.
    owner: Owner | None = None


class Place(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a setting is written, or would be. It holds nothing of the object but the setting itself."""

    # "variable": `path` is its name. "field": `path` leads to it. "words": `path` leads to a position in a command
    # line, or to a whole one, and line breaks part the words. "text": `path` leads to a file or a script, of which it
    # is a part, and a line break at its start stands for the start of any line.
    form: Literal["variable", "field", "words", "text"]
    # Empty for the workload itself.
    config_map: str = ""
    path: tuple[str | int, ...]
    # What is there now. None for nothing.
    old: str | None = None
    # What takes its place: the value goes into `entry` for %s, and that into `frame`. Settings that are added
    # together share their frame.
    entry: str = "%s"
    frame: str = "%s"
    # What is there once the setting is removed. None if that is not safe.
    removed: str | None = ""
    # In a text, what would show that the setting has been added since.
    unless: str = ""
    # Whether the program takes up a change to the ConfigMap without a restart.
    reloaded: bool = False
    # The ConfigMap's.
    owner: Owner | None = None


class Setting(Struct, frozen=True):
    # None when it is set from a Secret, or from something that could not be read.
    value: str | None
    # Whether nothing sets it, so that the value is the program's own.
    default: bool = False
    # For people: "env", "flag", or "configmap/NAME".
    source: str = "env"
    # The flag that sets it, where the command line doesn't use the variable that the setting is named after.
    flag: str = ""
    # None where no change is known to work.
    place: Place | None = None
    # Whether its ConfigMap was written after the program read it, so that another value may be in force.
    uncertain: bool = False


class Replica(Struct, kw_only=True):
    name: str
    node: str = ""
    ready: bool = False
    restarts: int = 0
    # Its main container's, which a LimitRange, a webhook or an autoscaler may have made differ from the workload's.
    limits: dict[str, str] = {}


class Workload(Struct, kw_only=True):
    """A Deployment or a StatefulSet. The image, the resources and the settings are those of its main container."""

    role: Role
    kind: str = "Deployment"
    namespace: str
    name: str
    container: str = ""
    image: str = ""
    version: str | None = None
    replicas: int = 1
    # As Kubernetes writes them: {"cpu": "500m"}.
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}
    # By the name under which it is set, such as CLIENTQPS, --qps or parallelism.
    settings: dict[str, Setting] = {}
    pods: list[Replica] | None = None
    # The names and cluster IPs of the Services that select it.
    addresses: list[str] = []
    owner: Owner | None = None
    # The Lease that a new pod must hold before it works.
    lease: str = ""
    # Whether it stores its data in an emptyDir, which a new pod would not have.
    ephemeral: bool = False

    def limit(self, resource: str) -> str | None:
        """The lowest that is in force."""
        found = [pod.limits[resource] for pod in self.pods or () if resource in pod.limits]
        return min(found, key=lambda each: parse_quantity(each) or 0.0, default=self.limits.get(resource))


class Quota(Struct, kw_only=True):
    namespace: str
    name: str
    hard: dict[str, str] = {}
    # In a result, the highest seen during the test.
    used: dict[str, str] = {}
    # Whether it counts only some pods, such as those of one priority class.
    scoped: bool = False
    # What the namespace's pods take that belong to no run, by the names in `hard`.
    used_by_others: dict[str, float] | None = None
    owner: Owner | None = None

    def used_share(self) -> float | None:
        """Of its fullest resource."""
        shares = []
        for resource, limit in self.hard.items():
            hard, used = parse_quantity(limit), parse_quantity(self.used.get(resource))
            if hard and used is not None:
                shares.append(used / hard)
            elif hard == 0 and _NEEDED_BY_RUNS.fullmatch(resource):
                shares.append(1.0)
        return max(shares, default=None)


class ClusterNode(Struct, kw_only=True):
    name: str
    version: str = ""
    # What pods may use: {"cpu": "2", "memory": "24Gi", "pods": "110"}.
    allocatable: dict[str, str] = {}
    schedulable: bool = True
    # Whether it takes only pods that tolerate its taints.
    tainted: bool = False
    # What its pods ask for that belong to no run, by the names in `allocatable`.
    used_by_others: dict[str, float] | None = None


class Installation(Struct, kw_only=True):
    """As it was when the load began."""

    kfp_version: str | None = None
    kubernetes_version: str | None = None
    # The kubeconfig's context, or empty for a pod's own account. None when no cluster was read.
    context: str | None = None
    workloads: list[Workload] | None = None
    # Of the namespaces in which runs execute.
    quotas: list[Quota] | None = None
    # Of a large cluster, only some.
    nodes: list[ClusterNode] | None = None
    node_count: int | None = None
    # Namespaces in which runs execute, and whose quotas are missing from `quotas`.
    quotas_unread: list[str] = []
    # The owners of the workloads and quotas, as far as they could be read.
    owners: list[OwningResource] = []
    # Without one, the runs' pods store their tasks and artifacts through the API server.
    metadata_store: bool | None = None

    def workload(self, role: Role) -> Workload | None:
        return next((each for each in self.workloads or () if each.role == role), None)

    def setting(self, role: Role, name: str) -> Setting | None:
        workload = self.workload(role)
        return workload.settings.get(name) if workload else None

    @property
    def requeue_s(self) -> float | None:
        setting = self.setting("workflow-controller", "DEFAULT_REQUEUE_TIME")
        return go_seconds(setting.value or "") if setting else None


class Fault(Struct, kw_only=True):
    """A part of the installation that Kubernetes showed to be unhealthy."""

    role: Role | Literal["node"]
    # As kubectl names it: "deployment/ml-pipeline", "service/mysql", "node/a".
    object: str
    namespace: str = ""
    # "down": no replica is ready, or a Service has no endpoint. "degraded": some replicas aren't, or a node is
    # under pressure or cordoned. "restarted": a container ended and began again.
    state: Literal["down", "degraded", "restarted"]
    # Kubernetes' own, such as CrashLoopBackOff, OOMKilled or MemoryPressure; or ScaledToZero, NoEndpoints,
    # NotReady, NotInstalled, Deleted or Cordoned.
    reason: str
    message: str = ""
    # When it was first and last seen, on the test's clock.
    start: float = 0.0
    end: float = 0.0


# "cluster" stands for all of Kubernetes.
Evidence = Literal[
    "cluster",
    "installation",
    "workflows",
    "pods",
    "logs",
    "usage",
    "throttling",
    "controller",
    "database",
    "component logs",
    "events",
    "edits",
    "control plane",
    "webhooks",
    "volumes",
    "policies",
]


class MissingAccess(Struct, frozen=True, kw_only=True):
    """Evidence that could not be read, and how to get it."""

    evidence: Evidence
    why: str
    # What to do, in words.
    fix: str
    # What grants the right, to be run in order, and what takes it away again.
    commands: tuple[str, ...] = ()
    undo: tuple[str, ...] = ()


# A list that takes longer is slow for someone at the UI.
SLOW_LIST_SECONDS = 1.0


class Inspection(Struct, kw_only=True):
    """What `kfp-load inspect` found. Unlike a result, it may describe a cluster that isn't the server's."""

    url: str
    # Why KFP's API could not be used.
    api_error: str | None = None
    multi_user: bool | None = None
    # Of a multi-user server, those that were looked at.
    namespaces: list[str] = []
    # What shows that the cluster is the server's. Without it, all that comes from Kubernetes is unconfirmed.
    confirmed_by: str | None = None
    installation: Installation
    faults: list[Fault] = []
    # Of the runs that are active or ended lately: how many were looked at, and their problems, all in stage 0.
    runs_seen: int | None = None
    run_problems: list[RunProblem] = []
    signs: Signs = field(default_factory=Signs)
    # The present values of what a test puts in its `series`, by the same names.
    figures: dict[str, float] = {}
    lists: list[TimedList] = []
    # With one stage, which is the time of those lists.
    database: Database | None = None
    missing_access: list[MissingAccess] = []
