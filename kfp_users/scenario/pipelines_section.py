"""The `pipelines` section, and the pipelines that the rest of a scenario refers to."""

import os
import re
import shutil
from typing import Any

from msgspec.structs import replace

from kfp_users.scenario import fields, quantities
from kfp_users.scenario.fields import Keys, attempt, entries, read_fields, text
from kfp_users.scenario.model import MAX_UPLOAD, Format, Pipeline
from kfp_users.scenario.operations import BUILT_IN_PIPELINES
from kfp_users.scenario.paths import existing_file, locate, source_name, split_function
from kfp_users.scenario.recorded_section import read_recorded_run
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import Invalid, fold, match, own_name, quote, suggest

MAX_WIDTH = 10_000
# A run that is there to be terminated must still be going when the call comes.
_TARGET_PARAMS = {"sleep": {"seconds": 120}}
# A pipeline of the user's can't take these names. It can take any other built-in's.
_RESERVED = ("noop", "sleep", "chain", "fanout", "fail")


def _is_path(typed: str, node: Node) -> bool:
    return re.search(r"[./\\]", typed) is not None or os.path.isfile(node.source.path.parent / typed)


def _source(node: Node) -> str:
    typed = text(node)
    if built_in := match(typed, BUILT_IN_PIPELINES):
        return built_in
    if "://" in typed:
        raise Invalid("a pipeline can't be read from an address. Download it, and name the file.")
    if not _is_path(typed, node):
        raise Invalid(f"{quote(typed)} is no built-in pipeline or file. {suggest(typed, BUILT_IN_PIPELINES)}")
    file, function = split_function(typed)
    return f"{existing_file(file, node.source.path.parent)}{function}"


def _python(node: Node) -> str:
    typed, folder = text(node), node.source.path.parent
    found = locate(typed, folder) if len(typed) <= 4096 else None
    if found and os.path.isfile(found / "bin" / "python"):
        return str(found / "bin" / "python")
    if not found and re.fullmatch(r"[\w.-]+", typed) and (command := shutil.which(typed)):
        return os.path.abspath(command)
    return str(existing_file(typed, folder))


def _padding(node: Node) -> int:
    count, _ = quantities.spelled_size(text(node))
    if not 0 < count <= MAX_UPLOAD:
        raise Invalid(f"{quote(text(node))} can't be used. Write a size from `1B` to `32MiB`, the server's limit.")
    return count


def read_params(node: Node) -> dict[str, Any]:
    return {name: _param(value) for name, _, value in entries(node, same=str)}


def _param(node: Node) -> Any:
    """`3.10` may be a version and `1e3` a hash, so they stay text until the parameter's declared type is known."""
    value = fields.data(node)
    return node.text if type(value) in (int, float) and str(value) != node.text else value


def _resources(node: Node) -> dict[str, int]:
    counts = {name: attempt(value, fields.whole(1, 1_000_000), name) for name, _, value in entries(node)}
    return {name: count for name, count in counts.items() if count}


def word(node: Node) -> str:
    if not re.fullmatch(r"[!-~]+", typed := text(node)):
        raise Invalid(f"{quote(typed)} has spaces or unusual characters. Write the name as Kubernetes knows it.")
    return typed


read_format = fields.one_of("v2", "argo", "tekton")

PIPELINE_KEYS: Keys = {
    "source": _source,
    "params": read_params,
    "caching": fields.flag,
    "pad_to": _padding,
    "python": _python,
    "inline": fields.flag,
    "service_account": word,
    "image": word,
    "resources": _resources,
    "format": read_format,
    "recorded": read_recorded_run,
}


