"""The answer of a test of recurring runs. It needs no `find`, since the check on their slots has all the figures."""

from kfp_users import text
from kfp_users.results.checks import DOUBLED, MISSED, SLOTS
from kfp_users.results.model import Finding, Result
from kfp_users.results.shortfall import CANT_TELL
from kfp_users.scenario.operations import Trait


def explain_slots(result: Result) -> Finding | None:
    """None where schedules are only a part of the load that makes runs."""
    check = next((each for each in result.checks if each.name == SLOTS), None)
    if check is None or result.scenario.lines_with(Trait.STARTS_RUNS):
        return None
    finding = Finding(question="Does each scheduled time create exactly one run?", headline="")
    slots = text.plural(check.checked, "slot")
    missed, doubled = check.kinds.get(MISSED, 0), check.kinds.get(DOUBLED, 0)
    if check.status == "not available":
        finding.headline, finding.cause = f"The answer is {text.NOT_AVAILABLE}: {check.detail}.", CANT_TELL
        finding.evidence = [f"Until then, {slots} had exactly one run."] if check.checked else []
        return finding
    finding.figures = {"slots": check.checked, "missed_slots": missed, "doubled_slots": doubled}
    finding.headline = (
        f"Of {slots}, {_were(missed)} missed (no run), and {_were(doubled)} doubled (more than one run)."
        if check.violations
        else f"Each slot made exactly one run. Of {slots}, none was missed or doubled."
    )
    return finding


def _were(count: int) -> str:
    return {0: "none was", 1: "1 was"}.get(count, f"{count:,} were")
