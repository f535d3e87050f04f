"""The Warning events of the components' objects, of ScheduledWorkflows and of nodes."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from math import inf

from msgspec import Struct, field

from kfp_users.installation.objects import Metadata
from kfp_users.installation.snapshot import Component
from kfp_users.observe.signs.access import Access, Right
from kfp_users.observe.signs.lines import is_routine
from kfp_users.observe.signs.logs import settled_at
from kfp_users.observe.signs.messages import BEFORE_S, Tally

NODE_EVENTS_NAMESPACE = "default"
_MOST_RUN_NAMESPACES = 3
_MOST_OBJECTS = 200
# What Kubernetes adds to a workload's name in those of its ReplicaSets and pods.
_GENERATED = r"(-[bcdfghj-np-tv-xz24-9]{5,15}){0,2}|-\d+"
_CLAIM = r"{0}(-pvc|-pv-claim|-data)?|.+-{0}-\d+"
_OF_WORKLOADS = ("Pod", "ReplicaSet", "Deployment", "StatefulSet")


class _Object(Struct, frozen=True):
    kind: str = ""
    name: str = ""
    namespace: str = ""


class _Series(Struct, rename="camel"):
    count: int = 1
    last_observed_time: datetime | None = None


class _Event(Struct, rename="camel"):
    metadata: Metadata
    involved_object: _Object = field(default_factory=_Object)
    reason: str = ""
    message: str = ""
    count: int = 1
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    # The scheduler writes these instead.
    event_time: datetime | None = None
    series: _Series | None = None


class Events:
    def __init__(self, access: Access, redact: Callable[[str], str], began: float) -> None:
        self.tallies: dict[_Object, Tally] = {}
        self._access, self._redact, self._began = access, redact, began
        self._counts: dict[tuple[_Object, str], int] = {}

    def read(self, components: Sequence[Component], run_namespaces: Sequence[str], nodes: Collection[str]) -> None:
        lists = dict.fromkeys((each.workload.metadata.namespace, "!=Workflow") for each in components)
        others = [name for name in run_namespaces if (name, "!=Workflow") not in lists]
        lists |= dict.fromkeys((name, "=ScheduledWorkflow") for name in others[:_MOST_RUN_NAMESPACES])
        for namespace, kinds in [*lists, (NODE_EVENTS_NAMESPACE, "=Node")]:
            right, selector = Right("events", "list", "events", namespace), f"type=Warning,involvedObject.kind{kinds}"
            for event in self._access.items(right, _Event, fieldSelector=selector) or ():
                if role := _role(event.involved_object, components, nodes):
                    self._add(role, event)
        pods = {pod.metadata.name: pod for each in components for pod in each.pods or ()}
        for subject, tally in self.tallies.items():
            tally.redact(self._redact)
            if subject.kind == "Pod" and (pod := pods.get(subject.name)) and tally.settled == -inf:
                # What made it restart came before its latest start.
                ends = [ended.finished_at for each in pod.containers if (ended := each.last_state.terminated)]
                if not any(end and end.timestamp() >= self._began for end in ends):
                    tally.settled = settled_at(pod)

    def _add(self, role: str, event: _Event) -> None:
        subject, series, said = event.involved_object, event.series, f"{event.reason}: {event.message}"
        began = event.first_timestamp or event.event_time
        ended = (series.last_observed_time if series else event.last_timestamp) or began
        if not (began and ended) or ended.timestamp() < self._began - BEFORE_S or is_routine(said):
            return
        if subject not in self.tallies:
            if sum(each.head.role == role for each in self.tallies.values()) >= _MOST_OBJECTS:
                return
            name = f"{subject.kind.lower()}/{subject.name}"
            self.tallies[subject] = Tally(role, "event", name, subject.namespace, self._began)
        key, count = (subject, event.metadata.name), max(series.count if series else event.count, 1)
        tally, first, last, seen = self.tallies[subject], began.timestamp(), ended.timestamp(), self._counts.get(key)
        self._counts[key] = count
        if seen is None and count > 1 and first < last:
            # An event has only its first and last time, so the rest are taken to be evenly spread.
            each_second = (count - 1) / (last - first)
            seen = 1 if first >= self._began else min(1 + int((self._began - first) * each_second), count - 1)
            tally.add("warning", said, first, min(seen, 1 + int(BEFORE_S * each_second)))
        if count > (seen or 0):
            tally.add("warning", said, last, count - (seen or 0))


def _role(subject: _Object, components: Sequence[Component], nodes: Collection[str]) -> str | None:
    if subject.kind == "Node":
        return "node" if subject.name in nodes else None
    if subject.kind == "ScheduledWorkflow":
        return "schedule-controller"
    for each in components:
        names = each.workload.metadata
        if names.namespace != subject.namespace:
            continue
        if subject.kind in _OF_WORKLOADS and re.fullmatch(f"{re.escape(names.name)}(?:{_GENERATED})", subject.name):
            return each.role
        # As in mysql-pv-claim, or a StatefulSet's data-mysql-0.
        if subject.kind == "PersistentVolumeClaim" and re.fullmatch(_CLAIM.format(re.escape(names.name)), subject.name):
            return each.role
    return None
