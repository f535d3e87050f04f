"""kfp-load compare"""

import re
from collections.abc import Callable

import click

from kfp_users.errors import InputError

_TAKE_A_VALUE = ("--to", "--min-effect", "--min-time", "--markdown", "--json", "--html")


class _CompareCommand(click.Command):
    """Click gives an option one value. This lets one --to take every folder after it, as a shell's * makes them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rewritten: list[str] = []
        candidates = False
        for index, argument in enumerate(args):
            is_value = index > 0 and args[index - 1] in _TAKE_A_VALUE
            if candidates and not is_value and not argument.startswith("-"):
                rewritten.append("--to")
            candidates = candidates or argument.partition("=")[0] == "--to"
            rewritten.append(argument)
        return super().parse_args(ctx, rewritten)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "--to CANDIDATE..."]


def _share(percent: str) -> float:
    # A bare 0.1 could mean 10% or 0.1%.
    if not re.fullmatch(r"0|\d{1,6}(\.\d+)? ?%", percent.strip()):
        raise InputError(f"--min-effect {percent!r} is not a percentage. Write it with its sign, such as 10%.")
    return float(percent.strip().rstrip("%")) / 100


def _seconds(time: str) -> float:
    from kfp_users.scenario import quantities
    from kfp_users.scenario.words import Invalid

    try:
        # A bare 40 could mean seconds or milliseconds, and is refused.
        return 0.0 if time.strip() == "0" else quantities.seconds(time)
    except Invalid as problem:
        raise InputError(f"--min-time: {problem}") from None


@click.command(cls=_CompareCommand, short_help="Say whether a candidate is slower than a baseline.")
@click.argument("baselines", nargs=-1, required=True, metavar="BASELINE...")
@click.option("--to", "candidates", multiple=True, required=True, metavar="CANDIDATE...", help="Results to compare.")
@click.option("--min-effect", default="10%", show_default=True, metavar="PERCENT", help="Smaller changes don't count.")
@click.option("--min-time", default="40ms", show_default=True, metavar="TIME", help="Nor do shorter ones.")
@click.option("--fail-inconclusive", is_flag=True, help="Exit 3 unless slower tails are ruled out too.")
@click.option("--markdown", metavar="FILE", help="Write a comment for a pull request; - is standard output.")
@click.option("--json", metavar="FILE", help="Write all results as JSON; - is standard output.")
@click.option("--html", metavar="FILE", help="Write a page with both sides overlaid.")
def compare(
    baselines: tuple[str, ...],
    candidates: tuple[str, ...],
    min_effect: str,
    min_time: str,
    fail_inconclusive: bool,
    **files: str | None,
) -> None:
    """Compare the median, tail and failure rate of each operation and run phase.

    It also says which part of a run's time changed, and what differs between the installations. Of two capacity
    searches, it compares the capacity.

    BASELINE and CANDIDATE are result folders. Several on a side are repeats of one test.

    Exits 0 if every median and failure rate is shown to be no worse, 1 if something is slower, fails more or broke,
    2 if the tests are not comparable, and 3 if it can't tell.
    """
    from rich.console import Console

    from kfp_users.compare import judge, outputs
    from kfp_users.compare.files import check_output, open_tests
    from kfp_users.compare.html import comparison_page
    from kfp_users.compare.model import EXIT_CODES, Effect
    from kfp_users.report.terminal import NARROWEST
    from kfp_users.results.output import write_output

    effect = Effect(_share(min_effect), _seconds(min_time))
    wanted = {kind: path for kind, path in files.items() if path is not None}
    if len(set(wanted.values())) < len(wanted):
        raise InputError("Two outputs go to the same place. Give --markdown, --json and --html a file each.")
    for path in wanted.values():
        check_output(path, baselines + candidates)
    baseline, candidate = open_tests(baselines), open_tests(candidates)
    comparison = judge.compare(baseline, candidate, effect, tails=fail_inconclusive)

    console = Console(stderr="-" in wanted.values(), highlight=False)
    # A CI log has no width to fit, and a table squeezed further would have one letter to a line.
    console.width = max(console.width, NARROWEST) if console.is_terminal else 160
    outputs.show(comparison, console)
    writers: dict[str, Callable[[], bytes]] = {
        "markdown": lambda: outputs.as_markdown(comparison),
        "json": lambda: outputs.as_json(comparison),
        "html": lambda: comparison_page(comparison, baseline, candidate),
    }
    for kind, path in wanted.items():
        write_output(path, writers[kind]())
    click.get_current_context().exit(EXIT_CODES[comparison.verdict])
