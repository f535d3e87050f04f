"""Checks Locust's own options before it acts on them.

Left to Locust, these mistakes end in a traceback or in exit 1, which means a failed test, and some only after the load.
"""

import os
import socket
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from kfp_users.results.output import OUTPUT_OPTIONS
from kfp_users.results.store import why_not_writable
from kfp_users.text import one_line


def find_problems(parsed: Namespace) -> list[str]:
    return [*_contradictions(parsed), *_unusable_files(parsed), *_unusable_ports(parsed)]


def _contradictions(parsed: Namespace) -> Iterator[str]:
    if parsed.master and parsed.worker:
        yield "--master and --worker exclude each other. Start them as two commands."
    if parsed.master and parsed.processes:
        yield "--processes starts its own master. Leave --master out."
    if parsed.processes and parsed.processes < -1:
        yield f"--processes is {parsed.processes}. Give a number of workers, or -1 for one on each core."
    if parsed.master and parsed.expect_workers < 1:
        yield f"--expect-workers is {parsed.expect_workers}. Give at least 1."
    if parsed.autoquit != -1 and not parsed.autostart:
        yield "--autoquit needs --autostart. Add that, or leave it out."
    if parsed.web_base_path and not parsed.web_base_path.startswith("/"):
        yield "--web-base-path must start with a slash. Add one."


def _unusable_files(parsed: Namespace) -> Iterator[str]:
    for option, key in OUTPUT_OPTIONS.items():
        if name := getattr(parsed, key):
            path = Path(f"{name}_stats.csv" if key == "csv_prefix" else name)
            if why := why_not_writable(path):
                yield f"{option}: can't write to {one_line(str(path))} ({why}). Name another file."
            else:
                # Locust doesn't.
                path.parent.mkdir(parents=True, exist_ok=True)
    for option, name in (("--tls-cert", parsed.tls_cert), ("--tls-key", parsed.tls_key)):
        if name and not os.access(name, os.R_OK):
            yield f"{option}: can't read {one_line(name)}. Check the path."


def _unusable_ports(parsed: Namespace) -> Iterator[str]:
    wanted = []
    if not parsed.headless:
        wanted.append(("The web UI", "--web", parsed.web_host, parsed.web_port))
    if parsed.master or parsed.processes:
        wanted.append(("The master", "--master-bind", parsed.master_bind_host, parsed.master_bind_port))
    for what, option, host, port in () if parsed.worker else wanted:
        if why := why_not_bind(host, port):
            yield f"{what} can't listen on {one_line(host)}:{port} ({why}). Change {option}-port or {option}-host."


def why_not_bind(host: str, port: int) -> str | None:
    host = host.strip("[]") if is_address(host) else ""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return str(error.strerror).partition(" (while")[0]
    except (OverflowError, TypeError) as error:
        return str(error)
    return None


def is_address(host: str) -> bool:
    """False for a wildcard, and for an interface's name, which ZeroMQ also accepts."""
    return host not in ("", "*", "0.0.0.0", "::", *(name for _, name in socket.if_nameindex()))
