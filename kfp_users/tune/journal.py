"""The ConfigMap that holds the undo of every change, and so also shows that a tune is at work."""

from typing import Self
from urllib.parse import quote

import msgspec
from msgspec import Struct

from kfp_users.errors import KfpLoadError
from kfp_users.installation.edits import Edit
from kfp_users.installation.objects import Page
from kfp_users.kube.client import KubeError
from kfp_users.kube.writer import KubeWriter
from kfp_users.results.fix import Change

NAME = "kfp-load-tune"
_KEY, _FORMAT = "journal.json", 1


class Rollout(Struct, frozen=True):
    namespace: str
    # As kubectl names it.
    object: str
    lease: str = ""


class Step(Struct, kw_only=True):
    changes: list[Change]
    edits: list[Edit]
    # What an operator makes of the edits. These are only waited for.
    effects: list[Edit] = []
    rollouts: list[Rollout] = []


class _Content(Struct, kw_only=True):
    format: int = _FORMAT
    # Who is at work. Empty when the steps were kept.
    holder: str
    steps: list[Step] = []
    # What removes the objects of the test that was going on.
    cleanup: str = ""


class _Metadata(Struct, rename="camel"):
    namespace: str
    resource_version: str


class _ConfigMap(Struct):
    metadata: _Metadata
    data: dict[str, str] = {}


class Journal:
    """A write fails with KubeError if someone else has written since, as `tune --undo` does to take over."""

    def __init__(self, kube: KubeWriter, stored: _ConfigMap) -> None:
        self._kube, self.namespace, self._version = kube, stored.metadata.namespace, stored.metadata.resource_version
        try:
            content = msgspec.json.decode(stored.data.get(_KEY, ""), type=_Content)
        except msgspec.DecodeError as error:
            fix = "Put back by hand what it lists, and delete it."
            raise KfpLoadError(f"The ConfigMap {NAME} in {self.namespace} is damaged: {error}. {fix}") from None
        if content.format > _FORMAT:
            raise KfpLoadError(f"A newer kfp-load wrote the ConfigMap {NAME} in {self.namespace}. Use that version.")
        self.holder, self.steps, self.cleanup = content.holder, content.steps, content.cleanup

    @classmethod
    def read(cls, kube: KubeWriter, namespace: str) -> Self | None:
        try:
            return cls(kube, _decoded(kube.get(f"{_folder(namespace)}/{NAME}")))
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    @classmethod
    def everywhere(cls, kube: KubeWriter) -> list[Self]:
        listed = kube.get("/api/v1/configmaps", fieldSelector=f"metadata.name={NAME}")
        return [cls(kube, each) for each in msgspec.json.decode(listed, type=Page[_ConfigMap]).items or ()]

    @classmethod
    def create(cls, kube: KubeWriter, namespace: str, holder: str) -> Self:
        return cls(kube, _decoded(kube.create(_folder(namespace), _manifest(_Content(holder=holder), {}))))

    def save(self) -> None:
        content = _Content(holder=self.holder, steps=self.steps, cleanup=self.cleanup)
        body = _manifest(content, {"resourceVersion": self._version})
        self._version = _decoded(self._kube.replace(self._path, body)).metadata.resource_version

    def is_ours(self) -> bool:
        """A write whose reply was lost may have been made, so the holder tells, and not the version."""
        found = self.read(self._kube, self.namespace)
        if found and found.holder == self.holder:
            self._version = found._version
            return True
        return False

    def delete(self) -> None:
        self._kube.delete(self._path)

    @property
    def _path(self) -> str:
        return f"{_folder(self.namespace)}/{NAME}"


def _folder(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps"


def _decoded(reply: bytes) -> _ConfigMap:
    return msgspec.json.decode(reply, type=_ConfigMap)


def _manifest(content: _Content, metadata: dict[str, str]) -> object:
    data = {_KEY: msgspec.json.format(msgspec.json.encode(content)).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME} | metadata, "data": data}
