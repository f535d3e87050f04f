"""Whole outputs kept as files, so that a change of wording is one diff to read and breaks no other test."""

import difflib
import os
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "golden"
REWRITE = "UPDATE_GOLDEN"


def golden(name_or_path: str | Path, text: str) -> None:
    """Asserts that the file holds `text`, or writes it there if UPDATE_GOLDEN=1. A relative name is in tests/golden."""
    __tracebackhide__ = True
    path = FOLDER / name_or_path
    if os.environ.get(REWRITE) == "1":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert path.exists(), f"{path} is missing. Write it with {REWRITE}=1."
    kept = path.read_text(encoding="utf-8")
    difference = difflib.unified_diff(kept.splitlines(True), text.splitlines(True), str(path), "now")
    assert text == kept, f"The output changed. If that is meant, run again with {REWRITE}=1.\n{''.join(difference)}"
