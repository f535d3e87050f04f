"""The smaller sections of a scenario, each read on its own."""

import re
from functools import partial

from msgspec.structs import replace

from kfp_users.scenario import fields, quantities
from kfp_users.scenario.fields import Keys, attempt, entries, listed, read_fields, report_duplicate, separated, text
from kfp_users.scenario.load_section import subject_name
from kfp_users.scenario.model import Abort, Limits, Observe, Preload, Search, Stage, Workload
from kfp_users.scenario.pipelines_section import PipelinesSection
from kfp_users.scenario.scaling import read_scale
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import DNS_LABEL, Invalid, choose, fold, match, quote, suggest, tidy

_OBSERVERS = ("pods", "apiserver", "tasks")
_NEVER = ("never", "false", "no", "off")


_scale = fields.scalar(read_scale)


def _abort_share(node: Node) -> float:
    share, _ = quantities.spelled_share(text(node))
    if share == 1:
        raise Invalid("more than 100% can never fail. Write a lower share, or `abort: never`.")
    return share


PRELOAD_KEYS: Keys = {
    "pipelines": fields.whole(0, 10_000_000),
    "versions_per_pipeline": fields.whole(1, 1_000_000),
    "runs": fields.whole(0, 10_000_000),
    "metrics_per_run": fields.whole(0, 1_000_000),
    "pipeline": fields.keep,
    "copy": fields.flag,
}


def _largest_scale(node: Node) -> float:
    if (scale := _scale(node)) < 1:
        raise Invalid("a search begins at the rates of `load`, a scale of 1. Write 1 or more, or lower those rates.")
    return scale


STAGE_KEYS: Keys = {"duration": fields.positive_seconds, "scale": _scale, "ramp": fields.flag, "preload": fields.keep}
_STAGE_HINTS = fields.ELSEWHERE | {
    "target": "Write the rate under `load`, and give the stage a `scale` that multiplies it. "
    "With `ramp: true`, the stage goes linearly to that scale."
}
LIMIT_KEYS: Keys = {
    "active_runs": fields.whole(1, 1_000_000),
    "in_flight": fields.whole(1, 1_000_000),
    "timeout": fields.positive_seconds,
    "polling": fields.scalar(quantities.total_rate),
    "when_full": fields.one_of("drop", "wait"),
}
SEARCH_KEYS: Keys = {
    "max_scale": _largest_scale,
    "max_runs": fields.whole(1, 1_000_000),
    "confirm": fields.scalar(quantities.flag),
}
ABORT_KEYS: Keys = {"failed": _abort_share, "after": fields.positive_seconds}


class Preloads:
    """Reads preloads in the order in which they happen; each inherits from the one before."""

    def __init__(self, catalog: PipelinesSection) -> None:
        self.catalog = catalog
        self.last = Preload()

    def read(self, node: Node) -> Preload | None:
        if node.is_empty:
            return None
        found = read_fields(node, {**PRELOAD_KEYS, "pipeline": self.catalog.use}, "`preload`")
        for total in ("pipelines", "runs"):
            if found.values.get(total, before := getattr(self.last, total)) < before:
                cause = f"preload counts are totals, and {before:,} are stored by then"
                found.given[total].report(f"{total}: {cause}. Write the total to reach, not the number to add.")
        if self.last.copy and self.last.runs and "metrics_per_run" in found.given:
            found.given["metrics_per_run"].report(
                "metrics_per_run: the runs copied by then keep the metrics that they have. Set it in the first preload."
            )
        self.last = replace(self.last, **found.values)
        self.catalog.built_in(self.last.pipeline, node)
        return self.last


def read_limits(node: Node) -> Limits:
    return Limits(**read_fields(node, LIMIT_KEYS, "`limits`").values)


def read_search(node: Node) -> Search:
    return Search(**read_fields(node, SEARCH_KEYS, "`search`").values)


def read_abort(node: Node) -> Abort | str:
    """The rule, or "never"."""
    if node.text is None:
        return Abort(**read_fields(node, ABORT_KEYS, "`abort`").values)
    if not match(node.text, _NEVER):
        raise Invalid(f"{quote(node.text)} isn't a rule. Write `{{failed: 50%, after: 30s}}` or `never`.")
    return "never"


