"""What `kfp-load record` keeps of a site: the `recorded` section, and a pipeline's `recorded` key."""

from datetime import date

from kfp_users.scenario import fields, quantities
from kfp_users.scenario.fields import Keys, attempt, entries, read_fields, text
from kfp_users.scenario.model import Recorded, RecordedRun
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import Invalid, choose, quote
from kfp_users.text import one_line


def _date(node: Node) -> str:
    try:
        return date.fromisoformat(text(node)).isoformat()
    except ValueError:
        raise Invalid(f"{quote(text(node))} isn't a date. Write it like `2026-01-31`.") from None


def _amount(node: Node) -> float:
    return float(quantities.amount(text(node)))


def _share(node: Node) -> float:
    if not (share := quantities.spelled_share(text(node))[0]):
        raise Invalid("the busiest namespace has some of the runs. Write a share above 0%, or remove the key.")
    return share


def _cores(node: Node) -> float:
    typed = text(node)
    return float(quantities.amount(typed.removesuffix("m")) / (1000 if typed.endswith("m") else 1))


def _resources(node: Node) -> dict[str, float]:
    readers = {"cpu": _cores, "memory": lambda value: float(quantities.spelled_size(text(value))[0])}
    found = {}
    for typed, _, value in entries(node):
        name = typed if "/" in typed else choose(typed, readers, "a resource, or a device such as nvidia.com/gpu")
        if amount := attempt(value, readers.get(name, _amount), name):
            found[name] = amount
    return found


RECORDED_KEYS: Keys = {
    "period": lambda node: one_line(text(node), 200),
    "date": _date,
    "stored_runs": fields.whole(0, 10**12),
    "new_runs_per_day": _amount,
    "bursts_every": fields.positive_seconds,
    "busiest_namespace": _share,
}
RECORDED_RUN_KEYS: Keys = {
    "run_time": fields.positive_seconds,
    "unfinished": fields.flag,
    "pods": _amount,
    "pod_time": fields.seconds,
    "step_time": fields.seconds,
    "requests": _resources,
    "limits": _resources,
}


def read_recorded(node: Node) -> Recorded:
    return Recorded(**read_fields(node, RECORDED_KEYS, "`recorded`").values)


def read_recorded_run(node: Node) -> RecordedRun | None:
    found = read_fields(node, RECORDED_RUN_KEYS, "a pipeline's `recorded`")
    if "run_time" not in found.given:
        raise Invalid("`run_time` is missing. Add how long the site's runs take, as in `{run_time: 5m}`.")
    return RecordedRun(**found.values) if "run_time" in found.values else None
