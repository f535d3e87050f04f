"""`--set KEY=VALUE`: changes a scenario's tree before it is parsed, so that the checks of a file apply."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kfp_users.errors import InputError
from kfp_users.scenario.fields import separated
from kfp_users.scenario.tree import BOUNDS, Node, Origin, read_value
from kfp_users.scenario.words import Invalid, fold, match, quote, suggest
from kfp_users.text import one_line, plural

Pairs = list[tuple[Node, Node]]
# The keys above a value, folded.
Place = tuple[str, ...]

MAX_OVERRIDES = 200
MAX_CHARACTERS = 100_000
_EXAMPLE = "such as `--set load.start_run=30/min`"
_REMOVE = ("null", "~")
# A line has a rate or is a burst, so giving one takes the other away.
_REPLACES = {"rate": ("count", "at"), "count": ("rate",)}


def overridden(root: Node, overrides: Sequence[str]) -> Node:
    """Applies them in order. Nodes are copied, since a YAML alias makes two places share one."""
    if len(overrides) > MAX_OVERRIDES:
        raise InputError(f"--set is given more than {MAX_OVERRIDES} times. Put the values in a scenario file.")
    lines = _lines(root)
    # The parser says what is wrong with a file that is no mapping.
    for typed in overrides if root.pairs is not None else ():
        key, _, value = (part.strip() for part in typed.partition("="))
        where = f"--set {one_line(key, 80)}".strip()
        # A path on the command line is relative to the current folder.
        source = Origin(where, Path.cwd() / "--set", root.source.problems, has_lines=False)
        try:
            parts = _parts(typed, key, value)
            root = _changed(root, (), parts, None if value in _REMOVE else read_value(source, value), source)
        except Invalid as problem:
            Node(source, 0).report(str(problem))
    return _without_expectations(root, lines - _lines(root))


def _lines(root: Node) -> set[str]:
    loads = (value for key, value in root.pairs or [] if fold(key.text or "") == "load")
    return {fold(name.text or "") for load in loads for name, _ in load.pairs or []}


def _without_expectations(root: Node, removed: set[str]) -> Node:
    """The file's expectations of a line go with it. One that was given with --set stays, and is reported."""

    def kept(expect: Node) -> Node:
        pairs = expect.pairs or []
        left = [pair for pair in pairs if fold(pair[0].text or "") not in removed or pair[0].source is not root.source]
        return expect if len(left) == len(pairs) else replace(expect, pairs=left)

    if not removed or not root.pairs:
        return root
    pairs = [(key, kept(value) if fold(key.text or "") == "expect" else value) for key, value in root.pairs]
    return replace(root, pairs=pairs)


def _parts(typed: str, key: str, value: str) -> list[str]:
    parts = [part.strip() for part in key.split(".")]
    if len(typed) > MAX_CHARACTERS or len(parts) > BOUNDS.depth:
        raise Invalid("this is too long for a command line. Put it in a scenario file.")
    if re.search("[\ud800-\udfff]", typed):
        raise Invalid("this isn't UTF-8, so results can't record it. Type it again.")
    if "=" not in typed or not all(parts):
        raise Invalid(f"this isn't KEY=VALUE. Write the keys with dots between them, {_EXAMPLE}.")
    if "[" in key:
        raise Invalid("an item of a list has no brackets, and is counted from 1. Write it like `stages.1.duration`.")
    if not value:
        raise Invalid("the value is empty; is a shell variable unset? Give one, or `null` to remove the key.")
    return parts


def _changed(node: Node, place: Place, parts: list[str], value: Node | None, source: Origin) -> Node:
    """`node` with `value` at the path `parts` below it. None removes what is there."""
    if place == ("stages",) or (node.items is not None and parts[0].isdecimal()):
        return _changed_item(node, place, parts, value, source)
    pairs = _pairs(node, place)
    names = [key.text or "" for key, _ in pairs]
    name, rest = _next_key(place, parts, names)
    old_key, old = next((pair for pair in pairs if pair[0].text == name), (None, Node(source, 0)))
    below = (*place, fold(name))
    if value is None and old_key is None:
        raise Invalid(f"there is no {quote(name)} to remove. {suggest(name, names) if names else 'Leave it out.'}")
    if not rest and value and value.text is not None and old.pairs and (main := _main_key(below)):
        # `load.start_run=30/min` keeps that line's pipeline.
        rest = [main]
    new = _changed(old, below, rest, value, source) if rest else value
    if value and not rest and len(place) == 2 and place[0] == "load":
        pairs = [pair for pair in pairs if fold(pair[0].text or "") not in _REPLACES.get(below[-1], ())]
    # A problem is reported at its key, so the key of a replaced value must point at the option.
    key = old_key if old_key and rest else Node(source, 0, name)
    at = next((index for index, pair in enumerate(pairs) if pair[0] is old_key), len(pairs))
    return Node(node.source, node.line, pairs=[*pairs[:at], *([(key, new)] if new else []), *pairs[at + 1 :]])


def _changed_item(node: Node, place: Place, parts: list[str], value: Node | None, source: Origin) -> Node:
    items = node.items if node.items is not None else [] if node.is_empty else [node]
    if not re.fullmatch("[0-9]{1,6}", parts[0]) or not 1 <= int(parts[0]) <= len(items):
        fix = f"Name one by its number, from 1, as in `{place[-1]}.1`, or" if items else "To add some,"
        raise Invalid(f"{quote(place[-1])} has {plural(len(items), 'item')}. {fix} set the whole list: `[..., ...]`.")
    at = int(parts[0]) - 1
    new = _changed(items[at], (*place, parts[0]), parts[1:], value, source) if parts[1:] else value
    return Node(node.source, node.line, items=[*items[:at], *([new] if new else []), *items[at + 1 :]])


def _main_key(place: Place) -> str | None:
    """The key that a single value at `place` is short for."""
    return {"load": "rate", "pipelines": "source"}.get(place[0]) if len(place) == 2 else None


def _is_mix(place: Place) -> bool:
    return len(place) == 3 and (place[0], place[2]) == ("load", "pipeline")


def _pairs(node: Node, place: Place) -> Pairs:
    """A value as a mapping, with its short forms written out."""
    if node.pairs is not None:
        return node.pairs
    if node.text is not None and (main := _main_key(place)):
        return [(replace(node, text=main), node)]
    if place == ("observe",):
        return [pair for item in separated(node) for pair in item.pairs or [(item, replace(item, text="true"))]]
    if _is_mix(place):
        return [(item, replace(item, text="1")) for item in separated(node)]
    if node.items is not None:
        raise Invalid(f"{quote(place[-1])} is a list. Name an item by its number, from 1, or set the whole list.")
    return []


def _next_key(place: Place, parts: list[str], names: list[str]) -> tuple[str, list[str]]:
    """The key that `parts` begin with, and the parts after it. A key may have dots of its own, as `run.long` has."""
    in_pipeline = place[2:3] if place[:1] == ("pipelines",) else ()
    has_no_sections = place in (("expect",), ("observe",)) or _is_mix(place) or in_pipeline == ("resources",)
    for length in (len(parts),) if has_no_sections else range(len(parts), 0, -1):
        typed = ".".join(parts[:length])
        # A parameter's name is the pipeline's own, so its spelling counts.
        if found := (typed if typed in names else None) if in_pipeline == ("params",) else match(typed, names):
            return found, parts[length:]
    return (".".join(parts), []) if has_no_sections else (parts[0], parts[1:])
