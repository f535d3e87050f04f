"""The faults that a reading of the installation shows, and their history during a test."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from msgspec.structs import replace

from kfp_users import text
from kfp_users.installation.objects import NodeObject, Pod, Service
from kfp_users.installation.snapshot import BACKENDS, Component, Snapshot
from kfp_users.kube.pod_status import STARTING, ContainerStatus
from kfp_users.results.installation import Fault, Role

_USUAL_NAMES: dict[Role, str] = {
    "persistence-agent": "ml-pipeline-persistenceagent",
    "workflow-controller": "workflow-controller",
}
_NOT_READY = "NotReady"
# While other replicas serve, a new one may take this long to become ready.
_START_UP = timedelta(minutes=2)
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")
_MAX_NODE_FAULTS = 20
_MAX_FAULTS = 200


def current_faults(snapshot: Snapshot, now: datetime) -> list[Fault]:
    faults = [fault for each in snapshot.components or () if (fault := _workload_fault(each, now))]
    for role in snapshot.not_installed:
        name, message = f"deployment/{_USUAL_NAMES[role]}", "No such Deployment serves this KFP"
        faults.append(
            Fault(
                role=role,
                object=name,
                namespace=snapshot.namespace,
                state="down",
                reason="NotInstalled",
                message=message,
            )
        )
    faults += _service_faults(snapshot)
    nodes = sorted(filter(None, map(_node_fault, snapshot.nodes or ())), key=lambda fault: fault.state != "down")
    return sorted(faults + nodes[:_MAX_NODE_FAULTS], key=lambda fault: (fault.role == "other", fault.state != "down"))


def recent_restarts(snapshot: Snapshot, now: datetime, within: timedelta) -> list[Fault]:
    """The latest restart of each component that had one."""
    faults = []
    for component in snapshot.components or ():
        restarts = [
            (now - ended.finished_at, pod, container)
            for pod in component.pods or ()
            for container in pod.containers
            if (ended := container.last_state.terminated) and ended.finished_at and now - ended.finished_at < within
        ]
        if restarts:
            age, pod, container = min(restarts, key=lambda restart: restart[0])
            when = f"{text.duration(max(round(age.total_seconds()), 0))} ago"
            total = text.plural(container.restart_count, "restart")
            faults.append(_restart(component, pod, container, f"{when} ({total} in all)"))
    return faults


class FaultHistory:
    """A fault that successive readings show is one entry. Restarts count from the first reading on."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self._ongoing: dict[tuple[str, str, str], Fault] = {}
        self._first_counts: dict[tuple[str, str], int] | None = None
        self._counts: dict[tuple[str, str], int] = {}
        self._if_deleted: dict[Role, Fault] = {}

    def add(self, snapshot: Snapshot, at: float, now: datetime) -> None:
        """`at` is on the test's clock."""
        ongoing: dict[tuple[str, str, str], Fault] = {}
        for fault in (*current_faults(snapshot, now), *self._deletions(snapshot), *self._restarts(snapshot)):
            key = (fault.namespace, fault.object, fault.state)
            entry = ongoing[key] = ongoing.get(key) or self._ongoing.get(key) or self._new_entry(fault, at)
            entry.end = at
            # A crashing container is merely "not ready" for a moment after each start.
            if fault.reason != _NOT_READY or entry.reason == _NOT_READY:
                entry.reason, entry.message = fault.reason, fault.message
        self._ongoing = ongoing

    def _new_entry(self, fault: Fault, at: float) -> Fault:
        fault.start = at
        if len(self.faults) < _MAX_FAULTS:
            self.faults.append(fault)
        return fault

    def _deletions(self, snapshot: Snapshot) -> list[Fault]:
        """A backend is known by its Service, if it has one."""
        if snapshot.components is None:
            return []
        message = "It was deleted during the test"
        present = {each.role: _fault(each, "down", "Deleted", message) for each in snapshot.components}
        present |= {role: _service_fault(role, each, "Deleted", message) for role, each in snapshot.backends.items()}
        self._if_deleted |= {role: fault for role, fault in present.items() if role != "other"}
        return [replace(fault) for role, fault in self._if_deleted.items() if role not in present]

    def _restarts(self, snapshot: Snapshot) -> list[Fault]:
        if all(each.pods is None for each in snapshot.components or ()):
            return []
        first, faults = self._first_counts, []
        for component in snapshot.components or ():
            for pod in component.pods or ():
                uid, failed = pod.metadata.uid, pod.status.phase == "Failed" and pod.status.reason
                if self._has_risen((uid, ""), int(bool(failed))) and first is not None:
                    message = f"Pod {pod.metadata.name} was replaced: {pod.status.message}"
                    faults.append(_fault(component, "restarted", pod.status.reason, message))
                for container in pod.containers:
                    if self._has_risen((uid, container.name), container.restart_count) and first is not None:
                        count = text.plural(container.restart_count - first.get((uid, container.name), 0), "restart")
                        faults.append(_restart(component, pod, container, f"({count} during the test)"))
        if first is None:
            self._first_counts = dict(self._counts)
        return faults

    def _has_risen(self, key: tuple[str, str], count: int) -> bool:
        before, self._counts[key] = self._counts.get(key, 0), count
        return count > before