def read_cleanup(node: Node) -> str:
    if match(text(node), _NEVER):
        return "never"
    return "always" if match(text(node), ("true", "yes", "on")) else fields.one_of("always", "never")(node)


def read_spawn_rate(node: Node) -> float:
    """Users a second. The unit may be left out, as in Locust's own option."""
    typed = re.sub(r"(?<=[0-9]) ?users?", "", tidy(text(node)))
    return quantities.total_rate(f"{typed}/s" if quantities.is_bare(typed) else typed)


def _namespace(typed: str) -> str:
    if not re.fullmatch(DNS_LABEL, name := tidy(typed)):
        raise Invalid(f"{quote(typed)} can't be a namespace. Use up to 63 letters, digits and dashes.")
    return name


def read_namespaces(node: Node) -> list[str]:
    seen: dict[str, Node] = {}
    for item in separated(node):
        name = attempt(item, fields.scalar(_namespace), "namespaces")
        if name in seen:
            report_duplicate(item, seen[name])
        elif name:
            seen[name] = item
    return list(seen)


def _workload(typed: str) -> Workload:
    parts = [part.strip() for part in tidy(typed).split("/")]
    if len(parts) != 3 or not re.fullmatch(rf"{DNS_LABEL}(?:\.{DNS_LABEL})*", parts[2]):
        raise Invalid(
            f"{quote(typed)} isn't a workload. Write `daemonset/NAMESPACE/NAME` or `deployment/NAMESPACE/NAME`."
        )
    kind = {"ds": "daemonset", "deploy": "deployment"}.get(parts[0], parts[0].removesuffix("s"))
    is_daemon_set = choose(kind, ("daemonset", "deployment"), "a kind to wait for") == "daemonset"
    return Workload("DaemonSet" if is_daemon_set else "Deployment", _namespace(parts[1]), parts[2])


def read_wait_for(node: Node) -> list[Workload]:
    workloads = [attempt(item, fields.scalar(_workload), "wait_for") for item in separated(node)]
    return list(dict.fromkeys(filter(None, workloads)))


def _observer(node: Node) -> str:
    if (name := match(text(node), _OBSERVERS)) is None:
        fix = f"{suggest(text(node), _OBSERVERS)} (A PromQL query is written `name: query`.)"
        raise Invalid(f"{quote(text(node))} isn't an observer. {fix}")
    return name


def read_observe(node: Node, loads: list[str]) -> Observe:
    switches: dict[str | None, bool] = {}
    queries: dict[str, str] = {}
    pairs = []
    for item in separated(node):
        if item.pairs is None:
            switches[attempt(item, _observer, "observe")] = True
        pairs += item.pairs or []
    taken = set(map(fold, loads))
    for typed, key, value in entries(Node(node.source, node.line, pairs=pairs)):
        if observer := match(typed, _OBSERVERS):
            switches[observer] = value.is_empty or bool(attempt(value, fields.flag, observer))
        elif fold(typed) in taken:
            key.report(f"observe: {quote(typed)} is also a name in `load`. Choose another name for the query.")
        elif isinstance(fields.data(value), bool):
            attempt(key, _observer, "observe")
        elif name := attempt(key, fields.scalar(subject_name), "observe"):
            queries[name] = attempt(value, text, name) or ""
    return Observe(**{name: on for name, on in switches.items() if name}, queries=queries)


def read_stages(node: Node, preloads: Preloads) -> list[Stage | None]:
    """None stands for a stage that was reported."""
    stages: list[Stage | None] = []
    for item in listed(node):
        before = stages[-1].scale if stages and stages[-1] else 0.0
        stages.append(attempt(item, partial(_read_stage, preloads=preloads, before=before), "stages"))
    return stages


def _read_stage(node: Node, preloads: Preloads, before: float) -> Stage | None:
    found = read_fields(node, {**STAGE_KEYS, "preload": preloads.read}, "a stage", hints=_STAGE_HINTS)
    if "duration" not in found.given:
        raise Invalid("the stage has no duration. Add one, such as `duration: 5m`.")
    ramp_from = before if found.values.pop("ramp", False) else None
    return Stage(**found.values, ramp_from=ramp_from) if "duration" in found.values else None
