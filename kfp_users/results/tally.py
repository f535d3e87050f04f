"""Counts and distributions that add up across workers, stages and namespaces. Times are seconds."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct, field, structs

from kfp_users.results.histogram import Histogram

# Why an arrival was dropped.
ACTIVE_RUNS = "limits.active_runs"
IN_FLIGHT = "limits.in_flight"
LINE_IN_FLIGHT = "the line's in_flight"
TOO_LATE = "generator too late"
NO_FILES = "generator out of open files"
NO_MASTER = "no master"
NO_TARGET = "nothing to act on"
STILL_WAITING = "still waiting for a place when the load ended"
SETUP_FAILED = "its set-up failed"


class Mergeable(Struct):
    """A struct of counts, histograms and dicts of either."""

    def merge(self, other: Self) -> None:
        for name, theirs in zip(other.__struct_fields__, structs.astuple(other), strict=True):
            if isinstance(theirs, Histogram):
                getattr(self, name).merge(theirs)
            elif isinstance(theirs, dict):
                ours = getattr(self, name)
                for key, count in theirs.items():
                    if isinstance(count, Histogram):
                        ours.setdefault(key, Histogram()).merge(count)
                    else:
                        ours[key] = ours.get(key, 0) + count
            elif theirs:
                setattr(self, name, getattr(self, name) + theirs)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            whole.merge(part)
        return whole


class CallTally(Mergeable):
    """The arrivals of one operation."""

    scheduled: int = 0
    dropped: int = 0
    ok: int = 0
    failed: int = 0
    # HTTP requests; an operation such as walk_runs makes several.
    requests: int = 0
    drops: dict[str, int] = {}
    errors: dict[str, int] = {}
    # Successful calls only: from the due time, and from the first byte sent.
    latency: Histogram = field(default_factory=Histogram)
    service: Histogram = field(default_factory=Histogram)
    reply_bytes: Histogram = field(default_factory=Histogram)
    failed_latency: Histogram = field(default_factory=Histogram)
    # Of a step's successful requests, by their kind.
    parts: dict[str, Histogram] = {}

    def part(self, name: str) -> Histogram:
        if name not in self.parts:
            self.parts[name] = Histogram()
        return self.parts[name]


class RunTally(Mergeable):
    """The runs that the load started."""

    accepted: int = 0
    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0
    lost: int = 0
    # Those of the failed that the scenario itself terminated.
    terminated: int = 0
    # Successful runs only, so that runs which fail fast don't flatter the figures.
    end_to_end: Histogram = field(default_factory=Histogram)
    submit: Histogram = field(default_factory=Histogram)
    wait: Histogram = field(default_factory=Histogram)
    execution: Histogram = field(default_factory=Histogram)
    lag: Histogram = field(default_factory=Histogram)
    failed_end_to_end: Histogram = field(default_factory=Histogram)
    # One sample a run: the most user tasks that ran at once.
    peak_pods: Histogram = field(default_factory=Histogram)
    # The successful runs whose time is broken down, and the sum of each part over them.
    broken_down: int = 0
    parts: dict[str, float] = {}
    # On their critical paths: each wait from a pod's end until Argo asked for the next pod or ended the Workflow.
    handovers: Histogram = field(default_factory=Histogram)
