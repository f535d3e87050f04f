"""The settings that tune may change, within which bounds, and at what cost."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import NamedTuple

from kfp_users import text
from kfp_users.errors import InputError
from kfp_users.installation.table import OF_ROLE, PARTS
from kfp_users.results.fix import Value
from kfp_users.results.installation import Installation, parse_quantity


class Bounds(NamedTuple):
    lowest: str
    highest: str
    cost: str
    # The part of a run's time that this value of it shortens.
    shortens: tuple[str, str] | None = None


_CALLS, _LOAD = "more calls to Kubernetes", "more pods at once on the nodes"
_RATE, _BURST = Bounds("1", "500", _CALLS), Bounds("1", "1000", _CALLS)
_ARGO = "workflow-controller"
INDEX = "database/index/"
# `*` stands for any component, and `quota` for any resource of any quota.
BOUNDS = {
    "api-server/CLIENTQPS": _RATE,
    "api-server/CLIENTBURST": _BURST,
    "api-server/GOMEMLIMIT": Bounds("256MiB", "32GiB", "more memory"),
    "api-server/GroupConcatMaxLen": Bounds("1024", "268435456", "more memory in the database"),
    "api-server/ConMaxLifeTime": Bounds("10s", "1h", "connections that outlast a failover"),
    "persistence-agent/NUM_WORKERS": Bounds("1", "128", "more calls to the API server at once", ("reporting", "8")),
    "persistence-agent/--clientQPS": _RATE,
    "persistence-agent/--clientBurst": _BURST,
    "scheduled-workflow-controller/CLIENT_QPS": _RATE,
    "scheduled-workflow-controller/CLIENT_BURST": _BURST,
    f"{_ARGO}/parallelism": Bounds("1", "2000", _LOAD),
    f"{_ARGO}/namespaceParallelism": Bounds("1", "2000", _LOAD),
    f"{_ARGO}/workflowDefaults.parallelism": Bounds("1", "2000", _LOAD),
    f"{_ARGO}/resourceRateLimit": Bounds("0.1", "500", _CALLS),
    f"{_ARGO}/resourceRateLimit.burst": _BURST,
    f"{_ARGO}/archiveLogs": Bounds("false", "true", "a step's log is lost with its pod", ("drivers", "false")),
    f"{_ARGO}/--qps": _RATE,
    f"{_ARGO}/--burst": _BURST,
    f"{_ARGO}/--workflow-workers": Bounds("1", "512", "more memory in the controller"),
    f"{_ARGO}/--pod-cleanup-workers": Bounds("1", "128", _CALLS),
    f"{_ARGO}/DEFAULT_REQUEUE_TIME": Bounds("1s", "1m", _CALLS, ("controller_wait", "2s")),
    "database/max_connections": Bounds("100", "5000", "more memory in the database"),
    "database/innodb_buffer_pool_size": Bounds("134217728", "34359738368", "more memory in the database"),
    # Their replicas would not share their data.
    "database/replicas": Bounds("1", "1", "a pod"),
    "object-store/replicas": Bounds("1", "1", "a pod"),
    "*/limits.cpu": Bounds("50m", "16", "more CPU"),
    "*/limits.memory": Bounds("64Mi", "32Gi", "more memory"),
    "*/replicas": Bounds("1", "5", "more pods of KFP's"),
    "quota": Bounds("1", "1Ti", "the namespace may take more of the cluster"),
}


def bounds_of(setting: str) -> Bounds | None:
    component, _, name = setting.partition("/")
    if component == "quota":
        return BOUNDS[component] if name.count("/") >= 2 else None
    is_kfps = any(component == each and part.names for each, part in PARTS.items())
    return (BOUNDS.get(setting) or BOUNDS.get(f"*/{name}")) if is_kfps else None


def cost_of(setting: str) -> str:
    return bounds.cost if (bounds := bounds_of(setting)) else "more disk, and slightly slower writes"


def within(setting: str, value: Value) -> Value:
    """The nearest value that is allowed. None if there is none."""
    if (bounds := bounds_of(setting)) is None or (amount := _amount(value, bounds)) is None:
        return None
    if amount < (_amount(bounds.lowest, bounds) or 0):
        return bounds.lowest
    return bounds.highest if amount > (_amount(bounds.highest, bounds) or 0) else value


def is_same(setting: str, one: Value, other: Value) -> bool:
    bounds = bounds_of(setting)
    return _amount(one, bounds) == _amount(other, bounds) if bounds else one == other


def read_idea(typed: str) -> dict[str, Value]:
    """Of one --try: SETTING=VALUE, or several with commas between them."""
    values: dict[str, Value] = {}
    for pair in typed.split(","):
        setting, _, value = (part.strip() for part in pair.partition("="))
        where = f"--try {text.one_line(pair.strip(), 100)}".strip()
        if not (setting and value):
            raise InputError(f"{where}: this isn't SETTING=VALUE. Write it like {_ARGO}/parallelism=20.")
        if not (bounds := bounds_of(setting)):
            raise InputError(f"{where}: tune doesn't change that setting. {_suggestion(setting)}")
        if within(setting, value) != value:
            raise InputError(f"{where}: give a value from {bounds.lowest} to {bounds.highest}.")
        values[setting] = value
    return values


def present_values(installation: Installation) -> Iterator[tuple[str, str | None]]:
    """Each setting of this installation that tune may change."""
    for workload in (each for each in installation.workloads or () if each.role in OF_ROLE):
        values: Mapping[str, str | None] = {
            **{name: each.value for name, each in workload.settings.items()},
            **{f"limits.{name}": amount for name, amount in workload.limits.items()},
            "replicas": str(workload.replicas),
        }
        named = ((f"{OF_ROLE[workload.role]}/{name}", value) for name, value in values.items())
        yield from (each for each in named if bounds_of(each[0]))
    for quota in installation.quotas or ():
        yield from ((f"quota/{quota.namespace}/{quota.name}/{name}", hard) for name, hard in quota.hard.items())


def _amount(value: Value, bounds: Bounds | None) -> float | None:
    typed = str(value)
    if bounds and bounds.lowest == "false":
        return {"false": 0.0, "true": 1.0}.get(typed)
    if bounds and bounds.lowest.endswith("s"):
        return text.go_seconds(typed)
    return parse_quantity(typed.removesuffix("B"))


def _suggestion(setting: str) -> str:
    names = [name.replace("*", "api-server") for name in BOUNDS]
    alike = [name for name in names if name.lower().endswith(f"/{setting.rpartition('/')[2].lower()}")]
    if found := alike or get_close_matches(setting, names, 1):
        return f"Did you mean {found[0]}?"
    return "Without --allow-changes, it lists those that it does."
