"""Nodes that ran out of CPU, which several rules look at."""

from collections.abc import Sequence

from kfp_users import text
from kfp_users.diagnose.case import Case, Samples
from kfp_users.results.installation import Role
from kfp_users.results.model import Cause

_SATURATED = 0.85
_BRIEF = 4


def busy_nodes(case: Case, *, briefly: bool = False) -> list[Samples]:
    """Saturated for half of the time or, `briefly`, for as long as the pods of a burst take to start."""
    nodes = case.samples("node", "cpu_share")
    if briefly:
        nodes = [Samples(node.instance, sorted(node.values)[-_BRIEF:]) for node in nodes]
    return [node for node in nodes if node.busiest >= _SATURATED]


def busy_nodes_under(case: Case, *roles: Role) -> list[Samples]:
    workloads = filter(None, map(case.installation.workload, roles))
    hosts = {pod.node for workload in workloads for pod in workload.pods or ()}
    return [node for node in busy_nodes(case) if node.instance in hosts]


def node_line(node: Samples) -> str:
    return f"Node {node.instance} used {text.percent(node.busiest)} of its CPU while it was busiest."


def out_of_cpu(busy: Sequence[Samples]) -> Cause:
    return Cause(
        component="node",
        kind="resources",
        summary=f"Node {busy[0].instance} ran out of CPU." if len(busy) == 1 else f"{len(busy)} nodes ran out of CPU.",
        evidence=list(map(node_line, busy[:3])),
        advice="Add nodes or CPU, or move other work off them. KFP's own pods request no CPU by default, so neither "
        "the scheduler nor an autoscaler sees this load.",
    )
