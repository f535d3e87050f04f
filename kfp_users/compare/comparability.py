"""Whether two tests can be compared, and what to bear in mind when they can."""

import json
from collections.abc import Iterator, Sequence
from math import isclose
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from kfp_users import text
from kfp_users.pipelines.image import recorded_image
from kfp_users.questions.capacity.figure import is_search
from kfp_users.results.changes import described_changes
from kfp_users.results.model import Result
from kfp_users.scenario.model import Load, Pipeline, Preload, Stage
from kfp_users.scenario.operations import BUILT_IN_PIPELINES
from kfp_users.scenario.paths import split_function

Value = TypeVar("Value")

_ABSENT, _FILE = "absent", "a file"
_KINDS = {True: "a capacity search", False: "fixed rates"}


class Test(NamedTuple):
    """A result, and what the user called it."""

    name: str
    result: Result


def named_as(model: Result, tests: Sequence[Test]) -> list[Test]:
    """The tests, with pipelines that were only renamed called as in `model`. A renamed file renames its pipeline."""
    return [Test(test.name, _renamed(model, test.result)) for test in tests]


def _renamed(model: Result, result: Result) -> Result:
    free = [name for name in model.pipeline_digests if name not in result.scenario.pipelines]
    names = {}
    for name, content in result.pipeline_digests.items():
        identical = [other for other in free if model.pipeline_digests[other] == content]
        if identical and name not in model.scenario.pipelines:
            names[name] = identical[0]
            free.remove(identical[0])

    def renamed(by_name: dict[str, Value]) -> dict[str, Value]:
        return {names.get(name, name): value for name, value in by_name.items()}

    load = [replace(line, pipeline=renamed(line.pipeline)) for line in result.scenario.load]
    return replace(
        result,
        scenario=replace(result.scenario, load=load, pipelines=renamed(result.scenario.pipelines)),
        pipeline_digests=renamed(result.pipeline_digests),
        runs_by_pipeline=renamed(result.runs_by_pipeline),
        run_sample=[replace(run, pipeline=names.get(run.pipeline, run.pipeline)) for run in result.run_sample],
    )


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
        if first.users == second.users and a.timeline.most_users and b.timeline.most_users:
            yield "the most users reached, with rates per user", a.timeline.most_users, b.timeline.most_users
    yield "the kind of test", _KINDS[is_search(a)], _KINDS[is_search(b)]
    yield "changes during the test", _changes(a), _changes(b)
    yield "arrivals", first.arrivals, second.arrivals
    yield "the number of stages", len(first.stages) or 1, len(second.stages) or 1
    if len(first.stages) == len(second.stages) > 1:
        for number, (x, y) in enumerate(zip(first.stages, second.stages, strict=True), 1):
            yield f"the scale of stage {number}", _scale(x), _scale(y)
            yield f"the seconds of stage {number}", x.duration, y.duration
    elif max(len(first.stages), len(second.stages)) <= 1:
        scales = [_scale(each.stages[0]) if each.stages else 1 for each in (first, second)]
        yield "the scale", scales[0], scales[1]
    for name, one, other in _shared_pipelines(a, b):
        yield f"the source of pipeline {name}", _kind(one), _kind(other)
        for key in one.params | other.params:
            yield f"parameter {key} of pipeline {name}", one.params.get(key, _ABSENT), other.params.get(key, _ABSENT)
        for key in ("caching", "pad_to", "inline", "resources"):
            yield f"{key} of pipeline {name}", getattr(one, key), getattr(other, key)
    yield from _contents(a, b, python=False)


def _changes(result: Result) -> str:
    return ", ".join(described_changes(result)) or "none"


def _scale(stage: Stage) -> float | str:
    return stage.scale if stage.ramp_from is None else f"a ramp from {stage.ramp_from:g} to {stage.scale:g}"


