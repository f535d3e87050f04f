"""Requests for evidence that may be missing. What is refused is asked for once, and reported with the fix."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec

from kfp_users.installation.grants import Grant, grant, missing_rights
from kfp_users.installation.objects import Page
from kfp_users.installation.source import PAGE_SIZE
from kfp_users.kube.client import Kube, KubeError
from kfp_users.results.installation import MissingAccess

T = TypeVar("T")
Evidence = Literal["component logs", "events", "edits", "control plane", "webhooks", "volumes", "policies"]

_SUBJECTS: dict[Evidence, str] = {
    "component logs": "The components' own logs",
    "events": "The components' Warning events",
    "edits": "Changes to the installation",
    "control plane": "The figures of Kubernetes' API server",
    "webhooks": "The admission webhooks",
    "volumes": "The volumes and the nodes' disks",
    "policies": "The NetworkPolicies",
}
_MAX_PAGES = 4
_MAX_COMMANDS = 4


class Right(NamedTuple):
    evidence: Evidence
    verb: str
    # With its group, as in replicasets.apps; or a path, as in /metrics.
    resource: str
    # Empty for the whole cluster.
    namespace: str = ""

    def path(self, name: str = "") -> str:
        resource, _, part = self.resource.partition("/")
        resource, _, group = resource.partition(".")
        words = [*(("namespaces", self.namespace) if self.namespace else ()), resource, name, part]
        return "/".join([f"/apis/{group}/v1" if group else "/api/v1", *(quote(each, "") for each in words if each)])


class Access:
    """Its methods give None for whatever can't be read."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self._answered: set[Right] = set()
        self._errors: dict[Right, KubeError] = {}
        self._may_proxy: bool | None = None

    def read(self, right: Right, request: Callable[[], T]) -> T | None:
        if right not in self._answered and (known := self._errors.get(right)) and known.status == 403:
            return None
        try:
            reply = request()
        except msgspec.DecodeError:
            self._errors[right] = self.kube.unexpected_reply()
        except KubeError as error:
            # Such as a container that has not started, or is gone.
            if error.status not in (400, 404):
                self._errors[right] = error
        else:
            self._answered.add(right)
            return reply
        return None

    def get(self, right: Right, name: str, kind: type[T], **query: str | int) -> T | None:
        return self.read(right, lambda: msgspec.json.decode(self.kube.get(right.path(name), **query), type=kind))

    def items(self, right: Right, kind: type[T], **query: str | int) -> list[T] | None:
        found: list[T] = []
        for _ in range(_MAX_PAGES):
            page = self.get(right, "", Page[kind], limit=PAGE_SIZE, **query)  # type: ignore[valid-type]
            if page is None:
                return found or None
            found += page.items or []
            if not page.metadata.next_page:
                break
            query["continue"] = page.metadata.next_page
        return found

    def may_proxy_nodes(self) -> bool:
        """Asks first, because a refused request to a kubelet looks like an attack in an audit log."""
        if self._may_proxy is None:
            asking = Right("volumes", "create", "selfsubjectaccessreviews.authorization.k8s.io")
            self._may_proxy = self.read(asking, lambda: self.kube.may("get", "nodes/proxy", namespace=None))
        return bool(self._may_proxy)

    def missing(self) -> Iterator[MissingAccess]:
        """Of what has never answered."""
        for evidence, subject in _SUBJECTS.items():
            failed = {
                right: error
                for right, error in self._errors.items()
                if right.evidence == evidence and right not in self._answered
            }
            if failed:
                refused = [(right, error) for right, error in failed.items() if error.status == 403]
                why = f"{subject} were not all read: {next(iter(failed.values())).reason}."
                if grants := [self._grant(right, error.reason) for right, error in refused[:_MAX_COMMANDS]]:
                    yield missing_rights(evidence, why, grants)
                else:
                    yield MissingAccess(evidence=evidence, why=why, fix="Check that kubectl can read them.")
            elif evidence == "volumes" and self._may_proxy is False:
                why = f"{subject} were not read: only the kubelets report them, and the account may not read those."
                how = "Grant `get` on it" if self.kube.context else "Add --allow-node-proxy to `kfp-load cluster run`"
                fix = f"That takes nodes/proxy, which amounts to control of every node. {how} if that is acceptable."
                yield MissingAccess(evidence=evidence, why=why, fix=fix)

    def _grant(self, right: Right, refusal: str) -> Grant:
        purpose = right.resource.partition(".")[0].strip("/").replace("/", "-")
        return grant(purpose, [right.verb], [right.resource], right.namespace, refusal, self.kube.context)
