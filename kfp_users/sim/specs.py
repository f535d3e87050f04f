"""Pipeline files: unpacking an upload, recognising its format and checking a run's parameters against it."""

import hashlib
import io
import json
import re
import tarfile
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from kfp_users.sim.status import ApiError, Code, invalid

MAX_FILE_BYTES = 32 << 20
_CACHE_SIZE = 256
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PARAMETER_TYPES: dict[str, tuple[type, ...]] = {
    "NUMBER_DOUBLE": (int, float),
    "NUMBER_INTEGER": (int, float),
    "STRING": (str,),
    "BOOLEAN": (bool,),
    "LIST": (list,),
    "STRUCT": (dict,),
}


class BadSpec(ApiError):
    def __init__(self, message: str = "unknown template format") -> None:
        super().__init__(Code.INVALID_ARGUMENT, message)


@dataclass(frozen=True, eq=False)
class Spec:
    format: Literal["v2", "argo", "tekton"]
    name: str
    document: dict[str, Any]
    platform: dict[str, Any] | None
    text: str
    defaults: dict[str, Any]


def unpack(filename: str, content: bytes) -> bytes:
    """The pipeline file in an upload, which may be an archive."""
    try:
        if filename.endswith((".yaml", ".yml", ".json")):
            data = content
        elif content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as zipped, zipped.open(_member(zipped.namelist())) as member:
                data = member.read(MAX_FILE_BYTES + 1)
        elif content.startswith(b"\x1f\x8b"):
            with tarfile.open(fileobj=io.BytesIO(content)) as tarred:
                file = tarred.extractfile(_member(tarred.getnames()))
                data = file.read(MAX_FILE_BYTES + 1) if file else b""
        else:
            raise invalid("Unexpected pipeline file format. Support .zip, .tar.gz, .json or YAML")
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError) as error:
        raise invalid(f"Error extracting pipeline from the archive: {error}") from None
    if len(data) > MAX_FILE_BYTES:
        raise invalid(f"File size too large. Maximum supported size: {MAX_FILE_BYTES}")
    return data


def _member(names: list[str]) -> str:
    if "pipeline.yaml" in names:
        return "pipeline.yaml"
    if names and names[0].endswith((".yaml", ".yml")):
        return names[0]
    raise invalid("Error extracting pipeline from the archive. Expecting a pipeline.yaml file inside")


class SpecCache:
    """Parses each distinct file once: a load test uploads the same few over and over."""

    def __init__(self) -> None:
        self._specs: dict[bytes, Spec] = {}

    def parse(self, content: bytes) -> Spec:
        digest = hashlib.blake2b(content, digest_size=16).digest()
        spec = self._specs.pop(digest, None) or _parse(content)
        self._specs[digest] = spec
        if len(self._specs) > _CACHE_SIZE:
            del self._specs[next(iter(self._specs))]
        return spec


def _parse(content: bytes) -> Spec:
    try:
        text = content.decode()
        documents = [json.loads(text)] if text.startswith('{"') else list(filter(None, yaml.load_all(text, _LOADER)))
        if "pipeline_spec" in documents[0]:
            documents = [documents[0]["pipeline_spec"], documents[0].get("platform_spec")]
        return _recognise(documents[0], documents[1] if len(documents) > 1 else None, text)
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise BadSpec() from None


def _recognise(document: dict[str, Any], platform: dict[str, Any] | None, text: str) -> Spec:
    if document.get("kind") in ("Workflow", "PipelineRun"):
        metadata, body = document.get("metadata", {}), document["spec"]
        name = (metadata.get("name") or metadata.get("generateName", "")).rstrip("-")
        argo = document["kind"] == "Workflow"
        declared = body.get("arguments", {}).get("parameters") if argo else body.get("params")
        defaults = {parameter["name"]: parameter.get("value") for parameter in declared or []}
        return Spec("argo" if argo else "tekton", name, document, None, text, defaults)
    name, inputs = document["pipelineInfo"]["name"], _inputs(document)
    if document.get("schemaVersion") != "2.1.0":
        raise BadSpec("KFP only supports schema version 2.1.0")
    if not re.fullmatch("[a-z0-9][a-z0-9-]{0,127}", name):
        raise BadSpec("pipeline's name must contain only lowercase alphanumeric characters or '-'")
    return Spec("v2", name, document, platform, text, {key: value.get("defaultValue") for key, value in inputs.items()})


def _inputs(document: dict[str, Any]) -> dict[str, Any]:
    return dict(document["root"].get("inputDefinitions", {}).get("parameters", {}))


def check_parameters(spec: Spec, given: dict[str, Any]) -> None:
    extra = ", ".join(name for name in given if name not in spec.defaults)
    if spec.format != "v2":
        if extra:
            raise invalid(f"Unrecognized input parameter: {extra}")
        return
    for name, declared in _inputs(spec.document).items():
        wanted = declared.get("parameterType")
        if name not in given:
            if not declared.get("isOptional") and "defaultValue" not in declared:
                raise invalid(
                    f"parameter {name} is not optional, yet has neither default value nor user provided value"
                )
        elif type(given[name]) not in _PARAMETER_TYPES.get(wanted, ()):
            raise invalid(f"input parameter {name} requires type {wanted}, but the parameter value is of another type")
    if extra:
        raise invalid(f"parameter(s) provided are not required by pipeline: {extra}")
