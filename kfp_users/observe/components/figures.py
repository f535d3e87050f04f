"""What is measured, of what, and how counters become figures."""

from collections.abc import Hashable, Iterable, Mapping

from msgspec import Struct

from kfp_users.results.installation import Installation, Role
from kfp_users.results.model import Unit

# In the order in which they get a share of a limited number of nodes.
_TITLES: dict[str, str] = {
    "api-server": "API server",
    "workflow-controller": "Workflow controller",
    "persistence-agent": "Persistence agent",
    "database": "Database",
    "metadata-store": "Metadata store",
    "object-store": "Object store",
    "schedule-controller": "Schedule controller",
    "ui": "UI",
    "node": "Node",
}
_QUANTITIES: dict[str, tuple[str, Unit]] = {
    "cpu": ("CPU", "cores"),
    "memory": ("memory", "bytes"),
    "throttled": ("CPU throttling", "share"),
    "restarts": ("restarts", "number"),
    "cpu_share": ("CPU in use", "share"),
    "memory_share": ("memory in use", "share"),
    "queue_depth": ("queue depth", "number"),
    "queue_latency": ("mean wait in the queue", "seconds"),
    "busy_workers": ("busy workers", "number"),
    "client_wait": ("mean wait for its Kubernetes client's limit", "seconds"),
    "requests": ("Kubernetes requests a second", "number"),
}


class Component(Struct, frozen=True, kw_only=True):
    """The main container of one replica."""

    role: Role
    namespace: str
    workload: str
    pod: str
    container: str
    node: str = ""
    has_cpu_limit: bool = False
    restarts: int = 0


class Capacity(Struct, frozen=True):
    cores: float
    memory: float


class Figure(Struct, frozen=True):
    # A Role, or "node".
    role: str
    instance: str
    quantity: str
    value: float
    # The Unix time, on the source's clock, at which it was measured, and the seconds before then that it covers.
    taken: float
    window: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.role}/{self.instance}/{self.quantity}"

    @property
    def label_and_unit(self) -> tuple[str, Unit]:
        words, unit = _QUANTITIES[self.quantity]
        return f"{_TITLES[self.role]} {words} ({self.instance})", unit


def components(installation: Installation | None) -> list[Component]:
    workloads = (installation.workloads if installation else None) or []
    return [
        Component(
            role=workload.role,
            namespace=workload.namespace,
            workload=workload.name,
            pod=pod.name,
            container=workload.container,
            node=pod.node,
            has_cpu_limit=bool(workload.limit("cpu")),
            restarts=pod.restarts,
        )
        for role in _TITLES
        for workload in workloads
        if workload.role == role
        for pod in workload.pods or ()
    ]


class Rise(Struct, frozen=True):
    seconds: float
    amounts: tuple[float, ...]


class Counters:
    """Remembers the last sample of each group of counters."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[float, tuple[float, ...]]] = {}

    def rise(self, key: Hashable, taken: float, *values: float) -> Rise | None:
        """None for a first sample, for a cached one that was seen before, and after a reset."""
        if self._seen(key, taken):
            return None
        before = self._last.get(key)
        self._last[key] = (taken, values)
        if before is None:
            return None
        amounts = tuple(now - then for now, then in zip(values, before[1], strict=True))
        return Rise(taken - before[0], amounts) if min(amounts) >= 0 else None

    def rises(self, groups: Mapping[Hashable, tuple[float, ...]]) -> list[Rise]:
        """`rise` for each key's time and values, or nothing. Waits until the source has renewed them all."""
        if any(self._seen(key, taken) for key, (taken, *_) in groups.items()):
            return []
        found = [rise for key, sample in groups.items() if (rise := self.rise(key, *sample))]
        return found if len(found) == len(groups) else []

    def _seen(self, key: Hashable, taken: float) -> bool:
        return key in self._last and taken <= self._last[key][0]


class Restarts:
    """Counts each replica's restarts from the first sight of its workload."""

    def __init__(self) -> None:
        self._workloads: set[tuple[str, str]] = set()
        # By pod: the count that Kubernetes last gave, and ours.
        self._counts: dict[tuple[str, str], tuple[int, int]] = {}

    def read(self, found: Iterable[Component], taken: float) -> list[Figure]:
        figures, known = [], set(self._workloads)
        for each in found:
            workload, pod = (each.namespace, each.workload), (each.namespace, each.pod)
            self._workloads.add(workload)
            last, count = self._counts.get(pod, (0 if workload in known else each.restarts, 0))
            # A StatefulSet's new pod has the old name, and counts from zero.
            count += each.restarts - last if each.restarts >= last else each.restarts
            self._counts[pod] = (each.restarts, count)
            figures.append(Figure(each.role, each.pod, "restarts", count, taken))
        return figures
