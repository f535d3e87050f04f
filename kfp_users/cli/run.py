"""kfp-load run, and kfp-load worker: Locust with the packaged locustfile."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from kfp_users.errors import InputError

PASS_THROUGH = {"ignore_unknown_options": True}
_ENTRIES = Path(__file__).resolve().parents[1] / "plugin" / "entry"
# Imports make next to no garbage, so looking for it only delays the start. The plugin turns the collector on.
_LOCUST = "import gc, runpy; gc.disable(); runpy.run_module('locust', run_name='__main__', alter_sys=True)"


def become_locust(options: Sequence[str], locustfile: str = "locustfile.py") -> NoReturn:
    """A new program, because Locust must patch the standard library before anything has imported it."""
    environ = {"LOCUST_LOGLEVEL": "WARNING", **os.environ, "KFP_LOAD_QUIET": "1"}
    sys.stdout.flush()
    # SIGINT is blocked while Locust is imported, where it would print a traceback. Our locustfile unblocks it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    # -P keeps a file in the current folder from hiding a module.
    os.execve(
        sys.executable, [sys.executable, "-P", "-c", _LOCUST, "-f", str(_ENTRIES / locustfile), *options], environ
    )


@click.command(context_settings=PASS_THROUGH)
@click.argument("scenario")
@click.option("--web", is_flag=True, help="Serve Locust's web UI instead of starting at once.")
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[LOCUST OPTIONS]")
def run(scenario: str, web: bool, options: tuple[str, ...]) -> None:
    """Run a scenario: a file, or the name of a shipped one.

    \b
    Any of Locust's options may follow. The usual ones, and ours:
      -H URL               the KFP to test; without it, the simulator
      -u N  -r N  -t TIME  users, spawn rate and run time, instead of the scenario's
      --scale N            multiply every rate and burst
      --set KEY=VALUE      override a value of the scenario, as in load.start_run=30/min; repeatable
      --processes N        send the load from N worker processes
      --results DIR        where the results go; by default results/<test id>
      --namespace NAME     on a multi-user KFP; repeatable
      --insecure           don't verify the server's TLS certificate
      --api VERSION        v1beta1 or v2beta1, instead of the newest
      --keep               leave what the test created on the server
      --test-id ID         the test's ID, instead of a new one
      --reuse TEST_ID      reuse the data that a test with --keep preloaded
      --kubeconfig FILE, --context NAME    KFP's cluster, instead of the current one
      --no-cluster         don't read Kubernetes
      --prometheus URL     for the scenario's queries
      --metrics-port PORT  serve the test's live metrics at /metrics
      --allow-database-writes    let `preload` copy runs and run_step write steps, and remove their rows

    Exits 0 when the test passed, 1 when it failed, 2 when it could not start or write its files, and 3 when it
    can't tell.
    """
    if scenario.startswith("-"):
        raise InputError(f"The scenario comes first, as in `kfp-load run smoke {scenario} ...`.")
    become_locust([*(() if web else ("--headless",)), "--scenario", scenario, *options])


@click.command(context_settings=PASS_THROUGH)
@click.argument("options", nargs=-1, type=click.UNPROCESSED, metavar="[LOCUST OPTIONS]")
def worker(options: tuple[str, ...]) -> None:
    """Start a Locust worker for the master at --master-host and --master-port."""
    become_locust(["--worker", *options])
