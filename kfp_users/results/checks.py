"""The checks on the server's responses, and their counts so far."""

from typing import Literal

from msgspec import Struct

from kfp_users.results.model import Check
from kfp_users.text import one_line

# What the `effects` check can read back.
Action = Literal["terminate_run", "archive_run", "archive_experiment", "delete_run", "delete_pipeline"]

EFFECTS = "effects"
METRICS = "metrics"
PIPELINE_METRICS = "pipeline metrics"
PAGES = "pages"
READABLE = "readable"
SLOTS = "slots"
VANISHED = "runs"
# The ways in which a slot fails its check.
MISSED, DOUBLED = "missed", "doubled"

_DESCRIPTIONS = {
    EFFECTS: "each action that KFP accepted took effect",
    METRICS: "the metrics that kfp-load itself reported through v1beta1 are all read back",
    PIPELINE_METRICS: "the dsl.Metrics that the built-in pipeline `metrics` wrote are all read, with their values",
    PAGES: "a page walk has no missing, repeated or misordered row",
    READABLE: "what was created can be read",
    SLOTS: "each schedule slot made exactly one run",
    VANISHED: "every run that KFP accepted still exists",
}


class MetricsLimit(Struct):
    """What reading back has shown so far."""

    # The most metrics on one run that all came back.
    whole: int = 0
    # The fewest that didn't, and how many of those came back.
    broken: int | None = None
    read: int = 0
    # The database's length limit also truncated a run's tasks, so the server can't return the run at all.
    unreadable: bool = False
    why_unavailable: str | None = None


class CheckTally(Struct):
    checked: int = 0
    violations: int = 0
    # The first violation; without one, the latest reason why something could not be checked.
    detail: str = ""
    # Why the server did not show something that had to be checked. The check can't pass then.
    unseen: str = ""
    kinds: dict[str, int] = {}

    def note(self, violation: str | None, kind: str = "") -> None:
        if violation:
            self.merge(CheckTally(1, 1, one_line(violation), kinds={kind: 1} if kind else {}))
        else:
            self.checked += 1

    def skip(self, why: str) -> None:
        self.merge(CheckTally(detail=one_line(why)))

    def miss(self, why: str) -> None:
        self.unseen = self.unseen or one_line(why, 400)

    def merge_required(self, part: "CheckTally") -> None:
        """For one kind of action. Some may be skipped, but if all were, other kinds must not pass the check for it."""
        self.merge(part)
        if part.detail and not part.checked:
            self.miss(part.detail)

    def merge(self, other: "CheckTally") -> None:
        if not self.violations and other.detail:
            self.detail = other.detail
        self.unseen = self.unseen or other.unseen
        self.checked += other.checked
        self.violations += other.violations
        for kind, count in other.kinds.items():
            self.kinds[kind] = self.kinds.get(kind, 0) + count

    def result(self, name: str) -> Check:
        return Check(
            name=name,
            description=_DESCRIPTIONS[name],
            status="failed" if self.violations else "passed" if self.checked and not self.unseen else "not available",
            checked=self.checked,
            violations=self.violations,
            kinds=dict(self.kinds),
            detail=self.detail if self.violations else self.unseen or self.detail,
        )
