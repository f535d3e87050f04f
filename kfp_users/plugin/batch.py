"""Writes one CSV row for each run of `kfp-load batch`, from the test's events."""

import atexit
import shutil
from collections import Counter
from math import inf
from pathlib import Path
from typing import Any

import locust
import msgspec

from kfp_users.api.tasks import Task
from kfp_users.master import events
from kfp_users.master.inbox import Inbox
from kfp_users.master.result_builder import ResultBuilder
from kfp_users.results.batch import BATCH_FILE, Batch, Row, error_rows, rows_csv, take_ready
from kfp_users.results.model import Result, RunRecord, Span
from kfp_users.results.output import GrowingFile, not_written
from kfp_users.results.run_evidence import RunProblem


class BatchRecorder:
    _builder: ResultBuilder

    def __init__(self, folder: Path) -> None:
        """`folder` is the temporary one that the command made."""
        self._batch = msgspec.json.decode((folder / "batch.json").read_bytes(), type=Batch)
        self._files: dict[Path, GrowingFile] = {}
        self._csv = bytearray()
        self._unwritten: list[Row] = []
        self._seen: Counter[str] = Counter()
        self._problems: dict[str, RunProblem] = {}
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        events.test_prepared.add_listener(self._on_prepared)
        events.run_finished.add_listener(self._on_run)
        events.test_judged.add_listener(self._on_judged)
        locust.events.request.add_listener(self._on_request)

    def _on_prepared(self, builder: ResultBuilder, inbox: Inbox, **_: Any) -> None:
        self._builder = builder
        inbox.ignore_failed_calls()
        builder.observers.context.observations.problems_by_run = self._problems
        paths = [builder.folder.path / BATCH_FILE, *([Path(self._batch.output)] if self._batch.output else [])]
        self._files = {path.resolve(): GrowingFile(path) for path in paths}
        for key, entry in self._batch.entries.items():
            if entry.compile_s is not None:
                builder.head.compile_s[key] = entry.compile_s
            if entry.error:
                self._unwritten += error_rows(entry)
                builder.incidents.failed.append(f"{entry.name} could not be run: {entry.error}")

    def _on_request(self, name: str, exception: Exception | None, **_: Any) -> None:
        if exception is not None and name in self._batch.entries:
            # Its row is written at the end, because the server may have created the run despite the error.
            self._builder.say(Row(name=self._batch.entries[name].name, status="Error", error=str(exception)).line())

    def _on_run(self, run: RunRecord, tasks: list[Task] | None, **_: Any) -> None:
        self._builder.say(self._add(run, tasks).line())
        self._write(self._builder.now())

    def _on_judged(self, result: Result, folder: Path, **_: Any) -> None:
        for run in result.run_sample:
            if run.outcome == "unfinished":
                self._add(run, None)
        for key, entry in self._batch.entries.items():
            if not entry.error:
                self._add_missing_rows(key, result)
        # The results may have gone to a temporary folder.
        self._files = {(folder / BATCH_FILE).resolve(): GrowingFile(folder / BATCH_FILE)} | self._files
        failures = self._write(inf)
        for file, error in failures.items():
            file.discard()
            self._builder.output_missing = True
            self._builder.say(not_written(file.path, error))
        if whole := [file for file in self._files.values() if file not in failures]:
            self._builder.say(f"Rows: {whole[-1].path}")

    def _add_missing_rows(self, key: str, result: Result) -> None:
        """Adds a row for each copy of the pipeline that has none yet."""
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

    def _write(self, now: float) -> dict[GrowingFile, OSError]:
        """Appends, because writing the whole file after each run would delay the polling that times the other runs."""
        rows, simulated = take_ready(self._unwritten, self._problems, now), self._builder.head.simulated
        self._csv += rows_csv(rows, self._batch.separator, simulated=simulated, header=not self._csv)
        failures = {}
        for file in self._files.values():
            try:
                file.save(self._csv)
            except OSError as error:
                failures[file] = error
        return failures
