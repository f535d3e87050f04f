"""The built-in operations, as far as a scenario needs to know them."""

from collections.abc import Mapping
from enum import Flag, auto
from typing import Any, NamedTuple

BUILT_IN_PIPELINES = ("noop", "sleep", "chain", "fanout", "fail", "metrics")
# In place of a pipeline, for runs that start no pod.
EMPTY = "empty"
# The kinds of request in a step, which are timed apart. With a metadata store, only the cache's go to the API server.
CACHE_PARTS = ("cache_lookup", "cache_entry")
STEP_PARTS = ("cache_lookup", "create_task", "update_task", "create_artifact", "cache_entry", "get_run", "other")


class Trait(Flag):
    """What the rest of the program needs to know of an operation, so that it needn't know its name."""

    NONE = 0
    # Defined by the user, so it may do anything.
    CUSTOM = auto()
    # Its runs are part of the load: started at once, or by a schedule.
    STARTS_RUNS = auto()
    SCHEDULES_RUNS = auto()
    # Each call may start runs of `acts_on`, unmeasured.
    STARTS_TARGETS = auto()
    DELETES_RUNS = auto()
    # The API server calls Kubernetes for it, even in single-user mode.
    USES_KUBERNETES = auto()
    # It sends a file, which the API server leaves out of its own count of calls.
    UPLOADS = auto()
    # What set-up must store for it.
    NEEDS_UPLOAD = auto()
    NEEDS_STORED_RUN = auto()
    NEEDS_FAILED_RUNS = auto()
    LISTS_METRICS = auto()
    WRITES_METRICS = auto()
    # It reads what ended runs of the built-in `metrics` wrote, from the metadata store or from their tasks.
    READS_PIPELINE_METRICS = auto()
    # Unless its options name an experiment, it lists all the runs of the namespace.
    LISTS_RUNS = auto()
    # Its cost follows the stored pipelines, not the stored runs.
    LISTS_PIPELINES = auto()
    # One call reads every page.
    WALKS_PAGES = auto()
    # One call has several requests in flight, as a browser has.
    PARALLEL_REQUESTS = auto()
    # It makes the calls of a step's driver and launcher.
    WRITES_STEPS = auto()


class WholeNumber(NamedTuple):
    default: int
    description: str
    low: int = 1
    high: int = 1_000_000


class WholeSeconds(NamedTuple):
    default: float
    description: str


class Size(NamedTuple):
    default: int
    description: str
    high: int


class Name(NamedTuple):
    description: str
    default: None = None


class Choice(NamedTuple):
    default: str | None
    description: str
    choices: tuple[str, ...]


# An option of an operation. The parser and the JSON Schema are both derived from it.
Option = WholeNumber | WholeSeconds | Size | Choice | Name


class Operation(NamedTuple):
    user_class: str
    # Its options, by their key in a scenario.
    takes: dict[str, Option]
    # What it does with the `pipeline` key; None when it takes none.
    pipeline: str | None = None
    # The built-in that it runs, unmeasured, to have something to act on.
    acts_on: str | None = None
    traits: Trait = Trait.NONE

    @property
    def options(self) -> dict[str, Any]:
        """Its options' defaults. One without is passed only when given, since a subclass's method may not take it."""
        return {key: option.default for key, option in self.takes.items() if option.default is not None}


def _page(default: int) -> dict[str, Option]:
    return {"page_size": WholeNumber(default, "Rows in a page.", high=200)}


_PAGE = _page(20)
_SCOPE = Choice("namespace", "Whose runs are listed.", ("namespace", "experiment"))
_WHOSE: dict[str, Option] = {
    "scope": _SCOPE,
    "experiment": Name("The name or the ID of an existing experiment, instead of `scope`."),
}
_SOURCE = Choice(None, "Whose metrics: those that kfp-load reports itself, or a pipeline's.", ("reported", "pipeline"))
_RUN_PAGE = Trait.READS_PIPELINE_METRICS | Trait.PARALLEL_REQUESTS
_ACTS_ON_A_RUN = Trait.STARTS_TARGETS | Trait.USES_KUBERNETES

