"""What is kept of one of the site's runs: times and counts, and no parameter."""

import re
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from math import ceil
from statistics import fmean, median
from typing import Literal

import msgspec
from msgspec import Raw, Struct, field

from kfp_users.api.names import maker_of
from kfp_users.api.objects import VersionRef, unix_time
from kfp_users.api.tasks import Detail, RunDetails, Task, finished, parse_tasks, pods_among
from kfp_users.api.v1 import Reference, referred_ids
from kfp_users.api.wire import decoder
from kfp_users.record.resources import SpecResources, resources_in
from kfp_users.results.pods import covered, peak

# The node of one iteration of a loop, `name(3:item)`, and not that of its attempt, `name(3:item)(0)`.
_ITERATION = re.compile(r"[^(]*\(\d+:.*\)(?<!\)\(\d\))", re.DOTALL)
# Steps that overlap less than this, on average, are taken to run one after another.
_OVERLAP = 1.5
# Before a v2 run's first step, where a reply doesn't show the drivers.
_DRIVERS_SECONDS = 30

# Whether its steps were seen. If not, it is taken as one step that lasts as long as the run did, or has so far.
Basis = Literal["seen", "unknown", "unfinished"]


class Steps(Struct, frozen=True, kw_only=True):
    """What an ended run executed."""

    count: int
    # The most that ran at once.
    width: int
    # How many steps of the mean length, one after another, take as long as they did.
    depth: float
    # How many of them a loop ran.
    looped: int
    # Whether they are mostly a loop's iterations or ran side by side, rather than one after another.
    parallel: bool
    # A step's own time, on average.
    seconds: float
    # Drivers included. None when the reply doesn't show them.
    pods: int | None
    v2: bool
    basis: Basis = "seen"
    # The lives of its pods, added up.
    pod_seconds: float = 0.0
    # By a task's name, which is never written.
    task_seconds: dict[str, float] = {}

    @property
    def form(self) -> tuple[bool, bool, bool, Basis]:
        """Runs that differ in this need different stand-ins."""
        return self.parallel, self.looped > 0, self.v2, self.basis


class SiteRun(Struct, kw_only=True):
    id: str
    namespace: str
    experiment_id: str
    own: bool
    created: int
    # From creation to end; None until then.
    seconds: float | None
    schedule_id: str
    version: VersionRef | None
    # The same for all runs of one spec.
    source: str
    spec_size: int | None
    steps: Steps | None
    # The part of its time in which it held none of Argo's slots, as far as that is known.
    queued: float = 0.0
    resources: SpecResources | None = None

    @property
    def pipeline(self) -> str:
        """The same for all versions of one pipeline."""
        return (self.version and self.version.pipeline_id) or self.source


class _Row(Struct):
    """A run in a list of either API version."""

    run_id: str = ""
    id: str = ""
    display_name: str = ""
    name: str = ""
    experiment_id: str = ""
    recurring_run_id: str = ""
    created_at: str = ""
    finished_at: str = ""
    pipeline_version_reference: VersionRef | None = None
    pipeline_spec: Raw = Raw()
    resource_references: list[Reference] = []
    run_details: RunDetails = field(default_factory=RunDetails)


def read_run(data: bytes, namespace: str) -> SiteRun | None:
    """From a row of a list. None for a run that the server could not convert, which has no times."""
    try:
        row = decoder(_Row)(data)
    except (msgspec.DecodeError, UnicodeError):
        return None
    created, ended = unix_time(row.created_at), unix_time(row.finished_at)
    if created is None:
        return None
    referred = referred_ids(row.resource_references)
    version = row.pipeline_version_reference
    if version_id := referred.get("PIPELINE_VERSION"):
        version = VersionRef("", version_id)
    return SiteRun(
        id=row.run_id or row.id,
        namespace=namespace,
        experiment_id=row.experiment_id or referred.get("EXPERIMENT", ""),
        own=maker_of(row.display_name or row.name) is not None,
        created=int(created),
        seconds=None if ended is None else max(0.0, ended - created),
        schedule_id=row.recurring_run_id or referred.get("JOB", ""),
        version=version,
        source=version.pipeline_version_id if version else str(zlib.crc32(row.pipeline_spec)),
        spec_size=len(row.pipeline_spec) or None,
        steps=None if ended is None else _steps_in_row(row.run_details.task_details),
        queued=_queued(created, ended, row.run_details.task_details),
        resources=resources_in(bytes(row.pipeline_spec)) if len(row.pipeline_spec) else None,
    )


