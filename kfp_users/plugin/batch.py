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
from kfp_users.master.result_builder import ResultBuilder
from kfp_users.results.batch import BATCH_FILE, Batch, Row, error_rows, take_ready, write_rows
from kfp_users.results.model import Result, RunRecord, Span
from kfp_users.results.run_evidence import RunProblem


class BatchRecorder:
    _builder: ResultBuilder

    def __init__(self, folder: Path) -> None:
        """`folder` is the temporary one that the command made."""
        self._batch = msgspec.json.decode((folder / "batch.json").read_bytes(), type=Batch)
        # Each file that can be written, and whether its header is written.
        self._files: dict[Path, bool] = {}
        self._unwritten: list[Row] = []
        self._seen: Counter[str] = Counter()
        self._problems: dict[str, RunProblem] = {}
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        events.test_prepared.add_listener(self._on_prepared)
        events.run_finished.add_listener(self._on_run)
        events.test_judged.add_listener(self._on_judged)
        locust.events.request.add_listener(self._on_request)

    def _on_prepared(self, builder: ResultBuilder, **_: Any) -> None:
        self._builder = builder
        builder.observers.context.observations.problems_by_run = self._problems
        paths = [builder.folder.path / BATCH_FILE, *([Path(self._batch.output)] if self._batch.output else [])]
        self._files = dict.fromkeys({path.resolve(): path for path in paths}.values(), False)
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

    def _on_judged(self, result: Result, **_: Any) -> None:
        for run in result.run_sample:
            if run.outcome == "unfinished":
                self._add(run, None)
        for key, entry in self._batch.entries.items():
            if not entry.error:
                self._add_missing_rows(key, result)
        self._write(inf)
        if self._files:
            self._builder.say(f"Rows: {list(self._files)[-1]}")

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

    def _write(self, now: float) -> None:
        """Appends, because writing the whole file after each run would delay the polling that times the other runs."""
        rows = take_ready(self._unwritten, self._problems, now)
        for path, has_header in list(self._files.items()):
            try:
                write_rows(path, rows, self._batch.separator, simulated=self._builder.head.simulated, append=has_header)
                self._files[path] = True
            except OSError as error:
                del self._files[path]
                self._builder.say(f"{path} can't be written: {error.strerror}.")
