"""kfp-load inspect"""

import sys
from typing import TYPE_CHECKING

import click

from kfp_users.cli.target import target_options

if TYPE_CHECKING:
    from collections.abc import Iterable

    from rich.console import RenderableType

_WIDEST = 100


@click.command()
@click.argument("name", metavar="[SCENARIO]", required=False)
@target_options(required=True)
@click.option("--kubeconfig", metavar="FILE", help="The kubeconfig of KFP's cluster, instead of the usual one.")
@click.option("--context", metavar="NAME", help="The context of that kubeconfig, instead of the current one.")
@click.option("--no-cluster", is_flag=True, envvar="LOCUST_NO_CLUSTER", help="Don't read Kubernetes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def inspect(
    name: str | None,
    host: str,
    namespaces: tuple[str, ...],
    insecure: bool,
    kubeconfig: str | None,
    context: str | None,
    no_cluster: bool,
    as_json: bool,
) -> None:
    """Show what is wrong in a KFP installation now, its limits and its components.

    With a scenario, it also says how many times that load the limits allow. It only reads, from KFP, from Kubernetes
    and from the database of KFP_DB_URL. Exits 2 when it could see KFP neither at its API nor in Kubernetes.
    """
    import gevent
    import msgspec

    from kfp_users.api.host import parse_host
    from kfp_users.api.names import checked_namespaces
    from kfp_users.api.transport import Target
    from kfp_users.diagnose.causes import causes_now
    from kfp_users.diagnose.ceilings import ceilings
    from kfp_users.observe.inspection.server import inspect_server
    from kfp_users.report.installation import inspection_text
    from kfp_users.report.room import room_lines, room_of
    from kfp_users.scenario.loader import load_scenario

    # Or gevent prints each Ctrl-C that finds it waiting.
    gevent.get_hub().NOT_ERROR += (KeyboardInterrupt,)
    target = Target(url=parse_host(host).url, insecure=insecure)
    scenario = None if name is None else load_scenario(name)
    names = checked_namespaces(namespaces) or (scenario.namespaces if scenario else [])
    found = inspect_server(target, names, kubeconfig, context, no_cluster=no_cluster)
    room = room_of(found, scenario) if scenario else None
    limits = ceilings(found.installation, multi_user=bool(found.multi_user))
    causes, unexplained = causes_now(found)
    if as_json:
        conclusions = {"ceilings": limits, "causes": causes, "unexplained": unexplained, "room": room}
        document = msgspec.structs.asdict(found) | conclusions
        click.echo(msgspec.json.format(msgspec.json.encode(document)))
    else:
        _print(inspection_text(found, limits, causes, unexplained, list(room_lines(room)) if room else []))
    if found.api_error and found.installation.workloads is None:
        sys.exit(2)


def _print(parts: "Iterable[RenderableType]") -> None:
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDEST)
    with console.capture() as captured:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, Text))
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()), color=console.is_terminal)
