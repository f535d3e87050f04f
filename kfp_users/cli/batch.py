"""kfp-load batch"""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kfp_users import text
from kfp_users.cli.run import become_locust
from kfp_users.cli.target import open_session, target_options
from kfp_users.errors import InputError

if TYPE_CHECKING:
    from kfp_users.api.server import Server
    from kfp_users.pipelines.package import Package
    from kfp_users.results.batch import Entry
    from kfp_users.scenario.batch import BatchEntry
    from kfp_users.scenario.model import Pipeline, Scenario

_SEPARATORS = {"\\t": "\t", "tab": "\t"}
_or_variable = partial(click.option, show_envvar=True)


@click.command()
@click.argument("sources", nargs=-1, metavar="CONFIG|PIPELINE...")
@target_options(required=False)
@_or_variable("--concurrency", envvar="NUM_WORKERS", type=click.IntRange(1, 10_000), default=1, help="Runs at a time.")
@_or_variable("-o", "--output", envvar="OUTPUT_FILE", metavar="FILE", help="Write the CSV here too.")
@_or_variable("--separator", "--sep", envvar="OUTPUT_SEP", default=",", metavar="CHAR", help="For the CSV, or `tab`.")
@click.option(
    "--timeout",
    default="1h",
    show_default=True,
    metavar="TIME",
    help="The longest wait to start a run under --concurrency, and for the last runs to finish.",
)
@click.option("--python", metavar="PATH", help="Compile with this interpreter, for the 1.8 SDK or kfp-tekton.")
@click.option("--results", metavar="DIR", help="The folder for the results. Defaults to results/<test id>.")
@click.option("--keep", is_flag=True, help="Leave the runs on the server.")
def batch(
    sources: tuple[str, ...],
    host: str | None,
    namespaces: tuple[str, ...],
    insecure: bool,
    concurrency: int,
    output: str | None,
    separator: str,
    timeout: str,
    python: str | None,
    results: str | None,
    keep: bool,
) -> None:
    """Run each pipeline once, or `copies` times, and write one CSV row for each run.

    Reads the config and the environment variables of kfp-tekton's performance_tests.py.
    """
    import msgspec

    from kfp_users.api.names import new_test_id
    from kfp_users.pipelines.python import find_interpreter
    from kfp_users.results.batch import BATCH_FILE, Batch, error_rows, rows_csv
    from kfp_users.results.folder import TEST_FILES, refuse_foreign_files, set_earlier_aside
    from kfp_users.results.output import write_output
    from kfp_users.scenario.quantities import time_option

    separator = _SEPARATORS.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"The separator is {separator!r}. Give one character, such as ';', or `tab`.")
    output = output and _writable(output)
    own_file = Path(_writable(os.path.join(results or Path("results", new_test_id()), BATCH_FILE)))
    # Done first, so that a CI job that ends with exit 2 can't publish an earlier verdict.
    with suppress(OSError):
        set_earlier_aside(own_file.parent)
    refuse_foreign_files(own_file.parent, [*TEST_FILES, BATCH_FILE])
    try:
        find_interpreter(python)
    except InputError as error:
        raise InputError(_naming_the_flag(error)) from None
    drain, listed = time_option(timeout, "--timeout"), _listed(sources)
    host, namespaces = _target(host, namespaces)
    # Before compiling, which may take minutes.
    server = None if host is None else open_session(host, namespaces, insecure).server
    entries, packages = _compiled(listed, python, server)
    if not packages:
        rows = [row for entry in entries.values() for row in error_rows(entry)]
        simulated = server is None or server.simulated
        write_output(Path(output or own_file), rows_csv(rows, separator, simulated=simulated, header=True))
        raise InputError(f"No pipeline could be run. Rows: {output or own_file}")
    try:
        folder = Path(tempfile.mkdtemp(prefix="kfp-load-batch-"))
        scenario_file = folder / "batch.resolved.json"
        scenario_file.write_bytes(msgspec.json.encode(_scenario(entries, _saved(packages, folder), concurrency, drain)))
        handed_over = Batch(entries=entries, output=output, separator=separator)
        (folder / "batch.json").write_bytes(msgspec.json.encode(handed_over))
    except OSError as error:
        raise InputError(f"A temporary folder can't be written: {error.strerror}. Set TMPDIR to another.") from None
    os.environ["KFP_LOAD_BATCH"] = str(folder)
    options = [f"--namespace={name}" for name in namespaces]
    options += [f"--{name}={value}" for name, value in (("host", host), ("results", results)) if value is not None]
    options += [f"--{name}" for name, given in (("insecure", insecure), ("keep", keep)) if given]
    become_locust(["--headless", "--scenario", str(scenario_file), *options], "batch_locustfile.py")


def _writable(typed: str) -> str:
    from kfp_users.results.output import check_writable

    file = Path(os.path.expanduser(typed))
    check_writable(file)
    return str(file)


