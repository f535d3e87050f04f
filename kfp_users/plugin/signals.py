"""The signals that stop a test."""

import signal
import sys
from typing import Any

from kfp_users.master.stopping import STOPPED_EARLY


def interrupt_signals() -> list[int]:
    """Ctrl-C, and a terminal that closes, unless the process was started with nohup."""
    return [signal.SIGINT] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGINT, signal.SIGHUP]


def exit_on_early_interrupt() -> None:
    """Handles Ctrl-C until Locust has a runner, if the command blocked it while Python was starting."""
    if signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        signal.signal(signal.SIGINT, _exit)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])


def _exit(*_: Any) -> None:
    print(STOPPED_EARLY, file=sys.stderr)
    sys.exit(2)
