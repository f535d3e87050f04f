"""The built-in operations, as far as a scenario needs to know them."""

from typing import Any, NamedTuple

BUILT_IN_PIPELINES = ("noop", "sleep", "chain", "fanout", "fail")


class Operation(NamedTuple):
    user_class: str
    # Its options, with their defaults.
    options: dict[str, Any]
    # What it does with the `pipeline` key; None when it takes none.
    pipeline: str | None = None
    # The built-in that it runs, unmeasured, to have something to act on.
    acts_on: str | None = None


_PAGE = {"page_size": 20}

OPERATIONS = {
    "create_pipeline": Operation("PipelineAuthor", {}, "uploads"),
    "upload_version": Operation("PipelineAuthor", {}, "uploads"),
    "get_pipeline": Operation("PipelineAuthor", {}, "uploads"),
    "list_pipelines": Operation("PipelineAuthor", _PAGE),
    "list_versions": Operation("PipelineAuthor", _PAGE, "uploads"),
    "delete_pipeline": Operation("PipelineAuthor", {}, "uploads"),
    "create_experiment": Operation("RunSubmitter", {}),
    "start_run": Operation("RunSubmitter", {}, "runs"),
    "terminate_run": Operation("RunSubmitter", {}, acts_on="sleep"),
    "retry_run": Operation("RunSubmitter", {}, acts_on="fail"),
    "archive_run": Operation("RunSubmitter", {}, acts_on="noop"),
    "delete_run": Operation("RunSubmitter", {}, acts_on="noop"),
    "archive_experiment": Operation("RunSubmitter", {"runs": 0}, acts_on="noop"),
    "create_recurring_run": Operation("ScheduleOwner", {"interval": 60.0, "slots": 2}, "runs"),
    "list_recurring_runs": Operation("ScheduleOwner", _PAGE),
    "list_runs": Operation("RunBrowser", {**_PAGE, "scope": "namespace"}),
    "get_run": Operation("RunBrowser", {}, acts_on="noop"),
    "list_experiments": Operation("RunBrowser", _PAGE),
    "walk_runs": Operation("RunBrowser", {"page_size": 100, "scope": "namespace", "max_pages": 1000}),
    "open_runs_page": Operation("RunBrowser", {"page_size": 10}),
    "list_metrics": Operation("MetricsReader", _PAGE, acts_on="noop"),
    "report_metrics": Operation("MetricsReader", {"metrics": 10}, acts_on="noop"),
}

# Those whose runs are part of the load.
RUN_STARTERS = tuple(name for name, operation in OPERATIONS.items() if operation.pipeline == "runs")
