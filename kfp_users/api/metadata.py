"""ML Metadata over gRPC-web, and the calls that KFP's UI makes to it.

Only the fields that we use are declared. The others survive when a reply's message is sent back.
"""

import struct
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from kfp_users.api.transport import GRPC_WEB, Caller, GrpcError, Request

_SERVICE = "/ml_metadata.MetadataStoreService"
# Protobuf's numbers for types.
_DOUBLE, _INT64, _STRING, _MESSAGE = 1, 3, 9, 11
# A field's name, number and type. A name that ends in [] is repeated.
_Field = tuple[str, int, int | str]
_STORED: list[_Field] = [("id", 1, _INT64), ("type_id", 2, _INT64), ("custom_properties[]", 5, "Property")]
_MESSAGES: dict[str, list[_Field]] = {
    "Value": [
        *(("int_value", 1, _INT64), ("double_value", 2, _DOUBLE)),
        *(("string_value", 3, _STRING), ("struct_value", 4, "Struct")),
    ],
    "Struct": [("fields[]", 1, "StructField")],
    "StructField": [("key", 1, _STRING), ("value", 2, "Number")],
    "Number": [("number_value", 2, _DOUBLE)],
    "Property": [("key", 1, _STRING), ("value", 2, "Value")],
    "Node": [("id", 1, _INT64)],
    "Artifact": [*_STORED, ("uri", 3, _STRING), ("state", 6, _INT64)],
    "Context": [*_STORED, ("name", 3, _STRING)],
    "Execution": [*_STORED, ("last_known_state", 3, _INT64)],
    "Event": [("artifact_id", 1, _INT64), ("path", 3, "Path"), ("type", 4, _INT64)],
    "Path": [("steps[]", 1, "PathStep")],
    "PathStep": [("key", 2, _STRING)],
    "ArtifactAndEvent": [("event", 2, "Event")],
    "PutExecution": [("execution", 1, "Execution"), ("events[]", 2, "ArtifactAndEvent"), ("contexts[]", 3, "Context")],
    "Type": [("name", 2, _STRING)],
    "PutType": [("type", 1, "Type")],
    "Link": [("child_id", 1, _INT64), ("parent_id", 2, _INT64)],
    "ByName": [("type_name", 1, _STRING), ("context_name", 2, _STRING)],
    "ByIds": [("ids[]", 1, _INT64)],
    **{f"{name}s": [("items[]", 1, name)] for name in ("Node", "Artifact", "Context", "Execution", "Link")},
}
_TRAILERS = 0x80


class MetadataStore:
    """Every method is one request, and raises CallFailed."""

    def __init__(self, call: Caller, url: str) -> None:
        self._call = call
        self._url = url

    def run_context(self, run_id: str) -> int | None:
        found = self._ask(
            "GetContextByTypeAndName", "ByName", "Nodes", type_name="system.PipelineRun", context_name=run_id
        )
        return found[0].id if found else None

    def executions(self, context: int) -> list[int]:
        return [each.id for each in self._ask("GetExecutionsByContext", "Node", "Nodes", id=context)]

    def numbers_of_artifacts(self, context: int) -> dict[str, float]:
        """dsl.Metrics are the numeric custom properties of a run's artifacts."""
        return {
            each.key: each.value.double_value if each.value.HasField("double_value") else each.value.int_value
            for artifact in self._ask("GetArtifactsByContext", "Node", "Artifacts", id=context)
            for each in artifact.custom_properties
            if each.value.HasField("double_value") or each.value.HasField("int_value")
        }

    def count_events(self, executions: Sequence[int]) -> int:
        return len(self._ask("GetEventsByExecutionIDs", "ByIds", "Nodes", ids=executions))

    def count_artifact_types(self) -> int:
        return len(self._ask("GetArtifactTypes", "Node", "Nodes"))

    def ask(
        self, method: str, request: str, reply: str, part: str = "", may_be_empty: bool = True, **fields: Any
    ) -> Any:
        """Any method, with the names of its two messages."""
        data = message(request, **fields).SerializeToString()
        body, decode = struct.pack(">BI", 0, len(data)) + data, partial(_decode, reply, may_be_empty)
        reads = method.startswith("Get")
        return self._call(
            Request(method, "POST", f"{_SERVICE}/{method}", decode, body, GRPC_WEB, reads, self._url, part)
        )

    def _ask(self, method: str, request: str, reply: str, **fields: Any) -> Sequence[Any]:
        items: Sequence[Any] = self.ask(method, request, reply, **fields).items
        return items


def message(kind: str, /, **fields: object) -> Any:
    return _classes()[kind](**fields)


def _decode(reply: str, may_be_empty: bool, body: bytes) -> Any:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    data, position = None, 0
    while position + 5 <= len(body):
        flags, length = struct.unpack_from(">BI", body, position)
        frame, position = body[position + 5 : position + 5 + length], position + 5 + length
        if len(frame) < length:
            break
        if flags != _TRAILERS:
            data = frame
            continue
        lines = (line.partition(":") for line in frame.decode(errors="replace").splitlines())
        trailers = {name.strip().lower(): value.strip() for name, _, value in lines}
        if (status := trailers.get("grpc-status", "2")) != "0":
            raise GrpcError(status, trailers.get("grpc-message", ""))
        if data is not None:
            try:
                found = _classes()[reply].FromString(data)
            except DecodeError as error:
                raise ValueError(str(error)) from None
            if not (may_be_empty or found.ListFields()):
                raise ValueError("the metadata store's reply is empty")
            return found
    raise ValueError("it is no whole gRPC-web reply")


@cache
def _classes() -> dict[str, Any]:
    """Protobuf is imported on the first call, since most tests make none."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import-untyped]

    file = descriptor_pb2.FileDescriptorProto(name="kfp_load_metadata.proto")
    for name, fields in _MESSAGES.items():
        declared = file.message_type.add(name=name)
        for field, number, kind in fields:
            typed = {"type": _MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            declared.field.add(name=field.removesuffix("[]"), number=number, label=3 if "[]" in field else 1, **typed)
    classes: dict[str, Any] = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return classes
