"""Runs one test as a process of its own, which ends and cleans up if tune dies."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kfp_users import text
from kfp_users.errors import InputError
from kfp_users.results.model import Result
from kfp_users.results.output import write_output
from kfp_users.results.store import load_result
from kfp_users.scenario.model import Scenario

OUTPUT_FILE = "output.txt"
_SET_DEATH_SIGNAL = 1


class TestProcess:
    def __init__(self, scenario: Scenario, folder: Path, options: Sequence[str]) -> None:
        self.folder = folder
        write_output(file := folder / "scenario.resolved.json", msgspec.json.encode(scenario))
        command = [sys.executable, "-P", "-m", "kfp_users", "run", str(file), f"--results={folder}", *options]
        with (folder / OUTPUT_FILE).open("wb") as output:
            # In its own session, so that Ctrl-C reaches only us.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=_interrupt_when_orphaned if sys.platform == "linux" else None,
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def interrupt(self) -> None:
        """The first ends the load, the second the wait for runs, and the third the cleanup."""
        self._process.send_signal(signal.SIGINT)

    def last_lines(self, count: int = 1) -> str:
        lines = (self.folder / OUTPUT_FILE).read_text(errors="replace").strip().splitlines()
        return text.one_line(" ".join(lines[-count:]), 1000)

    def result(self) -> Result | None:
        try:
            result = load_result(self.folder)
        except InputError:
            return None
        return result if result.complete else None


def _interrupt_when_orphaned() -> None:
    ctypes.CDLL(None).prctl(_SET_DEATH_SIGNAL, signal.SIGINT)
