"""A scenario with its defaults filled in. Times are seconds, rates are per second and shares run from 0 to 1.

It travels to the workers and is stored in result.json, so fields are only ever added, with a default.
"""

from typing import Any, Literal

from msgspec import Struct, field

from kfp_users.scenario.operations import Operation, Trait, operation_of

Format = Literal["v2", "argo", "tekton"]

# The server's own limit, in bytes.
MAX_UPLOAD = 32 * 2**20
RUNS_TO_COPY = 3
MAX_SCALE = 10_000
MAX_BURST = 1_000_000


class Rate(Struct, frozen=True):
    per_second: float
    per_user: bool = False

    def total(self, users: int) -> float:
        return self.per_second * users if self.per_user else self.per_second


class Load(Struct, frozen=True, kw_only=True):
    """One line of `load`: a rate, or a burst of `count` calls from second `at`."""

    name: str
    do: str
    rate: Rate | None = None
    count: int = 0
    at: float = 0.0
    # The seconds over which a burst is spread evenly.
    over: float = 0.0
    # Names in Scenario.pipelines with their weights; empty for an operation that takes no pipeline.
    pipeline: dict[str, float] = {}
    # Keyword arguments of the operation's method, such as page_size.
    options: dict[str, Any] = {}
    # The most calls of this line that may await a reply.
    in_flight: int | None = None

    @property
    def built_in(self) -> Operation | None:
        return operation_of(self.do, self.options)

    @property
    def shares(self) -> dict[str, float]:
        """Of its calls, by pipeline."""
        whole = sum(self.pipeline.values())
        return {name: weight / whole for name, weight in self.pipeline.items()}

    def has(self, traits: Trait) -> bool:
        """Whether its operation has any of these."""
        operation = self.built_in
        return bool((operation.traits if operation else Trait.CUSTOM) & traits)


class RecordedRun(Struct, frozen=True, kw_only=True):
    """The mean of the site's runs that a pipeline stands in for. None means "not known"."""

    # How long it holds one of Argo's slots, so without its wait for one.
    run_time: float
    # Whether they had not ended, so that `run_time` is only the least that it can be.
    unfinished: bool = False
    # KFP's drivers included.
    pods: float | None = None
    # The lives of all its pods added up, and the part of that in which its steps did their own work.
    pod_time: float | None = None
    step_time: float | None = None
    # Of a step's pod, in cores, bytes or devices. A resource that is left out is not asked for.
    requests: dict[str, float] | None = None
    limits: dict[str, float] | None = None


class Pipeline(Struct, frozen=True, kw_only=True):
    # A built-in's name, or an absolute path that may end in ":function".
    source: str
    params: dict[str, Any] = {}
    caching: bool = False
    # Bytes to pad each upload to.
    pad_to: int | None = None
    # The interpreter that compiles a Python source.
    python: str | None = None
    # Send the spec with each run instead of referring to an uploaded version.
    inline: bool = False
    service_account: str | None = None
    # The rest is for built-ins only. Without a format they take the one that the server runs.
    image: str | None = None
    resources: dict[str, int] = {}
    format: Format | None = None
    recorded: RecordedRun | None = None
    # Where the scenario defines or first uses it, as "file:line", for messages.
    origin: str = ""


class Preload(Struct, frozen=True, kw_only=True):
    """Totals to have stored, over all namespaces. A later stage adds only what is missing."""

    pipelines: int = 0
    versions_per_pipeline: int = 1
    runs: int = 0
    metrics_per_run: int = 0
    # The name in Scenario.pipelines that is uploaded and run.
    pipeline: str = "noop"
    # Execute only a few runs, and copy their rows in the database.
    copy: bool = False

    def executed(self, share: int) -> int:
        """How many of a namespace's runs are really executed."""
        return min(share, RUNS_TO_COPY) if self.copy else share


class Stage(Struct, frozen=True, kw_only=True):
    duration: float
    scale: float = 1.0
    # With `ramp: true`, the scale at its start. It goes linearly from there to `scale`.
    ramp_from: float | None = None
    preload: Preload | None = None

    def scale_at(self, seconds: float) -> float:
        if self.ramp_from is None:
            return self.scale
        return self.ramp_from + (self.scale - self.ramp_from) * seconds / self.duration


