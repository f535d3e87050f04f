"""Reading text as people save it, and YAML within stated bounds."""

import json
import re
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from charset_normalizer import from_bytes

from kfp_users.errors import InputError
from kfp_users.text import one_line, size


class Bounds(NamedTuple):
    """The most that a YAML text may contain, counted with its aliases expanded."""

    depth: int
    values: int
    characters: int


DOCUMENT_BOUNDS = Bounds(depth=100, values=1_000_000, characters=128_000_000)

# Those that the docs list. UTF-16 may come without a byte order mark.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_TAB_INDENT = re.compile(r" *(- *)?\t")


class Loader(yaml.CSafeLoader):
    """The C loader, leaving dates and `=` as the text they were, since KFP's documents have only JSON's types."""


Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
Loader.add_constructor("tag:yaml.org,2002:value", lambda _, node: node.value)


def read_text(path: Path, limit: int) -> str:
    """The text of a file of at most `limit` bytes."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder. Name a file in it.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: can't be read ({reason}). Check the path and its permissions.") from None
    if len(data) > limit:
        raise InputError(f"{path}: the file is larger than the limit of {size(limit)}. Check that it is the right one.")
    return decode_text(data, str(path))


def decode_text(data: bytes, where: str, declared: str | None = None) -> str:
    """Text with `\\n` line ends, from the `declared` encoding or else from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    encodings = [declared] if declared else _ENCODINGS
    # Preemption would take an `encoding: cp1252` among the file's values for the file's own.
    readings = from_bytes(data, cp_isolation=encodings, threshold=inf, preemptive_behaviour=False)
    # Not best(), which ranks by likeness to prose and so misreads short files. A wrong reading is longer as UTF-8.
    text = min(map(str, readings), key=lambda reading: len(reading.encode()), default=None)
    # DOS tools end a file with Ctrl-Z.
    if text is None or "\x00" in (text := text.lstrip("\ufeff").rstrip("\x00\x1a")):
        raise InputError(f"{where}: this isn't a text file. Check that it is the right one, and save it as UTF-8.")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def load_documents(text: str, where: str) -> list[Any]:
    """Every document of a YAML or JSON text, except the empty ones."""
    if (document := _as_json(text)) is not None:
        return [document]
    check_bounds(text, where, DOCUMENT_BOUNDS)
    try:
        return [document for document in yaml.load_all(text, Loader) if document is not None]
    except yaml.YAMLError as error:
        raise syntax_error(error, text, where) from None
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(f"{where}: a value can't be read ({one_line(str(error), 100)}). Put it in quotes.") from None


def _as_json(text: str) -> Any:
    """JSON isn't quite YAML 1.1 (`1e3`, escaped surrogate pairs). None leaves the text, and any refusal, to YAML."""
    if not text.lstrip().startswith(("{", "[")) or sum(map(text.count, ",[{")) > DOCUMENT_BOUNDS.values:
        return None
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    level = [document]
    for _ in range(DOCUMENT_BOUNDS.depth):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    return None if level else document


def check_bounds(text: str, where: str, bounds: Bounds) -> None:
    """Refuse bad syntax and what is past `bounds`, from the parser's events, before anything is built."""
    values = characters = 0
    # For each anchor: the values, characters and levels that an alias of it adds.
    anchors: dict[str | None, tuple[int, int, int]] = {}
    # For each open collection: its anchor and the counts at its start; and the deepest level reached inside it.
    opened: list[tuple[str | None, int, int]] = []
    deepest = [0]
    too_deep = f"nested deeper than the limit of {bounds.depth} levels. Flatten it."
    try:
        for event in yaml.parse(text, Loader):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = (1, len(event.value), 0)
                values, characters = values + 1, characters + len(event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, values, characters))
                deepest.append(len(opened))
                values += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, values_before, characters_before = opened.pop()
                reached = deepest.pop()
                deepest[-1] = max(deepest[-1], reached)
                anchors[anchor] = (values - values_before, characters - characters_before, reached - len(opened))
            elif isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors or any(event.anchor == anchor for anchor, _, _ in opened):
                    cause = f"the alias *{event.anchor} has no finished anchor &{event.anchor} above it"
                    raise _at(where, event, f"{cause}. Define the anchor first, or put the value in quotes.")
                more_values, more_characters, levels = anchors[event.anchor]
                values, characters = values + more_values, characters + more_characters
                deepest[-1] = max(deepest[-1], len(opened) + levels)
            if deepest[-1] > bounds.depth:
                raise _at(where, event, too_deep)
            if values > bounds.values or characters > bounds.characters:
                limit = f"{bounds.values:,} values" if values > bounds.values else f"{bounds.characters:,} characters"
                raise _at(where, event, f"over the limit of {limit}, with aliases expanded. Repeat less.")
    except yaml.YAMLError as error:
        # libyaml reads ahead, and may reach a limit of its own before it hands over an event.
        if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and "nesting depth" in str(error.problem):
            raise InputError(f"{where}:{error.problem_mark.line + 1}: {too_deep}") from None
        raise syntax_error(error, text, where) from None


def _at(where: str, event: yaml.Event, message: str) -> InputError:
    return InputError(f"{where}:{event.start_mark.line + 1 if event.start_mark else 1}: {message}")


def syntax_error(error: yaml.YAMLError, text: str, where: str) -> InputError:
    """The parser's complaint with its line, and the likeliest fix."""
    if isinstance(error, yaml.reader.ReaderError):
        # The C parser counts bytes.
        line = text.encode(errors="replace").count(b"\n", 0, error.position) + 1
        return InputError(f"{where}:{line}: there is a control character, which YAML forbids. Remove it.")
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return InputError(f"{where}: this isn't YAML ({one_line(str(error), 100)}). Check that it is the right file.")
    lines = text.split("\n")
    index = min(error.problem_mark.line, len(lines) - 1)
    problem, context = one_line(error.problem or "", 100), error.context or ""
    if _TAB_INDENT.match(lines[index]) and "flow" not in context:
        return InputError(f"{where}:{index + 1}: the line is indented with a tab, which YAML forbids. Use spaces.")
    fix = "Check the indentation, and put a value that contains `: ` or starts with a symbol in quotes."
    for sign, advice in (
        ("flow", "Close the bracket that opens here, and put commas between its items."),
        ("quoted scalar", "Close the quote; around text with backslashes, use single quotes."),
        ("simple key", "Write `key: value`, with a space after the colon."),
    ):
        if sign in context and error.context_mark:
            index, fix = error.context_mark.line, advice
    return InputError(f"{where}:{index + 1}: this isn't valid YAML ({problem}). {fix}")
