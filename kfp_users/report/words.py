"""Wording that the report, the terminal and the web UI share."""

from kfp_users import text
from kfp_users.results.model import Finding, Result


def rate_beside(achieved: float | None, target: float | None) -> str:
    """In the target's unit, so that 1/s doesn't stand beside 56.2/min."""
    if achieved is None or not target:
        return text.rate(achieved)
    unit = text.rate(target).partition("/")[2]
    seconds = {"s": 1, "min": 60, "h": 3600}[unit]
    return f"{text.number(achieved * seconds)}/{unit}"


def evidence(finding: Finding, result: Result) -> list[str]:
    """Without the lines that stand under the verdict."""
    return [line for line in finding.evidence if line not in result.reasons]
