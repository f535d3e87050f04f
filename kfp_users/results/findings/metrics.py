"""How many metrics can a run hold?"""

from collections.abc import Sequence

from msgspec import Struct

from kfp_users import text
from kfp_users.results.model import Finding, StageResult


class MetricsLimit(Struct):
    """What reading back has shown so far."""

    # The most metrics on one run that all came back.
    whole: int = 0
    # The fewest that didn't, and how many of those came back.
    broken: int | None = None
    read: int = 0
    # The same cut has hit a run's tasks, and then the server returns nothing of the run.
    unreadable: bool = False
    why_unavailable: str | None = None


def explain_metrics(limit: MetricsLimit, stages: Sequence[StageResult]) -> Finding:
    finding = Finding(question="How many metrics can a run hold?", headline="")
    for stage in stages:
        if (listed := stage.operations.get("list_metrics")) and listed.latency_ms and listed.reply_bytes:
            cost = f"{text.duration(listed.latency_ms.p50 / 1000)} and {text.size(listed.reply_bytes.p50)}"
            finding.evidence.append(
                f"With {text.plural(stage.stored.metrics_per_run, 'metric')} a run, a list took {cost}."
            )
    if limit.broken is not None or limit.unreadable:
        finding.cause = "configured limit"
        finding.advice = (
            "Raise DBConfig.MySQLConfig.GroupConcatMaxLen in the API server's config (4194304 as shipped, 1024 if "
            "unset). It limits bytes, so longer names lower the count."
        )
    if limit.unreadable:
        finding.headline = "None comes back: once a run has tasks, the database cuts it off, and it can't be read."
    elif limit.broken is not None:
        finding.headline = (
            f"A run keeps {text.plural(limit.whole, 'metric')}. "
            f"With {limit.broken:,} written, {limit.read:,} came back, and the server reported no error."
        )
        finding.figures = {"metrics_kept": limit.whole, "metrics_lost_at": limit.broken}
    elif limit.whole:
        finding.headline = f"Every metric was read back, up to {limit.whole:,} on one run."
        finding.figures = {"metrics_kept": limit.whole}
    else:
        why = limit.why_unavailable or "no metrics were both written and read back"
        finding.headline, finding.cause = f"The limit is not available: {why}.", "can't tell"
    return finding