def _fault(component: Component, state: Literal["down", "degraded", "restarted"], reason: str, message: str) -> Fault:
    workload = component.workload
    return Fault(
        role=component.role,
        object=f"{workload.kind.lower()}/{workload.metadata.name}",
        namespace=workload.metadata.namespace,
        state=state,
        reason=text.one_line(reason, 60),
        message=text.one_line(message, 500),
    )


def _restart(component: Component, pod: Pod, container: ContainerStatus, detail: str) -> Fault:
    # Not the termination message: it may be the end of the log, with anything in it.
    ended = container.last_state.terminated
    how = f"exited with code {ended.exit_code}" if ended else "ended"
    message = f"Container {container.name} of pod {pod.metadata.name} {how} {detail}"
    return _fault(component, "restarted", (ended and ended.reason) or "Restarted", message)


def _workload_fault(component: Component, now: datetime) -> Fault | None:
    wanted, status = component.workload.spec.replicas, component.workload.status
    if wanted == 0:
        return None if component.role == "other" else _fault(component, "down", "ScaledToZero", "It has 0 replicas")
    waiting = [pod for pod in component.pods or () if pod.active and not pod.ready]
    problems = list(filter(None, map(_pod_problem, waiting)))
    problems += [
        (each.reason, each.message)
        for each in status.conditions
        if (each.type, each.status) in (("ReplicaFailure", "True"), ("Progressing", "False"))
    ]
    ready = f"{status.ready_replicas} of {text.plural(wanted, 'replica')} ready"
    state: Literal["down", "degraded"] = "degraded" if status.ready_replicas else "down"
    if problems:
        reason, message = problems[0]
        return _fault(component, state, reason, f"{ready}. {message}")
    if state == "down" or (status.ready_replicas < wanted and any(_is_overdue(pod, now) for pod in waiting)):
        return _fault(component, state, _NOT_READY, ready)
    return None


def _pod_problem(pod: Pod) -> tuple[str, str] | None:
    """Kubernetes' reason and message, unless the pod is only starting."""
    reason, message, container = pod.status.obstacle
    if reason in STARTING:
        return None
    said = f"Pod {pod.metadata.name}"
    if container and (ended := container.state.terminated or container.last_state.terminated):
        how = f"last exited with code {ended.exit_code} ({ended.reason})"
        said = f"Container {container.name} of pod {pod.metadata.name} {how}"
    return reason, f"{said}: {message}" if message else said


def _is_overdue(pod: Pod, now: datetime) -> bool:
    since = next((each.last_transition_time for each in pod.status.conditions if each.type == "Ready"), None)
    return since is not None and now - since > _START_UP


def _service_faults(snapshot: Snapshot) -> Iterator[Fault]:
    for each in (snapshot.components or ()) if snapshot.services else ():
        is_backend = each.role in BACKENDS and each.role not in snapshot.backends and each.workload.spec.replicas
        if is_backend and not any(service.selects(each.workload) for service in snapshot.services):
            yield _fault(each, "down", "NoService", "No Service selects its pods")
    if snapshot.endpoint_slices is None:
        return
    serving = {each.service for each in snapshot.endpoint_slices if each.ready}
    for role, service in snapshot.backends.items():
        if service.spec.type != "ExternalName" and service.metadata.name not in serving:
            yield _service_fault(role, service, "NoEndpoints", "The Service has no ready endpoint")


def _service_fault(role: Role, service: Service, reason: str, message: str) -> Fault:
    name, namespace = f"service/{service.metadata.name}", service.metadata.namespace
    return Fault(role=role, object=name, namespace=namespace, state="down", reason=reason, message=message)


def _node_fault(node: NodeObject) -> Fault | None:
    def fault(state: Literal["down", "degraded"], reason: str, message: str) -> Fault:
        name = f"node/{node.metadata.name}"
        return Fault(role="node", object=name, state=state, reason=reason, message=text.one_line(message, 500))

    for each in node.status.conditions:
        if each.type == "Ready" and each.status != "True":
            return fault("down", _NOT_READY, each.message)
    for each in node.status.conditions:
        if each.type in _PRESSURES and each.status == "True":
            return fault("degraded", each.type, each.message)
    return fault("degraded", "Cordoned", "It takes no new pods") if node.spec.unschedulable else None
