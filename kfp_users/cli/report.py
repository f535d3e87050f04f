"""kfp-load report"""

import click


@click.command(short_help="Rebuild a test's HTML report, or draw the trend of several.")
@click.argument("results", nargs=-1, required=True, metavar="DIR...")
@click.option("-o", "--output", metavar="FILE", help="Where to write. [default: DIR/report.html, or trend.html]")
def report(results: tuple[str, ...], output: str | None) -> None:
    """Rebuild the HTML report from a result folder or its result.json.

    The causes are worked out again from the stored evidence, and result.json stays as it is.

    With several results, draw their trend instead.
    """
    from kfp_users.compare.files import check_output, open_tests
    from kfp_users.compare.trend import trend_page
    from kfp_users.diagnose.causes import add_causes
    from kfp_users.report.html import report_page
    from kfp_users.results.folder import REPORT_FILE, refuse_foreign_files
    from kfp_users.results.output import write_output
    from kfp_users.results.store import result_file

    tests = open_tests(results)
    if output is None and len(tests) == 1:
        folder = result_file(results[0]).parent
        refuse_foreign_files(folder, [REPORT_FILE], "-o")
        output = str(folder / REPORT_FILE)
    output = "trend.html" if output is None else output
    check_output(output, results)
    result = tests[0].result
    if len(tests) == 1 and result.complete:
        add_causes(result)
    write_output(output, trend_page(tests) if len(tests) > 1 else report_page(result))
    if output != "-":
        click.echo(click.format_filename(output))