def _naming_the_flag(error: InputError) -> str:
    return str(error).replace("`python`", "--python").replace("`python:`", "--python")


def _target(host: str | None, namespaces: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """The options, or else the variables of performance_tests.py."""
    from kfp_users.api.host import parse_host

    environ = os.environ
    if host is None and "PUBLIC_IP" in environ:
        address = environ["PUBLIC_IP"].strip()
        address = f"http://{address}" if address and "://" not in address else address
        host = f"{parse_host(address, 'PUBLIC_IP').origin}/pipeline"
    cookies = {"userinfo": environ.get("USER_INFO"), "connect.sid": environ.get("CONNECT_SID")}
    if any(cookies.values()):
        environ.setdefault("KFP_COOKIE", "; ".join(f"{name}={value}" for name, value in cookies.items() if value))
    return host, namespaces or tuple(filter(None, [environ.get("NAMESPACE")]))


def _listed(sources: Sequence[str]) -> "list[BatchEntry]":
    from kfp_users.scenario.batch import BatchEntry, find_source, is_batch_config, read_batch_config
    from kfp_users.scenario.paths import source_name

    if not sources and not os.environ.get("TEST_CONFIG"):
        raise InputError("Name a config with `pipeline_scripts:`, or some pipeline files, or set TEST_CONFIG.")
    if not sources:
        return read_batch_config(os.environ["TEST_CONFIG"])
    listed = []
    for typed in sources:
        source = find_source(typed)
        listed += read_batch_config(typed) if is_batch_config(typed) else [BatchEntry(source_name(source), source, 1)]
    return listed


def _compiled(
    listed: "Sequence[BatchEntry]", python: str | None, server: "Server | None"
) -> "tuple[dict[str, Entry], dict[str, tuple[BatchEntry, Package]]]":
    """Each entry under a name of its own, and the packages of those that can be run."""
    from kfp_users.pipelines.loader import load_package
    from kfp_users.results.batch import Entry, Row
    from kfp_users.scenario.model import Pipeline
    from kfp_users.scenario.operations import BUILT_IN_PIPELINES

    entries: dict[str, Entry] = {}
    packages = {}
    for number, each in enumerate(listed, 1):
        name, source, copies, params = each
        key = (
            f"{name} ({number})" if name in (*entries, "api", "run", "pod_startup") or name.startswith("run.") else name
        )
        entry = entries[key] = Entry(name=name, copies=copies)
        try:
            package = load_package(name, Pipeline(source=source, python=python, params=params or {}), will_run=True)
            if server and source not in BUILT_IN_PIPELINES and (why := package.why_unsupported(server.api)):
                raise InputError(f"it {why}")
        except InputError as error:
            entry.error = _naming_the_flag(error).replace(f"pipeline {name}: ", "")
            click.echo(Row(name=name, status="Error", error=entry.error).line())
            continue
        entry.compile_s = package.compile_s
        packages[key] = (each, package)
    return entries, packages


def _saved(packages: "dict[str, tuple[BatchEntry, Package]]", folder: Path) -> "dict[str, Pipeline]":
    """As files, so that the test doesn't compile them again."""
    from kfp_users.scenario.model import Pipeline
    from kfp_users.scenario.operations import BUILT_IN_PIPELINES

    pipelines = {}
    for number, (key, (entry, package)) in enumerate(packages.items()):
        source, params = entry.source, entry.params or {}
        if source not in BUILT_IN_PIPELINES:
            source, params = str(folder / f"{number}.yaml"), package.parameters
            Path(source).write_bytes(package.data)
        # Inline, so that a pipeline which the server refuses is one failed call, not a failed set-up.
        pipelines[key] = Pipeline(source=source, params=params, inline=True, origin=text.one_line(entry.source))
    return pipelines


def _scenario(
    entries: "dict[str, Entry]", pipelines: "dict[str, Pipeline]", concurrency: int, drain: float
) -> "Scenario":
    from kfp_users.scenario.model import Expectation, Limits, Load, Observe, Scenario

    runs = sum(entries[key].copies for key in pipelines)
    return Scenario(
        name="batch",
        users=1,
        drain=drain,
        queue_timeout=drain,
        experiment=re.sub("[^a-z0-9]+", "-", os.environ.get("EXPERIMENT_NAME", "").lower()).strip("-")[:30] or "batch",
        pipelines=pipelines,
        load=[Load(name=key, do="start_run", count=entries[key].copies, pipeline={key: 1}) for key in pipelines],
        # A run that waits for its turn counts as in flight, and part of that limit is reserved for each pipeline.
        limits=Limits(active_runs=concurrency, when_full="wait", in_flight=2 * runs),
        observe=Observe(tasks=True),
        expect=[
            Expectation(
                subject="run",
                metric="succeeded",
                comparison="==",
                value=runs,
                unit="number",
                text=f"succeeded == {runs}",
            )
        ],
    )
