"""kfp-load sim"""

import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8888, show_default=True, help="0 takes a free one.")
@click.option("--bind", default="127.0.0.1", show_default=True, metavar="ADDR", help="The address to listen on.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A setting, such as latency=0.05.")
def sim(port: int, bind: str, assignments: tuple[str, ...]) -> None:
    """Serve a simulated KFP API until interrupted."""
    from kfp_users.sim.server import serve
    from kfp_users.sim.settings import from_assignments

    serve(from_assignments(assignments), bind, port)
