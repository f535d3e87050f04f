"""The components' figures of this moment, for `inspect`."""

import time
from collections.abc import Iterable

import gevent

from kfp_users.kube.client import Kube
from kfp_users.observe.components import gaps
from kfp_users.observe.components.figures import Figure, components
from kfp_users.observe.components.observer import MAX_NODES
from kfp_users.observe.components.sources import Cost, Sources
from kfp_users.results.installation import Installation, MissingAccess, parse_quantity

# Between the two readings that a rate takes.
PAUSE_S = 1.5
# A container that uses less of its CPU limit is hardly throttled.
_NEAR_LIMIT = 0.5


class Present:
    """`figures` grows while they are read, so that a reading that is cut short keeps what it has."""

    def __init__(self, kube: Kube, installation: Installation) -> None:
        self.figures: dict[str, float] = {}
        self._sources = Sources(kube, self, time.time, at_once=True)
        self._installation, self._found = installation, components(installation)
        self._nodes = list(dict.fromkeys(each.node for each in self._found if each.node))[:MAX_NODES]

    def add(self, figures: Iterable[Figure], max_age: float) -> None:
        self.figures |= {each.name: each.value for each in figures}

    def read(self) -> None:
        sources, cost = self._sources, Cost()
        sources.usage(self._found, self._nodes, cost)
        for pause in (0, PAUSE_S):
            gevent.sleep(pause)
            sources.throttling(self._found, self._nodes, cost)
            sources.processes(self._found, cost)

    def await_throttling(self) -> None:
        """Of the containers near their limit. The kubelet renews those counters only every 10 to 20 s."""
        while self._sources.may_proxy_nodes and not self._sources.given_up("cadvisor"):
            waiting = []
            for each in self._found:
                workload, name = self._installation.workload(each.role), f"{each.role}/{each.pod}"
                limit = parse_quantity(workload.limits.get("cpu")) if workload else None
                is_near = limit and self.figures.get(f"{name}/cpu", 0.0) >= limit * _NEAR_LIMIT
                if is_near and f"{name}/throttled" not in self.figures:
                    waiting.append(each)
            if not waiting:
                return
            gevent.sleep(PAUSE_S)
            self._sources.throttling(waiting, self._nodes, Cost())

    def missing(self) -> list[MissingAccess]:
        return gaps.missing_access(self._sources, cpu_limits=any(each.has_cpu_limit for each in self._found))
