"""What tune keeps an eye on: other people's runs, the components' health, and whether new pods have taken over."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from time import monotonic
from urllib.parse import quote

import msgspec
from msgspec import Struct

from kfp_users.installation.health import FaultHistory
from kfp_users.installation.objects import Page
from kfp_users.installation.snapshot import Snapshot
from kfp_users.kube.client import Kube, KubeError
from kfp_users.results.installation import Fault
from kfp_users.tune.changer import read
from kfp_users.tune.journal import Rollout

_MOST_PAGES = 20
# A busy component misses a probe now and then, and a new one is not ready at first.
_PASSING, _PASSING_S = ("NotReady", "NoEndpoints"), 45.0


class _Metadata(Struct, rename="camel"):
    name: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _Named(Struct):
    metadata: _Metadata


def others_runs(kube: Kube, namespace: str, test_ids: Collection[str]) -> list[str]:
    """The Workflows that have not ended and are not of our tests, in a namespace or else everywhere."""
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    path = f"/apis/argoproj.io/v1alpha1{scope}/workflows"
    try:
        listed = list(_listed(kube, path, "workflows.argoproj.io/completed!=true"))
    except KubeError as error:
        # There is no such kind.
        if error.status == 404:
            return []
        raise

    def is_ours(each: _Metadata) -> bool:
        # A run's name is in an annotation, and a schedule's in a label.
        names = [each.name, *each.labels.values(), each.annotations.get("pipelines.kubeflow.org/run_name", "")]
        return any(test_id in name for test_id in test_ids for name in names)

    return [f"{each.namespace}/{each.name}" for each in listed if not (each.deletion_timestamp or is_ours(each))]


def has_taken_over(kube: Kube, rollout: Rollout) -> bool:
    """Whether all its pods are new and ready, the old ones are gone, and one holds its lease."""
    workload = read(kube, (rollout.namespace, rollout.object))
    status, wanted = workload.get("status", {}), workload["spec"]["replicas"]
    counts = {status.get(each, 0) for each in ("replicas", "updatedReplicas", "readyReplicas")}
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"] or counts != {wanted}:
        return False
    namespace, labels = quote(rollout.namespace, safe=""), workload["spec"]["selector"].get("matchLabels", {})
    pods = _listed(kube, f"/api/v1/namespaces/{namespace}/pods", ",".join(map("=".join, labels.items())))
    own = [each for each in pods if each.name.startswith(f"{workload['metadata']['name']}-"[:58])]
    if any(each.deletion_timestamp for each in own):
        return False
    if not (rollout.lease and wanted):
        return True
    try:
        lease = kube.get(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{quote(rollout.lease, safe='')}")
    except KubeError as error:
        if error.status in (403, 404):
            return True
        raise
    return msgspec.json.decode(lease).get("spec", {}).get("holderIdentity") in [each.name for each in own]


class Health:
    """Since a change. What was wrong before it doesn't count."""

    def __init__(self, snapshot: Snapshot, known: Sequence[Fault] = ()) -> None:
        self._history = FaultHistory()
        self._history.add(snapshot, monotonic(), datetime.now(UTC))
        self._known = {(each.object, each.reason) for each in (*known, *self._history.faults)}

    def faults(self, snapshot: Snapshot) -> list[Fault]:
        """Of KFP's components, those that are going on now."""
        self._history.add(snapshot, now := monotonic(), datetime.now(UTC))
        going_on = (each for each in self._history.faults if each.end == now and each.role not in ("other", "node"))
        return [each for each in going_on if (each.object, each.reason) not in self._known]


def may_pass(fault: Fault) -> bool:
    return fault.reason in _PASSING and fault.end - fault.start < _PASSING_S


def is_starting(fault: Fault) -> bool:
    return fault.reason in _PASSING


def _listed(kube: Kube, path: str, selector: str) -> Iterator[_Metadata]:
    query: dict[str, str | int] = {"labelSelector": selector, "limit": 500}
    for _ in range(_MOST_PAGES):
        page = msgspec.json.decode(kube.list_metadata(path, **query), type=Page[_Named])
        yield from (each.metadata for each in page.items or ())
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page
