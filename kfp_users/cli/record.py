"""kfp-load record"""

import os
import sys

import click

from kfp_users import text
from kfp_users.cli.target import open_session, target_options
from kfp_users.errors import InputError

_TIME_LIMIT, _TIME_PER_NAMESPACE = 240, 30
_PROGRESS_SECONDS = 5


@click.command()
@target_options(required=True)
@click.option("-o", "--output", metavar="FILE", default="site.yaml", show_default=True, help="The scenario to write.")
@click.option("--since", metavar="WHEN", default="30d", show_default=True, help="How long ago, or a date in UTC.")
@click.option("--until", metavar="WHEN", help="Likewise; now by default.")
@click.option(
    "--window", metavar="TIME", default="1h", show_default=True, help="Record the busiest stretch of this length."
)
@click.option(
    "--longest-run", metavar="TIME", default="2m", show_default=True, help="Shorten a run's steps to this, in all."
)
@click.option("--time-limit", metavar="TIME", help="How long to read at most: 4m, or 30s a namespace if that is more.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def record(
    host: str,
    namespaces: tuple[str, ...],
    insecure: bool,
    output: str,
    since: str,
    until: str | None,
    window: str,
    longest_run: str,
    time_limit: str | None,
    force: bool,
) -> None:
    """Write a scenario that resembles a server's busiest hour.

    It only reads, one request at a time. Exits 1 if it wrote the scenario but stopped early for a slow server, and 2
    if it wrote none.
    """
    from kfp_users.clock import SYSTEM_CLOCK
    from kfp_users.record.mix import mix_of
    from kfp_users.record.pacing import PacedCaller
    from kfp_users.record.period import DAY, period_of, seconds_of
    from kfp_users.record.scenario_file import scenario_text
    from kfp_users.record.summary import summary_lines
    from kfp_users.record.survey import Survey
    from kfp_users.results.output import write_output

    length = seconds_of(window, "--window", 60, DAY)
    longest = seconds_of(longest_run, "--longest-run", 1, DAY)
    limit = None if time_limit is None else seconds_of(time_limit, "--time-limit", 10, DAY)
    # To refuse bad options before any request. The period that counts is by the server's clock.
    period_of(since, until, int(SYSTEM_CLOCK.time()) + 1)
    _check_output(output, force=force)

    session = open_session(host, namespaces, insecure)
    server = session.server
    now = int(SYSTEM_CLOCK.time() + server.clock_offset) + 1
    period = period_of(since, until, now)
    limit = limit or max(_TIME_LIMIT, _TIME_PER_NAMESPACE * len(server.namespaces))
    caller = PacedCaller(session.transport.send, SYSTEM_CLOCK, limit, multi_user=server.multi_user)
    survey = Survey(server, caller, now)
    said_at = 0.0

    def progress() -> None:
        nonlocal said_at
        if caller.elapsed - said_at >= _PROGRESS_SECONDS:
            said_at = caller.elapsed
            click.echo(f"{said_at:4.0f} s  {survey.doing} ({text.plural(caller.requests, 'request')} so far)", err=True)

    caller.before_request = progress
    click.echo(f"Reading {server.target.url} from {period}, for {text.duration(limit)} at most.", err=True)
    recording = survey.record(period, length)
    read = f"{text.size(caller.received)} in {text.plural(caller.requests, 'request')}"
    click.echo(f"Read {read}, in {text.duration(caller.elapsed)}.\n", err=True)

    mix = mix_of(recording, longest)
    write_output(output, scenario_text(recording, mix).encode())
    click.echo("\n".join(summary_lines(recording, mix, output)))
    sys.exit(bool(recording.stopped))


def _check_output(output: str, *, force: bool) -> None:
    """Before the minutes of reading."""
    shown, folder = text.one_line(output), os.path.dirname(output) or "."
    if output in ("", "-") or os.path.isdir(output):
        raise InputError(f"-o: {shown!r} is not a file's name. Write one, such as site.yaml.")
    if os.path.exists(output) and not force:
        raise InputError(f"-o: {shown} exists. Name another file, or add --force to replace it.")
    if not os.path.isdir(folder) or not os.access(output if os.path.exists(output) else folder, os.W_OK):
        raise InputError(f"-o: {shown} can't be written. Name a file in a folder that exists and that you may change.")
