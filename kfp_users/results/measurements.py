"""The master's books: everything that the workers and the run follower have reported."""

import heapq
import random
from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec import Struct, field

from kfp_users.results import timeline
from kfp_users.results.access import Access
from kfp_users.results.checks import CheckTally
from kfp_users.results.delta import Delta, ErrorKey, Made, add_error
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import ErrorGroup, RunRecord, Stored, Timeline, WorkerHealth
from kfp_users.results.tally import CallTally, RunTally

RUN_SAMPLE = 2000
_SLOWEST = 20
# Of each kind of object, this many are read back.
_READ_BACK = 25


class TallyKey(NamedTuple):
    # An operation for calls, a pipeline for runs.
    name: str
    namespace: str
    stage: int
    warmup: bool


class StageWindow(Struct, kw_only=True):
    """When a stage was on."""

    scale: float
    start: float
    # When its warm-up ended.
    measured_from: float
    end: float
    probe: bool = False
    # Whether a question chose it, and the lines of `load` that it then left out.
    trial: bool = False
    idle_lines: frozenset[str] = frozenset()
    # How many runs were active, if that ended it early.
    overloaded_at: int | None = None
    # A search's trial of the bursts.
    burst: bool = False
    # A trial that raised its rate until runs queued. Its `scale` is the highest that it offered.
    rising: bool = False
    # For how long a search held its load back, and the runs that ended per second meanwhile.
    held_back_s: float = 0.0
    throughput: float | None = None
    # The test was stopped, or used up search.max_runs, before this trial's end.
    cut_short: bool = False
    # Seconds for which the master stood still, before the stage's calls and runs had ended.
    frozen: float = 0.0
    stored: Stored = field(default_factory=Stored)


class Sample(list[RunRecord]):
    """Every item until there are too many, then every second, every fourth and so on."""

    def __init__(self) -> None:
        super().__init__()
        self._seen = 0
        self._stride = 1

    def offer(self, record: RunRecord) -> None:
        if self._seen % self._stride == 0 and len(self) == RUN_SAMPLE:
            del self[1::2]
            self._stride *= 2
        if self._seen % self._stride == 0:
            self.append(record)
        self._seen += 1


class Measurements:
    def __init__(self) -> None:
        self.stages: list[StageWindow] = []
        self.calls: defaultdict[TallyKey, CallTally] = defaultdict(CallTally)
        self.runs: defaultdict[TallyKey, RunTally] = defaultdict(RunTally)
        self.achieved: Counter[tuple[str, int]] = Counter()
        self.lateness: defaultdict[int, Histogram] = defaultdict(Histogram)
        self.errors: dict[ErrorKey, ErrorGroup] = {}
        self.timeline = Timeline()
        self.access = Access()
        self.checks: defaultdict[str, CheckTally] = defaultdict(CheckTally)
        self.other_requests: Counter[str] = Counter()
        self.metrics_written: Counter[str] = Counter()
        self.made: defaultdict[str, list[Made]] = defaultdict(list)
        self.workers: dict[str, WorkerHealth] = {}
        self.run_sample = Sample()
        self.setup_runs = 0
        # Those of the load's unfinished runs whose state could not be read at the end.
        self.unread_runs = 0
        self.unanswered_creates = 0
        self._slowest: list[tuple[float, str, RunRecord]] = []
        self._made_seen: Counter[str] = Counter()
        self._dice = random.Random(0)

    @property
    def in_flight(self) -> int:
        return sum(calls.scheduled - calls.dropped - calls.ok - calls.failed for calls in self.calls.values())

    @property
    def load_seconds(self) -> float:
        return sum(window.end - window.start for window in self.stages)

    @property
    def slowest_runs(self) -> list[RunRecord]:
        return [record for *_, record in sorted(self._slowest, key=lambda entry: -entry[0])]

    def add(self, worker: str, delta: Delta) -> None:
        health = self.workers.setdefault(worker, WorkerHealth(name=worker))
        if delta.cpu is not None:
            health.peak_cpu = round(max(health.peak_cpu or 0.0, delta.cpu), 3)
        if delta.memory_bytes is not None:
            health.peak_memory_bytes = max(health.peak_memory_bytes or 0, delta.memory_bytes)
        for (operation, namespace, stage, warmup, second), calls in delta.cells.items():
            self.calls[TallyKey(operation, namespace, stage, warmup)].merge(calls)
            timeline.add_calls(timeline.slice_at(self.timeline, second, operation), calls)
            health.calls += calls.ok + calls.failed
        for (operation, second), (ok, failed) in delta.ended.items():
            ended = timeline.slice_at(self.timeline, second, operation)
            ended.ended_ok += ok
            ended.ended_failed += failed
        for stage, lateness in delta.lateness.items():
            self.lateness[stage].merge(lateness)
        for group in delta.errors.values():
            add_error(self.errors, group)
        for name, tally in delta.checks.items():
            self.checks[name].merge(tally)
        for made in delta.made:
            self._sample_made(made)
        self.unanswered_creates += delta.unanswered_creates
        self.achieved.update(delta.achieved)
        self.other_requests.update(delta.other_requests)
        self.metrics_written.update(delta.metrics_written)

    def note_lost(self, worker: str) -> None:
        self.workers.setdefault(worker, WorkerHealth(name=worker)).lost = True

    def note_levels(self, at: float, active_runs: int, users: int | None) -> None:
        timeline.add_levels(timeline.step_at(self.timeline, at), active_runs, users)

    def accept_run(self, record: RunRecord) -> None:
        runs = self._runs_of(record)
        runs.accepted += 1
        runs.unfinished += 1
        if record.submit_s is not None:
            runs.submit.add(record.submit_s)

    def close_run(self, record: RunRecord) -> None:
        """Once for each accepted run: when it ends or is lost, or else when the test does."""
        runs = self._runs_of(record)
        runs.unfinished -= 1
        setattr(runs, record.outcome, getattr(runs, record.outcome) + 1)
        runs.terminated += record.terminated and record.outcome == "failed"
        figures: tuple[tuple[Histogram, float | None], ...] = ((runs.failed_end_to_end, record.end_to_end_s),)
        if record.outcome == "succeeded":
            figures = (
                (runs.end_to_end, record.end_to_end_s),
                (runs.wait, record.wait_s),
                (runs.execution, record.execution_s),
                (runs.lag, record.lag_s),
            )
        for histogram, value in (*figures, (runs.peak_pods, record.peak_pods)):
            if value is not None:
                histogram.add(value)
        self.run_sample.offer(record)
        if record.end_to_end_s is not None and not record.warmup:
            keep = heapq.heappush if len(self._slowest) < _SLOWEST else heapq.heappushpop
            keep(self._slowest, (record.end_to_end_s, record.run_id, record))

    def add_breakdown(self, record: RunRecord, parts: dict[str, float], handovers: list[float]) -> None:
        self._runs_of(record).merge(RunTally(broken_down=1, parts=parts, handovers=Histogram.of(handovers)))

    def _runs_of(self, record: RunRecord) -> RunTally:
        return self.runs[TallyKey(record.pipeline, record.namespace, record.stage, record.warmup)]

    def _sample_made(self, made: Made) -> None:
        """A reservoir: each object has the same chance, however many there are."""
        kept = self.made[made.kind]
        self._made_seen[made.kind] += 1
        if len(kept) < _READ_BACK:
            kept.append(made)
        elif (place := self._dice.randrange(self._made_seen[made.kind])) < _READ_BACK:
            kept[place] = made
