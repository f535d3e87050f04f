"""Adjusts and checks Locust's options once they are parsed, before Locust forks or binds a port."""

import socket
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from kfp_users.plugin import patches
from kfp_users.plugin.option_checks import find_problems, is_address, why_not_bind
from kfp_users.plugin.options import LOOPBACK

_MASTER_PORT = 5557


def prepare_options(parsed: Namespace) -> None:
    if parsed.list_commands or parsed.show_task_ratio or parsed.show_task_ratio_json:
        return
    parsed.headless = parsed.headless and not parsed.headful
    if parsed.headless and parsed.results and not parsed.worker:
        # Imported here, so that workers don't load it into memory.
        from kfp_users.results.folder import set_earlier_aside

        # Done first, so that a CI job that ends with exit 2 can't publish an earlier verdict.
        with suppress(OSError):
            set_earlier_aside(Path(parsed.results).expanduser())
    parsed.named_classes = patches.take_class_names(parsed)
    if parsed.processes and not parsed.worker:
        _connect_forks_to_this_master(parsed)
    if problems := find_problems(parsed):
        print("\n".join(problems), file=sys.stderr)
        sys.exit(2)


def _connect_forks_to_this_master(parsed: Namespace) -> None:
    """Otherwise the workers of --processes wait forever at the wrong port, or join another test on this machine."""
    private = parsed.master_bind_host == LOOPBACK and parsed.master_bind_port in (0, _MASTER_PORT)
    if private and (not parsed.master_bind_port or why_not_bind(LOOPBACK, _MASTER_PORT)):
        with socket.create_server((LOOPBACK, 0)) as probe:
            parsed.master_bind_port = probe.getsockname()[1]
    parsed.master_port = parsed.master_bind_port
    if is_address(parsed.master_bind_host):
        parsed.master_host = parsed.master_bind_host
