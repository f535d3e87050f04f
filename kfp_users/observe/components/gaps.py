"""Says which figures of the components are missing, and how to get them."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from kfp_users.installation.grants import grant, missing_rights
from kfp_users.kube.client import KubeError
from kfp_users.observe.components.sources import CONTROLLER_PORT, Kind, Sources
from kfp_users.results.installation import MissingAccess

_NODE_PROXY_WARNING = "That right amounts to control of every node, so grant it only if that is acceptable."
_SUBJECTS: dict[Kind, str] = {
    "pod metrics": "The components' CPU and memory",
    "node metrics": "The nodes' CPU and memory",
    "kubelet": "The kubelets' CPU and memory figures",
    "cadvisor": "The figures of CPU throttling",
    "api-server": "The CPU and memory of the API server's replicas",
    "workflow-controller": "The workflow controller's metrics",
}


def missing_access(sources: Sources, *, cpu_limits: bool) -> list[MissingAccess]:
    found = [_usage(sources), _throttling(sources) if cpu_limits else None, _controller(sources)]
    return [each for each in found if each]


def interruptions(sources: Sources) -> Iterator[str]:
    for kind, subject in _SUBJECTS.items():
        read = [source for (its, _), source in sources.tried.items() if its == kind and source.replies]
        if error := next((each.error for each in read if each.error), None):
            failures, replies = sum(each.failures for each in read), sum(each.replies for each in read)
            yield f"{subject} have gaps, as {failures} of {failures + replies} readings failed: {error.reason}."


def _usage(sources: Sources) -> MissingAccess | None:
    kubelet = sources.tried.get(("kubelet", ""))
    covered = bool(kubelet and kubelet.replies)
    pods = [] if covered else _failed(sources, "pod metrics")
    nodes = _failed(sources, "node") or ([] if covered else _failed(sources, "node metrics"))
    if not pods and not nodes:
        return None
    context = sources.kube.context
    grants = [
        grant("pod-usage", ["list"], ["pods.metrics.k8s.io"], namespace, error.reason, context)
        for namespace, error in pods
        if error.status == 403
    ] + [
        grant("node-usage", ["get"], ["nodes", "nodes.metrics.k8s.io"], "", error.reason, context)
        for _, error in nodes
        if error.status == 403
    ]
    error = (pods or nodes)[0][1]
    what = " and of ".join(["KFP's containers"] * bool(pods) + ["the nodes"] * bool(nodes))
    cause = "the cluster has no metrics-server" if error.status == 404 else error.reason
    why = f"The CPU and memory of {what} were not read: {cause}."
    if grants and error.status != 404:
        return missing_rights("usage", why, grants)
    fix = "Install metrics-server." if error.status == 404 else "Check metrics-server: `kubectl top nodes` must work."
    if sources.may_proxy_nodes is False:
        kubelets = _kubelets(sources, "usage", why)
        return replace(kubelets, fix=f"{fix} The kubelets have these figures too. {kubelets.fix}")
    return MissingAccess(evidence="usage", why=why, fix=fix)


def _throttling(sources: Sources) -> MissingAccess | None:
    if sources.may_proxy_nodes is False:
        why = "CPU throttling was not read: only the kubelets report it, and the account may not read them."
        return _kubelets(sources, "throttling", why)
    for _, error in _failed(sources, "cadvisor"):
        fix = "Check that Kubernetes' API server can reach the kubelets, which serve /metrics/cadvisor."
        return MissingAccess(evidence="throttling", why=f"CPU throttling was not read: {error.reason}.", fix=fix)
    return None


def _controller(sources: Sources) -> MissingAccess | None:
    for namespace, error in _failed(sources, "workflow-controller"):
        why = f"The workflow controller's queue was not read: {error.reason}."
        right = grant("pod-metrics", ["get"], ["pods/proxy"], namespace, error.reason, sources.kube.context)
        # Only Kubernetes' own refusal names an account. Istio's has the same status.
        if error.status == 403 and right.commands:
            return missing_rights("controller", why, [right])
        fix = (
            f"Check that the controller runs and serves metrics on port {CONTROLLER_PORT}, and that no NetworkPolicy, "
            "Istio policy or firewall keeps Kubernetes' API server from that port."
        )
        return MissingAccess(evidence="controller", why=why, fix=fix)
    return None


def _kubelets(sources: Sources, evidence: Literal["usage", "throttling"], why: str) -> MissingAccess:
    if not sources.kube.context:
        fix = f"Add --allow-node-proxy to `kfp-load cluster run` to read them. {_NODE_PROXY_WARNING}"
        return MissingAccess(evidence=evidence, why=why, fix=fix)
    refusals = " ".join(each.error.reason for each in sources.tried.values() if each.error and each.error.status == 403)
    right = grant("node-proxy", ["get"], ["nodes/proxy"], "", refusals, sources.kube.context)
    missing = missing_rights(evidence, why, [right])
    return replace(missing, fix=f"{missing.fix} {_NODE_PROXY_WARNING}")


def _failed(sources: Sources, kind: Kind) -> list[tuple[str, KubeError]]:
    """The namespace and the error of each source of this kind that has never answered."""
    return [
        (namespace, source.error)
        for (its_kind, namespace), source in sources.tried.items()
        if its_kind == kind and source.error and not source.replies
    ]
