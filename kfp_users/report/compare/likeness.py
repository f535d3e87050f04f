"""Whether two tests can be compared, and what to bear in mind when they can."""

import json
from collections.abc import Iterator
from math import isclose
from pathlib import PurePath
from typing import Any, NamedTuple

from kfp_users import text
from kfp_users.results.model import Result
from kfp_users.scenario.model import Load, Pipeline
from kfp_users.scenario.operations import BUILT_IN_PIPELINES, OPERATIONS

_ABSENT = "absent"


class Test(NamedTuple):
    """A result, and what the user called it."""

    name: str
    result: Result


def flaw(result: Result) -> str | None:
    """Why a result's figures can't be used."""
    if not result.complete:
        return "is incomplete: it was saved while the test was still going on"
    if result.verdict == "invalid":
        return "is invalid" + (f": {text.one_line(result.reasons[0]).rstrip('.')}" if result.reasons else "")
    return None


def differences(a: Result, b: Result) -> list[str]:
    """What makes two tests unlike, each as "what: a against b"."""
    return [f"{what}: {_shown(x)} against {_shown(y)}" for what, x, y in _load(a, b) if not _same(x, y)]


def _load(a: Result, b: Result) -> Iterator[tuple[str, Any, Any]]:
    yield "the server", "simulated" if a.simulated else "real", "simulated" if b.simulated else "real"
    first, second = a.scenario, b.scenario
    lines_a, lines_b = ({line.name: line for line in scenario.load} for scenario in (first, second))
    for name in lines_a | lines_b:
        if name in lines_a and name in lines_b:
            yield from _line(name, lines_a[name], lines_b[name])
        else:
            yield name, _amount(lines_a.get(name)), _amount(lines_b.get(name))
    if any(line.rate and line.rate.per_user for line in first.load + second.load):
        yield "users, with rates per user", first.users, second.users
        if first.users == second.users and _most_users(a) and _most_users(b):
            yield "the most users reached, with rates per user", _most_users(a), _most_users(b)
    yield "arrivals", first.arrivals, second.arrivals
    yield "the number of stages", len(first.stages) or 1, len(second.stages) or 1
    if len(first.stages) == len(second.stages) > 1:
        for number, (x, y) in enumerate(zip(first.stages, second.stages, strict=True), 1):
            yield f"the scale of stage {number}", x.scale, y.scale
            yield f"the seconds of stage {number}", x.duration, y.duration
    elif max(len(first.stages), len(second.stages)) <= 1:
        yield "the scale", first.stages[0].scale if first.stages else 1, second.stages[0].scale if second.stages else 1
    for name, one, other in _shared_pipelines(a, b):
        yield f"the source of pipeline {name}", _kind(one), _kind(other)
        for key in one.params | other.params:
            yield f"parameter {key} of pipeline {name}", one.params.get(key, _ABSENT), other.params.get(key, _ABSENT)
        for key in ("caching", "pad_to", "inline", "resources"):
            yield f"{key} of pipeline {name}", getattr(one, key), getattr(other, key)


def _line(name: str, a: Load, b: Load) -> Iterator[tuple[str, Any, Any]]:
    yield f"the operation of {name}", a.do, b.do
    if _amount(a) != _amount(b) or not (a.rate and b.rate):
        yield name, _amount(a), _amount(b)
    else:
        # Rates that are shown alike may still differ.
        yield f"calls a second of {name}", a.rate.per_second, b.rate.per_second
    yield f"the pipelines of {name}", _mix(a), _mix(b)
    defaults = OPERATIONS[a.do].options if a.do in OPERATIONS else {}
    ours, theirs = defaults | a.options, defaults | b.options
    for key in ours | theirs:
        yield f"{key} of {name}", ours.get(key, _ABSENT), theirs.get(key, _ABSENT)


def _amount(line: Load | None) -> str:
    if line is None:
        return _ABSENT
    if line.rate is None:
        return f"{line.count:,} at {text.duration(line.at)}"
    return text.rate(line.rate.per_second) + ("/user" if line.rate.per_user else "")


def _mix(line: Load) -> dict[str, float]:
    total = sum(line.pipeline.values()) or 1
    return {name: round(weight / total, 6) for name, weight in line.pipeline.items()}


def _most_users(result: Result) -> int:
    return max((step.users or 0 for step in result.timeline.steps), default=0)


def _shared_pipelines(a: Result, b: Result) -> Iterator[tuple[str, Pipeline, Pipeline]]:
    used = {name for line in a.scenario.load for name in line.pipeline}
    for name, pipeline in a.scenario.pipelines.items():
        if name in used and name in b.scenario.pipelines:
            yield name, pipeline, b.scenario.pipelines[name]


def _kind(pipeline: Pipeline) -> str:
    return pipeline.source if pipeline.source in BUILT_IN_PIPELINES else "a file"


def _same(a: Any, b: Any) -> bool:
    return isclose(a, b) if isinstance(a, float) and isinstance(b, float) else bool(a == b)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.9g}"
    return text.one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str), 100)


def cautions(a: Result, b: Result) -> list[str]:
    """Differences that may explain a change without being one, each as "what: a against b"."""
    stored = [("", a.server.stored_runs, b.server.stored_runs)]
    for number, (one, other) in enumerate(zip(a.stages[1:], b.stages[1:], strict=False), 2):
        stored.append((f" in stage {number}", one.stored.runs, other.stored.runs))
    found = [
        f"stored runs{where}: {x:,} against {y:,} (lists get slower as runs pile up)"
        for where, x, y in stored
        if x is not None and y is not None and max(x, y) >= 2 * min(x, y) and abs(x - y) >= 100
    ][:1]
    if not a.scenario.stages and not isclose(a.duration_s, b.duration_s, rel_tol=0.2):
        found.append(f"length: {text.duration(a.duration_s)} against {text.duration(b.duration_s)}")
    pairs: list[tuple[str, Any, Any]] = [
        ("seconds of warm-up", a.scenario.warmup, b.scenario.warmup),
        ("namespaces", len(a.scenario.namespaces) or 1, len(b.scenario.namespaces) or 1),
        ("API", a.server.api, b.server.api),
    ]
    limits = a.scenario.limits
    pairs += [(f"limits.{k}", getattr(limits, k), getattr(b.scenario.limits, k)) for k in limits.__struct_fields__]
    for name, ours, theirs in _shared_pipelines(a, b):
        pairs.append((f"the file of pipeline {name}", PurePath(ours.source).name, PurePath(theirs.source).name))
        pairs.append((f"the image of pipeline {name}", ours.image, theirs.image))
    return found + [f"{what}: {_shown(x)} against {_shown(y)}" for what, x, y in pairs if not _same(x, y)]
