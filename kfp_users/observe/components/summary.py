"""The kubelet's /stats/summary. Unlike its other pages, it gives the CPU in use without a second reading."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from kfp_users.observe.components.figures import Capacity, Component, Figure


class _Json(Struct, rename="camel", frozen=True):
    pass


class _Reference(_Json, frozen=True):
    name: str = ""
    namespace: str = ""


class Disk(_Json, frozen=True):
    name: str = ""
    pvc_ref: _Reference | None = None
    capacity_bytes: int | None = None
    available_bytes: int | None = None
    inodes: int | None = None
    inodes_free: int | None = None


class _Use(_Json, frozen=True):
    usage_nano_cores: int | None = None
    working_set_bytes: int | None = None


class _Measured(_Json, frozen=True):
    name: str = ""
    cpu: _Use = _Use()
    memory: _Use = _Use()


class _Runtime(_Json, frozen=True):
    image_fs: Disk = Disk()


class _Node(_Measured, frozen=True):
    fs: Disk = Disk()
    runtime: _Runtime = _Runtime()


class _Pod(_Json, frozen=True):
    pod_ref: _Reference
    containers: list[_Measured] | None = None
    volume: list[Disk] = []


class Summary(_Json, frozen=True):
    node: _Node
    pods: list[_Pod] = []


def usage(
    summary: Summary, found: Sequence[Component], node: str, capacity: Capacity | None, taken: float
) -> Iterator[Figure]:
    def figures(role: str, name: str, of: _Measured, whole: Capacity, suffix: str) -> Iterator[Figure]:
        if of.cpu.usage_nano_cores is not None:
            yield Figure(role, name, f"cpu{suffix}", of.cpu.usage_nano_cores / 1e9 / whole.cores, taken)
        if of.memory.working_set_bytes:
            yield Figure(role, name, f"memory{suffix}", of.memory.working_set_bytes / whole.memory, taken)

    wanted = {(each.namespace, each.pod, each.container): each for each in found}
    for pod in summary.pods:
        for container in pod.containers or ():
            if each := wanted.get((pod.pod_ref.namespace, pod.pod_ref.name, container.name)):
                yield from figures(each.role, each.pod, container, Capacity(1, 1), "")
    if capacity:
        yield from figures("node", node, summary.node, capacity, "_share")
