"""Checks Locust's own options before it acts on them.

Left to Locust, these mistakes end in a traceback or in exit 1, which means a failed test, and some only after the load.
"""

import os
import socket
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from kfp_users.load.options import LOOPBACK
from kfp_users.text import one_line

_MASTER_PORT = 5557
_OUTPUTS = {"--csv": "csv_prefix", "--html": "html_file", "--json-file": "json_file", "--logfile": "logfile"}


class FirstParse:
    """Locust forks and binds right after it, with no event between. Its web UI parses again for every page."""

    def __init__(self) -> None:
        self._done = False

    def watch(self, parser: Any) -> None:
        parse_args = parser.parse_args

        def parse_and_check(*args: Any, **kwargs: Any) -> Namespace:
            options: Namespace = parse_args(*args, **kwargs)
            if not self._done:
                self._done = True
                _take_over(options)
            return options

        parser.parse_args = parse_and_check


def _take_over(options: Namespace) -> None:
    if options.list_commands or options.show_task_ratio or options.show_task_ratio_json:
        return
    options.headless = options.headless and not options.headful
    if options.headless and options.results and not options.worker:
        # Not at the top, so that workers don't pay for it in memory.
        from kfp_users.results.folder import set_earlier_aside

        # At once, so that a job which ends in exit 2 can't publish an earlier verdict.
        with suppress(OSError):
            set_earlier_aside(Path(options.results).expanduser())
    # Locust would refuse the classes of `users_from`, which only the scenario names.
    options.named_classes, options.user_classes = options.user_classes, []
    if options.processes and not options.worker:
        _keep_forks_at_home(options)
    if problems := [*_contradictions(options), *_unusable_files(options), *_unusable_ports(options)]:
        print("\n".join(problems), file=sys.stderr)
        sys.exit(2)


def _keep_forks_at_home(options: Namespace) -> None:
    """Otherwise they wait for ever at the wrong port, or join another test on this machine."""
    private = options.master_bind_host == LOOPBACK and options.master_bind_port in (0, _MASTER_PORT)
    if private and (not options.master_bind_port or _why_not_bind(LOOPBACK, _MASTER_PORT)):
        with socket.create_server((LOOPBACK, 0)) as probe:
            options.master_bind_port = probe.getsockname()[1]
    options.master_port = options.master_bind_port
    if _is_address(options.master_bind_host):
        options.master_host = options.master_bind_host


def _contradictions(options: Namespace) -> Iterator[str]:
    if options.master and options.worker:
        yield "--master and --worker exclude each other. Start them as two commands."
    if options.master and options.processes:
        yield "--processes makes a master of its own. Leave --master out."
    if options.processes and options.processes < -1:
        yield f"--processes is {options.processes}. Give a number of workers, or -1 for one on each core."
    if options.master and options.expect_workers < 1:
        yield f"--expect-workers is {options.expect_workers}. Give at least 1."
    if options.autoquit != -1 and not options.autostart:
        yield "--autoquit needs --autostart. Add that, or leave it out."
    if options.web_base_path and not options.web_base_path.startswith("/"):
        yield "--web-base-path must start with a slash. Add one."


def _unusable_files(options: Namespace) -> Iterator[str]:
    for option, key in _OUTPUTS.items():
        if name := getattr(options, key):
            path = Path(f"{name}_stats.csv" if key == "csv_prefix" else name)
            if why := _why_not_write(path):
                yield f"{option}: can't write to {one_line(str(path))} ({why}). Name another file."
    for option, name in (("--tls-cert", options.tls_cert), ("--tls-key", options.tls_key)):
        if name and not os.access(name, os.R_OK):
            yield f"{option}: can't read {one_line(name)}. Check the path."


def _why_not_write(path: Path) -> str | None:
    try:
        if path.exists():
            return "it is a folder" if path.is_dir() else None if os.access(path, os.W_OK) else "it is read-only"
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        return error.strerror
    return None


def _unusable_ports(options: Namespace) -> Iterator[str]:
    wanted = []
    if not options.headless:
        wanted.append(("The web UI", "--web", options.web_host, options.web_port))
    if options.master or options.processes:
        wanted.append(("The master", "--master-bind", options.master_bind_host, options.master_bind_port))
    for what, option, host, port in () if options.worker else wanted:
        if why := _why_not_bind(host, port):
            yield f"{what} can't listen on {one_line(host)}:{port} ({why}). Change {option}-port or {option}-host."


def _why_not_bind(host: str, port: int) -> str | None:
    host = host.strip("[]") if _is_address(host) else ""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return str(error.strerror).partition(" (while")[0]
    except (OverflowError, TypeError) as error:
        return str(error)
    return None


def _is_address(host: str) -> bool:
    """ZeroMQ also takes an interface's name."""
    return host not in ("", "*", "0.0.0.0", "::", *(name for _, name in socket.if_nameindex()))
