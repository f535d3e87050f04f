"""Progress while a test runs: a table that redraws on a terminal, and plain lines in a log."""

import logging
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import monotonic
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from kfp_users import text
from kfp_users.report import terminal
from kfp_users.results.model import Cleanup, Result
from kfp_users.results.tally import CallTally

_LINE_SECONDS = 10.0
_SLOW_SECONDS = 8.0
# Phases that are over too quickly to need a line of their own.
_BRIEF = ("", "checks", "saving")


@dataclass
class Status:
    stages: int
    length: float
    phase: str = ""
    detail: str = ""
    # For how long it has been in this phase, and had this detail.
    phase_seconds: float = 0.0
    quiet_seconds: float = 0.0
    users: int = 0
    # Seconds of load so far, and the current stage, from 1.
    elapsed: float = 0.0
    stage: int = 0
    warmup: bool = False
    # The load's active runs, by the server's word for their state.
    run_states: dict[str, int] = field(default_factory=dict)

    @property
    def slow_cleanup(self) -> bool:
        return self.phase == "cleanup" and self.phase_seconds >= _SLOW_SECONDS


def status_line(status: Status) -> str:
    phase = status.phase
    if phase == "load":
        phase = f"{'warm-up' if status.warmup else 'load'} {text.duration(round(status.elapsed))}"
        phase += f" of {text.duration(status.length)}" if status.length < inf else ""
        phase += f", stage {status.stage} of {status.stages}" if status.stages > 1 else ""
        phase += f", {text.plural(status.users, 'user')}"
    details = [status.detail]
    if status.slow_cleanup:
        phase += f" for {text.duration(round(status.phase_seconds))}"
        if status.quiet_seconds >= _SLOW_SECONDS:
            details.append(f"no progress for {text.duration(round(status.quiet_seconds))}")
    return f"{phase}: {detail}" if (detail := "; ".join(filter(None, details))) else phase


def _totals(result: Result) -> str:
    """In a search, the latest trial's alone."""
    period = result.stages[-1] if result.stages and result.stages[-1].trial else result
    operations = period.operations.values()
    ok, failed, dropped = (sum(getattr(each, name) for each in operations) for name in ("ok", "failed", "dropped"))
    line = f"calls {ok:,} ok, {failed:,} failed, {dropped:,} dropped"
    if in_flight := sum(each.scheduled for each in operations) - ok - failed - dropped:
        line += f", {in_flight:,} in flight"
    if (p95 := CallTally.total(each.measured for each in operations).latency.percentile(95)) is not None:
        line += f", p95 {text.duration(p95)}"
    if (runs := period.runs).accepted:
        line += f" | runs {runs.unfinished:,} active, {runs.succeeded:,} succeeded, {runs.failed:,} failed"
        line += f", {runs.lost:,} missing" if runs.lost else ""
    return line


class Display:
    def __init__(self, stream: TextIO, *, progress: bool) -> None:
        plain = not stream.isatty()
        self._console = Console(file=stream, markup=False, highlight=False, emoji=False, width=140 if plain else None)
        self._console.on_broken_pipe = self._stop_printing  # type: ignore[method-assign]
        # In a narrow terminal, lines wrap so that nothing is cut off. Wrapped lines can't be redrawn.
        self._narrow = self._console.width < terminal.NARROWEST
        if self._narrow:
            self._console.width = terminal.NARROWEST
        self._progress = progress
        self._live: Live | None = None
        self._log_handlers: list[tuple[logging.StreamHandler[TextIO], TextIO]] = []
        self._last_phase, self._last_line_at = "", 0.0
        self._closing: list[RenderableType] = []

    def say(self, line: str) -> None:
        self._print(Text(line))

    def begin(self, opening: RenderableType) -> None:
        self._print(opening)
        if self._progress and self._console.is_terminal and not (self._console.is_dumb_terminal or self._narrow):
            stderr = sys.stderr
            self._live = Live(console=self._console, auto_refresh=False, transient=True)
            self._live.start()
            # Log lines must go above the table, not through it.
            for handler in {*logging.getLogger().handlers, *logging.getLogger("locust").handlers}:
                if isinstance(handler, logging.StreamHandler) and handler.stream is stderr:
                    self._log_handlers.append((handler, stderr))
                    handler.setStream(sys.stderr)

    def show(self, status: Status, result: Result | None) -> None:
        line = status_line(status)
        if self._live is not None:
            if line != self._last_phase or monotonic() - self._last_line_at >= 1:
                self._last_phase, self._last_line_at = line, monotonic()
                tables = terminal.tables(result) if result else []
                totals = _totals(result).replace(" | ", "\n") if result else ""
                with suppress(OSError):
                    self._live.update(
                        Group(Text(""), Text(line, "bold"), Text(totals), *tables),
                        refresh=True,
                    )
            return
        if not self._progress or status.phase in _BRIEF:
            return
        new_phase = status.phase != self._last_phase
        if new_phase or monotonic() - self._last_line_at >= _LINE_SECONDS:
            counts = not new_phase and status.phase in ("load", "trial", "drain", "settling")
            self.say(f"{line} | {_totals(result)}" if result and counts else line)
            self._last_phase, self._last_line_at = status.phase, monotonic()

    def end(self) -> None:
        for handler, stream in self._log_handlers:
            handler.setStream(stream)
        if self._live is not None:
            with suppress(OSError):
                self._live.stop()
        self._live, self._log_handlers, self._last_phase = None, [], ""

    def conclude(self, result: Result, folder: Path | None, *, later: bool) -> None:
        """`later` keeps the summary for `flush`, so that it comes after Locust's own tables."""
        self._closing = terminal.summary(result, folder)
        if not later:
            self.flush()

    def fail(self, problem: str, cleanup: Cleanup | None) -> None:
        with suppress(OSError):
            print(problem, file=sys.stderr)
        if cleanup and cleanup.command:
            self.say(terminal.cleanup_line(cleanup))

    def flush(self) -> None:
        parts, self._closing = self._closing, []
        for part in parts:
            self._print(part)

    def _print(self, what: RenderableType) -> None:
        # A closed pipe or terminal must not keep a test from cleaning up.
        with suppress(OSError):
            self._console.print(what, soft_wrap=isinstance(what, Text))

    def _stop_printing(self) -> None:
        self._console.quiet = True
