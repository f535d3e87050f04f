"""result.json, format 1. Fields are only ever added, with a default.

A name says its unit (`_ms`, `_s`, `_bytes`); histograms hold seconds or bytes. `at`, `start` and `end` are seconds
on the test's clock, which is 0 when the load starts. None means not available.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from kfp_users.results.cost import RunCost, Sizing
from kfp_users.results.database import Database
from kfp_users.results.fix import Fix
from kfp_users.results.histogram import Histogram, Summary
from kfp_users.results.installation import Fault, Installation, MissingAccess
from kfp_users.results.run_evidence import RunProblem, StepTimes, Waterfall
from kfp_users.results.signs import Signs
from kfp_users.results.tally import CallTally, RunTally
from kfp_users.scenario.model import Rate, Scenario

FORMAT = 1

Verdict = Literal["passed", "failed", "invalid"]
Outcome = Literal["succeeded", "failed", "unfinished", "lost"]
Component = Literal[
    "generator",
    "gateway",
    "api-server",
    "database",
    "metadata-store",
    "object-store",
    "workflow-controller",
    "persistence-agent",
    "scheduled-workflow-controller",
    "control-plane",
    "dns",
    "scheduler",
    "node",
    "image",
    "quota",
    "admission",
    "step",
]
Kind = Literal["bug", "configured limit", "resources", "generator", "unavailable"]
Unit = Literal["seconds", "bytes", "cores", "number", "share"]
EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "invalid": 3}
CAUSE_NOT_KNOWN = "The cause is not known."
# What a finding calls the two ways in which a fan-out can lack pods.
POD_CAP, POD_START_RATE = "parallelism cap", "pod start rate"


class ServerInfo(Struct, kw_only=True):
    url: str
    version: str | None = None
    api: Literal["v2beta1", "v1beta1"] = "v2beta1"
    multi_user: bool = False
    # The base of KFP's UI, when the host is the UI's proxy. A run is at <ui_url>/#/runs/details/<id>.
    ui_url: str | None = None
    # In the test's namespaces, after the first preload.
    stored_runs: int | None = None
    # What keeps the steps of runs, if the server showed that.
    step_store: Literal["metadata-store", "api-server"] | None = None


class OperationResult(Struct, kw_only=True):
    # These counts include the warm-up, so they equal the server's own. The figures below leave it out.
    scheduled: int
    dropped: int
    ok: int
    failed: int
    requests: int = 0
    drops: dict[str, int] = {}
    errors: dict[str, int] = {}
    # Calls a second: scheduled, and ended successfully, while the load was on.
    target_rate: float | None = None
    achieved_rate: float | None = None
    latency_ms: Summary | None = None
    service_ms: Summary | None = None
    failed_latency_ms: Summary | None = None
    reply_bytes: Summary | None = None
    # Of a step's requests, by their kind.
    parts_ms: dict[str, Summary] = {}
    # Everything after the warm-up, in mergeable form.
    measured: CallTally = field(default_factory=CallTally)


class RunsResult(Struct, kw_only=True):
    accepted: int = 0
    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0
    lost: int = 0
    end_to_end_s: Summary | None = None
    submit_s: Summary | None = None
    wait_s: Summary | None = None
    execution_s: Summary | None = None
    lag_s: Summary | None = None
    # Means along the critical path of successful runs, by the names in run_evidence.PARTS. They add up to the mean
    # end-to-end time.
    breakdown_s: dict[str, float] | None = None
    # How many times a run's critical path went from a pod that had ended back to Argo, on average.
    handovers: float | None = None
    measured: RunTally = field(default_factory=RunTally)


class Span(Struct, array_like=True):
    """A user task, in Unix seconds on the server's clock."""

    name: str
    start: float
    end: float


class RunRecord(Struct, kw_only=True):
    run_id: str
    name: str
    operation: str
    pipeline: str
    namespace: str = ""
    stage: int = 0
    warmup: bool = False
    # When it was due, and when its end was seen.
    start: float
    end: float | None = None
    outcome: Outcome = "unfinished"
    # The server's own word for it.
    state: str = ""
    # Its create call failed, and it was found by its name.
    recovered: bool = False
    # An operation of the scenario terminated it.
    terminated: bool = False
    submit_s: float | None = None
    wait_s: float | None = None
    execution_s: float | None = None
    lag_s: float | None = None
    end_to_end_s: float | None = None
    peak_pods: int | None = None


class Judgement(Struct, kw_only=True):
    """An expectation against its measured value."""

    subject: str
    text: str
    passed: bool
    # In the expectation's unit, and as shown to people ("88.2 ms", "no samples").
    measured: float | None = None
    shown: str = ""
    samples: int = 0
    # A caution, such as too few samples for the percentile.
    note: str = ""
    # One of the rules that hold unless the scenario says otherwise.
    default: bool = False
    # Counted from 0; None in a test of one stage.
    stage: int | None = None


class Check(Struct, kw_only=True):
    name: str
    description: str
    status: Literal["passed", "failed", "not available"]
    checked: int = 0
    violations: int = 0
    # How many of the violations were of each kind, where they have kinds. A slot is "missed" or "doubled".
    kinds: dict[str, int] = {}
    # The first violation, or why the check is not available.
    detail: str = ""


