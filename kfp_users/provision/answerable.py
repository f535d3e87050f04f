"""Why a test could not do what its scenario is about, as far as that is known before the load."""

from collections.abc import Iterator

from kfp_users.api.server import Server
from kfp_users.scenario.model import Scenario
from kfp_users.scenario.operations import ADDS_RUNS, Trait


def why_unanswerable(scenario: Scenario, server: Server) -> Iterator[str]:
    seeds = any(preload.metrics_per_run for preload in scenario.preloads)
    reports = scenario.lines_with(Trait.WRITES_METRICS | Trait.CUSTOM)
    if (why := server.why_no_metric_writes) and (seeds or scenario.find == "metrics"):
        key = "find: metrics" if scenario.find == "metrics" else "metrics_per_run"
        fix = "Point -H at the API server's own port (ml-pipeline, 8888)" if server.through_ui else f"Remove `{key}`"
        yield f"`{key}` writes metrics, and {server.target.url} takes none: {why}. {fix}."
    elif scenario.find == "metrics" and not (seeds or reports or scenario.lines_with(Trait.LISTS_METRICS)):
        yield "`find: metrics` needs metrics on a run. Add `metrics_per_run` to `preload`, or a report_metrics line."
    if scenario.find == "history" and not any(stage.preload for stage in scenario.stages[1:]):
        yield (
            "`find: history` compares amounts of stored data, so it needs a second stage with a `preload`. "
            "Add one, or give a run time (-t) that reaches it."
        )
    if scenario.find in ("parallelism", "pod-startup") and not scenario.lines_with(ADDS_RUNS | Trait.CUSTOM):
        yield f"`find: {scenario.find}` measures runs, and no line of `load` starts any. Add start_run."
