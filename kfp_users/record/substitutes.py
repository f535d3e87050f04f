"""Chooses the built-in pipeline that stands in for a shape."""

from math import ceil
from typing import Any

from msgspec import Struct, structs

from kfp_users.pipelines.builtin import MOST_STEPS, PARAMETERS, WIDEST_LOOP
from kfp_users.pipelines.loader import MAX_V1_RUN_PADDING, load_package
from kfp_users.record.shapes import Shape
from kfp_users.scenario.model import MAX_UPLOAD, Pipeline

# A spec is padded when it is this many times larger than the stand-in's.
_WORTH_PADDING = 1.5


class Substitute(Struct, kw_only=True):
    shape: Shape
    pipeline: Pipeline
    pods: int | None
    # By how much a run is shorter than the site's.
    cut_seconds: float

    @property
    def run_seconds(self) -> float:
        """As long as it should take on the recorded server."""
        return max(0.0, self.shape.run_seconds - self.cut_seconds)


def substitute_for(shape: Shape, longest: float, *, server_v2: bool) -> Substitute:
    """The steps on its longest path together wait for `longest` seconds at most."""
    source, params, depth = _structure(shape)
    seconds = min(shape.step_seconds, longest / depth)
    if seconds < 0.5 and source == "sleep":
        source = "noop"
    if "seconds" in PARAMETERS[source]:
        params["seconds"] = round(seconds) if seconds >= 10 else round(seconds, 1)
    pipeline = Pipeline(source=source, params=params, format="argo" if server_v2 and not shape.v2 else None)
    package = load_package(source, pipeline, will_run=True, server_format="v2" if shape.v2 else "argo")
    pad_to = _padding(shape.typical.spec_size, len(package.data), MAX_UPLOAD if shape.v2 else MAX_V1_RUN_PADDING)
    return Substitute(
        shape=shape,
        # An inline spec can't be padded, and its size costs the server more than where it comes from.
        pipeline=structs.replace(pipeline, pad_to=pad_to, inline=shape.inline and not pad_to),
        pods=package.pods,
        cut_seconds=(shape.step_seconds - seconds) * depth,
    )


def upload_of(spec_size: int | None) -> Pipeline:
    pipeline = Pipeline(source="noop")
    own = len(load_package("noop", pipeline, will_run=False).data)
    return structs.replace(pipeline, pad_to=_padding(spec_size, own, MAX_UPLOAD))


def _structure(shape: Shape) -> tuple[str, dict[str, Any], int]:
    """The built-in, its parameters, and the number of steps on its longest path."""
    steps = round(shape.steps)
    if steps <= 1:
        return "sleep", {}, 1
    if not shape.parallel:
        return "chain", {"length": min(steps, MOST_STEPS)}, min(steps, MOST_STEPS)
    if not shape.looped and steps <= MOST_STEPS:
        branches = min(steps, round(shape.width))
        length = min(max(round(shape.depth), ceil(steps / branches)), steps - branches + 1)
        total = {"total": steps} if steps < length * branches else {}
        return "chain", {"length": length, "branches": branches} | total, length
    looped = round(shape.looped) or steps
    width, after = min(looped, WIDEST_LOOP), min(steps - looped, MOST_STEPS)
    at_once = min(width, round(shape.width))
    params = {"width": width, "parallelism": at_once if at_once < width else 0, "after": after}
    return "fanout", {name: value for name, value in params.items() if value}, ceil(width / at_once) + after


def _padding(size: int | None, own: int, most: int) -> int | None:
    """In whole kilobytes."""
    padded = min(ceil((size or 0) / 1000), most // 1000) * 1000
    return padded if size and padded > own and size > _WORTH_PADDING * own else None
