"""How Kubernetes' API server answers: its latency, its own health checks, and its counters."""

from collections import Counter
from math import fsum
from time import monotonic

from msgspec import Struct

from kfp_users.exposition import samples, total
from kfp_users.kube.client import KubeError
from kfp_users.observe.signs.access import Access, Right
from kfp_users.results.model import Unit

LATENCY, WRITE_LATENCY, REJECTED = (f"control-plane/all/{name}" for name in ("latency", "write_latency", "rejected"))
SERIES: dict[str, tuple[str, Unit]] = {
    LATENCY: ("Kubernetes API latency", "seconds"),
    WRITE_LATENCY: ("Kubernetes API mean time of a write", "seconds"),
    REJECTED: ("Kubernetes API requests rejected a second", "number"),
}
_MAX_PAGE_BYTES = 50_000_000
_WRITES = ("POST", "PUT", "PATCH", "APPLY")
_WEBHOOK = "apiserver_admission_webhook"
# A request that failed sooner says nothing of latency.
_SLOW_FAILURE_S = 1.0


class Counts(Struct, frozen=True):
    """Over `seconds`. Those of webhooks are by what is counted and the webhook's name."""

    seconds: float
    amounts: Counter[tuple[str, str]]


class ControlPlane:
    def __init__(self, access: Access) -> None:
        self.failed_checks: dict[str, str] | None = None
        # Since the API server started, and between our first and last look if the same process answered both.
        self.in_all: Counts | None = None
        self.between: Counts | None = None
        self._access = access
        self._first: tuple[float, Counts] | None = None

    def latency(self, namespace: str) -> float | None:
        """Of a small list, which waits for its turn and for etcd as any controller's does."""
        began = monotonic()
        try:
            self._access.kube.get(Right("control plane", "list", "services", namespace).path(), limit=1)
        except KubeError as error:
            if not error.retryable or monotonic() - began < _SLOW_FAILURE_S:
                return None
        return monotonic() - began

    def check(self) -> None:
        ready = self._is_ready("")
        if ready is not None and self.failed_checks is None:
            self.failed_checks = {}
        if ready is False and self.failed_checks is not None:
            # The reply gives no reasons, and our client doesn't keep the text of a failure.
            name = "etcd" if self._is_ready("?exclude=etcd&exclude=etcd-readiness") else "readyz"
            self.failed_checks[name] = "It failed. `kubectl get --raw '/readyz?verbose'` lists the checks"

    def _is_ready(self, query: str) -> bool | None:
        def ask() -> bool:
            try:
                self._access.kube.get_text(f"/readyz{query}", max_bytes=100_000)
            except KubeError as error:
                if error.status != 500:
                    raise
                return False
            return True

        return self._access.read(Right("control plane", "get", "/readyz"), ask)

    def count(self, now: float) -> None:
        right, kube = Right("control plane", "get", "/metrics"), self._access.kube
        page = self._access.read(right, lambda: kube.get_text("/metrics", max_bytes=_MAX_PAGE_BYTES))
        if page is None or (started := total(page, "process_start_time_seconds")) is None:
            return
        self.in_all = counts = Counts(now - started, _amounts(page))
        if self._first is None:
            self._first = started, counts
        elif (first := self._first)[0] == started and counts.seconds > first[1].seconds:
            self.between = Counts(counts.seconds - first[1].seconds, counts.amounts - first[1].amounts)

    def figures(self) -> dict[str, float]:
        if self.between is None:
            return {}
        amounts = self.between.amounts
        found = {REJECTED: amounts["rejected", ""] / self.between.seconds}
        if writes := amounts["write count", ""]:
            found[WRITE_LATENCY] = amounts["write sum", ""] / writes
        return found


def _amounts(page: str) -> Counter[tuple[str, str]]:
    found: dict[tuple[str, str], list[float]] = {
        ("rejected", ""): [total(page, "apiserver_request_total", code="429") or 0]
    }
    for part in ("count", "sum"):
        found[f"write {part}", ""] = [
            each.value
            for each in samples(page, f"apiserver_request_duration_seconds_{part}")
            # A review is a POST that stores nothing.
            if each.labels.get("verb") in _WRITES and not each.labels.get("resource", "reviews").endswith("reviews")
        ]
        for each in samples(page, f"{_WEBHOOK}_admission_duration_seconds_{part}"):
            found.setdefault((part, each.labels.get("name", "")), []).append(each.value)
    # A call that fails is let through under the policy Ignore, and counts as a rejection under Fail.
    for each in samples(page, f"{_WEBHOOK}_(?:fail_open|rejection)_count"):
        kind = "denied" if each.labels.get("error_type") == "no_error" else "failed"
        found.setdefault((kind, each.labels.get("name", "")), []).append(each.value)
    return Counter({key: fsum(values) for key, values in found.items()})
