"""What the three formats have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Struct

from kfp_users.errors import InputError
from kfp_users.pipelines.parameters import Parameter
from kfp_users.scenario.model import Format

Document = dict[str, Any]

MAX_TASKS = 100_000


class Loop(Struct, frozen=True):
    width: int | None
    parallelism: int | None


class Shape(Struct):
    """What one run consists of, as far as the spec and the run's parameters tell."""

    task_names: set[str] = set()
    loops: list[Loop] = []
    pods: int | None = None
    _tasks: int = 0

    def count_task(self) -> None:
        """Bounds the walk: a few DAGs that each use the next one twice make billions of tasks."""
        self._tasks += 1
        if self._tasks > MAX_TASKS:
            raise InputError(f"its nested DAGs make more than {MAX_TASKS:,} tasks. Use a loop for what is repeated.")


class Spec(ABC):
    """A parsed pipeline. Its methods change `document` in place."""

    format: ClassVar[Format]

    def __init__(self, document: Document) -> None:
        self.document = document
        # Parameter values that came with the file. A scenario's own replace them.
        self.presets: dict[str, Any] = {}

    def documents(self) -> list[Document]:
        """What is uploaded."""
        return [self.document]

    def inline(self) -> Document:
        """What a run carries in place of a reference to a version."""
        return self.document

    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @abstractmethod
    def embed(self, values: dict[str, Any]) -> None:
        """Write a run's parameters into the spec, in the formats for which the server may ignore the run's own."""

    @abstractmethod
    def disable_caching(self) -> None: ...

    @abstractmethod
    def add_padding(self, text: str) -> None:
        """Put `text` in a field that the server stores and that doesn't change what a run does."""

    @abstractmethod
    def shape(self, values: dict[str, Any]) -> Shape:
        """For a run whose parameters, defaults included, have these values."""


def section(document: Document, *keys: str) -> Document:
    """The mapping under `keys`, made where it is absent or null."""
    for key in keys:
        if document.get(key) is None:
            document[key] = {}
        document = document[key]
    return document


def lookup(document: Any, *keys: str) -> Any:
    """The value under `keys`, or None."""
    for key in keys:
        document = None if document is None else document.get(key)
    return document


def total(counts: Iterable[int | None]) -> int | None:
    """Unknown if any part is. It consumes every count, because counting also collects names."""
    parts = list(counts)
    return None if None in parts else sum(part or 0 for part in parts)


def times(width: int | None, count: int | None) -> int | None:
    return None if width is None or count is None else width * count


def length(items: Any) -> int | None:
    """Of a loop's items, given as a list or as JSON text; None for anything else."""
    if isinstance(items, str):
        try:
            items = json.loads(items)
        except ValueError:
            return None
    return len(items) if isinstance(items, list) else None
