"""`wait_for`: delays the test until DaemonSets and Deployments are ready."""

import time
from collections.abc import Callable
from urllib.parse import quote

import gevent
import msgspec
from msgspec import Struct, field

from kfp_users import text
from kfp_users.errors import ServerError
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.cluster import Cluster
from kfp_users.scenario.model import Workload

_TIMEOUT = 600.0


class _Metadata(Struct):
    generation: int = 0


class _Spec(Struct):
    replicas: int = 1


class _Status(Struct, rename="camel"):
    observed_generation: int = 0
    # A Deployment's.
    updated_replicas: int = 0
    available_replicas: int = 0
    replicas: int = 0
    # A DaemonSet's.
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0


class _Object(Struct):
    metadata: _Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


def not_ready(kind: str, body: bytes) -> str | None:
    """What is missing, or None. Unlike for `kubectl rollout status`, no pods at all is not ready."""
    found = msgspec.json.decode(body, type=_Object)
    status = found.status
    if status.observed_generation < found.metadata.generation:
        return "its controller hasn't seen the latest change"
    if kind == "DaemonSet":
        wanted, old = status.desired_number_scheduled, 0
        ready = min(status.updated_number_scheduled, status.number_available)
    else:
        wanted, old = found.spec.replicas, status.replicas - status.updated_replicas
        ready = min(status.updated_replicas, status.available_replicas)
    if not wanted:
        return "no node matches it" if kind == "DaemonSet" else "it is scaled to 0"
    if ready < wanted:
        return f"{ready} of {text.plural(wanted, 'pod')} ready"
    return f"{text.plural(old, 'old pod')} left" if old > 0 else None


def wait_for_workloads(
    cluster: Cluster, workloads: list[Workload], stopped: Callable[[], bool], say: Callable[[str], None]
) -> str | None:
    """Returns a note for the result if it didn't wait. Raises ServerError."""
    if not workloads:
        return None
    if cluster.absent:
        return f"`wait_for` was skipped: {cluster.why_absent}."
    try:
        kube = cluster.connect()
    except KubeError as error:
        raise ServerError(f"wait_for needs access to the cluster, but {error}.") from error
    wait_for(kube, workloads, stopped, say)
    return None


def wait_for(
    kube: Kube,
    workloads: list[Workload],
    stopped: Callable[[], bool],
    say: Callable[[str], None],
    timeout: float = _TIMEOUT,
) -> None:
    """Returns when all are ready at once, or when the test is stopped."""
    deadline = time.monotonic() + timeout
    said: list[str] | None = None
    while not stopped():
        states = [(workload, _state(kube, workload, first=said is None)) for workload in workloads]
        waiting = [f"{_name(workload)}: {state}" for workload, state in states if state]
        if not waiting:
            return
        if time.monotonic() >= deadline:
            raise ServerError(
                f"wait_for: still not ready after {text.duration(timeout)}: {'; '.join(waiting)}. "
                "Look at its pods with `kubectl describe`."
            )
        for line in waiting:
            if line not in (said or []):
                say(f"Waiting for {line}")
        said = waiting
        gevent.sleep(1)


def _state(kube: Kube, workload: Workload, *, first: bool) -> str | None:
    plural = f"{workload.kind.lower()}s"
    path = f"/apis/apps/v1/namespaces/{quote(workload.namespace, safe='')}/{plural}/{quote(workload.name, safe='')}"
    try:
        return not_ready(workload.kind, kube.get(path))
    except msgspec.DecodeError as error:
        raise ServerError(f"wait_for: {kube.host} doesn't answer as Kubernetes does. Check --kubeconfig.") from error
    except KubeError as error:
        if error.status == 404:
            fix = f"`kubectl get {plural} -A` lists those that do."
            raise ServerError(f"wait_for: {_name(workload)} doesn't exist on {kube.host}. {fix}") from error
        if error.status in (401, 403):
            fix = f"The account needs `get` on {plural} in {workload.namespace}."
            raise ServerError(f"wait_for: {_name(workload)} can't be read: {error}. {fix}") from error
        if first:
            raise ServerError(f"wait_for: {error}. Check --kubeconfig.") from error
        return str(error)


def _name(workload: Workload) -> str:
    return f"{workload.kind} {workload.namespace}/{workload.name}"
