"""The admission webhooks that are asked about the runs' pods and Workflows."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from kfp_users.installation.objects import EndpointSlice, Metadata
from kfp_users.observe.signs.access import Access, Right
from kfp_users.observe.signs.control_plane import Counts
from kfp_users.observe.signs.selectors import Namespaces, Selector
from kfp_users.results.signs import Webhook

_MOST_WEBHOOKS, _MOST_NAMESPACES = 20, 5
_GROUPS: dict[Literal["pods", "workflows"], str] = {"pods": "", "workflows": "argoproj.io"}
# How the labels begin that KFP and Argo put on pods and Workflows.
_LABELS_OF_RUNS = ("pipeline/", "pipelines.kubeflow.org/", "workflows.argoproj.io/", "scheduledworkflows.kubeflow.org/")


class _Rule(Struct, rename="camel"):
    operations: list[str] = []
    api_groups: list[str] = []
    resources: list[str] = []

    def covers(self, group: str, resource: str) -> bool:
        wanted = (self.operations, {"CREATE"}), (self.api_groups, {group}), (self.resources, {resource, "*/*"})
        return all(names.union("*").intersection(listed) for listed, names in wanted)


class _Client(Struct):
    service: Metadata | None = None


class _Hook(Struct, rename="camel"):
    name: str
    client_config: _Client = field(default_factory=_Client)
    rules: list[_Rule] = []
    failure_policy: Literal["Fail", "Ignore"] = "Fail"
    timeout_seconds: float = 10.0
    namespace_selector: Selector = field(default_factory=Selector)
    object_selector: Selector = field(default_factory=Selector)


class _Configuration(Struct):
    metadata: Metadata
    webhooks: list[_Hook] = []


class Webhooks:
    def __init__(self, access: Access, namespaces: Namespaces) -> None:
        self._access, self._namespaces = access, namespaces
        self._found: dict[tuple[str, str], Webhook] | None = None

    def read(self, namespaces: Sequence[str]) -> None:
        """One that has since been removed or mended stays as it was at its worst."""
        serving: dict[str, bool | None] = {}
        for each in list(self._matching(namespaces[:_MOST_NAMESPACES]))[:_MOST_WEBHOOKS]:
            self._found = found = self._found or {}
            if each.service and each.service not in serving:
                serving[each.service] = self._is_serving(*each.service.split("/"))
            known = found.get((each.object, each.name))
            each.serving = False if known and known.serving is False else serving.get(each.service or "")
            if known or len(found) < _MOST_WEBHOOKS:
                found[each.object, each.name] = each

    def counted(self, counts: Counts | None) -> list[Webhook] | None:
        if self._found is None:
            return None
        return [_with_counts(each, counts) if counts else each for each in self._found.values()]

    def _matching(self, namespaces: Sequence[str]) -> Iterator[Webhook]:
        for kind in ("mutatingwebhookconfiguration", "validatingwebhookconfiguration"):
            right = Right("webhooks", "list", f"{kind}s.admissionregistration.k8s.io")
            listed = self._access.items(right, _Configuration)
            if listed is not None and self._found is None:
                self._found = {}
            for configuration, hook in ((each, hook) for each in listed or () for hook in each.webhooks):
                resources = [name for name, group in _GROUPS.items() if any(r.covers(group, name) for r in hook.rules)]
                may_select = all(
                    term.key.startswith(_LABELS_OF_RUNS) or term.holds({}) for term in hook.object_selector.terms
                )
                applies = (self._namespaces.may_select(hook.namespace_selector, name) for name in namespaces)
                if resources and may_select and any(applies):
                    service = hook.client_config.service
                    yield Webhook(
                        name=hook.name,
                        object=f"{kind}/{configuration.metadata.name}",
                        resources=resources,
                        failure_policy=hook.failure_policy,
                        timeout_s=hook.timeout_seconds,
                        service=f"{service.namespace}/{service.name}" if service else None,
                    )

    def _is_serving(self, namespace: str, name: str) -> bool | None:
        right = Right("webhooks", "list", "endpointslices.discovery.k8s.io", namespace)
        slices = self._access.items(right, EndpointSlice, labelSelector=f"kubernetes.io/service-name={name}")
        return None if slices is None else any(each.ready for each in slices)


def _with_counts(hook: Webhook, counts: Counts) -> Webhook:
    calls, seconds, failed, denied = (counts.amounts[kind, hook.name] for kind in ("count", "sum", "failed", "denied"))
    mean = round(seconds / calls, 4) if calls else None
    counted_s = round(counts.seconds, 1)
    return replace(hook, calls=int(calls), failures=int(failed), denials=int(denied), mean_s=mean, counted_s=counted_s)
