"""Reads each source once. What is refused or absent is remembered, and not asked for again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Literal, Protocol
from urllib.parse import quote

import msgspec

from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.pod_metrics import PodMetrics
from kfp_users.observe.components import metrics_api, pages, summary
from kfp_users.observe.components.figures import Capacity, Component, Counters, Figure

CONTROLLER_PORT = 9090
API_SERVER_PORT = 8888
_METRICS_API = "/apis/metrics.k8s.io/v1beta1"
# Leaves out the runs' pods, which would make the reply grow with the load.
_NOT_OF_A_WORKFLOW = "!workflows.argoproj.io/workflow"
# How long each may cache a figure.
_KUBELET_AGE = 30.0
_METRICS_API_AGE = 90.0

Kind = Literal["pod metrics", "node metrics", "node", "kubelet", "cadvisor", "api-server", "workflow-controller"]


class Attempts(msgspec.Struct):
    """How the requests for one kind of page have fared."""

    replies: int = 0
    failures: int = 0
    error: KubeError | None = None
    given_up: bool = False


class Cost(msgspec.Struct):
    requests: int = 0
    size: int = 0


class Sink(Protocol):
    def add(self, figures: Iterable[Figure], max_age: float) -> None: ...


class Sources:
    def __init__(self, kube: Kube, timeline: Sink, unix_time: Callable[[], float], *, at_once: bool = False) -> None:
        """`at_once` takes the kubelet's own rates of CPU, for a caller that can't wait for its counters to move."""
        self._at_once = at_once
        self.kube = kube
        # By kind and namespace, which is empty for nodes.
        self.tried: dict[tuple[Kind, str], Attempts] = {}
        # None until it has mattered.
        self.may_proxy_nodes: bool | None = None
        self._timeline = timeline
        self._unix_time = unix_time
        self._counters = Counters()
        self.capacities: dict[str, Capacity | None] = {}
        self._pod_metrics = PodMetrics(kube)

    def once_into(self, sink: Sink) -> "Sources":
        """For one reading at once, which shares what is known of the sources."""
        other = copy(self)
        other._timeline, other._at_once = sink, True
        return other

    def usage(self, found: Sequence[Component], nodes: Sequence[str], cost: Cost) -> None:
        """From metrics.k8s.io, and from the kubelets for whatever that doesn't give."""
        for namespace in dict.fromkeys(each.namespace for each in found):
            if not self.given_up("pod metrics", namespace):
                with self._request("pod metrics", namespace, cost):
                    path = f"{_METRICS_API}/namespaces/{_quote(namespace)}/pods"
                    reply = self.kube.get(path, labelSelector=_NOT_OF_A_WORKFLOW)
                    cost.size += len(reply)
                    self._timeline.add(metrics_api.container_usage(reply, found), _METRICS_API_AGE)
        for node in nodes:
            capacity = self._capacity(node, cost)
            if capacity and not self.given_up("node metrics"):
                with self._request("node metrics", "", cost):
                    reply = self.kube.get(f"{_METRICS_API}/nodes/{_quote(node)}")
                    self._timeline.add(metrics_api.node_usage(reply, capacity), _METRICS_API_AGE)
            unmeasured = [each for each in found if each.node == node and self.given_up("pod metrics", each.namespace)]
            self._kubelet(node, unmeasured, capacity if self.given_up("node metrics") else None, cost)

    def throttling(self, found: Sequence[Component], nodes: Sequence[str], cost: Cost) -> None:
        for node in nodes:
            limited = [each for each in found if each.node == node and each.has_cpu_limit]
            if limited and self._can_proxy("cadvisor", cost):
                with self._request("cadvisor", "", cost):
                    page = self._page(f"/api/v1/nodes/{_quote(node)}/proxy/metrics/cadvisor", cost)
                    self._timeline.add(pages.throttling(page, limited, self._counters), _KUBELET_AGE)

    def processes(self, found: Sequence[Component], cost: Cost) -> None:
        """The controller's queue. Where nothing measures containers, also the processes' own CPU and memory."""
        for each in found:
            unmeasured = self.lacks_container_usage(each.namespace)
            if not each.node:
                continue
            if each.role == "workflow-controller":
                page = self._pod_page("workflow-controller", each, CONTROLLER_PORT, cost)
                self._timeline.add(pages.controller_work(page, each, self._unix_time(), self._counters), 0)
            elif each.role == "api-server" and unmeasured:
                page = self._pod_page("api-server", each, API_SERVER_PORT, cost)
            else:
                continue
            if unmeasured:
                self._timeline.add(pages.process_usage(page, each, self._unix_time(), self._counters), 0)

    def given_up(self, kind: Kind, namespace: str = "") -> bool:
        return self.tried.get((kind, namespace), Attempts()).given_up

    def lacks_container_usage(self, namespace: str) -> bool:
        return self.given_up("pod metrics", namespace) and (self.may_proxy_nodes is False or self.given_up("kubelet"))

    def _kubelet(self, node: str, found: Sequence[Component], capacity: Capacity | None, cost: Cost) -> None:
        if (found or capacity) and self._can_proxy("kubelet", cost):
            with self._request("kubelet", "", cost):
                if self._at_once:
                    path = f"/api/v1/nodes/{_quote(node)}/proxy/stats/summary"
                    reply = msgspec.json.decode(self.kube.get(path, only_cpu_and_memory="true"), type=summary.Summary)
                    self._timeline.add(summary.usage(reply, found, node, capacity, self._unix_time()), _KUBELET_AGE)
                    return
                page = self._page(f"/api/v1/nodes/{_quote(node)}/proxy/metrics/resource", cost)
                self._timeline.add(pages.container_usage(page, found, self._counters), _KUBELET_AGE)
                if capacity:
                    self._timeline.add(pages.node_usage(page, node, capacity, self._counters), _KUBELET_AGE)

    def _capacity(self, node: str, cost: Cost) -> Capacity | None:
        if node not in self.capacities and not self.given_up("node"):
            with self._request("node", "", cost):
                self.capacities[node] = metrics_api.node_capacity(self.kube.get(f"/api/v1/nodes/{_quote(node)}"))
        return self.capacities.get(node)

    def _can_proxy(self, kind: Kind, cost: Cost) -> bool:
        """Asks first, because a refused request to a kubelet looks like an attack in an audit log."""
        if self.may_proxy_nodes is None:
            cost.requests += 1
            try:
                self.may_proxy_nodes = self.kube.may("get", "nodes/proxy", namespace=None)
            except KubeError as error:
                self.may_proxy_nodes = None if error.retryable else False
        return bool(self.may_proxy_nodes) and not self.given_up(kind)

    def _pod_page(self, kind: Kind, of: Component, port: int, cost: Cost) -> str:
        """Empty if it can't be read."""
        page, before = "", self._pod_metrics.requests
        if not self.given_up(kind, of.namespace):
            with self._request(kind, of.namespace, cost):
                page = self._pod_metrics.read(of.namespace, of.pod, port, tls_first=port == CONTROLLER_PORT)
            cost.requests += self._pod_metrics.requests - before - 1
            cost.size += len(page)
        return page

    def _page(self, path: str, cost: Cost) -> str:
        page = self.kube.get_text(path)
        cost.size += len(page)
        return page

    @contextmanager
    def _request(self, kind: Kind, namespace: str, cost: Cost) -> Iterator[None]:
        """Notes a failure instead of raising it, so that one pod or node doesn't hide the others."""
        source = self.tried.setdefault((kind, namespace), Attempts())
        cost.requests += 1
        try:
            yield
        except (KubeError, msgspec.DecodeError) as error:
            source.failures += 1
            source.error = error if isinstance(error, KubeError) else self.kube.unexpected_reply()
            # A metrics-server that is absent or broken leaves the job to the next source. One that has answered
            # keeps it, so that a series never mixes two sources.
            is_absent = kind.endswith("metrics") and source.error.status not in (None, 429)
            source.given_up = not source.replies and (source.error.status == 403 or is_absent)
        else:
            source.replies += 1


def _quote(name: str) -> str:
    return quote(name, safe="")
