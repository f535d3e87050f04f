"""How many tasks of a fan-out run at once, and why no more?"""

from collections.abc import Iterator

from kfp_users import plot, text
from kfp_users.diagnose.locate import largest_parts
from kfp_users.plot import Chart
from kfp_users.questions import Details, Question
from kfp_users.questions.parallelism.answer import explain_parallelism
from kfp_users.questions.parallelism.fanout import Fanout, FanoutRun
from kfp_users.results.model import Finding, Result
from kfp_users.scenario.operations import ADDS_RUNS

_SLOW = 2


class Parallelism(Question):
    needs_tasks = True

    def answer(self, result: Result, details: Details) -> Finding:
        runs: dict[str, list[FanoutRun]] = {
            name: [] for load in self.scenario.lines_with(ADDS_RUNS) for name in load.pipeline
        }
        for record, tasks, pods in details.runs:
            runs.setdefault(record.pipeline, []).append(FanoutRun(tasks, pods, record.outcome != "unfinished"))
        fanouts = [
            Fanout(name, package.width, package.parallelism, package.seconds, runs[name])
            for name, package in details.packages.items()
            if name in runs
        ]
        missed = [each for each in result.expectations if not each.passed and each.text.startswith("peak_pods")]
        result.parallelism, finding = explain_parallelism(fanouts, missed)
        finding.evidence += _where_time_went(result)
        return finding

    def charts(self, result: Result) -> list[Chart]:
        if not result.parallelism:
            return []
        rows = [entry.pipeline for entry in result.parallelism]
        traces = [
            plot.bars("Requested", rows, [entry.requested for entry in result.parallelism], plot.GREY),
            plot.bars("Peak", rows, [entry.peak for entry in result.parallelism], plot.BLUE),
            plot.bars("Mean", rows, [entry.mean for entry in result.parallelism], plot.SKY),
        ]
        return [plot.bar_chart("Requested against achieved", rows, traces, "", "User tasks running at once", "group")]


def _where_time_went(result: Result) -> Iterator[str]:
    """A fan-out can reach its width, and still take many times as long as one of its tasks."""
    for row in result.parallelism:
        parts = result.runs_by_pipeline[row.pipeline].breakdown_s or {}
        if row.task_seconds and sum(parts.values()) > _SLOW * row.task_seconds:
            whole, task = text.duration(round(sum(parts.values()))), text.duration(row.task_seconds)
            yield f"A run of {row.pipeline} took {whole}, with tasks of {task}: {largest_parts(parts)}."


QUESTION = Parallelism