class Limits(Struct, frozen=True, kw_only=True):
    active_runs: int = 100
    in_flight: int = 1000
    timeout: float = 60.0
    # The highest rate of list calls for polling runs, per second.
    polling: float = 5.0
    # What a run does that arrives while active_runs is reached.
    when_full: Literal["drop", "wait"] = "drop"


class Abort(Struct, frozen=True, kw_only=True):
    """Stop when more than `failed` of all calls fail for `after` seconds without a break."""

    failed: float = 0.5
    after: float = 30.0


class Search(Struct, frozen=True, kw_only=True):
    """How far `find: capacity` may go when there are no stages. `duration` is its time budget."""

    # The largest factor on the rates of `load`.
    max_scale: float = 64.0
    # The most runs that all its trials together may start.
    max_runs: int = 5000
    # Otherwise it ends as soon as it has met a limit once.
    confirm: bool = True


class Expectation(Struct, frozen=True, kw_only=True):
    # A name in `load`, "api", "run", "run.<pipeline>", "pod_startup", "apiserver.<series>" or a query's name.
    subject: str
    # p<number>, mean, min, max, ok, failed, dropped, succeeded, unfinished, lost or peak_pods.
    metric: str
    comparison: Literal["<", "<=", ">", ">=", "=="]
    value: float
    unit: Literal["seconds", "share", "bytes", "number"]
    # As shown to people: "p95 < 500ms".
    text: str


class Observe(Struct, frozen=True, kw_only=True):
    pods: bool = False
    apiserver: bool = False
    # Fetch each run's task times when it ends.
    tasks: bool = False
    # PromQL by name.
    queries: dict[str, str] = {}


class Workload(Struct, frozen=True):
    kind: Literal["DaemonSet", "Deployment"]
    namespace: str
    name: str


class Recorded(Struct, frozen=True, kw_only=True):
    """Where the load of a scenario that `kfp-load record` wrote comes from."""

    # The stretch of the site's history that the rates are from, as shown to people.
    period: str | None = None
    # The day on which the site had `stored_runs`, such as "2026-01-31".
    date: str | None = None
    stored_runs: int | None = None
    new_runs_per_day: float | None = None
    # The bursts of `load` come once in this time, on top of its rates. None if the rates include them.
    bursts_every: float | None = None
    # The share of the runs that the busiest namespace had.
    busiest_namespace: float | None = None


class Scenario(Struct, frozen=True, kw_only=True):
    name: str
    description: str = ""
    # The absolute path of the file that was read.
    path: str = ""
    users: int = 10
    spawn_rate: float | None = None
    # At most one of duration and stages is set. The warm-up is the first part of either.
    duration: float | None = None
    stages: list[Stage] = []
    warmup: float = 0.0
    drain: float = 600.0
    # Only `batch` sets it: how long queued runs wait while no run ends.
    queue_timeout: float | None = None
    arrivals: Literal["even", "poisson"] = "even"
    seed: int = 0
    namespaces: list[str] = []
    # How the name of the test's experiment ends.
    experiment: str = "load"
    # Absolute paths.
    users_from: list[str] = []
    # Holds every name that `load` and the preloads use, built-ins included.
    pipelines: dict[str, Pipeline] = {}
    preload: Preload | None = None
    load: list[Load]
    limits: Limits = field(default_factory=Limits)
    abort: Abort | None = field(default_factory=Abort)
    observe: Observe = field(default_factory=Observe)
    wait_for: list[Workload] = []
    # Only what the file says; the 1% rules are added when a test is judged.
    expect: list[Expectation] = []
    # What a search's answer must reach: `capacity` and `headroom` under `expect`.
    gates: list[Expectation] = []
    checks: bool = True
    # The question whose answer ends the result.
    find: str | None = None
    search: Search = field(default_factory=Search)
    cleanup: Literal["always", "never"] = "always"
    recorded: Recorded | None = None
    # The factor of --scale, and each KEY=VALUE of --set. The other fields have them applied already.
    scale: float = 1.0
    overrides: list[str] = []

    @property
    def preloads(self) -> list[Preload]:
        return [preload for preload in (self.preload, *(stage.preload for stage in self.stages)) if preload]

    @property
    def searches(self) -> bool:
        return self.find == "capacity" and not self.stages and any(load.rate for load in self.load)

    def lines_with(self, traits: Trait) -> list[Load]:
        return [load for load in self.load if load.has(traits)]

    @property
    def bursts(self) -> list[str]:
        return [load.name for load in self.load if load.rate is None]
