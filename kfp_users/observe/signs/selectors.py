"""Kubernetes' label selectors, and the labels of namespaces that they are held against."""

from collections.abc import Mapping

from msgspec import Struct

from kfp_users.installation.objects import Metadata
from kfp_users.observe.signs.access import Access, Right

_NAME_LABEL = "kubernetes.io/metadata.name"


class Term(Struct):
    key: str
    operator: str
    values: list[str] = []

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator.endswith("In") else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Struct, rename="camel"):
    match_labels: dict[str, str] = {}
    match_expressions: list[Term] = []

    @property
    def terms(self) -> list[Term]:
        return self.match_expressions + [Term(key, "In", [value]) for key, value in self.match_labels.items()]

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(term.holds(labels) for term in self.terms)


class _Namespace(Struct):
    metadata: Metadata


class Namespaces:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._labels: dict[str, Mapping[str, str] | None] = {}

    def may_select(self, selector: Selector, namespace: str) -> bool:
        """Where the namespace's labels can't be read, only its name can rule that out."""
        if selector.terms and namespace not in self._labels:
            found = self._access.get(Right("webhooks", "get", "namespaces"), namespace, _Namespace)
            self._labels[namespace] = found.metadata.labels if found else None
        if (labels := self._labels.get(namespace)) is None:
            return all(term.holds({_NAME_LABEL: namespace}) for term in selector.terms if term.key == _NAME_LABEL)
        return selector.selects(labels)
