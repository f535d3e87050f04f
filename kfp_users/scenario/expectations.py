"""The `expect` section."""

import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from functools import partial
from math import ceil, floor
from typing import Literal, NamedTuple

from kfp_users.scenario import quantities
from kfp_users.scenario.fields import attempt, entries, report_duplicate, separated, text
from kfp_users.scenario.model import Expectation, Observe, Pipeline
from kfp_users.scenario.operations import STEP_PARTS
from kfp_users.scenario.pipelines_section import requested_tasks
from kfp_users.scenario.scaling import read_scale
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import Invalid, choose, match, quote, suggest, tidy
from kfp_users.text import number, rate

Unit = Literal["seconds", "share", "bytes", "number"]


class Subject(NamedTuple):
    # The unit of its percentiles, mean, min and max.
    unit: Unit
    counts: tuple[str, ...] = ()
    # What `observe` must include for it to be measured.
    needs: Literal["pods", "apiserver"] | None = None
    # Of `run.NAME`.
    pipeline: Pipeline | None = None


_CALLS = Subject("seconds", ("ok", "failed", "dropped"))
_RUNS = Subject("seconds", ("succeeded", "failed", "unfinished", "lost", "peak_pods"))
_FIXED = {
    "api": _CALLS,
    "run": _RUNS,
    "pod_startup": Subject("seconds", needs="pods"),
    "apiserver.cpu": Subject("number", needs="apiserver"),
    "apiserver.memory": Subject("bytes", needs="apiserver"),
    "apiserver.restarts": Subject("number", needs="apiserver"),
    "apiserver.handling_time": Subject("seconds", needs="apiserver"),
}
_SYNONYMS = {"median": "p50", "avg": "mean", "average": "mean", "minimum": "min", "maximum": "max", "p100": "max"}
_COMPARISONS: dict[str, Literal["<", "<=", ">", ">=", "=="]] = {
    "<": "<",
    "<=": "<=",
    "\u2264": "<=",
    ">": ">",
    ">=": ">=",
    "\u2265": ">=",
    "==": "==",
    "=": "==",
}
# What a search's answer must reach, each with an example.
_GATES = {"capacity": "30/min", "headroom": "3"}
# A comma before a digit belongs to a number, and `and` before a digit to a time.
_BETWEEN = r"(?i)[;\n]|,(?![0-9])|\sand\s(?![0-9])"


def read_expectations(
    node: Node, loads: Collection[str], pipelines: Mapping[str, Pipeline], observe: Observe, steps: Collection[str] = ()
) -> list[Expectation]:
    """`steps` are those of the `loads` that time each kind of request."""
    subjects = dict.fromkeys(loads, _CALLS) | _FIXED
    subjects |= {f"{name}.{part}": Subject("seconds") for name in steps for part in STEP_PARTS}
    subjects |= {f"run.{name}": _RUNS._replace(pipeline=pipeline) for name, pipeline in pipelines.items()}
    subjects |= dict.fromkeys(observe.queries, Subject("number"))
    seen: dict[str, Node] = {}
    expectations = []
    for typed, key, value in entries(node):
        name = match(typed, subjects)
        if name is None and (gate := match(typed, _GATES)):
            if seen.setdefault(gate, key) is not key:
                report_duplicate(key, seen[gate])
            expectations.append(attempt(value, partial(_read_gate, gate), gate))
            continue
        if name is None:
            key.report(
                f"expect: {quote(typed)} isn't in `load` or otherwise measured. {suggest(typed, [*subjects, *_GATES])}"
            )
            continue
        if seen.setdefault(name, key) is not key:
            report_duplicate(key, seen[name])
        if (needs := subjects[name].needs) and not getattr(observe, needs):
            key.report(f"expect: {quote(name)} isn't measured in this scenario. Add `{needs}` to `observe`.")
        if not (items := separated(value, _BETWEEN)):
            key.report(f"{name}: nothing is expected. Write a condition such as `p95 < 500ms`, or remove the line.")
        expectations += [attempt(item, partial(_read, name, subjects[name]), name) for item in items]
    return [expectation for expectation in expectations if expectation]


def pod_startup_objective() -> Expectation:
    return parse_expectation("pod_startup", _FIXED["pod_startup"], "p99 < 5s")


def _read(name: str, subject: Subject, node: Node) -> Expectation:
    if node.pairs is not None:
        raise Invalid("a condition isn't a mapping. Write it without a colon, like `p95 < 500ms`.")
    return parse_expectation(name, subject, text(node))


