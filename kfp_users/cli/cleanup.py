"""kfp-load cleanup"""

import sys
from time import monotonic

import click

from kfp_users import text
from kfp_users.cli.target import open_session, target_options
from kfp_users.errors import InputError

_PROGRESS_SECONDS = 5


@click.command()
@target_options(required=True)
@click.option("--test-id", metavar="ID", help="Remove what this test created, even if it is running.")
@click.option("--all", "everything", is_flag=True, help="Remove what any test created, but for running tests.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@click.option("--allow-database-writes", is_flag=True, help="Remove copied runs and metadata, through KFP_DB_URL.")
def cleanup(
    host: str,
    namespaces: tuple[str, ...],
    insecure: bool,
    test_id: str | None,
    everything: bool,
    dry_run: bool,
    allow_database_writes: bool,
) -> None:
    """Remove what tests left on a server. Exits 1 if something could not be removed."""
    from kfp_users.api.names import checked_test_id
    from kfp_users.database.connection import address_from
    from kfp_users.provision.cleanup import Cleaner
    from kfp_users.provision.copies import checked_for_writing
    from kfp_users.provision.database_cleanup import DatabaseCleanup
    from kfp_users.report.terminal import cleanup_line

    if everything == (test_id is not None):
        raise InputError("Say what to remove: either --test-id ID or --all. Add --dry-run to see it first.")
    chosen = None if test_id is None else checked_test_id(test_id, "--test-id")
    session = open_session(host, namespaces, insecure)
    address = checked_for_writing(session) if allow_database_writes else address_from()
    said_at = monotonic() - _PROGRESS_SECONDS + 1

    def progress(detail: str) -> None:
        nonlocal said_at
        if monotonic() - said_at > _PROGRESS_SECONDS:
            said_at = monotonic()
            click.echo(detail, err=dry_run)

    def found(kind: str, name: str) -> None:
        if dry_run:
            click.echo(f"{kind.removesuffix('s')}\t{text.one_line(name)}")

    cleaner = Cleaner(
        session,
        chosen,
        dry_run=dry_run,
        progress=progress,
        found=found,
        database=DatabaseCleanup(address, may_write=allow_database_writes) if address else None,
    )
    report = cleaner.run()
    for spared, why in sorted(cleaner.running.spared.items()):
        command = session.cleanup_command(spared, database_writes=allow_database_writes)
        click.echo(f"Skipped test {spared}: {why}. To remove its objects all the same: {command}")
    if dry_run:
        removed = f"{text.plural(sum(report.deleted.values()), 'object')} would be removed."
        click.echo(removed if cleaner.saw_everything else "The list is incomplete.")
        for problem in report.problems:
            click.echo(text.one_line(problem, 1000), err=True)
    else:
        click.echo(cleanup_line(report), err=report.status != "done")
    sys.exit(report.status != "done")