class Stored(Struct, kw_only=True):
    """What the server held when a stage began."""

    runs: int | None = None
    pipelines: int | None = None
    # The metrics that preload has put on each of its runs.
    metrics_per_run: int = 0


class StageResult(Struct, kw_only=True):
    # Of a ramp, its mean.
    scale: float
    verdict: Verdict
    start: float
    end: float
    # A trial of one operation alone, at a low rate. It is evidence, and no part of the verdict.
    probe: bool = False
    # A search chose it. The search decides what its outcome means for the verdict.
    trial: bool = False
    # A trial of the scenario's bursts, and not of its rates.
    burst: bool = False
    # A trial that raised its rate until runs queued. Its `scale` is the highest that it offered.
    rising: bool = False
    # The test was stopped, or used up search.max_runs, before this trial's end.
    cut_short: bool = False
    stored: Stored = field(default_factory=Stored)
    operations: dict[str, OperationResult] = {}
    runs: RunsResult = field(default_factory=RunsResult)
    # Whether calls in flight and active runs stayed level.
    backlog_flat: bool | None = None
    # Where they didn't: how much longer each operation, or `run`, took at the stage's end than at its start.
    backlog_growth_s: dict[str, float] = {}
    # When its warm-up ended, if it had one.
    measured_from: float | None = None
    # How many runs and calls were unfinished, if a search held this trial's load back for that.
    overloaded_at: int | None = None
    # For how long it did, after the warm-up.
    held_back_s: float = 0.0
    # Runs that succeeded per second, while the load was held back.
    throughput: float | None = None
    # The expectations that a trial had too few samples for.
    not_judged: list[str] = []
    # Why the generator did not keep up, if it didn't.
    saturation: str | None = None
    # A sentence, if our login or the connection that leads to KFP gave out. The stage is then invalid.
    cut_off: str | None = None

    @property
    def target_rate(self) -> float | None:
        return _total(operation.target_rate for operation in self.operations.values())

    @property
    def achieved_rate(self) -> float | None:
        return _total(operation.achieved_rate for operation in self.operations.values())


def _total(rates: Iterable[float | None]) -> float | None:
    known = [rate for rate in rates if rate is not None]
    return sum(known) if known else None


class Slice(Struct, omit_defaults=True):
    """One operation in one step of the timeline. Calls belong to the step in which they were due."""

    scheduled: int = 0
    dropped: int = 0
    ok: int = 0
    errors: dict[str, int] = {}
    latency: Histogram = field(default_factory=Histogram)
    # Calls that ended in this step, whenever they were due. The first gives the achieved rate.
    ended_ok: int = 0
    ended_failed: int = 0


class Step(Struct, omit_defaults=True):
    operations: dict[str, Slice] = {}
    # The most seen in the step.
    active_runs: int | None = None
    users: int | None = None


class Timeline(Struct, kw_only=True):
    """Step i starts at i * step_s. The step doubles whenever a test outgrows 400 of them."""

    step_s: float = 1.0
    steps: list[Step] = []

    @property
    def most_users(self) -> int:
        return max((step.users or 0 for step in self.steps), default=0)


class Series(Struct, kw_only=True):
    """Something observed, such as apiserver.cpu. What comes from the cluster is named ROLE/INSTANCE/QUANTITY."""

    label: str
    unit: Unit = "number"
    # (at, mean, max) of up to 400 spans of time.
    points: list[tuple[float, float, float]] = []


class ErrorGroup(Struct, kw_only=True):
    operation: str
    error_class: str
    # The message with IDs and names masked.
    cause: str
    count: int
    first_at: float
    example: str


class PodsResult(Struct, kw_only=True):
    pods: int = 0
    never_started: int = 0
    # Why they didn't, with counts.
    waiting: dict[str, int] = {}
    # From created to seen running. Pods that never started are not in it, but count against expectations.
    startup: Histogram = field(default_factory=Histogram)
    startup_s: Summary | None = None
    # The parts of start-up, in order, by their name for people.
    phases_s: dict[str, Summary] = {}


class Parallelism(Struct, kw_only=True):
    """How wide one fan-out pipeline really ran."""

    pipeline: str
    source: Literal["pods", "tasks"]
    runs: int
    requested: int | None
    task_seconds: float | None
    peak: int
    mean: float
    starts_per_second: float | None
    longest_gap_s: float | None


class Finding(Struct, kw_only=True):
    question: str
    # One or two plain sentences.
    headline: str
    # A short fixed word or two, such as "configured limit".
    cause: str | None = None
    evidence: list[str] = []
    # What to look at or change.
    advice: str | None = None
    # The figures behind the headline, for programs. Capacity gives `stage`, the last one that held.
    figures: dict[str, float] = {}


class Cause(Struct, kw_only=True):
    """Why a test failed, or a limit was reached."""

    # The root, not the part that reported the trouble.
    component: Component
    kind: Kind
    summary: str
    evidence: list[str] = []
    # One next step, in words.
    advice: str
    # None where no setting lifts it, or where it isn't known how that setting is changed.
    fix: Fix | None = None
    # Commands that only show more.
    look: list[str] = []
    # The places in the result's `run_problems` and `errors` of those that it accounts for.
    run_problems: list[int] = []
    errors: list[int] = []


