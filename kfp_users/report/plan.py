"""What a scenario will do and create, for `kfp-load plan` and the live page."""

from collections.abc import Iterator, Mapping

from kfp_users import text
from kfp_users.api.server import Server
from kfp_users.pipelines.package import Package
from kfp_users.provision.estimate import describe_ramp, estimate
from kfp_users.provision.history_cost import copied_size
from kfp_users.provision.steps import what_stays
from kfp_users.questions import question_of
from kfp_users.scenario.model import Scenario, Stage
from kfp_users.schedule.periods import UNATTENDED_SECONDS, only_bursts, stages_of


def demand(
    scenario: Scenario, packages: Mapping[str, Package], *, attended: bool = False, server: Server | None = None
) -> Iterator[str]:
    """An indented line is a row of a table. An `attended` test with no length goes on until it is stopped."""
    question = question_of(scenario)
    scenario = question.scenario
    stages = question.largest_stages(stages_of(scenario, UNATTENDED_SECONDS))
    found = estimate(scenario, stages)
    found.other_runs.update(question.extra_runs())
    yield f"{scenario.name}: {scenario.description}" if scenario.description else scenario.name
    length = text.duration(sum(stage.duration for stage in stages))
    warmup = f", the first {text.duration(scenario.warmup)} of it warm-up" if scenario.warmup else ""
    length = "as long as its bursts take" if only_bursts(scenario) else length
    arrivals = f", with {scenario.arrivals} arrivals" if any(load.rate for load in scenario.load) else ""
    if attended and not (scenario.duration or scenario.stages or only_bursts(scenario)):
        yield f"{text.plural(scenario.users, 'user')} until you press Stop{arrivals}."
        yield f"The counts below are for its first {length}{warmup}."
    else:
        yield f"{text.plural(scenario.users, 'user')} for {length}{warmup}{arrivals}."
    if scenario.stages:
        yield "Stages: " + ", ".join(f"{text.duration(each.duration)} {_scale_of(each)}" for each in stages) + "."
    yield from describe_ramp(scenario, stages)
    yield from question.describe()
    yield ""
    width = max(len(load.name) for load in scenario.load)
    for load in scenario.load:
        pace = f"burst at {text.duration(load.at)}" + (f", over {text.duration(load.over)}" if load.over else "")
        if load.rate:
            per_user = f" ({text.rate(load.rate.per_second)} per user)" if load.rate.per_user else ""
            pace = text.rate(load.rate.total(scenario.users)) + per_user
        yield f"  {load.name:{width}}  {pace:28} {text.plural(found.calls[load.name], 'call'):>14}"
    yield ""
    for preload in scenario.preloads[-1:]:
        versions = f" of {text.plural(preload.versions_per_pipeline, 'version')}" if preload.pipelines else ""
        metrics = f" with {text.plural(preload.metrics_per_run, 'metric')}" if preload.metrics_per_run else ""
        pipelines, runs = text.plural(preload.pipelines, "pipeline"), text.plural(preload.runs, "run")
        yield f"Preload: {pipelines}{versions}, {runs}{metrics}."
        if preload.copy:
            yield (
                f"The runs are copies, written straight into the database: {copied_size(preload, packages)}. InnoDB "
                "keeps that space after cleanup, for reuse. This needs KFP_DB_URL and --allow-database-writes."
            )
    yield from what_stays(scenario, found.calls, server)
    by_pipeline = ", ".join(f"{count:,} of {name}" for name, count in found.runs.items())
    others = f", and up to {found.other_runs.total():,} for preload and set-up" if found.other_runs.total() else ""
    yield f"Runs: {found.runs.total():,}{f' ({by_pipeline})' if by_pipeline else ''}{others}."
    if (pods := found.pods(packages)) is None:
        yield f"Pods: {text.NOT_AVAILABLE}, since a loop's width or a condition is known only at run time."
    elif pods:
        yield f"Pods: about {pods:,}, including KFP's driver pods."
    if scenario.users_from:
        yield "Runs that your own code starts are not counted here. The limit on active runs applies to them too."
    limits, abort = scenario.limits, scenario.abort
    yield f"Limits: {text.plural(limits.active_runs, 'active run')}, {text.plural(limits.in_flight, 'call')} in flight."
    yield (
        f"Aborts when over {text.percent(abort.failed)} of calls fail for {text.duration(abort.after)}."
        if abort
        else "Never aborts."
    )
    for expectation in scenario.expect:
        yield f"Expects {expectation.subject}: {expectation.text}"
    yield "Cleans up afterwards." if scenario.cleanup == "always" else "Leaves what it creates on the server."


def _scale_of(stage: Stage) -> str:
    start = "at" if stage.ramp_from is None else f"from x{text.number(stage.ramp_from)} to"
    return f"{start} x{text.number(stage.scale)}"
