"""Tells pipelines apart by their content."""

import re
from hashlib import sha256

# The 1.8 SDK and kfp-tekton stamp the time of compiling, and our padding is derived from what they wrote.
_VOLATILE = re.compile(rb"pipeline_compilation_time: .*|kfp-load-padding-[0-9a-f]*")


def digest(upload: bytes) -> str:
    """Of a pipeline as it is uploaded, which holds neither its file's name nor its comments."""
    return sha256(_VOLATILE.sub(b"", upload)).hexdigest()[:16]
