"""kfp-load scenarios"""

import json

import click

from kfp_users.errors import InputError


@click.command(short_help="List the shipped scenarios, or print one.")
@click.argument("name", required=False)
@click.option("--schema", "wants_schema", is_flag=True, help="Print the JSON Schema of scenarios, for an editor.")
def scenarios(name: str | None, wants_schema: bool) -> None:
    """List the shipped scenarios, or print the one called NAME, to start your own from."""
    from kfp_users.scenario.loader import load_scenario, shipped_scenarios
    from kfp_users.scenario.schema import schema
    from kfp_users.scenario.words import match, quote, suggest

    shipped = shipped_scenarios()
    if wants_schema and name is not None:
        raise InputError("One schema describes all scenarios. Give either a name or --schema.")
    if wants_schema:
        click.echo(json.dumps(schema(), indent=2))
    elif name is None:
        width = max(map(len, shipped))
        for each, path in shipped.items():
            click.echo(f"{each:{width}}  {load_scenario(str(path)).description}")
    elif found := match(name.removesuffix(".yaml"), shipped):
        click.echo(shipped[found].read_bytes(), nl=False)
    else:
        raise InputError(f"{quote(name)} isn't a shipped scenario. {suggest(name, shipped)}")
