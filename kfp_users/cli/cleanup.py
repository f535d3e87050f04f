"""kfp-load cleanup"""

import sys
from time import monotonic

import click

from kfp_users import text
from kfp_users.cli.target import open_site, target_options
from kfp_users.errors import InputError


@click.command()
@target_options(required=True)
@click.option("--test-id", metavar="ID", help="Remove what this test made.")
@click.option("--all", "everything", is_flag=True, help="Remove what any test made, one that is running included.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
def cleanup(
    host: str, namespaces: tuple[str, ...], insecure: bool, test_id: str | None, everything: bool, dry_run: bool
) -> None:
    """Remove what tests left on a server. Exits 1 if something stays."""
    from kfp_users.lifecycle.cleanup import Cleaner
    from kfp_users.lifecycle.names import checked_test_id
    from kfp_users.report.terminal import cleanup_line

    if everything == (test_id is not None):
        raise InputError("Say what to remove: either --test-id ID or --all. Add --dry-run to see it first.")
    chosen = None if test_id is None else checked_test_id(test_id, "--test-id")
    said_at = monotonic()

    def progress(detail: str) -> None:
        nonlocal said_at
        if not dry_run and monotonic() - said_at > 5:
            said_at = monotonic()
            click.echo(detail)

    def found(kind: str, name: str) -> None:
        if dry_run:
            click.echo(f"{kind.removesuffix('s')}\t{text.one_line(name)}")

    cleaner = Cleaner(open_site(host, namespaces, insecure), chosen, dry_run=dry_run, progress=progress, found=found)
    report = cleaner.run()
    if dry_run:
        removed = f"{text.plural(sum(report.deleted.values()), 'object')} would be removed."
        click.echo(removed if cleaner.saw_everything else "The list is incomplete.")
        for problem in report.problems:
            click.echo(text.one_line(problem, 1000), err=True)
    else:
        click.echo(cleanup_line(report), err=report.status != "done")
    sys.exit(report.status != "done")
