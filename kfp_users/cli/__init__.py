"""The kfp-load command. Each subcommand imports what it needs when it runs."""

import sys

import click

from kfp_users import __version__, streams
from kfp_users.cli.batch import batch
from kfp_users.cli.cleanup import cleanup
from kfp_users.cli.cluster import cluster
from kfp_users.cli.compare import compare
from kfp_users.cli.inspect import inspect
from kfp_users.cli.plan import plan
from kfp_users.cli.record import record
from kfp_users.cli.report import report
from kfp_users.cli.run import run, worker
from kfp_users.cli.scenarios import scenarios
from kfp_users.cli.sim import sim
from kfp_users.cli.tune import tune
from kfp_users.errors import KfpLoadError
from kfp_users.text import make_lenient


@click.group(
    commands=[run, worker, plan, inspect, record, scenarios, batch, report, compare, tune, cleanup, cluster, sim],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="kfp-load")
def commands() -> None:
    """Load tests for Kubeflow Pipelines. Start with `kfp-load run smoke`, which needs no server."""


def main() -> None:
    streams.tolerate_failures()
    make_lenient(sys.stdout)
    try:
        commands(prog_name="kfp-load")
    except KfpLoadError as error:
        click.echo(str(error), err=True)
        sys.exit(2)
    except SystemExit as ending:
        # A test's exit code is its verdict, and its results are in files.
        gives_verdict = sys.argv[1:3] in (["cluster", "run"], ["cluster", "fetch"])
        if streams.output_was_lost() and not (ending.code or gives_verdict):
            sys.exit(2)
        raise
