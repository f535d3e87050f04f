"""How many times a scenario's load the installation's limits allow, for runs of their true length. No I/O."""

import re
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Literal

from msgspec import Struct

from kfp_users import text
from kfp_users.diagnose.activity import Runs, runs_of, shortening, without_true_lengths
from kfp_users.diagnose.ceilings import PODS_PER_RUN, Ceiling, ceilings
from kfp_users.results.installation import ClusterNode, Installation, Quota, Role, parse_quantity
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import BUILT_IN_PIPELINES

__all__ = ["Bound", "Room", "room", "shortening", "without_true_lengths"]

ARGO, QUOTAS, NODES = "Argo's limits", "the quotas", "the nodes' room"
TRUE_LENGTHS = "the true lengths of the runs"
_ARGO_SETTINGS = ("parallelism", "namespaceParallelism", "resourceRateLimit", "--qps")
_COMPUTE = re.compile(r"cpu|memory|(requests|limits)\.(cpu|memory)|requests\.[^/]+/.+")
_WORKFLOWS = "count/workflows.argoproj.io"


class Bound(Struct, frozen=True):
    component: Literal["api-server", "workflow-controller", "quota", "node"]
    # As in Ceiling.
    setting: str
    # A factor on the scenario's rates as it was loaded, so after --scale.
    multiple: float
    # Such as "parallelism 6".
    limit: str
    # One sentence.
    arithmetic: str
    # The setting by the name that a fix uses, or the nodes' resource. It has the value `has`, of which the load
    # `takes` this much at a multiple of 1.
    name: str = ""
    has: float = 0.0
    takes: float = 0.0

    def needs(self, multiple: float) -> float:
        return self.has + self.takes * (multiple - self.multiple)


class Room(Struct, frozen=True):
    # The lowest first.
    bounds: list[Bound]
    # The limits that could not be read or worked out, each as a noun phrase. They may allow less than any bound.
    unread: list[str]
    # Pipelines whose length is neither recorded nor measured. The bounds on what is active leave their runs out.
    untimed: list[str] = []


def room(
    installation: Installation | None,
    scenario: Scenario,
    run_seconds: Mapping[str, float] = MappingProxyType({}),
    namespaces: int = 1,
    *,
    multi_user: bool = False,
) -> Room:
    """`run_seconds` has the length of a run alone, by pipeline, for those that stand in for no recorded runs."""
    installation = installation or Installation()
    runs = runs_of(scenario, run_seconds)
    share = (scenario.recorded and scenario.recorded.busiest_namespace) or 1 / max(1, namespaces)
    calls = sum(load.rate.total(scenario.users) for load in scenario.load if load.rate)
    found: list[Bound | str] = []
    for ceiling in ceilings(installation, multi_user=multi_user):
        found += _of_setting(ceiling, installation, runs, share, calls)
    if runs:
        found += _unread_settings(installation)
        found += [QUOTAS] if installation.quotas is None or installation.quotas_unread else []
        for quota in installation.quotas or ():
            found += _of_quota(quota, runs, share)
        found += _of_nodes(installation, runs)
        found += [TRUE_LENGTHS] if without_true_lengths(scenario) else []
    return Room(
        bounds=sorted((each for each in found if isinstance(each, Bound)), key=lambda each: each.multiple),
        unread=list(dict.fromkeys(each for each in found if isinstance(each, str))),
        untimed=[each.name for each in runs if each.seconds is None],
    )


def _unread_settings(installation: Installation) -> Iterator[str]:
    settings = [installation.setting("workflow-controller", name) for name in _ARGO_SETTINGS]
    if any(each is None or each.value is None for each in settings):
        yield ARGO


def _runs_at_once(runs: Sequence[Runs]) -> float:
    return sum(each.per_second * (each.seconds or 0.0) for each in runs)


def _pods_at_once(runs: Sequence[Runs]) -> float:
    return sum(each.per_second * (each.pod_seconds or 0.0) for each in runs)


def _taken(runs: Sequence[Runs], resource: str) -> tuple[float, bool]:
    """At once, and whether that is known of all that have a length."""
    amounts = [each.taken(resource) for each in runs if each.seconds is not None]
    return sum(filter(None, amounts)), None not in amounts


def _pods_of_one(runs: Runs, installation: Installation) -> float:
    """Where they aren't recorded, the fewest that a run can have."""
    pipeline = runs.pipeline
    if pipeline.recorded and pipeline.recorded.pods is not None:
        return pipeline.recorded.pods
    is_v2 = pipeline.format == "v2" or not (pipeline.format or (installation.kfp_version or "").startswith("1."))
    return PODS_PER_RUN if is_v2 and pipeline.source in BUILT_IN_PIPELINES else 1


def _where(share: float) -> str:
    return " in one namespace" if share < 1 else ""


