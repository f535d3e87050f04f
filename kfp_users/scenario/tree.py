"""A YAML file as a tree that keeps every value's line and its text as typed, so YAML 1.1 never guesses a type."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from kfp_users.errors import InputError
from kfp_users.scenario.files import Bounds, Loader, check_bounds, read_text
from kfp_users.scenario.words import Invalid, fold, quote

MAX_BYTES = 1_000_000
BOUNDS = Bounds(depth=30, values=50_000, characters=4_000_000)
MAX_PROBLEMS = 50

_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_ODD_SPACE = "\u00a0\u2000-\u200a\u202f\u3000"
_SPACE = f"[ \t{_ODD_SPACE}]"
_CURLY = "[\u201c-\u201e][^\u201c-\u201e\n]*[\u201c\u201d]|[\u2018-\u201a][^\u2018-\u201a\n]*[\u2018\u2019]"
_PASTED = re.compile(
    rf"""
      (?P<block>^(?P<indent>[ ]*+)[^\n]*[:-][ ][|>][-+0-9]*\n(?:(?P=indent)[ ][^\n]*\n?|\n)*+)
    | (?<![^\s\[{{,:])(?P<quoted>"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')
    | (?P<curly>{_CURLY})(?={_SPACE}*+(?:[\#\]}},:]|$))
    | (?P<blank>^{_SPACE}++(?=\#|$))
    | (?P<space>(?:^|(?<=[-:,\[{{])){_SPACE}++|(?<!{_SPACE}){_SPACE}++(?=[\#\]}},:]|$))
    """,
    re.MULTILINE | re.VERBOSE,
)
# The part of a line after which a value starts. A comma only counts inside brackets.
_BEFORE_VALUE = re.compile(r"\s*(?:-\s+)*|.*(?::\s|[\[{]|[\"\u201d]:)\s*|[^\[{]*[\[{].*,\s*")
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_JSON_COMMENT = re.compile(r"^[ \t]*+//.*", re.MULTILINE)
_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


@dataclass
class Origin:
    """One file or one --set, and the problems found so far, which a file shares with its options."""

    where: str
    path: Path
    problems: set[tuple[int, str]] = field(default_factory=set)
    has_lines: bool = True

    def raise_problems(self) -> None:
        lines = [message for _, message in sorted(self.problems)]
        if len(lines) >= MAX_PROBLEMS:
            lines.append(f"{self.where}: reading stopped after {MAX_PROBLEMS} problems. Fix these first.")
        if lines:
            raise InputError("\n".join(lines))


@dataclass
class Node:
    """A scalar (`text`), a list (`items`) or a mapping (`pairs`). With none of them it is empty."""

    source: Origin
    line: int
    text: str | None = None
    quoted: bool = False
    items: list["Node"] | None = None
    pairs: list[tuple["Node", "Node"]] | None = None

    @property
    def is_empty(self) -> bool:
        return self.text is None and self.items is None and self.pairs is None

    @property
    def place(self) -> str:
        return f"{self.source.where}:{self.line}" if self.source.has_lines else self.source.where

    def report(self, message: str) -> None:
        self.source.problems.add((self.line, f"{self.place}: {message}"))
        if len(self.source.problems) >= MAX_PROBLEMS:
            self.source.raise_problems()


def read_tree(path: Path) -> Node:
    return _tree(Origin(str(path), path.absolute()), read_text(path, MAX_BYTES))


def read_value(source: Origin, text: str) -> Node:
    """YAML that was typed on the command line. Raises Invalid."""
    try:
        check_bounds(text, "", BOUNDS)
    except InputError as error:
        raise Invalid(re.sub("^(:[0-9]+)?: ", "", str(error))) from None
    return _tree(source, text)


def _tree(source: Origin, text: str) -> Node:
    text = _FENCE.sub("", text)
    if text.lstrip().startswith(("{", "//")):
        text = _JSON_COMMENT.sub("", text)
    text = _PASTED.sub(_repair, text)
    check_bounds(text, source.where, BOUNDS)
    documents = [node for node in _Builder(source, text).documents() if not node.is_empty]
    for extra in documents[1:2]:
        extra.report("a second document starts here. Keep one in a file, and remove the `---`.")
    return documents[0] if documents else Node(source, 1)


def _repair(found: re.Match[str]) -> str:
    """Repair what editors and web pages put between values; text in quotes and blocks keeps its meaning."""
    if found["blank"]:
        return ""
    if found["space"]:
        return re.sub(f"[{_ODD_SPACE}]", " ", found[0])
    if found["curly"]:
        before = found.string[max(0, found.start() - 200) : found.start()].rpartition("\n")[2]
        return "'" + found[0][1:-1].replace("'", "''") + "'" if _BEFORE_VALUE.fullmatch(before) else found[0]
    if found[0].startswith('"'):
        # JSON writes an emoji as two escapes, which YAML refuses.
        return _SURROGATE_PAIR.sub(
            lambda pair: pair[0] if pair[0] == "\\\\" else json.loads(f'"{pair[0].lower()}"'), found[0]
        )
    return found[0]


class _Builder:
    """Events into nodes. The text has passed check_bounds, so it parses and the recursion is shallow."""

    def __init__(self, source: Origin, text: str) -> None:
        self.source = source
        self.events: Iterator[yaml.Event] = yaml.parse(text, Loader)
        self.anchors: dict[str | None, Node] = {}

    def documents(self) -> list[Node]:
        return [self.node(event) for event in self.events if isinstance(event, yaml.NodeEvent)]

    def children(self) -> list[Node]:
        nodes = []
        while isinstance(event := next(self.events), yaml.NodeEvent):
            nodes.append(self.node(event))
        return nodes

    def node(self, event: yaml.NodeEvent) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self.anchors[event.anchor]
        node = Node(self.source, event.start_mark.line + 1 if event.start_mark else 1)
        if (tag := getattr(event, "tag", None)) not in _TAGS:
            node.report(f"the tag {quote(str(tag))} has no meaning here. Write the value itself, in quotes if need be.")
        if isinstance(event, yaml.ScalarEvent):
            node.text, node.quoted = event.value, bool(event.style) or str(tag).endswith(":str")
            if not node.quoted and event.value in ("", "~", "null", "Null", "NULL"):
                node.text = None
        elif isinstance(event, yaml.SequenceStartEvent):
            node.items = self.children()
        else:
            children = self.children()
            node.pairs = _merged(list(zip(children[0::2], children[1::2], strict=True)))
        self.anchors[event.anchor] = node
        return node


def _merged(pairs: list[tuple[Node, Node]]) -> list[tuple[Node, Node]]:
    """The pairs with `<<` keys spliced in. A mapping's own keys win, then the earliest merged."""
    merges = [value for key, value in pairs if key.text == "<<" and not key.quoted]
    own = [(key, value) for key, value in pairs if key.text != "<<" or key.quoted]
    if not merges:
        return own
    inherited: list[tuple[Node, Node]] = []
    taken = {fold(key.text or "") for key, _ in own}
    for base in (base for merge in merges for base in merge.items or [merge]):
        if base.pairs is None:
            base.report("`<<` can only merge a mapping. Point it at the anchor of one.")
        inherited += [(key, value) for key, value in base.pairs or [] if fold(key.text or "") not in taken]
        taken |= {fold(key.text or "") for key, _ in base.pairs or []}
    return inherited + own
