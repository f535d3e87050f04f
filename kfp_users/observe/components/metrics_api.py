"""Figures from the replies of metrics.k8s.io. Each function raises msgspec.DecodeError for any other reply."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from kfp_users.observe.components.figures import Capacity, Component, Figure
from kfp_users.results.installation import parse_quantity
from kfp_users.text import go_seconds


class _Metadata(Struct):
    name: str
    namespace: str = ""


class _Container(Struct):
    name: str
    usage: dict[str, str] = {}


class _Metrics(Struct):
    """Of a pod or a node. The CPU is the mean over the window that ends at the timestamp."""

    metadata: _Metadata
    timestamp: datetime
    window: str = ""
    usage: dict[str, str] = {}
    containers: list[_Container] | None = None

    @property
    def window_s(self) -> float:
        return go_seconds(self.window) or 0.0


class _List(Struct):
    items: list[_Metrics] | None


class _NodeStatus(Struct):
    capacity: dict[str, str] = {}


class _Node(Struct):
    status: _NodeStatus


def container_usage(reply: bytes, found: Sequence[Component]) -> Iterator[Figure]:
    wanted = {(each.namespace, each.pod, each.container): each for each in found}
    for pod in msgspec.json.decode(reply, type=_List).items or ():
        taken = pod.timestamp.timestamp()
        for container in pod.containers or ():
            if each := wanted.get((pod.metadata.namespace, pod.metadata.name, container.name)):
                if (cpu := parse_quantity(container.usage.get("cpu"))) is not None:
                    yield Figure(each.role, each.pod, "cpu", cpu, taken, pod.window_s)
                if memory := parse_quantity(container.usage.get("memory")):
                    yield Figure(each.role, each.pod, "memory", memory, taken)


def node_usage(reply: bytes, capacity: Capacity) -> Iterator[Figure]:
    node = msgspec.json.decode(reply, type=_Metrics)
    name, taken = node.metadata.name, node.timestamp.timestamp()
    if (cpu := parse_quantity(node.usage.get("cpu"))) is not None:
        yield Figure("node", name, "cpu_share", cpu / capacity.cores, taken, node.window_s)
    if memory := parse_quantity(node.usage.get("memory")):
        yield Figure("node", name, "memory_share", memory / capacity.memory, taken)


def node_capacity(reply: bytes) -> Capacity | None:
    """From the Node itself. Its usage includes the system's, so the share is of this and not of what is allocatable."""
    capacity = msgspec.json.decode(reply, type=_Node).status.capacity
    cores, memory = parse_quantity(capacity.get("cpu")), parse_quantity(capacity.get("memory"))
    return Capacity(cores, memory) if cores and memory else None
