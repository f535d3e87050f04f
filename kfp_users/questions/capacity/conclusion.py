"""From what a test measured and what the limits allow, to the range that it claims."""

from dataclasses import dataclass, field
from math import inf

from kfp_users import text
from kfp_users.diagnose.room import Bound
from kfp_users.questions.capacity.trials import Range

# Figures are shown with three digits.
_ROUNDING = 1.002


@dataclass(kw_only=True)
class Conclusion:
    """Rates are scales."""

    lower: float | None = None
    upper: float | None = None
    # The stages that show the two ends. Without `upper`, the second failed only once.
    stage: int | None = None
    failing_stage: int | None = None
    # The lowest rate that failed in that stage.
    failing: float | None = None
    # The rate at which runs ended behind a queue, if that is what failed.
    counted: float | None = None
    # The limit that sets the upper end, where no trial does.
    bound: Bound | None = None
    # Why the lower end is below the rate that passed.
    reduced: str = ""
    # What is known of the capacity when no rate passed.
    unconfirmed: str = ""
    # The lines that fail even alone, each with its stage and why.
    set_aside: dict[str, tuple[int, str]] = field(default_factory=dict)
    # Why the range isn't narrower, and what to do about it.
    shortfall: str = ""
    evidence: list[str] = field(default_factory=list)

    def reaches(self, target: float) -> bool | None:
        """None when the target lies within the range."""
        if self.lower and self.lower * _ROUNDING >= target:
            return True
        return False if self.upper is not None and self.upper <= target * _ROUNDING else None


def conclude(rates: Range, bursts: Range | None, bound: Bound | None, tested: float, unread: list[str]) -> Conclusion:
    """`bound` is the lowest limit for the true runs, and `tested` the share of their activity that ours cause."""
    found = Conclusion(lower=rates.lower, stage=rates.passed and rates.passed.stage)
    if rates.best_effort:
        found.lower, found.stage = rates.best_effort.surely, rates.best_effort.stage
        if found.lower and found.lower * _ROUNDING < rates.best_effort.scale:
            found.reduced = "The lower end is below its trial's rate, which that trial alone could not confirm."
    measured = [rates, bursts] if bursts else [rates]
    limiting = min(measured, key=lambda each: (each.upper or inf, each.suspect or inf))
    if limiting.failed:
        found.upper, found.failing_stage = limiting.upper, limiting.failed.stage
        found.failing = limiting.upper or limiting.suspect
        found.counted = limiting.throughput if limiting.failed.error else None
        if limiting.failed.ours:
            found.upper = None
    if found.lower and unread and tested < 1:
        found.lower = found.lower * tested or None
        found.reduced = (
            f"Its runs are shorter than the true ones, and {_listed(unread)} could not be read. So it claims no more "
            "of them at once than it tested."
        )
    if found.lower and bursts and (bursts.lower or 0.0) * _ROUNDING < found.lower:
        found.lower = bursts.lower
        found.reduced = "" if bursts.failed else "Its bursts were not tried at a larger size."
    if bound and bound.multiple < (found.upper or inf):
        found.upper, found.bound = bound.multiple, bound
        if found.lower and found.lower >= bound.multiple:
            found.lower, found.reduced = bound.multiple or None, ""
    return found


def _listed(names: list[str]) -> str:
    return text.one_line(" and ".join(filter(None, [", ".join(names[:-1]), names[-1]])))
