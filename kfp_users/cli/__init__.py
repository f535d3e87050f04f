"""The kfp-load command. Each subcommand imports what it needs when it runs."""

import sys

import click

from kfp_users import __version__
from kfp_users.cli.batch import batch
from kfp_users.cli.cleanup import cleanup
from kfp_users.cli.cluster import cluster
from kfp_users.cli.compare import compare
from kfp_users.cli.plan import plan, scenarios
from kfp_users.cli.report import report
from kfp_users.cli.run import run, worker
from kfp_users.cli.sim import sim
from kfp_users.errors import KfpLoadError
from kfp_users.text import make_lenient


@click.group(
    commands=[run, worker, plan, scenarios, batch, report, compare, cleanup, cluster, sim],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="kfp-load")
def commands() -> None:
    """Load tests for Kubeflow Pipelines. Start with `kfp-load run smoke`, which needs no server."""


def main() -> None:
    make_lenient(sys.stdout)
    try:
        commands(prog_name="kfp-load")
    except KfpLoadError as error:
        click.echo(str(error), err=True)
        sys.exit(2)
