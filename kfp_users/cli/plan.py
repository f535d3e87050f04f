"""kfp-load plan"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from kfp_users import text
from kfp_users.cli.run import PASS_THROUGH
from kfp_users.cli.target import open_session, target_options
from kfp_users.errors import InputError, ServerError

if TYPE_CHECKING:
    from kfp_users.api.session import Session
    from kfp_users.master.options import TestOptions
    from kfp_users.scenario.model import Scenario


@click.command(context_settings=PASS_THROUGH)
@click.argument("name", metavar="SCENARIO")
@target_options(required=False)
@click.option("-u", "--users", type=click.IntRange(min=1), help="Overrides the scenario's users.")
@click.option("-t", "--run-time", metavar="TIME", help="Overrides the scenario's duration.")
@click.option("--scale", metavar="N", help="Multiply every rate and burst.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a value. Repeatable.")
@click.argument("others", nargs=-1, type=click.UNPROCESSED, metavar="[OPTIONS OF RUN]")
def plan(name: str, run_time: str | None, **given: Any) -> None:
    """Check a scenario, and say what it would do. Creates nothing; with a host it also checks the server,
    and says how many times the load its limits allow.

    It takes the options of `run`, and reads locust.conf and the LOCUST_ variables as `run` does.
    """
    # First, because Locust has to patch `ssl` before anything imports it.
    from kfp_users.plugin.resolve import resolve

    # isort: split
    from kfp_users.provision.metadata_address import find_metadata_store
    from kfp_users.provision.requirements import load_packages, refuse_what_it_lacks
    from kfp_users.provision.steps import check_step_store
    from kfp_users.report.plan import demand
    from kfp_users.scenario.quantities import time_option

    seconds = None if run_time is None else time_option(run_time, "--run-time")
    options, scenario = resolve(_arguments(name, given), seconds)
    # First, as in a test, so that a mistake in a file is reported even when the server is down.
    packages = load_packages(scenario, None)
    session = None
    if options.host is not None:
        timeout = scenario.limits.timeout
        session = open_session(options.host, scenario.namespaces, options.insecure, timeout, options.api)
        packages = packages if session.server.api == "v2beta1" else load_packages(scenario, session.server)
        refuse_what_it_lacks(scenario, session.server)
        find_metadata_store(scenario, session)
        check_step_store(scenario, session)
    lines = [*demand(scenario, packages, server=session.server if session else None), "", *_server(scenario, session)]
    for line in (*lines, *(_limits(scenario, session, options) if session else ())):
        click.echo(text.one_line(line, 1000) if not line.startswith(" ") else f"  {text.one_line(line, 1000)}")


def _server(scenario: "Scenario", session: "Session | None") -> Iterator[str]:
    from kfp_users.api.failures import CallFailed, remedy_for
    from kfp_users.api.server import explain
    from kfp_users.provision.history_cost import pile_ups
    from kfp_users.report.terminal import server_name

    if session is None:
        yield "No server was checked; add -H URL for that. Without -H, a test is simulated."
        return
    server = session.server
    try:
        stored = sum(session.kfp("preflight", name).count_runs() for name in server.namespaces)
    except CallFailed as failure:
        raise ServerError(
            f"Runs can't be listed. {remedy_for(failure) or explain(failure, session.transport)}"
        ) from None
    traits = [
        server.api,
        *(["Tekton"] if server.tekton else []),
        f"multi-user ({', '.join(server.namespaces)})" if server.multi_user else "single-user",
        *(["through the UI's proxy"] if server.through_ui else []),
        *(["pipelines stored in Kubernetes"] if server.kubernetes_store else []),
        f"{text.plural(stored, 'run')} stored",
    ]
    yield f"{server.target.url} is {server_name(server.version, server.simulated)}: {', '.join(traits)}."
    if not (server.multi_user or server.simulated):
        yield from pile_ups(scenario, stored)


def _limits(scenario: "Scenario", session: "Session", options: "TestOptions") -> Iterator[str]:
    from kfp_users.observe.inspection.server import inspect_limits
    from kfp_users.report.room import room_lines, room_of

    found = inspect_limits(session, options.kubeconfig, options.context, no_cluster=options.no_cluster)
    room = room_of(found, scenario)
    yield from room_lines(room)
    for missing in found.missing_access if room.unread else ():
        yield f"{missing.why} {missing.fix}"


def _arguments(name: str, given: dict[str, Any]) -> list[str]:
    """The command line that `run` would give to Locust."""
    if name.startswith("-"):
        raise InputError(f"The scenario comes first, as in `kfp-load plan smoke {name} ...`.")
    values = [(option, given[option]) for option in ("host", "users", "scale") if given[option] is not None]
    values += [("namespace", each) for each in given["namespaces"]] + [("set", each) for each in given["overrides"]]
    flags = ["--insecure"] if given["insecure"] else []
    others = [word for word in given["others"] if word != "--web"]
    return [f"--scenario={name}", *(f"--{option}={value}" for option, value in values), *flags, *others]
