"""Reading values out of the tree. A bad value is reported and left out, so that all errors come together."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kfp_users.scenario import quantities
from kfp_users.scenario.tree import Node
from kfp_users.scenario.words import Invalid, choose, fold, match, quote, suggest
from kfp_users.text import one_line

T = TypeVar("T")
Keys = Mapping[str, Callable[[Node], Any]]

MAX_NAMES = 1000

ELSEWHERE = {
    key: advice
    for keys, advice in {
        "host hosts url endpoint server target base_url": "Scenarios contain no hosts: pass it with -H.",
        "token bearer_token api_key auth credentials": "Scenarios contain no secrets: set KFP_TOKEN or KFP_TOKEN_FILE.",
        "cookie cookies": "Scenarios contain no secrets: set KFP_COOKIE.",
        "header headers": "Scenarios contain no secrets: set KFP_HEADER_NAME for each header.",
        "username password": "Scenarios contain no secrets: set KFP_USERNAME and KFP_PASSWORD.",
        "ca_file insecure verify_ssl": "TLS belongs to the connection: set KFP_CA_FILE, or pass --insecure.",
        "workers processes": "A scenario is the same on any number of workers: pass --processes.",
        "scale": "To multiply every rate, pass --scale. A stage has a `scale` of its own.",
        "run_time": "Did you mean `duration`?",
        "namespace": "Did you mean `namespaces`, at the top of the file?",
        "create_run submit_run": "Did you mean `start_run`?",
        "upload_pipeline": "Did you mean `create_pipeline`?",
        "params": "They belong to a pipeline: `pipelines: {NAME: {source: ..., params: {...}}}`.",
        "thresholds": "Did you mean `expect`?",
        "pipeline_scripts": "This is a batch config: run it with `kfp-load batch`.",
    }.items()
    for key in keys.split()
}


@dataclass
class Fields:
    """A mapping's good values, and the key of every value that was given, good or not."""

    values: dict[str, Any] = field(default_factory=dict)
    given: dict[str, Node] = field(default_factory=dict)
    others: list[tuple[Node, Node]] = field(default_factory=list)


def attempt(node: Node, read: Callable[[Node], T], label: str) -> T | None:
    try:
        return read(node)
    except Invalid as problem:
        node.report(f"{one_line(label, 80)}: {problem}")
        return None


def text(node: Node) -> str:
    if node.items is not None or node.pairs is not None:
        raise Invalid(f"this is a {'mapping' if node.items is None else 'list'}. Write a single value.")
    if node.text is None or not node.text.strip():
        raise Invalid("the value is missing. Give one, or remove the line.")
    return node.text.strip()


def scalar(parse: Callable[[str], T]) -> Callable[[Node], T]:
    return lambda node: parse(text(node))


def whole(low: int, high: int) -> Callable[[Node], int]:
    return lambda node: quantities.whole(text(node), low, high)


def one_of(*words: str) -> Callable[[Node], str]:
    return lambda node: choose(text(node), words, "one of the choices")


def keep(node: Node) -> Node:
    """For a value that can only be read once others are known."""
    return node


flag = scalar(quantities.flag)
seconds = scalar(quantities.seconds)
positive_seconds = scalar(quantities.positive_seconds)


def listed(node: Node) -> list[Node]:
    """A list's items; a single value stands for a list of one."""
    if node.items is not None:
        return node.items
    return [] if node.is_empty else [node]


def separated(node: Node, separator: str = ",") -> list[Node]:
    """As `listed`, with each text split further at the pattern `separator`."""
    nodes = []
    for item in listed(node):
        parts = [part for part in re.split(separator, item.text or "") if part.strip()]
        nodes += [Node(item.source, item.line, part) for part in parts] or [item]
    return nodes


def check_count(node: Node) -> None:
    """Names are matched loosely, each against all, which takes time that grows with the square of their number."""
    if len(node.pairs or node.items or []) > MAX_NAMES:
        raise Invalid(f"this is over the limit of {MAX_NAMES:,} names. Split the scenario.")


def entries(node: Node, same: Callable[[str], str] = fold) -> list[tuple[str, Node, Node]]:
    """A mapping's (name, key, value), without the keys that are the `same` as an earlier one."""
    if node.items is not None:
        raise Invalid("this is a list, not a mapping. Write `key: value` lines, without dashes.")
    if node.text is not None:
        raise Invalid("this is a single value, not a mapping. Write `key: value`, with a space after the colon.")
    if same is fold:
        check_count(node)
    found: dict[str, tuple[str, Node, Node]] = {}
    for key, value in node.pairs or []:
        name = (key.text or "").strip()
        if not name:
            key.report("a key is missing or isn't a word. Write `key: value`; scenarios have no templating.")
        elif same(name) in found:
            report_duplicate(key, found[same(name)][1])
        else:
            found[same(name)] = (name, key, value)
    return list(found.values())


def report_duplicate(key: Node, first: Node) -> None:
    where = f"on line {first.line}" if first.source.has_lines else f"in {first.place}"
    key.report(f"{quote(key.text or '')} is already given {where}. Remove or rename one of them.")


def read_fields(
    node: Node, keys: Keys, what: str, *, others: bool = False, hints: Mapping[str, str] = ELSEWHERE
) -> Fields:
    """A mapping read with a reader for each key. Unknown keys are errors, unless `others` are wanted."""
    fields = Fields()
    for name, key, value in entries(node):
        known = match(name, keys)
        if known is None and others:
            fields.others.append((key, value))
        elif known is None:
            key.report(f"{quote(name)} isn't a key of {what}. {advice(name, keys, hints)}")
        elif known in fields.given:
            report_duplicate(key, fields.given[known])
        else:
            fields.given[known] = key
            if (result := attempt(value, keys[known], known)) is not None:
                fields.values[known] = result
    return fields


def advice(name: str, known: Collection[str], hints: Mapping[str, str] = ELSEWHERE) -> str:
    """The fix for an unknown key. `hints` has that of keys which belong elsewhere."""
    if name[0].isdigit():
        return "Inside braces a comma ends the value: write the number before it without one."
    if ":" in name:
        return "Put a space after the colon."
    elsewhere = match(name, hints)
    return hints[elsewhere] if elsewhere else suggest(name, known)


def data(node: Node) -> Any:
    """Free-form data. Only what JSON would call a number or a boolean becomes one: `no`, `1:30` and `010` are text."""
    if node.items is not None:
        return [data(item) for item in node.items]
    if node.pairs is not None:
        return {name: data(value) for name, _, value in entries(node, same=str)}
    if node.text is None or node.quoted:
        return node.text
    if node.text.lower() in ("true", "false"):
        return node.text.lower() == "true"
    # Integers past 64 bits can't be sent to a worker.
    if re.fullmatch(r"[-+]?[0-9]+", node.text):
        fits = re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,18})", node.text) and abs(int(node.text)) < 2**63
        return int(node.text) if fits else node.text
    if re.fullmatch(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?", node.text):
        return float(node.text) if math.isfinite(float(node.text)) else node.text
    return node.text
