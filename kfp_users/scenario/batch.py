"""The `pipeline_scripts:` config of kfp-tekton's performance_tests.py."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from kfp_users.errors import InputError
from kfp_users.scenario import fields
from kfp_users.scenario.fields import Keys, attempt, listed, read_fields, text
from kfp_users.scenario.files import read_text
from kfp_users.scenario.operations import BUILT_IN_PIPELINES
from kfp_users.scenario.paths import absolute, locate, source_name, split_function
from kfp_users.scenario.pipelines_section import read_params
from kfp_users.scenario.tree import MAX_BYTES, Node, read_tree
from kfp_users.scenario.words import Invalid, match, own_name

ENTRY_KEYS: Keys = {
    "name": fields.scalar(own_name),
    "path": text,
    "copies": fields.whole(1, 100_000),
    "params": read_params,
}


class BatchEntry(NamedTuple):
    name: str
    # A built-in's name, or an absolute path that may end in ":function". A missing file is a row, not an error.
    source: str
    copies: int
    params: dict[str, Any] | None = None


def is_batch_config(path: str | Path) -> bool:
    """Whether the file is meant as a config, even a broken one, and not as a pipeline."""
    if Path(path).suffix.lower() == ".py" or not os.path.isfile(path):
        return False
    try:
        return any(match(key.text or "", ["pipeline_scripts"]) for key, _ in read_tree(Path(path)).pairs or [])
    except InputError:
        return _mentions_scripts(Path(path))


def _mentions_scripts(path: Path) -> bool:
    try:
        return re.search(r"(?im)^\W{0,4}pipeline[ _-]?scripts\W{0,4}:", read_text(path, MAX_BYTES)) is not None
    except InputError:
        return False


def read_batch_config(path: str | Path) -> list[BatchEntry]:
    root = read_tree(Path(path))
    top = attempt(root, lambda node: read_fields(node, {"pipeline_scripts": listed}, "a batch config"), "the config")
    scripts = top.values.get("pipeline_scripts", []) if top else []
    if not scripts:
        root.report("no pipeline is listed. Write `pipeline_scripts:` and, below it, lines like `- path: train.py`.")
    batch = [attempt(script, _entry, "pipeline_scripts") for script in scripts]
    root.source.raise_problems()
    return [entry for entry in batch if entry]


def _entry(node: Node) -> BatchEntry | None:
    if node.pairs is None:
        values: dict[str, Any] = {"path": text(node)}
    else:
        # An empty `name:` or `copies:` leaves the default.
        filled = [(key, value) for key, value in node.pairs if not value.is_empty]
        found = read_fields(Node(node.source, node.line, pairs=filled), ENTRY_KEYS, "a pipeline script")
        if "path" not in found.given:
            raise Invalid("the entry has no path. Add `path:` with the pipeline's file.")
        values = found.values
    if "path" not in values:
        return None
    if len(values["path"]) > 4096:
        raise Invalid("the path is too long. Name a file.")
    source = find_source(values["path"], absolute(str(node.source.path), Path()).parent)
    return BatchEntry(values.get("name") or source_name(source), source, values.get("copies", 1), values.get("params"))


def find_source(typed: str, folder: Path | None = None) -> str:
    """`folder` is the config's. Upstream's paths start at the root of its repository, which is some parent of it."""
    file, function = split_function(typed)
    bases = [folder, Path.cwd(), *folder.parents] if folder else [Path.cwd()]
    for base in bases:
        if (path := locate(file, base)) and os.path.isfile(path):
            return f"{path}{function}"
    return match(typed, BUILT_IN_PIPELINES) or f"{absolute(file, bases[0])}{function}"
