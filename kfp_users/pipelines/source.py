"""Reads a user's pipeline, and tells which format it is in."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from kfp_users.errors import InputError
from kfp_users.pipelines.archive import read_bytes, unpack
from kfp_users.pipelines.python import compile_python
from kfp_users.pipelines.spec import Document, Spec, lookup
from kfp_users.pipelines.v1 import ArgoSpec, TektonSpec
from kfp_users.pipelines.v2 import V2Spec
from kfp_users.scenario.files import decode_text, load_documents
from kfp_users.scenario.paths import split_function
from kfp_users.text import one_line

_PIPELINE, _VERSION = (("pipelines.kubeflow.org", kind) for kind in ("Pipeline", "PipelineVersion"))


class ReadPipeline(NamedTuple):
    spec: Spec
    compile_s: float | None = None


def read_source(source: str, python: str | None) -> ReadPipeline:
    file, function = split_function(source)
    path = Path(file).absolute()
    if path.suffix.lower() == ".py":
        compiled = compile_python(path, function.removeprefix(":"), python)
        return ReadPipeline(_parse(compiled.data, f"{path}, compiled"), compiled.seconds)
    return ReadPipeline(_parse(*unpack(read_bytes(path), str(path))))


def _parse(data: bytes, where: str) -> Spec:
    # Through JSON, so that every key is text and no two places share one object.
    loaded = json.loads(json.dumps(load_documents(decode_text(data, where), where)))
    if any(_kind(document) == _VERSION for document in loaded):
        # The SDK can write the version's Pipeline before it, which holds only a name.
        loaded = [document for document in loaded if _kind(document) != _PIPELINE]
    documents = [document for document in loaded if isinstance(document, dict)]
    specs = [spec for document in documents if (spec := _recognise(document))]
    platforms = [document for document in documents if "platforms" in document]
    if not specs:
        raise InputError(f"{where}: {_what_it_is(loaded)}")
    if len(specs) > 1 or len(platforms) > 1:
        raise InputError(
            f"{where}: it contains more than one pipeline or platform spec. Put each in a file of its own."
        )
    if platforms and isinstance(specs[0], V2Spec):
        specs[0].platform = platforms[0]
    elif len(loaded) > 1:
        raise InputError(
            f"{where}: it contains other YAML documents beside the pipeline, which the server would ignore. "
            "Apply them with kubectl, and remove them from this file."
        )
    return specs[0]


def _kind(document: Any) -> tuple[str, Any] | None:
    """The group and kind of a Kubernetes object."""
    if not isinstance(document, dict):
        return None
    return str(document.get("apiVersion")).partition("/")[0], document.get("kind")


def _recognise(document: Document) -> Spec | None:
    kind = _kind(document)
    if kind == _VERSION and isinstance(document.get("spec"), dict):
        return _recognise(document["spec"])
    if kind == ("argoproj.io", "Workflow"):
        return ArgoSpec(document)
    if kind == ("tekton.dev", "PipelineRun"):
        return TektonSpec(document)
    if "pipelineInfo" in document and "root" in document:
        return V2Spec(document)
    # A job, or a version as the API returns it.
    inner = document.get("pipelineSpec") or document.get("pipeline_spec")
    spec = _recognise(inner) if isinstance(inner, dict) else None
    if isinstance(spec, V2Spec):
        spec.platform = spec.platform or document.get("platformSpec") or document.get("platform_spec")
        spec.presets = _job_values(document)
    return spec


def _job_values(job: Document) -> dict[str, Any]:
    # Older jobs wrap each value in its type: {"intValue": "3"}.
    wrapped = lookup(job, "runtimeConfig", "parameters") or {}
    values = {name: value for name, typed in wrapped.items() for value in typed.values()}
    return values | dict(lookup(job, "runtimeConfig", "parameterValues") or {})


def _what_it_is(documents: list[Any]) -> str:
    if not documents:
        return "the file is empty. Compile the pipeline again."
    first = documents[0] if isinstance(documents[0], dict) else {}
    if "implementation" in first:
        return "this is a component, not a pipeline. Use it in a pipeline, and give that."
    if _kind(first) == _PIPELINE:
        return "a Pipeline holds only a name. Give its PipelineVersion."
    if _kind(first) == _VERSION:
        return "this PipelineVersion has no compiled pipeline under spec.pipelineSpec. Compile the pipeline again."
    if "kind" in first:
        kind = one_line(str(first["kind"]), 60)
        return f"this is a {kind}. Give a compiled pipeline: a v2 spec, an Argo Workflow or a Tekton PipelineRun."
    return (
        "this isn't a compiled pipeline. Give a v2 spec (with `pipelineInfo` and `root`), an Argo Workflow, "
        "a Tekton PipelineRun, or the pipeline's .py file."
    )
