"""kfp-load batch"""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kfp_users.cli.run import become_locust
from kfp_users.cli.target import target_options
from kfp_users.errors import InputError

if TYPE_CHECKING:
    from kfp_users.results.batch import Entry
    from kfp_users.scenario.batch import BatchEntry
    from kfp_users.scenario.model import Pipeline, Scenario

_SEPARATORS = {"\\t": "\t", "tab": "\t"}


@click.command()
@click.argument("sources", nargs=-1, metavar="CONFIG|PIPELINE...")
@target_options(required=False)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=1, envvar="NUM_WORKERS", help="Runs kept going.")
@click.option("-o", "--output", metavar="FILE", envvar="OUTPUT_FILE", help="Write the CSV here too.")
@click.option("--separator", "--sep", default=",", envvar="OUTPUT_SEP", metavar="CHAR", help="Of the CSV; `tab` works.")
@click.option(
    "--timeout", default="1h", show_default=True, metavar="TIME", help="Give up when no run ends for so long."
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

    from kfp_users.api.host import parse_host
    from kfp_users.lifecycle.names import new_test_id
    from kfp_users.results.batch import BATCH_FILE, Batch, error_rows, write_rows
    from kfp_users.scenario.quantities import time_option

    separator = _SEPARATORS.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"The separator is {separator!r}. Give one character, such as ';', or `tab`.")
    if output and (os.path.isdir(output) or not os.access(_nearest_folder(output), os.W_OK)):
        raise InputError(f"The output {output} can't be written. Name a file in a folder of your own.")
    options = _target(host, namespaces, insecure)
    if host is not None:
        parse_host(host)
    drain, listed = time_option(timeout, "--timeout"), _listed(sources)
    folder = Path(tempfile.mkdtemp(prefix="kfp-load-batch-"))
    entries, pipelines = _compiled(listed, python, folder)
    if not pipelines:
        folder.rmdir()
        path = Path(output or Path(results or Path("results", new_test_id()), BATCH_FILE))
        write_rows(path, [row for each in entries.values() for row in error_rows(each, 0, each.error or "")], separator)
        click.echo(f"No pipeline could be run. Rows: {path}", err=True)
        sys.exit(2)
    scenario_file = folder / "batch.resolved.json"
    scenario_file.write_bytes(msgspec.json.encode(_scenario(entries, pipelines, concurrency, drain)))
    (folder / "batch.json").write_bytes(msgspec.json.encode(Batch(entries=entries, output=output, separator=separator)))
    os.environ["KFP_LOAD_BATCH"] = str(folder)
    options += [*(("--results", results) if results is not None else ()), *(("--keep",) if keep else ())]
    become_locust(["--headless", "--scenario", str(scenario_file), *options], "batch_locustfile.py")


def _nearest_folder(file: str) -> Path:
    return next(folder for folder in Path(file).absolute().parents if folder.exists())


def _target(host: str | None, namespaces: Sequence[str], insecure: bool) -> list[str]:
    environ = os.environ
    if host is None and "PUBLIC_IP" in environ:
        if not environ["PUBLIC_IP"].strip():
            raise InputError("PUBLIC_IP is empty. Set it to the cluster's address, or pass -H URL.")
        host = f"http://{environ['PUBLIC_IP'].strip()}/pipeline"
    cookies = {"userinfo": environ.get("USER_INFO"), "connect.sid": environ.get("CONNECT_SID")}
    if any(cookies.values()):
        environ.setdefault("KFP_COOKIE", "; ".join(f"{name}={value}" for name, value in cookies.items() if value))
    options = [f"--namespace={name}" for name in namespaces or filter(None, [environ.get("NAMESPACE")])]
    return options + ([] if host is None else ["-H", host]) + (["--insecure"] if insecure else [])


def _listed(sources: Sequence[str]) -> "list[BatchEntry]":
    from kfp_users.scenario.batch import BatchEntry, is_batch_config, read_batch_config
    from kfp_users.scenario.operations import BUILT_IN_PIPELINES
    from kfp_users.scenario.paths import split_function

    if not sources and not os.environ.get("TEST_CONFIG"):
        raise InputError("Name a config with `pipeline_scripts:`, or some pipeline files, or set TEST_CONFIG.")
    if not sources:
        return read_batch_config(os.environ["TEST_CONFIG"])
    listed = []
    for source in sources:
        if is_batch_config(source):
            listed += read_batch_config(source)
            continue
        file, function = split_function(source)
        name = function[1:] or Path(Path(file).name.removesuffix(".gz")).stem
        built_in = source in BUILT_IN_PIPELINES and not os.path.isfile(source)
        listed.append(BatchEntry(name, source if built_in else os.path.abspath(source), 1))
    return listed


def _compiled(
    listed: "Sequence[BatchEntry]", python: str | None, folder: Path
) -> "tuple[dict[str, Entry], dict[str, Pipeline]]":
    """Each entry under a name of its own, and the pipelines of those that can be run."""
    from kfp_users.pipelines.loader import load_package
    from kfp_users.results.batch import Entry, Row
    from kfp_users.scenario.model import Pipeline
    from kfp_users.scenario.operations import BUILT_IN_PIPELINES

    entries: dict[str, Entry] = {}
    pipelines = {}
    for number, (name, source, copies, params) in enumerate(listed, 1):
        key = (
            f"{name} ({number})" if name in (*entries, "api", "run", "pod_startup") or name.startswith("run.") else name
        )
        entry = entries[key] = Entry(name=name, copies=copies)
        try:
            package = load_package(name, Pipeline(source=source, python=python, params=params or {}), will_run=True)
        except InputError as error:
            entry.error = str(error).removeprefix(f"pipeline {name}: ").replace("`python`", "--python")
            click.echo(Row(name=name, status="Error", error=entry.error).line())
            continue
        entry.compile_s = package.compile_s
        compiled = folder / f"{number}.yaml"
        compiled.write_bytes(package.data)
        # Inline, so that a pipeline which the server refuses is one failed call, not a failed set-up.
        own_file = source not in BUILT_IN_PIPELINES
        pipelines[key] = Pipeline(
            source=str(compiled) if own_file else source, params=package.parameters, inline=True, origin=source
        )
    return entries, pipelines


def _scenario(
    entries: "dict[str, Entry]", pipelines: "dict[str, Pipeline]", concurrency: int, drain: float
) -> "Scenario":
    from kfp_users.scenario.model import Expectation, Limits, Load, Observe, Scenario

    runs = sum(entries[key].copies for key in pipelines)
    return Scenario(
        name="batch",
        users=1,
        drain=drain,
        experiment=re.sub("[^a-z0-9]+", "-", os.environ.get("EXPERIMENT_NAME", "").lower()).strip("-")[:30] or "batch",
        pipelines=pipelines,
        load=[Load(name=key, do="start_run", count=entries[key].copies, pipeline={key: 1}) for key in pipelines],
        # A run that waits for its turn counts as in flight, and some places are kept for each pipeline.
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
