"""What pods that belong to no run take of quotas and nodes. Runs' own pods are the load, and must not count twice."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from kfp_users.installation.objects import Container, Pod
from kfp_users.installation.source import EVERYWHERE, NOT_OF_RUNS, Resources
from kfp_users.kube.client import KubeError
from kfp_users.results.installation import parse_quantity

# By the names that a quota uses: pods, requests.cpu, limits.memory.
Use = dict[str, float]

_MAX_PAGES = 4
_MAX_NAMESPACES = 5
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class OtherPods:
    """They change slowly, so each list is asked for once."""

    def __init__(self, source: Resources) -> None:
        self._source = source
        self._asked: set[str] = set()
        self._by_namespace: dict[str, Use] = {}
        # None unless the whole cluster's pods were read.
        self.by_node: dict[str, Use] | None = None

    def read(self, quota_namespaces: Collection[str], *, nodes: bool) -> dict[str, Use]:
        """Gives those namespaces whose pods are known."""
        if nodes and (pods := self._pods(EVERYWHERE)) is not None:
            self.by_node = _totals((pod.spec.node_name, pod) for pod in pods)
            self._by_namespace = _totals((pod.metadata.namespace, pod) for pod in pods)
        if self.by_node is not None:
            return {name: self._by_namespace.get(name, {}) for name in quota_namespaces}
        for name in list(quota_namespaces)[:_MAX_NAMESPACES]:
            if (pods := self._pods(name)) is not None:
                self._by_namespace[name] = _totals((name, pod) for pod in pods).get(name, {})
        return dict(self._by_namespace)

    def _pods(self, namespace: str) -> list[Pod] | None:
        if namespace in self._asked:
            return None
        self._asked.add(namespace)
        pods: list[Pod] = []
        query = {"labelSelector": NOT_OF_RUNS, "fieldSelector": _UNFINISHED}
        # The rest of a reading is worth having without this.
        with suppress(KubeError):
            for _ in range(_MAX_PAGES):
                if (page := self._source.page("pods", namespace, Pod, **query)) is None:
                    break
                pods += [pod for pod in page.items or () if pod.active and not pod.metadata.name.startswith("kfp-load")]
                if not page.metadata.next_page:
                    return pods
                query["continue"] = page.metadata.next_page
        return None


def _totals(pods: Iterable[tuple[str, Pod]]) -> dict[str, Use]:
    totals: dict[str, Use] = {}
    for place, pod in pods:
        total = totals.setdefault(place, {})
        for name, amount in _use(pod).items():
            total[name] = total.get(name, 0.0) + amount
    return totals


def _use(pod: Pod) -> Mapping[str, float]:
    """As Kubernetes counts it: the containers that run together, or the largest that runs before them."""
    together: Counter[str] = Counter(pods=1)
    before: Counter[str] = Counter()
    for container in pod.spec.containers:
        together.update(_amounts(container))
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            together.update(_amounts(container))
        else:
            before |= Counter(_amounts(container))
    return together | before


def _amounts(container: Container) -> Use:
    kinds = {"requests": container.resources.requests, "limits": container.resources.limits}
    return {
        f"{kind}.{name}": parse_quantity(amount) or 0.0
        for kind, amounts in kinds.items()
        for name, amount in amounts.items()
    }


def named_as(names: Iterable[str], use: Use | None) -> Use | None:
    """By the names of a quota's or a node's resources, where `cpu` means `requests.cpu`."""
    if use is None:
        return None
    found = {name: use.get(name.removeprefix("count/")) or use.get(f"requests.{name}") for name in names}
    return {name: round(amount, 3) for name, amount in found.items() if amount}