class WorkerHealth(Struct, kw_only=True):
    name: str
    calls: int = 0
    peak_cpu: float | None = None
    peak_memory_bytes: int | None = None
    lost: bool = False


class Generator(Struct, kw_only=True):
    workers: list[WorkerHealth] = []
    # How long we delayed a call: in beginning it, in connecting and in reading its reply.
    lateness_ms: Summary | None = None
    saturated: bool = False
    # Requests that are not load, by purpose: preflight, setup, polling, checks, cleanup.
    other_requests: dict[str, int] = {}
    # The longest round of polling: how late the end of a run may have been seen.
    polling_resolution_s: float | None = None


class Leftovers(Struct, kw_only=True):
    """What deleted runs left behind, since KFP deletes neither their metadata nor their files."""

    runs: int
    # Those of them that started no pod.
    runs_without_files: int = 0
    metadata_rows: int | None = None
    # In the object store, for up to 1,000 runs. They are read from the metadata store's tables.
    object_prefixes: list[str] = []


class Cleanup(Struct, kw_only=True):
    status: Literal["pending", "done", "kept", "incomplete"] = "pending"
    deleted: dict[str, int] = {}
    problems: list[str] = []
    # What removes the rest.
    command: str | None = None
    left: Leftovers | None = None


class ScaleChange(Struct, kw_only=True):
    at_s: float
    # Like Result.scale, a factor on the rates of the scenario's file.
    scale: float


class RateChange(Struct, kw_only=True):
    at_s: float
    # A line of `load`, and its rate in place of the file's. The scale multiplies it.
    operation: str
    rate: Rate


class Result(Struct, kw_only=True):
    format: int = FORMAT
    test_id: str
    # A result saved while the test goes on is `invalid` and not `complete`.
    verdict: Verdict
    complete: bool = True
    # Why the verdict is not `passed`, in sentences.
    reasons: list[str] = []
    simulated: bool
    version: str = ""
    # Unix time of second 0.
    started_at: float
    # How long arrivals went on, and what ended them; empty until then.
    duration_s: float
    ended_by: str = ""
    server: ServerInfo
    scenario: Scenario
    # The factor of --scale that the test began with, which the rates in `scenario` include, and each later change.
    scale: float = 1.0
    scale_changes: list[ScaleChange] = []
    rate_changes: list[RateChange] = []
    operations: dict[str, OperationResult] = {}
    runs: RunsResult = field(default_factory=RunsResult)
    # Runs made by preload and set-up, which are in no figure.
    setup_runs: int = 0
    runs_by_pipeline: dict[str, RunsResult] = {}
    # Filled when there is more than one namespace.
    operations_by_namespace: dict[str, dict[str, OperationResult]] = {}
    runs_by_namespace: dict[str, RunsResult] = {}
    stages: list[StageResult] = []
    expectations: list[Judgement] = []
    checks: list[Check] = []
    findings: list[Finding] = []
    # The likeliest first. A healthy test has none.
    causes: list[Cause] = []
    # When something went wrong and no cause was found: where, whose job that is, what was ruled out, and what next.
    unexplained: list[str] = []
    # What could not be measured, and other cautions.
    notes: list[str] = []
    errors: list[ErrorGroup] = []
    timeline: Timeline = field(default_factory=Timeline)
    series: dict[str, Series] = {}
    # Every run, or an even sample of at most 2,000, by start; runs.csv has them all.
    run_sample: list[RunRecord] = []
    slowest_runs: list[RunRecord] = []
    compile_s: dict[str, float] = {}
    # By the pipeline's name in the scenario. Equal digests mean equal content.
    pipeline_digests: dict[str, str] = {}
    pods: PodsResult | None = None
    parallelism: list[Parallelism] = []
    run_problems: list[RunProblem] = []
    steps: list[StepTimes] = []
    waterfalls: list[Waterfall] = []
    cost: RunCost | None = None
    # For the rate that `expect: capacity` asks for.
    sizing: Sizing | None = None
    installation: Installation | None = None
    database: Database | None = None
    faults: list[Fault] = []
    signs: Signs = field(default_factory=Signs)
    missing_access: list[MissingAccess] = []
    generator: Generator = field(default_factory=Generator)
    cleanup: Cleanup = field(default_factory=Cleanup)

    @property
    def most_needed_access(self) -> MissingAccess | None:
        """Kubernetes shows more than the database, and a whole source more than a detail."""
        order = ("cluster", "installation", "workflows", "pods", "logs", "component logs", "database")
        return min(self.missing_access, key=lambda each: (*order, each.evidence).index(each.evidence), default=None)

    def missed_in(self, stage: int) -> list[Judgement]:
        # In a search, one without a stage is about the test as a whole.
        sole = None if self.stages and self.stages[0].trial else 0
        missed = (each for each in self.expectations if not each.passed)
        return [each for each in missed if (sole if each.stage is None else each.stage) == stage]
