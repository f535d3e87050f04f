"""Finds a setting in a YAML or JSON text. A place counts only once an edit there is seen to change nothing else."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import yaml

from kfp_users.installation.edits import edited
from kfp_users.results.installation import Place

_SAMPLE = 987654321
# Comparing documents takes a time that is exponential in their aliases.
_MAX_ALIASES = 12
_MAX_TRIALS = 8


@lru_cache(maxsize=32)
def parsed(text: str) -> object:
    """Raises ValueError."""
    try:
        # JSON may have tabs, which YAML may not.
        return json.loads(text) if re.match(r'\s*\{\s*"', text) else yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError from error


def value_at(document: object, path: tuple[str, ...]) -> object:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def added(keys: tuple[str, ...], indent: str = "") -> tuple[str, str]:
    """The frame and the entry of the YAML lines that give the nested keys a value."""
    *parents, last = (f"{indent}{'  ' * depth}{key}:" for depth, key in enumerate(keys))
    return "".join(f"{each}\n" for each in parents) + "%s", f"{last} %s\n"


@lru_cache(maxsize=64)
def place_in(text: str, path: tuple[str, ...]) -> Place | None:
    """Its `path` is left for the caller to fill."""
    if len(re.findall(r"[\s\[,]\*\w", text)) > _MAX_ALIASES:
        return None
    document = parsed(text)
    places = _additions(text, path) if value_at(document, path) is None else _replacements(text, path[-1])
    for place in islice(places, _MAX_TRIALS):
        old, new = place.old or "", place.frame % (place.entry % _SAMPLE)
        changed = edited(text, old, new)
        try:
            found = parsed.__wrapped__(changed)
        except ValueError:
            continue
        value = value_at(found, path)
        is_alone = value in (_SAMPLE, str(_SAMPLE)) and found == _with(document, path, value)
        # Otherwise the undo could find another line that has the same key and the new value.
        is_first = ("\n" + changed).find(place.unless or place.entry % "") >= ("\n" + changed).find(new)
        if is_alone and is_first and not (place.unless and place.unless in "\n" + text):
            return place
    return None


def _replacements(text: str, key: str) -> Iterator[Place]:
    for match in re.finditer(rf"""(\n *|(?<=[\s{{,]))(["']?{re.escape(key)}["']? *: *["']?)([\w.]+)""", "\n" + text):
        start, lead, value = match.groups()
        # A YAML line is removed by making it a comment, which the undo can find.
        comment = f"{start}# {lead}{value}"
        removed = comment if start and "{" not in text[:1] and comment not in "\n" + text else None
        yield Place(form="text", path=(), old=match[0], entry=f"{start}{lead}%s", removed=removed)


def _additions(text: str, path: tuple[str, ...]) -> Iterator[Place]:
    """Below the line of each parent that is there, or else at the top."""
    for depth in reversed(range(len(path))):
        parent = rf"\n( *){re.escape(path[depth - 1])}:(?=\s|$)" if depth else r"(?:\n---)?()(?=\n)"
        for match in re.finditer(parent, "\n" + text):
            following = re.compile(r"\n( *)[^\s#]").search(match.string, match.end())
            indent = following[1] if following else ""
            if depth and len(indent) <= len(match[1]):
                indent = match[1] + "  "
            frame, entry = added(path[depth:], indent)
            if match[0]:
                # The parent's line has its own line break.
                frame, entry = f"{match[0]}\n{frame}".replace("\n%s", "%s"), "\n" + entry.removesuffix("\n")
            else:
                frame = "\n" + frame
            unless = f"\n{indent}{path[depth]}:"
            yield Place(form="text", path=(), old=match[0] or "\n", entry=entry, frame=frame, unless=unless)


def _with(document: object, path: tuple[str, ...], value: object) -> object:
    if not path:
        return value
    others = document if isinstance(document, dict) else {}
    return others | {path[0]: _with(others.get(path[0]), path[1:], value)}
