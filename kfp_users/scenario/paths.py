"""Finding the files that a scenario or config names."""

import difflib
import os
import re
import unicodedata
from pathlib import Path

from kfp_users.scenario.words import Invalid, quote
from kfp_users.text import one_line


def split_function(source: str) -> tuple[str, str]:
    """`train.py:main` as ("train.py", ":main"); the second part is empty for a plain path."""
    found = re.fullmatch(r"(.*\.py)\s*:\s*(\w+)", source, re.IGNORECASE | re.DOTALL)
    return (found[1], f":{found[2]}") if found else (source, "")


def source_name(source: str) -> str:
    """What a pipeline is called when nobody named it: its function, or else its file."""
    file, function = split_function(source)
    return one_line(function[1:] or re.sub(r"(\.tar)?\.\w+$", "", Path(file).name) or source, 100)


def absolute(typed: str, folder: Path) -> Path:
    # Links stay unresolved: a virtual environment's interpreter only works through its link.
    return Path(os.path.abspath(folder / os.path.expanduser(typed) if "\0" not in typed else folder / typed))


def locate(typed: str, folder: Path) -> Path | None:
    """What `typed` names, allowing for backslashes and for the two ways in which systems store accents."""
    for spelling in (typed, typed.replace("\\", "/")):
        path = absolute(spelling, folder)
        found = Path(path.anchor)
        for part in path.parts[1:]:
            if not os.path.exists(found / part):
                part = next((name for name in _names(found) if _composed(name) == _composed(part)), part)
            found /= part
        if os.path.exists(found):
            return found
    return None


def existing_file(typed: str, folder: Path) -> Path:
    if len(typed) > 4096:
        raise Invalid(f"{quote(typed)} is too long for a path. Name a file.")
    path = locate(typed, folder)
    if path is None:
        wanted = absolute(typed, folder)
        names = {name.lower(): name for name in _names(wanted.parent)}
        near = difflib.get_close_matches(wanted.name.lower(), names, n=1, cutoff=0.8)
        fix = f"Did you mean {quote(names[near[0]])}?" if near else "Paths are relative to the scenario's folder."
        raise Invalid(f"there is no file {one_line(str(wanted))}. {fix}")
    if not os.path.isfile(path):
        raise Invalid(f"{one_line(str(path))} isn't a file. Name a file, not a folder.")
    return path


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []
