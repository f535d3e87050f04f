"""Writes a spec as the YAML that is uploaded."""

import hashlib
import re

import yaml

from kfp_users.errors import InputError
from kfp_users.pipelines.go_yaml import GoDumper
from kfp_users.pipelines.spec import Document, Spec
from kfp_users.scenario.model import MAX_UPLOAD

_MARK = "kfp-load-padding-"
# The 1.8 SDK and kfp-tekton stamp the time of compiling, and our padding is derived from what they wrote.
_VOLATILE = re.compile(rb"pipeline_compilation_time: .*|kfp-load-padding-[0-9a-f]*")


def _dump(documents: list[Document]) -> bytes:
    data: bytes = yaml.dump_all(documents, Dumper=GoDumper, encoding="utf-8", sort_keys=False, width=2**30)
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


def digest(upload: bytes) -> str:
    """Of a pipeline as it is uploaded, which holds neither its file's name nor its comments."""
    return hashlib.sha256(_VOLATILE.sub(b"", upload)).hexdigest()[:16]
