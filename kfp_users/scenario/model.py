"""A scenario with its defaults filled in. Times are seconds, rates are per second and shares run from 0 to 1.

It travels to the workers and is stored in result.json, so fields are only ever added, with a default.
"""

from typing import Any, Literal

from msgspec import Struct, field

Format = Literal["v2", "argo", "tekton"]
Question = Literal["capacity", "history", "metrics", "parallelism", "pod-startup"]

# The server's own limit, in bytes.
MAX_UPLOAD = 32 * 2**20


class Rate(Struct, frozen=True):
    per_second: float
    per_user: bool = False

    def total(self, users: int) -> float:
        return self.per_second * users if self.per_user else self.per_second


class Load(Struct, frozen=True, kw_only=True):
    """One line of `load`: a rate, or a burst of `count` calls at second `at`."""

    name: str
    do: str
    rate: Rate | None = None
    count: int = 0
    at: float = 0.0
    # Names in Scenario.pipelines with their weights; empty for an operation that takes no pipeline.
    pipeline: dict[str, float] = {}
    # Keyword arguments of the operation's method, such as page_size.
    options: dict[str, Any] = {}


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


class Stage(Struct, frozen=True, kw_only=True):
    duration: float
    scale: float = 1.0
    preload: Preload | None = None


class Limits(Struct, frozen=True, kw_only=True):
    active_runs: int = 100
    in_flight: int = 1000
    timeout: float = 60.0
    # The budget for following runs, in list calls a second.
    polling: float = 5.0
    # What a run does that arrives while active_runs is reached.
    when_full: Literal["drop", "wait"] = "drop"


class Abort(Struct, frozen=True, kw_only=True):
    """Stop when more than `failed` of all calls fail for `after` seconds on end."""

    failed: float = 0.5
    after: float = 30.0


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
    checks: bool = True
    # The question whose answer ends the result.
    find: Question | None = None
    cleanup: Literal["always", "never"] = "always"

    @property
    def preloads(self) -> list[Preload]:
        return [preload for preload in (self.preload, *(stage.preload for stage in self.stages)) if preload]

    @property
    def bursts(self) -> list[str]:
        return [load.name for load in self.load if load.rate is None]
