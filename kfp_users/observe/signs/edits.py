"""Changes to the components and their ConfigMaps: those between our readings, and those that Kubernetes dates."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from kfp_users import text
from kfp_users.installation.container import Configuration
from kfp_users.installation.objects import Reference, Template, WorkloadObject
from kfp_users.installation.roles import main_container
from kfp_users.installation.snapshot import Component
from kfp_users.observe.signs.access import Access, Right
from kfp_users.results.signs import Edit

EARLIER_S = 900.0
_MOST_EDITS, _MOST_AT_ONCE = 60, 5
_MOST_CONFIG_MAPS = 10
# What happens this soon after an edit, or after an object's creation, follows from that.
_CONSEQUENCE_S = 60.0
# Any other value may be a secret, so only its name is kept.
_HARMLESS = re.compile(r"true|false|[\d.]{1,7}(?:[a-zA-Z]{1,2}[\d.]{0,4}){0,3}", re.IGNORECASE)
_SECRET_NAME = re.compile("PASS|PWD|SECRET|TOKEN|KEY|CREDENTIAL", re.IGNORECASE)
_SHOWN = re.compile(r"image|replicas|(?:requests|limits)\..*")
_REVISION = "deployment.kubernetes.io/revision"

Values = Mapping[str, str]


class _Write(Struct, rename="camel"):
    time: datetime | None = None
    subresource: str = ""
    fields_v1: dict[str, dict[str, msgspec.Raw]] = {}


class _Metadata(Struct, rename="camel"):
    name: str
    creation_timestamp: datetime | None = None
    annotations: dict[str, str] = {}
    owner_references: list[Reference] = []
    managed_fields: list[_Write] = []

    @property
    def created(self) -> float:
        return self.creation_timestamp.timestamp() if self.creation_timestamp else 0.0

    def last_write(self) -> tuple[float, _Write]:
        writes = [(each.time.timestamp(), each) for each in self.managed_fields if each.time and not each.subresource]
        return max(writes, key=lambda each: each[0], default=(self.created, _Write()))


class _ConfigMap(Struct):
    metadata: _Metadata
    data: dict[str, str] = {}


class _ReplicaSetSpec(Struct):
    template: Template


class _ReplicaSet(Struct):
    metadata: _Metadata
    spec: _ReplicaSetSpec


class Edits:
    """Times are Unix times."""

    def __init__(self, access: Access, redact: Callable[[str], str], since: float) -> None:
        self.found: list[Edit] = []
        self._access, self._redact, self._since = access, redact, since
        self._values: dict[tuple[str, str], Values] = {}
        self._pods: set[str] = set()

    def follow(self, components: Sequence[Component], now: float) -> None:
        """Compares a reading with the one before. Only the first makes requests."""
        history: dict[str, list[_ReplicaSet]] = {}
        for each in components:
            workload, namespace = each.workload, each.workload.metadata.namespace
            head = Edit(role=each.role, object=_name(workload), namespace=namespace, what="", at=now)
            values = _values(workload) | {"replicas": str(workload.spec.replicas)}
            before, self._values[namespace, head.object] = self._values.get((namespace, head.object)), values
            born = 0.0
            if before is not None:
                self._compare(head, before, values)
            elif workload.kind == "Deployment":
                if namespace not in history:
                    right = Right("edits", "list", "replicasets.apps", namespace)
                    history[namespace] = self._access.items(right, _ReplicaSet) or []
                born = self._earlier(head, workload, history[namespace])
            self._new_pods(head, each, born)

    def read_config_maps(self, components: Sequence[Component], now: float) -> None:
        """One that several components use is given to the first of them."""
        users = {
            (each.workload.metadata.namespace, name): each.role
            for each in components[::-1]
            for name in config_maps_of(each)
        }
        for (namespace, name), role in list(users.items())[-_MOST_CONFIG_MAPS:]:
            if found := self._access.get(Right("edits", "get", "configmaps", namespace), name, _ConfigMap):
                written, write = found.metadata.last_write()
                head = Edit(role=role, object=f"configmap/{name}", namespace=namespace, what="", at=written)
                before, self._values[namespace, head.object] = self._values.get((namespace, head.object)), found.data
                if before is not None:
                    # Taking a key away leaves no time.
                    head.at = written if now - written < _CONSEQUENCE_S else now
                    self._compare(head, before, found.data)
                elif written > found.metadata.created + 1:
                    keys = [key[2:] for key in write.fields_v1.get("f:data", ()) if key[2:] in found.data]
                    # A writer owns all that it ever set, which tells what it changed only if that is little.
                    what = " or ".join(keys) if len(keys) <= _MOST_AT_ONCE else "data"
                    if keys:
                        self._add(head, what, None, found.data.get(what))

    def _earlier(self, head: Edit, workload: WorkloadObject, sets: list[_ReplicaSet]) -> float:
        """Gives the time at which its present ReplicaSet was created."""
        own = [each for each in sets if workload.metadata.name in (by.name for by in each.metadata.owner_references)]
        own.sort(key=lambda each: each.metadata.annotations.get(_REVISION, "").zfill(12))
        if not own:
            return 0.0
        present = own[-1].metadata
        written = present.last_write()[0]
        # A change back to an earlier template uses its ReplicaSet again.
        head.at = written if f"{_REVISION}-history" in present.annotations else present.created
        if len(own) > 1:
            spec = msgspec.structs.replace(workload.spec, template=own[-2].spec.template)
            if not self._compare(head, _values(msgspec.structs.replace(workload, spec=spec)), _values(workload)):
                self._add(head, "pod template", None, None)
        if written > head.at + _CONSEQUENCE_S:
            head.at = written
            self._add(head, "replicas", None, str(workload.spec.replicas))
        return present.created

    def _new_pods(self, head: Edit, component: Component, born: float) -> None:
        for pod in component.pods or ():
            placed = [each.last_transition_time for each in pod.status.conditions if each.type == "PodScheduled"]
            if pod.metadata.uid not in self._pods and placed and placed[0]:
                self._pods.add(pod.metadata.uid)
                head.at = placed[0].timestamp()
                causes = [born, *(each.at for each in self.found if each.object == head.object)]
                if all(abs(head.at - cause) > _CONSEQUENCE_S for cause in causes):
                    self._add(head, "pod", None, None)

    def _compare(self, head: Edit, before: Values, after: Values) -> bool:
        changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
        for name in changed[:_MOST_AT_ONCE]:
            self._add(head, name, before.get(name, ""), after.get(name, ""))
        return bool(changed)

    def _add(self, head: Edit, what: str, before: str | None, after: str | None) -> None:
        def shown(value: str | None) -> str | None:
            if value and not _SHOWN.fullmatch(what) and (_SECRET_NAME.search(what) or not _HARMLESS.fullmatch(value)):
                return None
            return value and text.one_line(self._redact(value))

        if head.at >= self._since and len(self.found) < _MOST_EDITS:
            what = text.one_line(what, 100)
            self.found.append(msgspec.structs.replace(head, what=what, before=shown(before), after=shown(after)))


def _name(workload: WorkloadObject) -> str:
    return f"{workload.kind.lower()}/{workload.metadata.name}"


def _values(workload: WorkloadObject) -> dict[str, str]:
    container = main_container(workload)
    values = {"image": container.image}
    for kind, amounts in (("requests", container.resources.requests), ("limits", container.resources.limits)):
        values |= {f"{kind}.{name}": amount for name, amount in amounts.items()}
    values |= {each.name: repr(each.value_from) if each.value_from else each.value for each in container.env}
    name = "command"
    for word in Configuration(container, lambda _: None).words:
        if flag := re.fullmatch(r"(--?[a-zA-Z][\w.-]+)(?:=(.*))?", word):
            # One dash may be followed by a value, as in mysql's -pPASSWORD.
            name, word = (flag[1], flag[2] or "true") if word.startswith("--") or flag[2] else ("command", word)
        values[name] = f"{values[name]} {word}" if values.get(name, "true") != "true" else word
    return values


def config_maps_of(component: Component) -> Iterator[str]:
    container = main_container(component.workload)
    references = [each.value_from.config_map_key_ref for each in container.env if each.value_from]
    references += [each.config_map_ref for each in container.env_from]
    volumes = [each.config_map for each in component.workload.spec.template.spec.volumes]
    yield from (each.name for each in filter(None, references))
    yield from (each.name for each in filter(None, volumes))
    if (flag := Configuration(container, lambda _: None).flag("--configmap")) and flag.value:
        yield flag.value