def _queued(created: float, ended: float | None, nodes: Sequence[Detail]) -> float:
    """Argo makes a Workflow's first node when it gets its slot. A run that was retried also held none in between."""
    first = min(filter(None, (unix_time(node.start_time) for node in nodes)), default=created)
    spans = _timed(nodes)
    if ended is None or not spans:
        return max(0.0, first - created)
    return max(0.0, min(ended, max(span.end for span in spans)) - created - covered(spans))


def _steps_in_row(nodes: list[Detail]) -> Steps | None:
    """Only a v2 pipeline's nodes have names that tell a pod from what wraps it."""
    if not any(node.display_name.startswith("root-driver") for node in nodes):
        return None
    executors, drivers = pods_among(nodes, ())
    # A driver has next to no work of its own, so it shows how long this cluster took to start and end a pod.
    overhead = median([task.end - task.start for task in _timed(drivers)] or [0.0])
    iterations = _timed(node for node in nodes if _ITERATION.fullmatch(node.display_name))
    steps = _steps(_timed(executors or ()), iterations, overhead, v2=True)
    return msgspec.structs.replace(
        steps,
        pods=steps.count + len(drivers),
        pod_seconds=steps.pod_seconds + sum(task.end - task.start for task in _timed(drivers)),
        task_seconds=_seconds_by_name(_timed(nodes)),
    )


def add_reply(run: SiteRun, body: bytes, *, v2: bool) -> None:
    """From the reply to GET run. A step's time includes its pod's start, which nothing here shows separately."""
    if (tasks := parse_tasks(body, ())) is None:
        return
    tasks = [task for task in tasks if task.kind == "task"]
    run.steps = _steps(tasks, None, 0.0, v2=v2)
    if tasks:
        run.queued = max(run.queued, tasks[0].start - run.created - (_DRIVERS_SECONDS if v2 else 0))


def _seconds_by_name(tasks: Iterable[Task]) -> dict[str, float]:
    seconds: defaultdict[str, float] = defaultdict(float)
    # The others are attempts and iterations, of which a loop has thousands.
    for task in (task for task in tasks if "(" not in task.name):
        seconds[task.name] += task.end - task.start
    return dict(seconds)


def _steps(tasks: Sequence[Task], iterations: Sequence[Task] | None, overhead: float, *, v2: bool) -> Steps:
    """`iterations` is None where the reply doesn't show loops."""
    count = len(tasks)
    # On a busy cluster, short steps of a loop seldom overlap, although their iterations do.
    width = min(count, max(1, peak(tasks), peak(iterations or [])))
    busy = covered(tasks)
    overlap = sum(task.end - task.start for task in tasks) / busy if busy else 0.0
    depth, side_by_side = count / overlap if overlap else count, overlap >= _OVERLAP
    if iterations is None:
        looped = count if side_by_side and round(depth) <= ceil(count / width) else 0
    else:
        looped = _count_within(tasks, iterations)
    if count < 2 or 2 * looped < count:
        looped = 0
    return Steps(
        count=count,
        width=width,
        depth=depth,
        looped=looped,
        parallel=looped > 0 or side_by_side,
        seconds=max(0.0, fmean(task.end - task.start for task in tasks) - overhead) if tasks else 0.0,
        pods=None if v2 else count,
        v2=v2,
        pod_seconds=sum(task.end - task.start for task in tasks),
        task_seconds=_seconds_by_name(tasks),
    )


def _timed(nodes: Iterable[Detail]) -> list[Task]:
    return finished(node.task for node in nodes if node.state != "SKIPPED")


def _count_within(tasks: Sequence[Task], spans: Sequence[Task]) -> int:
    spans = sorted(spans, key=lambda span: span.start)
    starts, reached = [span.start for span in spans], [0.0, *accumulate((span.end for span in spans), max)]
    return sum(task.end <= reached[bisect_right(starts, task.start)] for task in tasks)
