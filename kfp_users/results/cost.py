"""What one run costs, and what a rate of runs needs. None means "not measured"."""

from msgspec import Struct

# What the nodes did beyond KFP's components.
OWN_PODS = "own pods"


class Use(Struct, kw_only=True):
    # Beyond what it used before the load.
    core_seconds: float
    # For as long as a run is active.
    memory_bytes: int | None = None


class RunCost(Struct, kw_only=True):
    """A mean, with the share of the scenario's other calls that falls to one run."""

    # The runs that it rests on, and how many began a second.
    runs: int
    rate: float
    # By role, and OWN_PODS.
    parts: dict[str, Use]
    # Of Argo's controller, to Kubernetes.
    kubernetes_calls: float | None = None
    # In KFP's tables of runs and tasks.
    stored_bytes: int | None = None
    # Of the nodes that take pods, and what of that was in use before the load. None unless all were measured.
    cores: float | None = None
    cores_at_rest: float | None = None

    @property
    def core_seconds(self) -> float | None:
        return sum(each.core_seconds for each in self.parts.values()) if OWN_PODS in self.parts else None

    @property
    def core_seconds_of_components(self) -> float:
        return sum(each.core_seconds for name, each in self.parts.items() if name != OWN_PODS)

    @property
    def cpu_allows(self) -> float | None:
        """Runs a second."""
        if self.cores and self.cores_at_rest is not None and self.core_seconds:
            return max(0.0, self.cores - self.cores_at_rest) / self.core_seconds
        return None


class Need(Struct, kw_only=True):
    # "cores", "memory", a resource of the nodes such as "pods", or a setting such as workflow-controller/parallelism.
    name: str
    needs: float
    has: float | None = None

    @property
    def is_short(self) -> bool:
        return self.has is not None and self.needs > self.has


class Sizing(Struct, kw_only=True):
    # Runs a second: the rate that it is for, and the highest at which runs were seen to end.
    rate: float
    measured_rate: float
    # The factor on that rate that the needs allow for.
    margin: float
    needs: list[Need]
    # What could not be worked out, each as a noun phrase.
    unknown: list[str] = []
