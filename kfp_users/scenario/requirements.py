"""What a scenario's load needs to have been set up."""

from math import ceil

from kfp_users.scenario.model import Preload, Scenario
from kfp_users.scenario.operations import Trait

# report_metrics spreads over these, so that no one run grows heavy.
_RUNS_FOR_METRICS = 5
_RUNS_TO_OPEN = 3
# retry_run needs a failed run for each call made while the earlier ones fail again.
_RETRY_SECONDS, _MOST_RETRY_RUNS = 60, 20


def wants_tasks(scenario: Scenario) -> bool:
    """Whether each run's task times are fetched when it ends, which costs a call."""
    judged = any(expectation.metric == "peak_pods" for expectation in scenario.expect)
    return judged or scenario.observe.tasks


def last_preloaded_pipeline(scenario: Scenario) -> str:
    return next((each for each in reversed(scenario.preloads) if each.runs), Preload()).pipeline


def runs_to_act_on(scenario: Scenario) -> int:
    """How many stored runs the operations need in each namespace."""
    if scenario.lines_with(Trait.WRITES_METRICS):
        return min(_RUNS_FOR_METRICS, scenario.limits.active_runs)
    lists_nothing = scenario.lines_with(Trait.LISTS_METRICS) and not scenario.lines_with(Trait.STARTS_RUNS)
    return int(bool(scenario.lines_with(Trait.NEEDS_STORED_RUN) or lists_nothing))


def runs_with_metrics(scenario: Scenario) -> int:
    """How many ended runs of the built-in `metrics` the operations need in each namespace."""
    lines = scenario.lines_with(Trait.READS_PIPELINE_METRICS)
    return max((max(_RUNS_TO_OPEN, load.options.get("runs", 0)) for load in lines), default=0)


def runs_to_retry(scenario: Scenario, namespaces: int) -> int:
    """How many failed runs retry_run needs in each namespace."""
    if not (lines := scenario.lines_with(Trait.NEEDS_FAILED_RUNS)):
        return 0
    scale = max((stage.scale for stage in scenario.stages), default=1.0)
    calls = sum(load.rate.total(scenario.users) * scale * _RETRY_SECONDS if load.rate else load.count for load in lines)
    return min(ceil(calls / namespaces) + 1, _MOST_RETRY_RUNS)


def pipelines_run(scenario: Scenario) -> set[str]:
    """The pipelines that the test starts, in the load or for it."""
    names = {preload.pipeline for preload in scenario.preloads if preload.runs}
    for load in scenario.load:
        if operation := load.built_in:
            names.update(load.pipeline if operation.pipeline == "runs" else ())
            names.update(filter(None, [operation.acts_on]))
    return names


def pipelines_stored(scenario: Scenario) -> list[str]:
    """The pipelines that set-up uploads, for runs to refer to and for operations to act on."""
    names = {name for name in pipelines_run(scenario) if not scenario.pipelines[name].inline}
    for load in scenario.load:
        if load.has(Trait.CUSTOM):
            # Custom code may start any of them.
            return list(scenario.pipelines)
        if load.has(Trait.NEEDS_UPLOAD):
            names.update(load.pipeline)
    return list(scenario.pipelines) if scenario.users_from else sorted(names)
