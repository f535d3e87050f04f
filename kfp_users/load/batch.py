"""Turns the events of a batch's test into its rows."""

import atexit
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import locust
import msgspec

from kfp_users.api.tasks import Task
from kfp_users.load import events
from kfp_users.load.books import Books
from kfp_users.results.batch import BATCH_FILE, Batch, Row, error_rows, write_rows
from kfp_users.results.model import Result, RunRecord, Span


class BatchRecorder:
    _books: Books

    def __init__(self, folder: Path) -> None:
        """`folder` is the temporary one that the command made."""
        self._batch = msgspec.json.decode((folder / "batch.json").read_bytes(), type=Batch)
        # Each file that can be written, and whether it has been begun.
        self._files: dict[Path, bool] = {}
        self._unwritten: list[Row] = []
        self._seen: Counter[str] = Counter()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        events.test_prepared.add_listener(self._on_prepared)
        events.run_finished.add_listener(self._on_run)
        events.test_judged.add_listener(self._on_judged)
        locust.events.request.add_listener(self._on_request)

    def _on_prepared(self, books: Books, **_: Any) -> None:
        self._books = books
        paths = [books.folder.path / BATCH_FILE, *([Path(self._batch.output)] if self._batch.output else [])]
        self._files = dict.fromkeys({path.resolve(): path for path in paths}.values(), False)
        for key, entry in self._batch.entries.items():
            if entry.compile_s is not None:
                books.head.compile_s[key] = entry.compile_s
            if entry.error:
                self._unwritten += error_rows(entry)
                books.incidents.failed.append(f"{entry.name} could not be run: {entry.error}")

    def _on_request(self, name: str, exception: Exception | None, **_: Any) -> None:
        if exception is not None and name in self._batch.entries:
            # Its row comes last, since the run may have been made all the same.
            self._books.say(Row(name=self._batch.entries[name].name, status="Error", error=str(exception)).line())

    def _on_run(self, run: RunRecord, tasks: list[Task] | None, **_: Any) -> None:
        self._books.say(self._add(run, tasks).line())
        self._write()

    def _on_judged(self, result: Result, **_: Any) -> None:
        for run in result.run_sample:
            if run.outcome == "unfinished":
                self._add(run, None)
        for key, entry in self._batch.entries.items():
            if not entry.error:
                self._add_the_rest(key, result)
        self._write()
        if self._files:
            self._books.say(f"Rows: {list(self._files)[-1]}")

    def _add_the_rest(self, key: str, result: Result) -> None:
        """The copies that were never seen to end."""
        entry, runs, calls = self._batch.entries[key], result.runs_by_pipeline.get(key), result.operations.get(key)
        refusals = (f"{group.error_class}: {group.example}" for group in result.errors if group.operation == key)
        refusal = next(refusals, None)
        for number in range(self._seen[key], entry.copies):
            row = Row(name=entry.copy_name(number), status="Error", compile_s=entry.compile_s)
            if runs and number < runs.accepted:
                # A large batch's result holds only a sample of its runs.
                row.status = "Unfinished"
            else:
                row.error = refusal if calls and number < calls.ok + calls.failed else "it was not started"
            self._unwritten.append(row)

    def _add(self, run: RunRecord, tasks: list[Task] | None) -> Row:
        entry = self._batch.entries[run.pipeline]
        state = run.state.capitalize() if run.state.isupper() else run.state
        spans = {
            kind: [Span(t.name, t.start, t.end) for t in tasks or () if t.kind == kind] for kind in ("task", "custom")
        }
        row = Row(
            name=entry.copy_name(self._seen[run.pipeline]),
            status=state if run.end is not None else run.outcome.capitalize(),
            compile_s=entry.compile_s,
            run=run,
            tasks=None if tasks is None else spans["task"],
            custom_tasks=spans["custom"],
        )
        self._seen[run.pipeline] += 1
        self._unwritten.append(row)
        return row

    def _write(self) -> None:
        """Appends, because writing the whole file at each end would delay the polling that times the other runs."""
        rows, self._unwritten = self._unwritten, []
        for path, begun in list(self._files.items()):
            try:
                write_rows(path, rows, self._batch.separator, simulated=self._books.head.simulated, append=begun)
                self._files[path] = True
            except OSError as error:
                del self._files[path]
                self._books.say(f"{path} can't be written: {error.strerror}.")
