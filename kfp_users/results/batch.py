"""The rows of `kfp-load batch`: the columns of kfp-tekton's performance_tests.py, then five of ours."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from msgspec import Struct

from kfp_users import text
from kfp_users.results.exports import csv_text
from kfp_users.results.model import RunRecord, Span
from kfp_users.results.pods import covered
from kfp_users.results.run_evidence import RunProblem

BATCH_FILE = "batch.csv"
COLUMNS = (
    *("Pipeline", "Status", "Compile_Time", "Submit_Time", "Run_Time", "Num_TaskRuns", "Num_Runs"),
    *("Total_TaskRun_Time", "Total_Run_Time", "Total_Time_Spent_On_Tasks", "Time_Spent_Outside_Of_Tasks"),
    *("Average_Taskrun_Time", "Average_RunCR_Time", "Total_Number_Of_Tasks", "Average_Time_Spent_Outside_Of_Tasks"),
    *("Time_With_No_Task_Running", "Run_ID", "Error", "Simulated", "Cause"),
)
# The longest that a failed run's row waits for its cause.
_CAUSE_SECONDS = 60.0


class Entry(Struct, kw_only=True):
    name: str
    copies: int
    compile_s: float | None = None
    # Why it can't be run.
    error: str | None = None

    def copy_name(self, number: int) -> str:
        return f"{self.name}{number}" if self.copies > 1 else self.name


class Batch(Struct, kw_only=True):
    """What the command hands to the Locust process. The entries are by their name in the scenario."""

    entries: dict[str, Entry]
    output: str | None
    separator: str


class Row(Struct, kw_only=True):
    name: str
    status: str
    compile_s: float | None = None
    run: RunRecord | None = None
    # Tekton's TaskRuns, or any other engine's tasks; and Tekton's custom Runs. None when the server doesn't tell.
    tasks: list[Span] | None = None
    custom_tasks: list[Span] = []
    error: str | None = None
    # Why its run failed, or could not go on.
    cause: str | None = None

    @property
    def run_s(self) -> float | None:
        """From the create call's reply until the end was seen."""
        run = self.run
        return None if run is None or run.end_to_end_s is None else run.end_to_end_s - (run.submit_s or 0.0)

    def line(self) -> str:
        if self.error or self.run_s is None:
            return text.one_line(f"{self.name}: {self.status}: {self.error or 'it was not seen to finish'}", 1000)
        tasks = "" if self.tasks is None else f", {text.plural(len(self.tasks) + len(self.custom_tasks), 'task')}"
        return text.one_line(f"{self.name}: {self.status} in {text.duration(self.run_s)}{tasks}")

    def cells(self) -> list[object]:
        run = self.run
        head = [self.name, self.status, _time(self.compile_s), _time(run.submit_s if run else None), _time(self.run_s)]
        return [*head, *self._task_cells(), run.run_id if run else None, self.error and text.one_line(self.error, 1000)]

    def _task_cells(self) -> list[object]:
        if self.tasks is None or self.run_s is None:
            return [None] * 11
        both = self.tasks + self.custom_tasks
        return [
            *(len(self.tasks), len(self.custom_tasks)),
            *(_time(_total(spans)) for spans in (self.tasks, self.custom_tasks, both)),
            _time(self.run_s - _total(both)),
            *(_mean(self.tasks), _mean(self.custom_tasks), len(both), _mean(both)),
            # The tasks' timestamps are whole seconds, so they can cover a little more than the run.
            _time(max(0.0, self.run_s - covered(both))),
        ]


def cause_text(problem: RunProblem, run: RunRecord) -> str:
    """Runs with the same problem share its texts, so a step is named only if it is this pipeline's."""
    place = f"{problem.place(with_pipeline=False)}: " if problem.step and problem.pipeline == run.pipeline else ""
    return text.one_line(place + problem.detail(), 1000)


def error_rows(entry: Entry) -> list[Row]:
    """For one that can't be run."""
    return [Row(name=entry.copy_name(number), status="Error", error=entry.error) for number in range(entry.copies)]


def take_ready(rows: list[Row], problems: Mapping[str, RunProblem], now: float) -> list[Row]:
    """Removes and returns the first rows, up to a failed run whose cause may still be read. It sets their causes."""
    ready = []
    for row in rows:
        if run := row.run:
            if run.outcome != "succeeded" and run.run_id in problems:
                row.cause = cause_text(problems[run.run_id], run)
            elif run.outcome == "failed" and now < (run.end or 0.0) + _CAUSE_SECONDS:
                break
        ready.append(row)
    del rows[: len(ready)]
    return ready


def rows_csv(rows: Iterable[Row], separator: str, *, simulated: bool, header: bool) -> bytes:
    lines = [*([COLUMNS] if header else []), *([*row.cells(), simulated, row.cause] for row in rows)]
    return csv_text(lines, separator).encode()


def _total(spans: Sequence[Span]) -> float:
    return sum(span.end - span.start for span in spans)


def _mean(spans: Sequence[Span]) -> timedelta | None:
    return _time(_total(spans) / len(spans)) if spans else None


def _time(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(seconds=round(seconds, 3))