OPERATIONS = {
    "create_pipeline": Operation("PipelineAuthor", {}, "uploads", traits=Trait.UPLOADS),
    "upload_version": Operation("PipelineAuthor", {}, "uploads", traits=Trait.NEEDS_UPLOAD | Trait.UPLOADS),
    "get_pipeline": Operation("PipelineAuthor", {}, "uploads", traits=Trait.NEEDS_UPLOAD),
    "list_pipelines": Operation("PipelineAuthor", _PAGE, traits=Trait.LISTS_PIPELINES),
    "list_versions": Operation("PipelineAuthor", _PAGE, "uploads", traits=Trait.NEEDS_UPLOAD | Trait.LISTS_PIPELINES),
    "delete_pipeline": Operation("PipelineAuthor", {}, "uploads"),
    "create_experiment": Operation("RunSubmitter", {}),
    "start_run": Operation("RunSubmitter", {}, "runs", traits=Trait.STARTS_RUNS | Trait.USES_KUBERNETES),
    "terminate_run": Operation("RunSubmitter", {}, acts_on="sleep", traits=_ACTS_ON_A_RUN),
    "retry_run": Operation("RunSubmitter", {}, acts_on="fail", traits=_ACTS_ON_A_RUN | Trait.NEEDS_FAILED_RUNS),
    "archive_run": Operation("RunSubmitter", {}, acts_on="noop", traits=Trait.STARTS_TARGETS),
    "delete_run": Operation("RunSubmitter", {}, acts_on="noop", traits=_ACTS_ON_A_RUN | Trait.DELETES_RUNS),
    "archive_experiment": Operation(
        "RunSubmitter",
        {"runs": WholeNumber(0, "Runs in the experiment that is archived.", low=0)},
        acts_on="noop",
        traits=Trait.STARTS_TARGETS,
    ),
    "create_recurring_run": Operation(
        "ScheduleOwner",
        {
            "interval": WholeSeconds(60.0, "The time between a schedule's runs."),
            "slots": WholeNumber(2, "How many times a schedule fires."),
        },
        "runs",
        traits=Trait.SCHEDULES_RUNS | Trait.USES_KUBERNETES,
    ),
    "pause_recurring_run": Operation(
        "ScheduleOwner",
        {
            "interval": WholeSeconds(60.0, "The time between a schedule's runs."),
            "slots": WholeNumber(2, "How many times it is due while disabled, and then catches up on."),
        },
        "runs",
        traits=Trait.SCHEDULES_RUNS | Trait.USES_KUBERNETES,
    ),
    "list_recurring_runs": Operation("ScheduleOwner", _PAGE),
    "list_runs": Operation("RunBrowser", {**_PAGE, **_WHOSE}, traits=Trait.LISTS_RUNS),
    "get_run": Operation("RunBrowser", {}, acts_on="noop", traits=Trait.NEEDS_STORED_RUN),
    "list_experiments": Operation("RunBrowser", _PAGE),
    "walk_runs": Operation(
        "RunBrowser",
        {**_page(100), **_WHOSE, "max_pages": WholeNumber(1000, "The most pages that one call reads.")},
        traits=Trait.WALKS_PAGES | Trait.LISTS_RUNS,
    ),
    "open_runs_page": Operation("RunBrowser", _page(10), traits=Trait.PARALLEL_REQUESTS | Trait.LISTS_RUNS),
    "open_run_page": Operation("RunBrowser", {}, acts_on="metrics", traits=_RUN_PAGE),
    "compare_runs_page": Operation(
        "RunBrowser",
        {"runs": WholeNumber(3, "Runs that are compared.", 2, 10)},
        acts_on="metrics",
        traits=_RUN_PAGE,
    ),
    "list_metrics": Operation(
        "MetricsReader", {**_PAGE, "source": _SOURCE}, acts_on="noop", traits=Trait.LISTS_METRICS
    ),
    "report_metrics": Operation(
        "MetricsReader",
        {"metrics": WholeNumber(10, "Metrics written in one call.")},
        acts_on="noop",
        traits=Trait.WRITES_METRICS,
    ),
    "run_step": Operation(
        "StepRunner",
        {
            "artifacts": WholeNumber(1, "A step's output artifacts, beside its log.", 0, 100),
            "metadata": Size(100, "The size of each one's metadata.", 60_000),
            "steps_per_run": WholeNumber(20, "Steps that are written under one run.", high=5000),
            "runs_of": Choice(EMPTY, "What those runs execute: nothing, or the built-in `noop`.", (EMPTY, "noop")),
        },
        traits=Trait.WRITES_STEPS,
    ),
}

ADDS_RUNS = Trait.STARTS_RUNS | Trait.SCHEDULES_RUNS


def operation_of(name: str, options: Mapping[str, Any]) -> Operation | None:
    """A built-in operation, as these options make it."""
    operation = OPERATIONS.get(name)
    if operation and options.get("source") == "pipeline":
        return operation._replace(acts_on="metrics", traits=_RUN_PAGE)
    if operation and options.get("runs_of") == "noop":
        return operation._replace(acts_on="noop")
    return operation


def split_subject(subject: str) -> tuple[str, str]:
    """The line and the part of `run_step.create_task`. Any other subject of `expect` has no part."""
    line, _, part = subject.rpartition(".")
    return (line, part) if line not in ("", "run") and part in STEP_PARTS else (subject, "")
