"""kfp-load plan, and kfp-load scenarios"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from kfp_users import text
from kfp_users.cli.target import open_site, target_options
from kfp_users.errors import ServerError

if TYPE_CHECKING:
    from kfp_users.lifecycle.site import Site
    from kfp_users.pipelines.package import Package
    from kfp_users.scenario.model import Scenario


@click.command()
def scenarios() -> None:
    """List the shipped scenarios."""
    from kfp_users.scenario.loader import load_scenario, shipped_scenarios

    for name, path in shipped_scenarios().items():
        click.echo(f"{name:12} {load_scenario(str(path)).description}")


@click.command()
@click.argument("name", metavar="SCENARIO")
@target_options(required=False)
@click.option("-u", "--users", type=click.IntRange(min=1), help="In place of the scenario's.")
@click.option("-t", "--run-time", metavar="TIME", help="In place of the scenario's, such as 10m.")
def plan(
    name: str, host: str | None, namespaces: tuple[str, ...], insecure: bool, users: int | None, run_time: str | None
) -> None:
    """Check a scenario, and say what it would do. Creates nothing; with -H it also checks the server."""
    from msgspec import structs

    from kfp_users.lifecycle.names import checked_namespaces
    from kfp_users.scenario.loader import load_scenario
    from kfp_users.scenario.quantities import time_option
    from kfp_users.schedule.periods import with_time_limit

    scenario = load_scenario(name)
    if scenario.users_from:
        # Before anything imports `ssl`, which Locust has to patch first.
        from kfp_users.load.classes import known_classes, narrow, read_sources

        classes = known_classes(None, read_sources(scenario))
        narrow(scenario, classes, classes, None, None)
    from kfp_users.lifecycle.needs import load_packages, refuse_what_it_lacks

    scenario = structs.replace(
        scenario, users=users or scenario.users, namespaces=checked_namespaces(namespaces) or scenario.namespaces
    )
    if run_time is not None:
        scenario = with_time_limit(scenario, time_option(run_time, "--run-time"))
    # First, as in a test, so that a mistake in a file is reported even when the server is down.
    packages = load_packages(scenario, None)
    site = None if host is None else open_site(host, scenario.namespaces, insecure)
    if site:
        packages = packages if site.server.api == "v2beta1" else load_packages(scenario, site.server)
        refuse_what_it_lacks(scenario, site.server)
    for line in (*_demand(scenario, packages), "", _server(site)):
        click.echo(text.one_line(line, 1000) if not line.startswith(" ") else f"  {text.one_line(line, 1000)}")


def _demand(scenario: "Scenario", packages: "dict[str, Package]") -> Iterator[str]:
    from kfp_users.lifecycle.estimate import estimate
    from kfp_users.schedule.periods import UNATTENDED_SECONDS, only_bursts, stages_of

    stages = stages_of(scenario, UNATTENDED_SECONDS)
    found = estimate(scenario, stages)
    yield f"{scenario.name}: {scenario.description}" if scenario.description else scenario.name
    length = text.duration(sum(stage.duration for stage in stages))
    warmup = f", the first {text.duration(scenario.warmup)} of it warm-up" if scenario.warmup else ""
    length = "as long as its bursts take" if only_bursts(scenario) else length
    arrivals = f", with {scenario.arrivals} arrivals" if any(load.rate for load in scenario.load) else ""
    yield f"{text.plural(scenario.users, 'user')} for {length}{warmup}{arrivals}."
    if scenario.stages:
        yield "Stages: " + ", ".join(f"{text.duration(s.duration)} at x{text.number(s.scale)}" for s in stages) + "."
    if scenario.stages and scenario.find in ("capacity", "metrics"):
        yield "It ends at the stage that answers its question, so it may send less than this."
    yield ""
    width = max(len(load.name) for load in scenario.load)
    for load in scenario.load:
        pace = f"burst at {text.duration(load.at)}"
        if load.rate:
            per_user = f" ({text.rate(load.rate.per_second)} a user)" if load.rate.per_user else ""
            pace = text.rate(load.rate.total(scenario.users)) + per_user
        yield f"  {load.name:{width}}  {pace:28} {text.plural(found.calls[load.name], 'call'):>14}"
    yield ""
    for preload in scenario.preloads[-1:]:
        versions = f" of {text.plural(preload.versions_per_pipeline, 'version')}" if preload.pipelines else ""
        metrics = f" with {text.plural(preload.metrics_per_run, 'metric')}" if preload.metrics_per_run else ""
        pipelines, runs = text.plural(preload.pipelines, "pipeline"), text.plural(preload.runs, "run")
        yield f"Preload: {pipelines}{versions}, {runs}{metrics}."
    by_pipeline = ", ".join(f"{count:,} of {name}" for name, count in found.runs.items())
    others = f", and up to {found.other_runs.total():,} for preload and set-up" if found.other_runs.total() else ""
    yield f"Runs: {found.runs.total():,}{f' ({by_pipeline})' if by_pipeline else ''}{others}."
    if (pods := found.pods(packages)) is None:
        yield f"Pods: {text.NOT_AVAILABLE}, since a loop's width or a condition is known only as it runs."
    elif pods:
        yield f"Pods: about {pods:,}, drivers included."
    if scenario.users_from:
        yield "What your own code starts is not known here, and comes on top, within the limit on active runs."
    limits, abort = scenario.limits, scenario.abort
    yield f"Limits: {text.plural(limits.active_runs, 'active run')}, {text.plural(limits.in_flight, 'call')} in flight."
    yield (
        f"Aborts when over {text.percent(abort.failed)} of calls fail for {text.duration(abort.after)}."
        if abort
        else "Never aborts."
    )
    for expectation in scenario.expect:
        yield f"Expects {expectation.subject}: {expectation.text}"
    yield "Cleans up afterwards." if scenario.cleanup == "always" else "Leaves what it makes on the server."


def _server(site: "Site | None") -> str:
    from kfp_users.api.failures import CallFailed
    from kfp_users.api.server import explain
    from kfp_users.lifecycle.remedies import remedy_for
    from kfp_users.report.terminal import server_name

    if site is None:
        return "No server was checked; add -H URL for that. Without -H, a test is simulated."
    server = site.server
    try:
        stored = sum(site.kfp("preflight", name).list_runs(page_size=1).total_size for name in server.namespaces)
    except CallFailed as failure:
        raise ServerError(f"Runs can't be listed. {remedy_for(failure) or explain(failure, site.transport)}") from None
    traits = [
        server.api,
        *(["Tekton"] if server.tekton else []),
        f"multi-user ({', '.join(server.namespaces)})" if server.multi_user else "single-user",
        *(["through the UI's proxy"] if server.through_ui else []),
        *(["pipelines stored in Kubernetes"] if server.kubernetes_store else []),
        f"{text.plural(stored, 'run')} stored",
    ]
    return f"{server.target.url} is {server_name(server.version, server.simulated)}: {', '.join(traits)}."
