"""The replies to a step's calls, as they were recorded from a real server."""

import base64
import json
import re
import struct
from pathlib import Path

_RECORDED = Path(__file__).resolve().parents[1] / "tests" / "api" / "recorded"
_ROUTES = {
    "GET /apis/v1alpha1/tasks": "ListTasksV1",
    "POST /apis/v1alpha1/tasks": "CreateTaskV1",
    "GET .*view=FULL": "GetRun",
    "(GET|PATCH) .*/tasks/": "GetTask",
    "POST .*:findCached": "FindCachedTask",
    "POST .*:batchCreate": "CreateArtifactsBulk",
    "POST .*:batchUpdate": "UpdateTasksBulk",
    "POST .*/tasks": "CreateTask",
    # The two lists by which the task API is recognized. The second is as empty as a cache miss.
    r"GET .*/artifact_tasks\?": "ListArtifactTasks",
    r"GET .*/artifacts\?": "FindCachedTask",
}
BAD_REQUEST = b'{"code": 3}'
# What a run holds on average with the shipped scenario: half of its 20 steps, each with 10 kB of metadata.
_TASKS, _METADATA_BYTES = 10, 10_000


class CannedSteps:
    def __init__(self, version: str) -> None:
        calls = map(json.loads, (_RECORDED / f"step-{version}.jsonl").read_text().splitlines())
        self._replies = {"GetArtifactTypes": _framed("")}
        for call in calls:
            method, reply = call["method"], call["reply"]
            if method == "GetRun":
                reply["tasks"] = [reply["tasks"][-1] | {"padding": "x" * _METADATA_BYTES}] * _TASKS
            self._replies[method] = _framed(reply) if isinstance(reply, str) else json.dumps(reply).encode()
        if "FindCachedTask" in self._replies:
            self._replies["ListArtifactTasks"] = BAD_REQUEST

    def answer(self, method: str, url: str) -> tuple[str, bytes] | None:
        """The kind of request is `step` for one call of each step."""
        name = url.rpartition("/")[2]
        if name not in self._replies:
            name = next((each for route, each in _ROUTES.items() if re.match(route, f"{method} {url}")), "")
        if name not in self._replies:
            return None
        return "step" if name in ("CreateTaskV1", "UpdateTasksBulk") else "other", self._replies[name]


def _framed(reply: str) -> bytes:
    frames = ((0, base64.b64decode(reply)), (0x80, b"grpc-status:0"))
    return b"".join(struct.pack(">BI", flags, len(data)) + data for flags, data in frames)
