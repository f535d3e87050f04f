"""kfp-load tune"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from kfp_users.cli.target import open_session, target_options
from kfp_users.errors import InputError

_USAGE = "kfp-load tune capacity -H URL --context NAME --allow-changes"


@click.command(short_help="Try fixes on a staging KFP, and say which help.")
@click.argument("name", metavar="SCENARIO", required=False)
@target_options(required=False)
@click.option("--context", metavar="NAME", help="The context of KFP's cluster. Without it, nothing is changed.")
@click.option("--kubeconfig", metavar="FILE", help="The kubeconfig that has it, instead of the usual one.")
@click.option("--allow-changes", is_flag=True, help="Without it, only print what might be changed, and exit 2.")
@click.option("--allow-database-writes", is_flag=True, help="Also add an index, and let `preload` copy runs.")
@click.option(
    "--goal",
    type=click.Choice(["capacity", "run-time"]),
    default="capacity",
    show_default=True,
    help="What to improve.",
)
@click.option("--target", metavar="RATE|TIME", help="Stop there, such as 100/min or 20s, and say what a rate needs.")
@click.option(
    "--try", "ideas", multiple=True, metavar="SETTING=VALUE", help="Try only this. Repeatable; commas join settings."
)
@click.option("-t", "--run-time", default="45m", show_default=True, metavar="TIME", help="The time for all of it.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a value of the scenario.")
@click.option("--results", metavar="DIR", help="The folder for the results. Defaults to results/tune-<id>.")
@click.option("--keep", is_flag=True, help="Leave the changes that helped in force.")
@click.option("--undo", is_flag=True, help="Put back what a tune kept, or left when it was killed.")
def tune(name: str | None, host: str | None, undo: bool, **given: Any) -> None:
    """Measure, apply the first cause's fix, measure again, and keep it if it helps. Then put everything back.

    This is the only command that changes an installation, so use it on a staging KFP. It leaves a page with each
    change's gain and cost, and a kustomize component with those that helped.

    Exits 0 when it has its answer, 1 when the target is not met or KFP doesn't work, 2 when it could not start or
    could not restore, and 3 when it was stopped or can't tell.
    """
    from rich.console import Console

    from kfp_users.api.names import checked_namespaces
    from kfp_users.scenario import quantities
    from kfp_users.scenario.loader import load_scenario
    from kfp_users.tune import command, scenarios
    from kfp_users.tune.bounds import read_idea
    from kfp_users.tune.decisions import Idea
    from kfp_users.tune.restoring import undo_all

    if undo:
        if name or not given["context"]:
            raise InputError("--undo takes a cluster, and no scenario: kfp-load tune --undo --context NAME")
        click.get_current_context().exit(
            undo_all(given["kubeconfig"], given["context"], command.holder("--undo"), click.echo)
        )
    if not (name and host):
        raise InputError(f"Name a scenario and the server, as in `{_USAGE}`.")
    scenario, goal = load_scenario(name, overrides=given["overrides"]), given["goal"]
    read_target = quantities.total_rate if goal == "capacity" else quantities.positive_seconds
    own_target = scenarios.own_target(scenario) if goal == "capacity" else None
    request = command.Request(
        scenario=scenarios.for_goal(scenario, goal),
        goal=goal,
        target=own_target if given["target"] is None else _target(read_target, given["target"]),
        ideas=[Idea(read_idea(each)) for each in given["ideas"]],
        seconds=quantities.time_option(given["run_time"], "--run-time"),
        folder=_folder(given["results"]),
        **{key: given[key] for key in ("kubeconfig", "context", "allow_changes", "allow_database_writes", "keep")},
    )
    session = open_session(host, checked_namespaces(given["namespaces"]) or scenario.namespaces, given["insecure"], 10)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    click.get_current_context().exit(command.tune(request, session, console))


def _target(read: Callable[[str], float], typed: str) -> float:
    from kfp_users.scenario.words import Invalid

    try:
        return read(typed)
    except Invalid as problem:
        raise InputError(f"--target: {problem}") from None


def _folder(typed: str | None) -> Path:
    from kfp_users.api.names import new_test_id
    from kfp_users.results.output import check_writable

    if typed == "":
        raise InputError("--results is empty; is a shell variable unset? Name a folder, or leave the option out.")
    folder = Path(os.path.expanduser(typed or f"results/tune-{new_test_id()}"))
    if folder.is_dir() and any(folder.iterdir()):
        raise InputError(f"--results: {folder} is not empty, and earlier tests would mix with these. Name a new one.")
    check_writable(folder / "tuning.json")
    return folder
