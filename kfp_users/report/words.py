"""Wording that the report and the terminal share."""

from kfp_users.results.model import Finding, Result


def evidence(finding: Finding, result: Result) -> list[str]:
    """Without the lines that stand under the verdict."""
    return [line for line in finding.evidence if line not in result.reasons]
