"""The few fields of an Argo Workflow that we use, and the names that users know its nodes by."""

import base64
import re
import zlib
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from kfp_users.kube.pods import RUN_LABEL, unix

FAILED = ("Failed", "Error")
_ENDED = ("Succeeded", *FAILED)
STORED_LABEL = "pipeline/persistedFinalState"
_MAX_NODES_BYTES = 64_000_000
# Argo writes a loop's iteration as name(0:item), a retry's attempt as name(0), and a group of steps as [0].
_ITERATION = re.compile(r"\((\d+):[^)]*\)")
_ATTEMPT_OR_GROUP = re.compile(r"\(\d+\)|\[\d+\]")
# What KFP's compiler puts between a loop and its body.
_LOOP_NODES = ("iteration", "iteration-iterations", "iteration-item")


class _Lock(Struct, gc=False):
    waiting: str = ""


class WorkflowNode(Struct, rename="camel", gc=False):
    name: str = ""
    display_name: str = ""
    type: str = ""
    template_name: str = ""
    phase: str = ""
    message: str = ""
    host_node_name: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    children: list[str] = []
    synchronization_status: _Lock | None = None

    @property
    def active(self) -> bool:
        return self.phase in ("Pending", "Running")


class Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    creation_timestamp: datetime | None = None
    labels: dict[str, str] = {}


class Status(Struct, rename="camel", gc=False):
    phase: str = ""
    message: str = ""
    finished_at: datetime | None = None
    nodes: dict[str, WorkflowNode] = {}
    compressed_nodes: str = ""
    # Changes with the nodes when they can't be read, and is empty otherwise. Argo may have moved them to its database,
    # or from 4.1 on compressed them with zstd or brotli.
    hidden_nodes: str = field(default="", name="offloadNodeStatusVersion")

    def __post_init__(self) -> None:
        if packed := self.compressed_nodes:
            self.nodes, self.compressed_nodes = _decompress(packed), ""
            self.hidden_nodes = "" if self.nodes else str(zlib.crc32(packed.encode()))


class _Spec(Struct, rename="camel", gc=False):
    active_deadline_seconds: int | None = None
    shutdown: str = ""


class Workflow(Struct, gc=False):
    metadata: Metadata = field(default_factory=Metadata)
    status: Status = field(default_factory=Status)
    spec: _Spec = field(default_factory=_Spec)

    @property
    def run_id(self) -> str:
        return self.metadata.labels.get(RUN_LABEL, "")

    @property
    def ended(self) -> bool:
        return self.status.phase in _ENDED

    @property
    def terminated(self) -> bool:
        """Whether somebody asked for its end, through KFP or through Argo."""
        return self.spec.active_deadline_seconds == 0 or bool(self.spec.shutdown)

    @property
    def stored(self) -> bool:
        """Whether KFP has marked it as one whose end it has stored."""
        return STORED_LABEL in self.metadata.labels

    @property
    def span(self) -> tuple[float, float] | None:
        created, finished = unix(self.metadata.creation_timestamp), unix(self.status.finished_at)
        return None if created is None or finished is None else (created, max(created, finished))

    @property
    def progress(self) -> tuple[str, str, int, int, int]:
        """Changes whenever the controller moves it on."""
        phases = [node.phase for node in self.status.nodes.values()]
        return (
            self.status.phase,
            self.status.hidden_nodes,
            len(phases),
            phases.count("Pending"),
            phases.count("Running"),
        )


class StepName(NamedTuple):
    name: str
    # With its iterations: train[2].
    label: str
    # The same for the driver and every attempt of one execution of a step, and for nothing else.
    key: str
    driver: bool


def step_name(node_name: str, *, v2: bool) -> StepName:
    """From a node's full name, such as `wf.root.for-loop-2.iteration-iterations(2:2).iteration-item.train.executor`."""
    iterations = "".join(f"[{index}]" for index in _ITERATION.findall(node_name))
    path = _ATTEMPT_OR_GROUP.sub("", _ITERATION.sub("", node_name)).split(".")
    driver = v2 and path[-1].endswith("-driver")
    if driver:
        path[-1] = path[-1].removesuffix("-driver")
    elif v2 and path[-1] == "executor" and len(path) > 1:
        path.pop()
    name = next((each for each in reversed(path) if not (v2 and each in _LOOP_NODES)), path[-1])
    return StepName(name, name + iterations, ".".join(path) + iterations, driver)


def _decompress(packed: str) -> dict[str, WorkflowNode]:
    try:
        data = zlib.decompressobj(wbits=31).decompress(base64.b64decode(packed), _MAX_NODES_BYTES)
        return msgspec.json.decode(data, type=dict[str, WorkflowNode])
    except (ValueError, zlib.error, msgspec.DecodeError):
        return {}