def _line(name: str, a: Load, b: Load) -> Iterator[tuple[str, Any, Any]]:
    yield f"the operation of {name}", a.do, b.do
    if _amount(a) != _amount(b) or not (a.rate and b.rate):
        yield name, _amount(a), _amount(b)
    else:
        # Rates that are shown alike may still differ.
        yield f"calls per second of {name}", a.rate.per_second, b.rate.per_second
    yield f"the pipelines of {name}", _mix(a), _mix(b)
    defaults = a.built_in.options if a.built_in else {}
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


def _shared_pipelines(a: Result, b: Result) -> Iterator[tuple[str, Pipeline, Pipeline]]:
    used = {name for line in a.scenario.load for name in line.pipeline}
    for name, pipeline in a.scenario.pipelines.items():
        if name in used and name in b.scenario.pipelines:
            yield name, pipeline, b.scenario.pipelines[name]


def _contents(a: Result, b: Result, *, python: bool) -> Iterator[tuple[str, str, str]]:
    """Of the pipelines from files: those that either test compiled from Python, or the others."""
    for name, one, other in _shared_pipelines(a, b):
        compiled = any(split_function(each.source)[0].lower().endswith(".py") for each in (one, other))
        digests = a.pipeline_digests.get(name, ""), b.pipeline_digests.get(name, "")
        if all(digests) and compiled == python and _kind(one) == _kind(other) == _FILE:
            yield f"the content of pipeline {name}" + (", by an edit or another SDK" if python else ""), *digests


def _kind(pipeline: Pipeline) -> str:
    return pipeline.source if pipeline.source in BUILT_IN_PIPELINES else _FILE


def _same(a: Any, b: Any) -> bool:
    return isclose(a, b) if isinstance(a, float) and isinstance(b, float) else bool(a == b)


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.9g}"
    return text.one_line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str), 100)


def cautions(a: Result, b: Result) -> list[str]:
    """Differences that may explain a change without being one, each as "what: a against b"."""
    stored = [("", a.server.stored_runs, b.server.stored_runs)]
    search = is_search(a)
    for number, (one, other) in enumerate(() if search else zip(a.stages[1:], b.stages[1:], strict=False), 2):
        stored.append((f" in stage {number}", one.stored.runs, other.stored.runs))
    found = [
        f"stored runs{where}: {x:,} against {y:,} (lists get slower as runs pile up)"
        for where, x, y in stored
        if x is not None and y is not None and max(x, y) >= 2 * min(x, y) and abs(x - y) >= 100
    ][:1]
    if not (a.scenario.stages or search) and not isclose(a.duration_s, b.duration_s, rel_tol=0.2):
        found.append(f"length: {text.duration(a.duration_s)} against {text.duration(b.duration_s)}")
    pairs: list[tuple[str, Any, Any]] = [
        ("seconds of warm-up", a.scenario.warmup, b.scenario.warmup),
        ("namespaces", len(a.scenario.namespaces) or 1, len(b.scenario.namespaces) or 1),
        ("API", a.server.api, b.server.api),
        ("seconds of drain", a.scenario.drain, b.scenario.drain),
        # An unchanged source can compile differently, so this can't be a reason to refuse.
        *_contents(a, b, python=True),
    ]
    for kind in ("pipelines", "versions_per_pipeline", "metrics_per_run"):
        pairs.append((f"preload.{kind}", _preloaded(a, kind), _preloaded(b, kind)))
    limits = a.scenario.limits
    pairs += [(f"limits.{k}", getattr(limits, k), getattr(b.scenario.limits, k)) for k in limits.__struct_fields__]
    for name, ours, theirs in _shared_pipelines(a, b):
        pairs.append((f"the image of pipeline {name}", recorded_image(ours), recorded_image(theirs)))
    return found + [f"{what}: {_shown(x)} against {_shown(y)}" for what, x, y in pairs if not _same(x, y)]


def _preloaded(result: Result, kind: str) -> int:
    return max(int(getattr(preload, kind)) for preload in result.scenario.preloads or [Preload()])
