"""Writes a spec as the YAML that is uploaded."""

import hashlib
import re
from typing import Any

import yaml

from kfp_users.errors import InputError
from kfp_users.pipelines.spec import Document, Spec
from kfp_users.scenario.model import MAX_UPLOAD

_MARK = "kfp-load-padding-"
# The server's YAML parsers take these for numbers and booleans (1e3, 0o7, y), where PyYAML would leave them bare.
_NEEDS_QUOTES = re.compile(r"[-+.\d]|[ynYN]\Z")


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style='"' if _NEEDS_QUOTES.match(text) else None)


_Dumper.add_representer(str, _represent_text)


def _dump(documents: list[Document]) -> bytes:
    data: bytes = yaml.dump_all(documents, Dumper=_Dumper, encoding="utf-8", sort_keys=False, width=2**30)
    return data


def serialize(spec: Spec, pad_to: int | None) -> bytes:
    """Padding is added to `spec` itself."""
    data = _dump(spec.documents())
    if len(data) > MAX_UPLOAD:
        raise InputError(
            f"it is {len(data):,} bytes as YAML, and the server takes {MAX_UPLOAD:,} (32 MiB) at most. "
            "Move embedded code and data into an image."
        )
    if pad_to is None:
        return data
    if not len(data) <= pad_to <= MAX_UPLOAD:
        raise InputError(
            f"it can't be padded to {pad_to:,} bytes. Set `pad_to` between its own size, {len(data):,} bytes, "
            f"and the server's limit, {MAX_UPLOAD:,} (32 MiB)."
        )
    # The hash keeps the mark from occurring anywhere else.
    mark = _MARK + hashlib.sha256(data).hexdigest()[:16]
    spec.add_padding(mark)
    marked = _dump(spec.documents())
    missing = pad_to - len(marked)
    if missing < 0:
        # The few bytes wanted leave no room for a field.
        return data.ljust(pad_to, b"\n")
    # Not one repeated letter, which a compressing proxy or database would reduce to nothing.
    filler = hashlib.shake_128(data).hexdigest(missing // 2 + 1)[:missing]
    return marked.replace(mark.encode(), (mark + filler).encode(), 1)