class PipelinesSection:
    """Collects Scenario.pipelines: what the file defines, then each built-in or path as it is used."""

    def __init__(self, image: str | None, format: Format | None, width: int | None) -> None:
        self.image, self.format, self.width = image, format, width
        # The fan-outs that have no width of their own.
        self.take_width: set[str] = set()
        self.pipelines: dict[str, Pipeline] = {}

    def define_all(self, node: Node) -> None:
        for typed, key, value in entries(node):
            name = match(typed, _RESERVED) or attempt(key, fields.scalar(own_name), "pipelines")
            if name:
                # A broken definition still holds its name, or each use of it would be one more error.
                self._add(name, Pipeline(source=name), key)
                self._define(name, key, value)

    def _define(self, name: str, key: Node, node: Node) -> None:
        if node.pairs is None:
            if source := attempt(node, _source, name):
                self._add(name, Pipeline(source=source), key)
            return
        found = read_fields(node, PIPELINE_KEYS, "a pipeline")
        if "source" not in found.given and name in BUILT_IN_PIPELINES:
            found.values["source"] = name
        elif "source" not in found.given:
            key.report(f"{name}: the pipeline has no source. Add `source:` with a file or a built-in's name.")
        if "source" not in found.values:
            return
        pipeline = Pipeline(**found.values)
        if pipeline.source not in BUILT_IN_PIPELINES:
            for only in found.given.keys() & {"image", "resources", "format"}:
                found.given[only].report(f"{only}: only built-in pipelines take this. Set it in the pipeline's file.")
        if pipeline.python and not split_function(pipeline.source)[0].lower().endswith(".py"):
            found.given["python"].report("python: only a Python source is compiled. Remove the key.")
        self._add(name, pipeline, key)

    def _add(self, name: str, pipeline: Pipeline, node: Node) -> None:
        if pipeline.source in BUILT_IN_PIPELINES:
            pipeline = replace(pipeline, image=pipeline.image or self.image, format=pipeline.format or self.format)
        if self.width and pipeline.source == "fanout" and not match("width", pipeline.params):
            pipeline = replace(pipeline, params={"width": self.width, **pipeline.params})
            self.take_width.add(name)
        else:
            self.take_width.discard(name)
        self.pipelines[name] = replace(pipeline, origin=node.place)

    def built_in(self, name: str, node: Node) -> str:
        if name not in self.pipelines:
            self._add(name, Pipeline(source=name), node)
        return name

    def target(self, name: str, node: Node) -> None:
        """Add the built-in that an operation acts on, unless the scenario already has one of that name."""
        if name not in self.pipelines:
            self._add(name, Pipeline(source=name, params=dict(_TARGET_PARAMS.get(name, {}))), node)

    def use(self, node: Node) -> str:
        """The name for a reference, which is a name, a built-in or a path."""
        typed = text(node)
        known = [*self.pipelines, *(name for name in BUILT_IN_PIPELINES if name not in self.pipelines)]
        if name := match(typed, known):
            return self.built_in(name, node)
        if not _is_path(typed, node):
            raise Invalid(f"{quote(typed)} isn't in `pipelines`, built in or a file. {suggest(typed, known)}")
        pipeline = Pipeline(source=_source(node))
        stem = own_name(source_name(pipeline.source))
        name, copy = stem, 1
        while fold(name) in map(fold, (*self.pipelines, *_RESERVED)):
            if name in self.pipelines and replace(self.pipelines[name], origin="") == pipeline:
                return name
            copy += 1
            name = f"{stem}-{copy}"
        self._add(name, pipeline, node)
        return name

    def mix(self, node: Node) -> dict[str, float]:
        """Names with their weights, from one reference, a list of them or a mapping."""
        fields.check_count(node)
        if node.pairs:
            weighted = [(key, attempt(value, _weight, name)) for name, key, value in entries(node, same=str)]
        elif node.items:
            weighted = [(item, 1.0) for item in node.items]
        elif node.text is None:
            raise Invalid("no pipeline is named. Name one, or remove the key.")
        else:
            weighted = [(node, 1.0)]
        weights: dict[str, float] = {}
        for reference, weight in weighted:
            name = attempt(reference, self.use, "pipeline")
            if name in weights:
                reference.report(f"pipeline: {quote(name)} is named twice. Name it once, as `name: weight`.")
            elif name and weight:
                weights[name] = weight
        return weights


def requested_tasks(pipeline: Pipeline) -> int | None:
    """How many tasks of a built-in fan-out should run at once, if the scenario gives its width. Raises Invalid."""
    keys = (match(name, pipeline.params) for name in ("width", "parallelism"))
    if pipeline.source != "fanout":
        return None
    width, limit = (quantities.whole(str(pipeline.params[key]), 0, MAX_WIDTH) if key else 0 for key in keys)
    return min(width, limit or width) or None


def _weight(node: Node) -> float:
    if (weight := quantities.amount(text(node).removesuffix("%"))) == 0:
        raise Invalid("a weight of 0 is never chosen. Remove the pipeline, or write a weight above zero.")
    return float(weight)
