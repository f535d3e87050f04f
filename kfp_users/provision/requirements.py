"""Loads a scenario's pipelines and checks the server's features, before anything is created."""

from collections.abc import Iterator

from kfp_users.api.server import Server
from kfp_users.errors import InputError, ServerError
from kfp_users.pipelines.loader import load_package
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Format, Scenario
from kfp_users.scenario.operations import ADDS_RUNS, Trait
from kfp_users.scenario.requirements import pipelines_run


def load_packages(scenario: Scenario, server: Server | None) -> dict[str, Package]:
    """Raises InputError with the problems of all the pipelines together."""
    form: Format = "v2" if server is None or server.api == "v2beta1" else "tekton" if server.tekton else "argo"
    running = pipelines_run(scenario)
    packages, problems = {}, []
    for name, pipeline in scenario.pipelines.items():
        try:
            packages[name] = load_package(name, pipeline, will_run=name in running, server_format=form)
        except InputError as error:
            problems.append(str(error))
            continue
        if server and (why := packages[name].why_unsupported(server.api)):
            problems.append(f"{pipeline.origin}: pipeline {name} {why}")
    if problems:
        raise InputError("\n".join(problems))
    return packages


def refuse_what_it_lacks(scenario: Scenario, server: Server) -> None:
    if problems := [*_lacks(scenario, server), *why_unanswerable(scenario, server)]:
        raise ServerError("\n".join(problems))


def _lacks(scenario: Scenario, server: Server) -> Iterator[str]:
    url = server.target.url
    if server.metrics is None:
        for load in scenario.lines_with(Trait.LISTS_METRICS):
            yield f"{load.name}: {url} lists no metrics, having neither v1beta1 nor artifacts. Remove the line."
    for load in scenario.lines_with(Trait.READS_PIPELINE_METRICS | Trait.WRITES_STEPS):
        if server.api != "v2beta1":
            yield f"{load.name} needs the API of KFP 2, and {url} is used through v1beta1. Remove the line."
    for load in scenario.lines_with(Trait.READS_PIPELINE_METRICS):
        if scenario.pipelines["metrics"].source != "metrics":
            yield f"{load.name} runs the built-in `metrics`. Give the scenario's pipeline of that name another."
    if why := server.why_no_metric_writes:
        fix = "Point -H at the API server's own port, or remove the line" if server.through_ui else "Remove the line"
        for load in scenario.lines_with(Trait.WRITES_METRICS):
            yield f"{load.name} can't run against {url}: {why}. {fix}."
    if len(scenario.namespaces) > 1 and not server.multi_user and not server.target.simulated:
        yield f"{url} is a single-user KFP, which has no namespaces to spread users over. Name one at most."
    for load in scenario.lines_with(Trait.SCHEDULES_RUNS):
        if load.options["slots"] > scenario.limits.active_runs:
            yield f"{load.name}: a schedule reserves its slots, which exceed limits.active_runs. Raise that limit."


def why_unanswerable(scenario: Scenario, server: Server) -> Iterator[str]:
    """Why a test could not do what its scenario is about, as far as that is known before the load."""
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
