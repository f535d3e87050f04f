"""What one worker has measured since its last report."""

import re
from typing import Literal

from msgspec import Struct

from kfp_users.results.checks import Action, CheckTally
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import ErrorGroup
from kfp_users.results.tally import CallTally
from kfp_users.text import one_line

# Operation, namespace, stage, whether in the warm-up, and the second in which the calls were due.
Cell = tuple[str, str, int, bool, int]
ErrorKey = tuple[str, str, str]

_MOST_CAUSES = 100
_MASKS = (
    (re.compile(r"kfp-load-\d[\w-]*"), "<name>"),
    (re.compile(r"\b\d{4}-\d\d-\d\d[T ]\d\d:[\d:.]+Z?"), "<time>"),
    (re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{16,}\b|\b0x[0-9a-f]+", re.I), "<id>"),
    # Request IDs, such as an object store's.
    (re.compile(r"\b(?=[A-Za-z0-9]{12})(?=\d*[A-Za-z])([A-Za-z]*\d){3}[A-Za-z0-9]*"), "<id>"),
    # The ends of generated names. Kubernetes leaves out vowels, and Argo adds a number.
    (re.compile(r"(?<=[\w>])-(?!https)([bcdfghj-np-tv-xz24-9]{5,10}|\d+)\b"), "-<id>"),
    (re.compile(r"\[[0-9a-f]*:[0-9a-f:]+\][\d:]*"), "<n>"),
    # Status and MySQL error codes tell causes apart.
    (re.compile(r"(?<!HTTP )(?<!Error )(?<![\w.])\d[\d.:]*"), "<n>"),
)


def masked(message: str) -> str:
    """A message without what differs from call to call."""
    for pattern, mask in _MASKS:
        message = pattern.sub(mask, message)
    return one_line(message)


def add_error(groups: dict[ErrorKey, ErrorGroup], group: ErrorGroup) -> None:
    key = (group.operation, group.error_class, group.cause)
    if key not in groups and len(groups) >= _MOST_CAUSES:
        group.cause = "other causes"
        key = (group.operation, group.error_class, group.cause)
    known = groups.setdefault(key, group)
    if known is not group:
        known.count += group.count
        if group.first_at < known.first_at:
            known.first_at, known.example = group.first_at, group.example


class Made(Struct, frozen=True, array_like=True):
    """Something that the load created or acted on, to be read back."""

    kind: Literal["pipeline", "version", "experiment", "recurring_run"] | Action
    namespace: str
    id: str
    pipeline_id: str = ""
    # When the action was answered, on the server's clock.
    at: float = 0.0


class Delta(Struct):
    cells: dict[Cell, CallTally] = {}
    # By operation and the second in which calls ended: how many were ok, and how many failed.
    ended: dict[tuple[str, int], list[int]] = {}
    # By operation and stage: calls that succeeded during that stage, after its warm-up.
    achieved: dict[tuple[str, int], int] = {}
    # By stage.
    lateness: dict[int, Histogram] = {}
    errors: dict[ErrorKey, ErrorGroup] = {}
    other_requests: dict[str, int] = {}
    unanswered_creates: int = 0
    checks: dict[str, CheckTally] = {}
    made: list[Made] = []
    # By run ID.
    metrics_written: dict[str, int] = {}
    # The share of one core that the worker used, and its resident memory.
    cpu: float | None = None
    memory_bytes: int | None = None
