"""How many metrics can a run hold?"""

from collections.abc import Sequence

from kfp_users import text
from kfp_users.questions import Control, Details, Question
from kfp_users.results.checks import MetricsLimit
from kfp_users.results.model import Finding, Result, StageResult
from kfp_users.results.shortfall import CANT_TELL
from kfp_users.scenario.operations import Trait
from kfp_users.scenario.requirements import last_preloaded_pipeline
from kfp_users.tracking.metrics import next_count


class Metrics(Question):
    judges_each_stage = True
    waits_for_preloaded_runs = False

    def extra_runs(self) -> dict[str, int]:
        """One, on which the limit is narrowed down."""
        return {last_preloaded_pipeline(self.scenario): 1}

    def after_stage(self, test: Control) -> bool:
        limit = test.read_metrics_back()
        if limit.broken is None:
            return limit.unreadable or bool(limit.why_unavailable)
        test.show("searching for the exact limit")
        test.narrow_metrics_limit()
        return True

    def answer(self, result: Result, details: Details) -> Finding:
        line = next((load.name for load in self.scenario.lines_with(Trait.LISTS_METRICS)), "")
        return explain_metrics(details.metrics_limit, result.stages, line)


QUESTION = Metrics


def explain_metrics(limit: MetricsLimit, stages: Sequence[StageResult], line: str) -> Finding:
    """`line` names the line of `load` that lists the metrics."""
    finding = Finding(question="How many metrics can a run hold?", headline="")
    for stage in stages:
        listed = stage.operations.get(line) if stage.stored.metrics_per_run and stage.verdict != "invalid" else None
        if listed and listed.latency_ms and listed.reply_bytes:
            cost = f"{text.duration(listed.latency_ms.p50 / 1000)} and {text.size(listed.reply_bytes.p50)}"
            finding.evidence.append(
                f"With {text.plural(stage.stored.metrics_per_run, 'metric')} per run, a list call took {cost}."
            )
    if limit.broken is not None or limit.unreadable:
        finding.cause = "configured limit"
    if limit.unreadable:
        finding.headline = "No metric can be read: the database truncates a run that has tasks."
    elif limit.broken is not None:
        # The search for the exact limit may have been stopped, or have failed.
        exact = limit.broken <= next_count(limit.whole)
        finding.headline = (
            f"A run keeps {'' if exact else 'at least '}{text.plural(limit.whole, 'metric')}. "
            f"With {limit.broken:,} written, {limit.read:,} were read back, and the server reported no error."
        )
        finding.figures = {"metrics_kept": limit.whole, "metrics_lost_at": limit.broken}
    elif limit.whole and not limit.why_unavailable:
        finding.headline = f"A run keeps at least {text.plural(limit.whole, 'metric')}: that many were read back."
        finding.figures = {"metrics_kept": limit.whole}
    else:
        why = limit.why_unavailable or "no metrics were both written and read back"
        finding.headline, finding.cause = f"The limit is not available: {why}.", CANT_TELL
    return finding
