"""How full the components' volumes and their nodes' disks are."""

from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from kfp_users.installation.snapshot import Component
from kfp_users.observe.components.summary import Disk, Summary
from kfp_users.observe.signs.access import Access, Right
from kfp_users.results.signs import Volume

_MOST_VOLUMES = 60
# The others keep only settings and credentials in volumes that aren't claims.
_STORES = ("database", "object-store")


class Volumes:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._fullest: dict[tuple[str, str, str], Volume] | None = None

    @property
    def found(self) -> list[Volume] | None:
        return None if self._fullest is None else list(self._fullest.values())

    def read(self, components: Sequence[Component], nodes: Sequence[str]) -> None:
        right = Right("volumes", "get", "nodes/proxy")
        for node in nodes if nodes and self._access.may_proxy_nodes() else ():
            if summary := self._access.read(right, partial(self._summary, f"{right.path(node)}/stats/summary")):
                self._fullest = fullest = self._fullest or {}
                for each in _volumes(summary, node, components):
                    known = fullest.get(key := (each.namespace, each.object, each.name))
                    if each.free_bytes < known.free_bytes if known else len(fullest) < _MOST_VOLUMES:
                        fullest[key] = each

    def _summary(self, path: str) -> Summary:
        return msgspec.json.decode(self._access.kube.get(path), type=Summary)


def _volumes(summary: Summary, node: str, components: Sequence[Component]) -> Iterator[Volume]:
    owners = {(pod.metadata.namespace, pod.metadata.name): each for each in components for pod in each.pods or ()}
    for pod in summary.pods:
        if owner := owners.get((pod.pod_ref.namespace, pod.pod_ref.name)):
            settings = [each.name for each in owner.workload.spec.template.spec.volumes if each.config_map]
            for disk in pod.volume:
                holds_data = owner.role in _STORES and not disk.name.startswith(("kube-api-access", "istio", *settings))
                if disk.pvc_ref or holds_data:
                    name = f"persistentvolumeclaim/{disk.pvc_ref.name}" if disk.pvc_ref else f"pod/{pod.pod_ref.name}"
                    yield from _measured(owner.role, name, pod.pod_ref.namespace, disk.name, disk)
    root, images = summary.node.fs, summary.node.runtime.image_fs
    yield from _measured("node", f"node/{node}", "", "root", root)
    if images.capacity_bytes != root.capacity_bytes:
        yield from _measured("node", f"node/{node}", "", "images", images)


def _measured(role: str, owner: str, namespace: str, name: str, disk: Disk) -> Iterator[Volume]:
    if disk.capacity_bytes and disk.available_bytes is not None:
        yield Volume(
            role=role,
            object=owner,
            namespace=namespace,
            name=name,
            capacity_bytes=disk.capacity_bytes,
            free_bytes=disk.available_bytes,
            # Some file systems have no fixed number, and report 0 of 0.
            free_inodes=disk.inodes_free if disk.inodes else None,
        )