def _read_gate(name: str, node: Node) -> Expectation:
    """A bare value is a minimum too. YAML needs quotes around one that begins with `>`."""
    fix = f'Write it in quotes, like `{name}: ">= {_GATES[name]}"`.'
    if node.text is None:
        raise Invalid(f"this isn't a minimum. {fix}")
    typed = re.sub("(?i)^(?:>=?|\u2265|at least)", "", node.text.strip()).strip()
    if not typed or re.search("[<>=!\u2264]", typed):
        raise Invalid(f"{quote(node.text)} isn't a minimum. {fix}")
    value = quantities.total_rate(typed) if name == "capacity" else read_scale(typed.removesuffix("times"))
    shown = rate(value) if name == "capacity" else number(value)
    return Expectation(subject=name, metric="answer", comparison=">=", value=value, unit="number", text=f">= {shown}")


def parse_expectation(name: str, subject: Subject, typed: str) -> Expectation:
    parts = [part.strip() for part in re.split("([<>=!\u2264\u2265]+)", typed)]
    if len(parts) != 3 or not all(parts) or parts[1] not in _COMPARISONS:
        raise Invalid(f"{quote(typed)} isn't a condition. Write it like `p95 < 500ms`, with <, <=, >, >= or ==.")
    metric, comparison = _metric(tidy(parts[0]), name, subject), _COMPARISONS[parts[1]]
    if metric == "peak_pods" and not quantities.is_bare(parts[2]):
        value, shown, unit = _share_of_width(subject.pipeline, comparison, parts[2])
    else:
        value, shown, unit = _count(metric, parts[2]) if metric in subject.counts else _measure(parts[2], subject.unit)
    signed = unit == "number" and metric not in subject.counts
    if not signed and (comparison, value) == ("<", 0):
        raise Invalid(f"{quote(typed)} can never be true. Write `{metric} == {shown}`.")
    if unit == "share" and (comparison, value) == (">", 1):
        raise Invalid(f"{quote(typed)} can never be true. Write `{metric} == {shown}`.")
    condition = f"{metric} {comparison} {shown}"
    return Expectation(subject=name, metric=metric, comparison=comparison, value=value, unit=unit, text=condition)


def _metric(typed: str, name: str, subject: Subject) -> str:
    typed = _SYNONYMS.get(typed, typed)
    if found := re.fullmatch(r"p ?\(?([0-9]{1,6}(?:[.,][0-9]{1,6})?)\)?", typed):
        if not 0 < (percent := Decimal(found[1].replace(",", "."))) < 100:
            raise Invalid(f"{quote(typed)} isn't a percentile. Write one between p0 and p100, such as `p99.9`.")
        return f"p{quantities.plain(percent)}"
    return choose(typed, ["p50", "p95", "p99", "mean", "min", "max", *subject.counts], f"a metric of {quote(name)}")


def _count(metric: str, typed: str) -> tuple[float, str, Unit]:
    if not quantities.is_bare(typed):
        return *quantities.spelled_share(typed), "share"
    if metric != "peak_pods" and re.fullmatch(r"0?[.,][0-9]+", typed) and (share := quantities.amount(typed)):
        readings = f"`{quantities.plain(share * 100)}%` or `{quantities.plain(share)}%`"
        raise Invalid(f"{quote(typed)} is ambiguous. Write {readings} for a share, or a whole number for a count.")
    count = quantities.whole(typed, 0, 10**12)
    return float(count), str(count), "number"


def _share_of_width(pipeline: Pipeline | None, comparison: str, typed: str) -> tuple[float, str, Unit]:
    """As the whole number of pods that makes the same condition."""
    share, shown = quantities.spelled_share(typed)
    if not (requested := pipeline and requested_tasks(pipeline)):
        raise Invalid(
            f"{quote(typed)} needs a width to be a share of. Write a number of pods, "
            "or expect it of `run.NAME`, for a `fanout` that has a `width`."
        )
    count = (ceil if comparison in (">=", "<") else floor)(round(share * requested, 6))
    return float(count), f"{count} ({shown} of {requested})", "number"


def _measure(typed: str, unit: Unit) -> tuple[float, str, Unit]:
    if unit == "seconds":
        seconds, shown = quantities.spelled_time(typed)
        return float(seconds), shown, unit
    if unit == "bytes":
        count, shown = quantities.spelled_size(typed)
        # No server fits in a megabyte, so a small bare number was meant in some other unit.
        if quantities.is_bare(typed) and 0 < count < 1_000_000:
            raise Invalid(f"{quote(typed)} has no unit. Write `{typed}MB` or `{typed}GB`.")
        return float(count), shown, unit
    number = quantities.decimal(typed)
    return float(number), quantities.plain(number), unit
