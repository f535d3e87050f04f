"""Typed requests to Kubernetes. What the account may not read is asked for once, and then reported with the fix."""

from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from kfp_users.installation.grants import grant, missing_rights
from kfp_users.installation.objects import ConfigMap, Named, Page, Pod, Version
from kfp_users.installation.operators import OPERATORS, carried_part
from kfp_users.kube.client import Kube, KubeError, log_path
from kfp_users.kube.pods import RUN_LABEL
from kfp_users.results.installation import MissingAccess, Owner, OwningResource

T = TypeVar("T")

PAGE_SIZE = 500
EVERYWHERE = ""
# Leaves out the pods of runs, of which there may be thousands.
NOT_OF_RUNS = f"!{RUN_LABEL},!workflows.argoproj.io/workflow"
# The resources that are read in KFP's namespace, and where they are served.
_ROOTS = {
    "deployments.apps": "/apis/apps/v1",
    "statefulsets.apps": "/apis/apps/v1",
    "pods": "/api/v1",
    "services": "/api/v1",
    "endpointslices.discovery.k8s.io": "/apis/discovery.k8s.io/v1",
    "configmaps": "/api/v1",
    "resourcequotas": "/api/v1",
}
_MAX_CONFIG_MAPS = _MAX_OWNERS = 10
_MAX_COMMANDS = 4
_LATELY_S, _LATELY_LINES = 30, 2000


class Resources:
    """Its methods give None for what is refused or not served, and raise KubeError for any other failure."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        # Kubernetes' message, by namespace and resource.
        self._refusals: dict[tuple[str, str], str] = {}
        self._config_maps: dict[tuple[str, str], ConfigMap | None] = {}
        self._owners: dict[tuple[str, Owner], OwningResource | None] = {}

    def page(self, resource: str, namespace: str, kind: type[T], **query: str | int) -> Page[T] | None:
        return self._get(resource, namespace, "", Page[kind], {"limit": PAGE_SIZE} | query)  # type: ignore[valid-type]

    def items(self, resource: str, namespace: str, kind: type[T], **query: str | int) -> list[T] | None:
        page = self.page(resource, namespace, kind, **query)
        return None if page is None else page.items or []

    def config_map(self, namespace: str, name: str) -> ConfigMap | None:
        """Each is read once. One that doesn't exist is empty, and has no name."""
        key = (namespace, name)
        if key not in self._config_maps and len(self._config_maps) < _MAX_CONFIG_MAPS:
            found = self._get("configmaps", namespace, name, ConfigMap, {})
            self._config_maps[key] = found or (None if self.refused("configmaps", namespace) else ConfigMap())
        return self._config_maps.get(key)

    def owner(self, namespace: str, owner: Owner) -> OwningResource | None:
        """Of an object in that namespace, if it is in the table of operators. Each is read once."""
        key, operator = (namespace, owner), OPERATORS.get(owner.kind)
        if operator and key not in self._owners and len(self._owners) < _MAX_OWNERS:
            path, scope = operator.path(namespace, owner.name), namespace * operator.namespaced
            body, self._owners[key] = self._request(path, operator.resource, scope, {}), None
            if body:
                content = carried_part(operator, self._decode(body, dict[str, Any]))
                own = self._decode(body, Named).metadata.owner
                self._owners[key] = OwningResource(kind=owner.kind, name=owner.name, content=content, owner=own)
        return self._owners.get(key)

    def forget_settings(self) -> None:
        self._config_maps.clear()
        self._owners.clear()

    def logged_lately(self, pod: Pod, container: str) -> str:
        """Empty if it can't be read."""
        path = log_path(pod.metadata.namespace, pod.metadata.name)
        with suppress(KubeError):
            return self.kube.get_text(path, container=container, sinceSeconds=_LATELY_S, tailLines=_LATELY_LINES)
        return ""

    def version(self) -> str | None:
        try:
            return self._decode(self.kube.get("/version"), Version).git_version
        except KubeError as error:
            if error.status in (403, 404):
                return None
            raise

    def refused(self, resource: str, namespace: str) -> bool:
        return (namespace, resource) in self._refusals

    def missing_access(self, needed: list[tuple[str, str]]) -> MissingAccess | None:
        """Of the namespaces and resources that are `needed`; a search also asks in places that don't matter."""
        refused: dict[str, list[str]] = {}
        for namespace, resource in dict.fromkeys(needed):
            if self.refused(resource, namespace):
                refused.setdefault(namespace, []).append(resource)
        if not refused:
            return None
        places, grants = [], []
        for namespace, resources in list(refused.items())[:_MAX_COMMANDS]:
            names = ", ".join(resource.partition(".")[0] for resource in resources)
            places.append(f"{names} in namespace {namespace}" if namespace else names)
            refusal = self._refusals[namespace, resources[0]]
            wanted = [resource for place, resource in dict.fromkeys(needed) if place == namespace]
            grants.append(grant("installation", ("get", "list"), wanted, namespace, refusal, self.kube.context))
        if len(refused) > _MAX_COMMANDS:
            places.append(f"the same in {len(refused) - _MAX_COMMANDS} more")
        why = f"The account may not read {'; '.join(places)}."
        return missing_rights("installation", why, grants)

    def _get(self, resource: str, namespace: str, name: str, kind: type[T], query: dict[str, str | int]) -> T | None:
        # A right to get may be limited to certain names.
        if not name and self.refused(resource, namespace):
            return None
        parts = [*(("namespaces", namespace) if namespace else ()), resource.partition(".")[0], name]
        path = "/".join([_ROOTS.get(resource, "/api/v1"), *(quote(part, safe="") for part in parts if part)])
        body = self._request(path, resource, namespace, query)
        return None if body is None else self._decode(body, kind)

    def _request(self, path: str, resource: str, namespace: str, query: dict[str, str | int]) -> bytes | None:
        try:
            return self.kube.get(path, **query)
        except KubeError as error:
            if error.status == 403:
                self._refusals[namespace, resource] = error.reason
            elif error.status != 404:
                raise
            return None

    def _decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(body, type=kind)
        except msgspec.DecodeError:
            raise self.kube.unexpected_reply() from None


def resources_in(namespace: str) -> list[tuple[str, str]]:
    """What is read in KFP's own namespace."""
    return [(namespace, resource) for resource in _ROOTS]
