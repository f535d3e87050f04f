"""What the components themselves showed: their logs, Warning events, changes, webhooks, volumes and Services.

A `role` is a workload's, or "node". Times are on the test's clock; for `inspect`, 0 is now. None means "not read".
"""

from typing import Literal

from msgspec import Struct

# "exit" is for the last lines of a container that exited, whatever they say. An event is a "warning".
Level = Literal["warning", "error", "exit"]


class Message(Struct, kw_only=True):
    """Errors or warnings that differ only in their names and numbers."""

    role: str
    source: Literal["log", "previous log", "event"]
    # As kubectl names it: "pod/mysql-0".
    object: str
    namespace: str = ""
    level: Level = "error"
    # The latest of them, without credentials. An event's begins with its reason.
    text: str
    # How many there were during the test, or for `inspect` in the last minutes.
    count: int = 1
    # Whether they are new, or much more frequent than before.
    new: bool = True
    first_at: float = 0.0
    last_at: float = 0.0


class Edit(Struct, kw_only=True):
    """A change that someone made to the installation during the test, or shortly before."""

    role: str
    object: str
    namespace: str = ""
    # Such as "image", "replicas", "limits.cpu", "CLIENTQPS", "--qps", a ConfigMap's key, "pod template", or "pod" for
    # one that was replaced.
    what: str
    # None where only the time of the change is known, or the value may be a secret. Empty where it was not set.
    before: str | None = None
    after: str | None = None
    at: float = 0.0


class Webhook(Struct, kw_only=True):
    """An admission webhook that is asked about new pods or Workflows where the runs execute."""

    name: str
    # As kubectl names it: "mutatingwebhookconfiguration/cache".
    object: str
    resources: list[Literal["pods", "workflows"]] = []
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    timeout_s: float = 10.0
    # As NAMESPACE/NAME, unless it is reached by a URL, and whether that Service has a ready endpoint.
    service: str | None = None
    serving: bool | None = None
    # By the metrics of Kubernetes' API server: its calls, how many of them failed, and their mean time.
    calls: int | None = None
    failures: int | None = None
    mean_s: float | None = None
    # The calls in which it answered, and refused the object.
    denials: int | None = None
    # The time that those figures cover: the test, or for `inspect` all the time since that server started.
    counted_s: float | None = None


class Volume(Struct, kw_only=True):
    """At its fullest."""

    role: str
    # As kubectl names it: "persistentvolumeclaim/mysql-pv-claim", or the pod or node that has it.
    object: str
    namespace: str = ""
    name: str = ""
    capacity_bytes: int
    free_bytes: int
    free_inodes: int | None = None


# "silent": the connection was accepted, and nothing came of it.
Answer = Literal["answered", "silent", "refused", "unreachable"]


class Path(Struct, kw_only=True):
    """The way to a component, tried once from inside the cluster after the load."""

    role: str
    service: str
    namespace: str
    # The Service's port, and the pod's to which it leads.
    port: int
    target_port: int
    # Whether the cluster's DNS gave the Service's address.
    resolves: bool | None
    at_service: Answer
    at_pod: Answer
    # Where the pod refused: another of its ports, which answered.
    other_port: int | None = None


class Block(Struct, kw_only=True):
    """NetworkPolicies that don't let the runs' pods reach a component. Not every cluster enforces them."""

    role: str
    namespace: str
    policies: list[str]


class Handled(Struct):
    """By the API server's own count during the test. It has all its callers' calls, but no uploads."""

    calls: int
    failed: int
    seconds: float
    # Those that it was still working on at the end, whose time is not in `seconds`.
    unfinished: int


class Signs(Struct, kw_only=True):
    # The roles whose logs were read.
    logs_read: list[str] = []
    messages: list[Message] = []
    edits: list[Edit] = []
    webhooks: list[Webhook] | None = None
    volumes: list[Volume] | None = None
    paths: list[Path] | None = None
    blocks: list[Block] = []
    handled: Handled | None = None
    # Those of the control plane's own health checks that failed, such as etcd, with the reason that it gave.
    failed_checks: dict[str, str] | None = None
