"""What a scenario needs of its pipelines and of the server, settled before anything is created."""

from collections.abc import Iterator
from math import ceil

from kfp_users.api.server import Server
from kfp_users.errors import InputError, ServerError
from kfp_users.pipelines.loader import load_package
from kfp_users.pipelines.package import Package
from kfp_users.scenario.model import Format, Load, Scenario
from kfp_users.scenario.operations import OPERATIONS

# report_metrics spreads over these, so that no one run grows heavy.
_RUNS_FOR_METRICS = 5
# retry_run needs a failed run for each call made while the earlier ones fail again.
_RETRY_SECONDS, _MOST_RETRY_RUNS = 60, 20


def uses(scenario: Scenario, *operations: str) -> list[Load]:
    return [load for load in scenario.load if load.do in operations]


def wants_tasks(scenario: Scenario) -> bool:
    """Whether each run's task times are fetched when it ends, which costs a call."""
    judged = any(expectation.metric == "peak_pods" for expectation in scenario.expect)
    return judged or scenario.observe.tasks or scenario.find == "parallelism"


def runs_to_act_on(scenario: Scenario) -> int:
    """How many stored runs the operations need in each namespace."""
    if uses(scenario, "report_metrics"):
        return min(_RUNS_FOR_METRICS, scenario.limits.active_runs)
    lists_nothing = uses(scenario, "list_metrics") and not uses(scenario, "start_run")
    return int(bool(uses(scenario, "get_run") or lists_nothing))


def runs_to_retry(scenario: Scenario, namespaces: int) -> int:
    """How many failed runs retry_run needs in each namespace."""
    if not (lines := uses(scenario, "retry_run")):
        return 0
    scale = max((stage.scale for stage in scenario.stages), default=1.0)
    calls = sum(load.rate.total(scenario.users) * scale * _RETRY_SECONDS if load.rate else load.count for load in lines)
    return min(ceil(calls / namespaces) + 1, _MOST_RETRY_RUNS)


def pipelines_run(scenario: Scenario) -> set[str]:
    """The pipelines that the test starts, in the load or for it."""
    names = {preload.pipeline for preload in scenario.preloads if preload.runs}
    for load in scenario.load:
        if operation := OPERATIONS.get(load.do):
            names.update(load.pipeline if operation.pipeline == "runs" else ())
            names.update(filter(None, [operation.acts_on]))
    return names


def pipelines_stored(scenario: Scenario) -> list[str]:
    """The pipelines that set-up uploads, for runs to refer to and for operations to act on."""
    names = {name for name in pipelines_run(scenario) if not scenario.pipelines[name].inline}
    for load in scenario.load:
        if load.do not in OPERATIONS:
            # Custom code may start any of them.
            return list(scenario.pipelines)
        if load.do in ("upload_version", "get_pipeline", "list_versions"):
            names.update(load.pipeline)
    return list(scenario.pipelines) if scenario.users_from else sorted(names)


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
        if packages[name].format == "v2" and form != "v2":
            problems.append(
                f"{pipeline.origin}: pipeline {name} is in the v2 format, and the server has only v1beta1. "
                "Compile it with that server's SDK; `python:` names the environment."
            )
    if problems:
        raise InputError("\n".join(problems))
    return packages


def refuse_what_it_lacks(scenario: Scenario, server: Server) -> None:
    if problems := list(_lacks(scenario, server)):
        raise ServerError("\n".join(problems))


def _lacks(scenario: Scenario, server: Server) -> Iterator[str]:
    url = server.target.url
    if server.metrics is None:
        for load in uses(scenario, "list_metrics"):
            yield f"{load.name}: {url} lists no metrics, having neither v1beta1 nor artifacts. Remove the line."
    if why := server.why_no_metric_writes:
        fix = "Point -H at the API server's own port, or remove the line" if server.through_ui else "Remove the line"
        for load in uses(scenario, "report_metrics"):
            yield f"{load.name} can't run against {url}: {why}. {fix}."
    if len(scenario.namespaces) > 1 and not server.multi_user and not server.target.simulated:
        yield f"{url} is a single-user KFP, which has no namespaces to spread users over. Name one at most."
    for load in uses(scenario, "create_recurring_run"):
        if load.options["slots"] > scenario.limits.active_runs:
            yield f"{load.name}: a schedule reserves its slots, which exceed limits.active_runs. Raise that limit."