def _of_setting(
    ceiling: Ceiling, installation: Installation, runs: Sequence[Runs], share: float, calls: float
) -> Iterator[Bound]:
    if ceiling.component not in ("api-server", "workflow-controller"):
        return
    if ceiling.unit == "runs":
        share = share if ceiling.setting == "namespaceParallelism" else 1.0
        needed = share * _runs_at_once(runs)
        rate = share * sum(each.per_second for each in runs if each.seconds is not None)
        length = text.duration(round(needed / rate, 1) if rate else None)
        load = f"runs of {length} at {text.rate(rate)} keep {text.number(needed)} active{_where(share)}"
    elif ceiling.unit == "runs_per_s" and ceiling.component == "api-server":
        needed = sum(each.per_second for each in runs)
        load = f"this load starts runs at {text.rate(needed)}"
    elif ceiling.unit == "runs_per_s":
        pods = sum(each.per_second * _pods_of_one(each, installation) for each in runs)
        needed, load = pods / PODS_PER_RUN, f"this load starts pods at {text.rate(pods)}"
    elif ceiling.unit == "calls_per_s":
        needed, load = calls, f"this load makes calls at {text.rate(calls)}"
    else:
        return
    role: Role = "api-server" if ceiling.component == "api-server" else "workflow-controller"
    if needed and (setting := installation.setting(role, ceiling.setting)):
        limit, sentence = f"{ceiling.setting} {setting.value}", f"{ceiling.arithmetic.removesuffix('.')}; {load}."
        multiple, has = ceiling.value / needed, parse_quantity(setting.value) or 0.0
        name = f"{ceiling.component}/{ceiling.setting}"
        yield Bound(ceiling.component, ceiling.setting, multiple, limit, sentence, name, has, has / multiple)


def _of_quota(quota: Quota, runs: Sequence[Runs], share: float) -> Iterator[Bound | str]:
    name = f"{quota.namespace}/{quota.name}"
    for resource, written in quota.hard.items():
        is_compute = _COMPUTE.fullmatch(resource)
        if not (is_compute or resource in ("pods", "count/pods", _WORKFLOWS)):
            continue
        if quota.scoped or (hard := parse_quantity(written)) is None:
            yield f"quota {name}, which counts only some pods" if quota.scoped else f"quota {name}"
            continue
        if is_compute:
            needed, known = _taken(runs, resource if "." in resource else f"requests.{resource}")
            # Under such a quota, a pod that asks for no CPU or memory gets the namespace's default.
            if not known or not (needed or "/" in resource):
                yield f"what the runs take of {resource} in quota {name}"
        else:
            needed = _runs_at_once(runs) if resource == _WORKFLOWS else _pods_at_once(runs)
        if resource.startswith("count/"):
            yield f"how long finished runs count against quota {name}"
        if quota.used_by_others is None and resource != _WORKFLOWS:
            yield f"what other pods take of quota {name}"
        if needed:
            others = (quota.used_by_others or {}).get(resource, 0.0)
            multiple, sentence = _left(resource, hard, others, share * needed)
            sentence = f"The quota {name} has {sentence}{_where(share)}."
            limit = f"quota {name} ({resource} {written})"
            yield Bound("quota", name, multiple, limit, sentence, f"quota/{name}/{resource}", hard, share * needed)


def _of_nodes(installation: Installation, runs: Sequence[Runs]) -> Iterator[Bound | str]:
    if not installation.nodes or installation.node_count != len(installation.nodes):
        yield NODES
        return
    nodes = [node for node in installation.nodes if node.schedulable]
    if any(node.used_by_others is None for node in nodes):
        yield "what other pods take on the nodes"
    asked = [each.pipeline.recorded.requests if each.pipeline.recorded else each.pipeline.resources for each in runs]
    needs = {"pods": _pods_at_once(runs)}
    for resource in dict.fromkeys(["cpu", "memory", *(name for amounts in asked for name in amounts or ())]):
        needs[resource], known = _taken(runs, f"requests.{resource}")
        if not known:
            yield "what the runs' pods request of the nodes"
    for resource, needed in needs.items():
        if needed:
            usable = _usable(nodes, resource)
            total = sum(parse_quantity(node.allocatable.get(resource)) or 0.0 for node in usable)
            others = sum((node.used_by_others or {}).get(resource, 0.0) for node in usable)
            multiple, sentence = _left(resource, total, others, needed)
            have = "The one usable node has" if len(usable) == 1 else f"The {len(usable)} usable nodes have"
            sentence = f"{have} {sentence}."
            limit = f"the nodes' room ({resource} {_amount(resource, total)})"
            yield Bound("node", resource, multiple, limit, sentence, resource, total, needed)


def _usable(nodes: list[ClusterNode], resource: str) -> list[ClusterNode]:
    """Runs are taken to tolerate a taint only to get a device, or where every node has one."""
    return nodes if "/" in resource else [node for node in nodes if not node.tainted] or nodes


def _left(resource: str, total: float, others: float, needed: float) -> tuple[float, str]:
    """The multiple, and the end of its sentence."""
    taken = f", other pods take {_amount(resource, others)}" if others else ""
    has = f"{_amount(resource, total)} {'' if resource == 'pods' else 'of '}{resource}"
    load = f"this load takes {_amount(resource, needed)} at once"
    return max(0.0, total - others) / needed, f"room for {has}{taken}, and {load}"


def _amount(resource: str, amount: float) -> str:
    return text.size(amount) if resource.endswith("memory") else text.number(amount)
