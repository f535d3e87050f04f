"""Says which figures of the components are missing, and how to get them."""

from collections.abc import Iterator

from kfp_users.installation.grants import grant_command
from kfp_users.kube.client import KubeError
from kfp_users.observe.components.sources import CONTROLLER_PORT, Kind, Sources
from kfp_users.results.installation import MissingAccess

_NODE_PROXY_WARNING = (
    "That right (nodes/proxy) amounts to control of every node, so grant it only if that is acceptable"
)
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
    for (kind, _), source in sources.tried.items():
        if kind in _SUBJECTS and source.replies and source.error:
            tries = source.failures + source.replies
            extent = f"{source.failures} of {tries} readings failed"
            yield f"{_SUBJECTS[kind]} have gaps, as {extent}: {source.error.reason}."


def _usage(sources: Sources) -> MissingAccess | None:
    kubelet = sources.tried.get(("kubelet", ""))
    covered = bool(kubelet and kubelet.replies)
    pods = [] if covered else _failed(sources, "pod metrics")
    nodes = _failed(sources, "node") or ([] if covered else _failed(sources, "node metrics"))
    if not pods and not nodes:
        return None
    context = sources.kube.context
    fixes = [
        grant_command("pod-usage", ["list"], ["pods.metrics.k8s.io"], namespace, error.reason, context)
        for namespace, error in pods
        if error.status == 403
    ] + [
        grant_command("node-usage", ["get"], ["nodes", "nodes.metrics.k8s.io"], "", error.reason, context)
        for _, error in nodes
        if error.status == 403
    ]
    error = (pods or nodes)[0][1]
    what = " and of ".join(["KFP's containers"] * bool(pods) + ["the nodes"] * bool(nodes))
    cause = "the cluster has no metrics-server" if error.status == 404 else error.reason
    fix = " && ".join(fixes)
    if not fix or error.status == 404:
        fix = (
            "Install metrics-server." if error.status == 404 else "Check metrics-server: `kubectl top nodes` must work."
        )
        if sources.may_proxy_nodes is False:
            fix += f" The kubelets have these figures too. {_node_proxy_fix(sources)}"
    return MissingAccess(evidence="usage", why=f"The CPU and memory of {what} were not read: {cause}.", fix=fix)


def _throttling(sources: Sources) -> MissingAccess | None:
    if sources.may_proxy_nodes is False:
        why = "CPU throttling was not read: only the kubelets report it, and the account may not read them."
        return MissingAccess(evidence="throttling", why=why, fix=_node_proxy_fix(sources))
    for _, error in _failed(sources, "cadvisor"):
        fix = "Check that `kubectl get --raw /api/v1/nodes/NODE/proxy/metrics/cadvisor` answers."
        return MissingAccess(evidence="throttling", why=f"CPU throttling was not read: {error.reason}.", fix=fix)
    return None


def _controller(sources: Sources) -> MissingAccess | None:
    for namespace, error in _failed(sources, "workflow-controller"):
        if error.status == 403:
            fix = grant_command("pod-metrics", ["get"], ["pods/proxy"], namespace, error.reason, sources.kube.context)
        else:
            fix = (
                f"Check that the controller runs and serves metrics on port {CONTROLLER_PORT}, and that no "
                "NetworkPolicy or firewall keeps Kubernetes' API server from that port."
            )
        why = f"The workflow controller's queue was not read: {error.reason}."
        return MissingAccess(evidence="controller", why=why, fix=fix)
    return None


def _node_proxy_fix(sources: Sources) -> str:
    if not sources.kube.context:
        return f"Add --allow-node-proxy to `kfp-load cluster run` to read them. {_NODE_PROXY_WARNING}."
    refusal = next(
        (each.error.reason for each in sources.tried.values() if each.error and each.error.status == 403), ""
    )
    command = grant_command("node-proxy", ["get"], ["nodes/proxy"], "", refusal, sources.kube.context)
    return f"An administrator can allow reading them. {_NODE_PROXY_WARNING}: {command}"


def _failed(sources: Sources, kind: Kind) -> list[tuple[str, KubeError]]:
    """The namespace and the error of each source of this kind that has never answered."""
    return [
        (namespace, source.error)
        for (its_kind, namespace), source in sources.tried.items()
        if its_kind == kind and source.error and not source.replies
    ]
