"""One step of a run, as KFP's driver and launcher record it. Each store has its own module."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from kfp_users.api.transport import Caller

# A driver only ever looks up a SHA-256 in hex digits, so it can't find a fingerprint that ends like this.
_NEVER_LOOKED_UP = "-kfp-load"
LOGS = "executor-logs"


class StepRun(Struct, frozen=True):
    """One of the test's own runs, with the task or execution that its steps belong to."""

    id: str
    pipeline: str
    parent: str


class Output(NamedTuple):
    key: str
    type: str
    uri: str
    metadata: dict[str, str]


class Step(NamedTuple):
    run: StepRun
    name: str
    artifacts: int = 1
    metadata_bytes: int = 100

    @property
    def outputs(self) -> Iterator[Output]:
        """A launcher adds the step's log to its artifacts. No file is written, so no store has this scheme."""
        folder = f"kfp-load://no-files/{self.run.pipeline}/{self.run.id}/{self.name}"
        for key in (f"data-{number}" for number in range(self.artifacts)):
            yield Output(key, "Dataset", f"{folder}/{key}", {"note": _random_text(self.metadata_bytes)})
        yield Output(LOGS, "Artifact", f"{folder}/{LOGS}-0", {})


class StepStore(ABC):
    """Its methods raise CallFailed."""

    def __init__(self, call: Caller, namespace: str) -> None:
        self._call = call
        # A single-user server wants one too, and doesn't check it.
        self._namespace = namespace or "kubeflow"

    @abstractmethod
    def look_up(self, pipeline: str, fingerprint: str) -> None:
        """The cache lookup, which only reads."""

    @abstractmethod
    def begin(self, run_id: str, pipeline: str) -> StepRun:
        """What a run's root driver records."""

    @abstractmethod
    def write(self, step: Step) -> None:
        """The calls of the step's driver, and then those of its launcher."""


def new_fingerprint() -> str:
    return _random_text(64 - len(_NEVER_LOOKED_UP)) + _NEVER_LOOKED_UP


def now() -> str:
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


def _random_text(length: int) -> str:
    return secrets.token_hex(length // 2 + 1)[:length]
