"""Holds a step's requests to those of a real driver and launcher.

The recordings are of the first of two steps, with one parameter, one output artifact and caching on. A proxy in front
of the gRPC ports took them. The metadata store's messages are protobuf in base64, and the API server's are JSON.
"""

import base64
import json
import re
import struct
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from kfp_users.api.metadata_steps import MetadataSteps
from kfp_users.api.steps import Step, StepRun
from kfp_users.api.task_steps import TaskSteps

RECORDED = Path(__file__).with_name("recorded")
STORES = {
    "2.17": lambda call: MetadataSteps(call, "", "http://store.invalid"),
    "next": lambda call: TaskSteps(call, ""),
}
# How the API server maps REST to gRPC: the route, and the field that the body fills.
ROUTES = {
    "ListTasksV1": ("GET /apis/v1alpha1/tasks", ""),
    "CreateTaskV1": ("POST /apis/v1alpha1/tasks", "task"),
    "GetRun": ("GET /apis/v2beta1/runs/(?P<run_id>[^/]+)", ""),
    "GetTask": ("GET /apis/v2beta1/runs/(?P<run_id>[^/]+)/tasks/(?P<task_id>[^/]+)", ""),
    "CreateTask": ("POST /apis/v2beta1/runs/(?P<run_id>[^/]+)/tasks", "task"),
    "UpdateTask": ("PATCH /apis/v2beta1/runs/(?P<run_id>[^/]+)/tasks/(?P<task_id>[^/]+)", "task"),
    "UpdateTasksBulk": ("POST /apis/v2beta1/runs/(?P<run_id>[^/]+)/tasks:batchUpdate", ""),
    "FindCachedTask": ("POST /apis/v2beta1/tasks:findCached", ""),
    "CreateArtifactsBulk": ("POST /apis/v2beta1/artifacts:batchCreate", ""),
}
# Their values are the protocol's. Those of other fields differ from step to step.
FIXED = ("type", "state", "view", "sort_by", "page_size", "op", "key")


def recorded(version):
    return [json.loads(line) for line in (RECORDED / f"step-{version}.jsonl").read_text().splitlines()]


def replayed(version, **options):
    """Our requests, each answered with the real reply at its place."""
    calls, sent = iter(recorded(version)), []

    def call(request):
        sent.append(request)
        reply = next(calls)["reply"]
        if not request.base:
            return request.decode(json.dumps(reply).encode())
        frames = ((0, base64.b64decode(reply)), (0x80, b"grpc-status:0"))
        return request.decode(b"".join(struct.pack(">BI", flags, len(data)) + data for flags, data in frames))

    STORES[version](call).write(Step(StepRun("our-run", "our-pipeline", "1"), "step", **options))
    return sent


def as_grpc(request):
    route, field = ROUTES[request.name]
    path, _, query = request.path.partition("?")
    body = json.loads(request.body or "{}")
    return (
        re.fullmatch(route, f"{request.method} {path}").groupdict()
        | dict(parse_qsl(query))
        | ({field: body} if field else body)
    )


def json_fields(value, path=""):
    if path == ".filter" and isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, dict) and value:
        named = ((re.sub("^[0-9a-f-]{36}$", "ID", key), each) for key, each in value.items())
        return [field for key, each in named for field in json_fields(each, f"{path}.{key}")]
    if isinstance(value, list):
        return [field for each in value for field in json_fields(each, path)]
    return [f"{path}={value}" if path.rpartition(".")[2] in FIXED else path]


def varint(data, at):
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def protobuf_fields(data, path=""):
    """By their numbers, read with no schema of ours. Properties count with their names, and so do types and states."""
    fields, at = [], 0
    while at < len(data):
        tag, at = varint(data, at)
        value, at = (None, at + 8) if tag & 7 == 1 else varint(data, at)
        if tag & 7 == 2:
            value, at = data[at : at + value], at + value
        fields.append((tag >> 3, value))
    if path.endswith(".5"):
        path += f"[{fields[0][1].decode()}]"
    found = []
    for number, value in fields:
        name = f"{path}.{number}"
        if isinstance(value, bytes) and not re.fullmatch(b"[ -~]*", value):
            found += protobuf_fields(value, name)
        else:
            is_state = isinstance(value, int) and name in (".1.3", ".1.6", ".2.2.4")
            found.append(f"{name}={value}" if is_state or str(value).startswith("b'system.") else name)
    return found


@pytest.mark.parametrize("version", STORES)
def test_a_step_sends_the_methods_of_a_real_one_in_their_order_and_with_their_fields(version):
    ours, real = replayed(version), recorded(version)
    assert [each.name for each in ours] == [each["method"] for each in real]
    for request, call in zip(ours, real, strict=True):
        if request.base:
            fields = protobuf_fields(request.body[5:]), protobuf_fields(base64.b64decode(call["request"]))
        else:
            fields = json_fields(as_grpc(request)), json_fields(call["request"])
        assert sorted(fields[0]) == sorted(fields[1]), request.name


@pytest.mark.parametrize("version", STORES)
def test_no_driver_can_look_up_a_fingerprint_that_we_store(version):
    """A driver's is a SHA-256 in hex digits."""
    assert re.search(r"fingerprint.{0,30}\b[0-9a-f]{64}\b", json.dumps(recorded(version)))
    creates = [json.loads(each.body) for each in replayed(version) if each.name.startswith("CreateTask")]
    (stored,) = (each.get("fingerprint") or each["cache_fingerprint"] for each in creates)
    assert len(stored) == 64 and not re.fullmatch("[0-9a-f]+", stored)


@pytest.mark.parametrize("version", STORES)
def test_the_size_of_an_artifacts_metadata_is_sent(version):
    small, large = (sum(len(each.body) for each in replayed(version, metadata_bytes=size)) for size in (0, 10_000))
    assert large - small == pytest.approx(10_000, abs=30)
