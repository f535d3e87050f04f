"""The ceilings that an installation's settings imply. They are arithmetic: what a test measures may be far lower."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from kfp_users import text
from kfp_users.results.installation import Installation, Role, parse_quantity

# The API server creates the Workflow. When the run ends, it reads the Workflow and labels it. Before 2.17 it doesn't
# read it, and in every version it deletes it a day later unless Argo has done so.
KUBERNETES_CALLS_PER_RUN = 3
# A v2 run of one step has the root driver, the step's driver and the step.
PODS_PER_RUN = 3
# Argo creates a pod, and labels it when it has completed.
ARGO_CALLS_PER_POD = 2

Unit = Literal["runs_per_s", "calls_per_s", "runs", "pods", "pods_per_run", "seconds_per_step"]
_UNITS: list[Unit] = ["runs_per_s", "calls_per_s", "runs", "pods", "pods_per_run", "seconds_per_step"]


class Ceiling(Struct, frozen=True):
    component: Literal["api-server", "workflow-controller", "quota", "node"]
    # A setting's name, or a quota as NAMESPACE/NAME.
    setting: str
    # The most that it allows. For seconds_per_step, the least.
    value: float
    # `runs` and `pods` are at the same time.
    unit: Unit
    # One sentence.
    arithmetic: str


def ceilings(installation: Installation, *, multi_user: bool = False) -> list[Ceiling]:
    """The lowest of each unit comes first. A setting that is unlimited, or could not be read, gives none."""
    found = [
        *_api_server(installation, multi_user),
        *_argo_rates(installation),
        *_argo_parallelism(installation),
        *_pod_quotas(installation),
        *_node_pods(installation),
        *_requeue(installation),
    ]
    return sorted(found, key=lambda each: (_UNITS.index(each.unit), each.value))


def _number(installation: Installation, role: Role, name: str) -> float | None:
    setting = installation.setting(role, name)
    return parse_quantity(setting.value) if setting else None


def _api_server(installation: Installation, multi_user: bool) -> Iterator[Ceiling]:
    workload, qps = installation.workload("api-server"), _number(installation, "api-server", "CLIENTQPS")
    if not (workload and workload.replicas and qps):
        return
    total = qps * workload.replicas
    each = f" in each of {workload.replicas} replicas" if workload.replicas > 1 else ""
    allows = f"The API server's CLIENTQPS allows {text.number(qps)} Kubernetes calls a second{each}"
    sentence = f"{allows}, and a run takes about {KUBERNETES_CALLS_PER_RUN}."
    yield Ceiling("api-server", "CLIENTQPS", total / KUBERNETES_CALLS_PER_RUN, "runs_per_s", sentence)
    if multi_user:
        yield Ceiling(
            "api-server", "CLIENTQPS", total, "calls_per_s", f"{allows}, and it takes one to authorize a call."
        )


def _argo_rates(installation: Installation) -> Iterator[Ceiling]:
    pods = f"a run of one step has {PODS_PER_RUN} pods"
    if limit := _number(installation, "workflow-controller", "resourceRateLimit"):
        sentence = f"Argo's resourceRateLimit allows {text.number(limit)} new pods a second, and {pods}."
        yield Ceiling("workflow-controller", "resourceRateLimit", limit / PODS_PER_RUN, "runs_per_s", sentence)
    if qps := _number(installation, "workflow-controller", "--qps"):
        sentence = (
            f"Argo's --qps allows {text.number(qps)} Kubernetes calls a second, "
            f"a pod takes at least {ARGO_CALLS_PER_POD}, and {pods}."
        )
        yield Ceiling("workflow-controller", "--qps", qps / ARGO_CALLS_PER_POD / PODS_PER_RUN, "runs_per_s", sentence)


def _argo_parallelism(installation: Installation) -> Iterator[Ceiling]:
    limits: list[tuple[str, Unit, str, str]] = [
        ("parallelism", "runs", "Workflow", "execute"),
        ("namespaceParallelism", "runs", "Workflow", "execute in each namespace"),
        ("workflowDefaults.parallelism", "pods_per_run", "pod", "run in each Workflow"),
    ]
    for name, unit, noun, action in limits:
        if limit := _number(installation, "workflow-controller", name):
            sentence = f"Argo's {name} lets {text.plural(int(limit), noun)} {action}, and the others wait."
            yield Ceiling("workflow-controller", name, limit, unit, sentence)


def _pod_quotas(installation: Installation) -> Iterator[Ceiling]:
    counted: list[tuple[str, Unit, str, str]] = [
        ("pods", "pods", "pod", ""),
        ("count/pods", "pods", "pod", ", finished ones included"),
        ("count/workflows.argoproj.io", "runs", "Workflow", ", finished ones included"),
    ]
    for quota in installation.quotas or ():
        name, scope = f"{quota.namespace}/{quota.name}", " in its scope" if quota.scoped else ""
        for resource, unit, noun, finished in counted:
            if (hard := parse_quantity(quota.hard.get(resource))) is not None:
                used = parse_quantity(quota.used.get(resource))
                usage = "" if used is None else f", and {text.number(used)} {'is' if used == 1 else 'are'} in use"
                sentence = f"The quota {name} allows {text.plural(int(hard), noun)}{scope}{finished}{usage}."
                yield Ceiling("quota", name, hard, unit, sentence)


def _node_pods(installation: Installation) -> Iterator[Ceiling]:
    nodes = installation.nodes
    if not nodes or installation.node_count != len(nodes):
        return
    capacities = [parse_quantity(node.allocatable.get("pods")) for node in nodes if node.schedulable]
    if total := sum(filter(None, capacities)):
        have = (
            "The one schedulable node has" if len(capacities) == 1 else f"The {len(capacities)} schedulable nodes have"
        )
        sentence = f"{have} room for {text.plural(int(total), 'pod')}, KFP's own and everyone else's included."
        yield Ceiling("node", "pods", total, "pods", sentence)


def _requeue(installation: Installation) -> Iterator[Ceiling]:
    if seconds := installation.requeue_s:
        sentence = (
            f"Argo's DEFAULT_REQUEUE_TIME has it look at a Workflow about every {text.duration(seconds)}, "
            "so even an empty v2 step, which is 2 pods in a row, takes this long."
        )
        yield Ceiling("workflow-controller", "DEFAULT_REQUEUE_TIME", 2 * seconds, "seconds_per_step", sentence)
