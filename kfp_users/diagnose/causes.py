"""Applies every rule to each stage that went wrong, and ranks what they find."""

from importlib import import_module

from kfp_users.diagnose.case import Case, Match, Rule, cases_of
from kfp_users.diagnose.unexplained import what_would_tell
from kfp_users.results.model import Cause, Finding, Result

# Roots come before the components that only pass their trouble on. The first rule to explain an error or a run's
# problem takes it, so a step that dies for want of the metadata store is never blamed on the step.
_ROOTS_FIRST = (
    "generator",
    "gateway",
    "quota",
    "admission",
    "image",
    "database",
    "metadata_store",
    "object_store",
    "api_server",
    "scheduler",
    "node",
    "persistence_agent",
    "workflow_controller",
    "step",
)
_RULES: list[Rule] = [rule for name in _ROOTS_FIRST for rule in import_module(f"{__package__}.rules.{name}").RULES]
_MOST_CAUSES = 4


def add_causes(result: Result) -> None:
    """Sets `causes` and `unexplained` from the result's own evidence."""
    cases = cases_of(result)
    found: dict[tuple[Rule, str], Cause] = {}
    for case in cases:
        for rule, match in _matches(case):
            # Two rules may come to the same conclusion.
            if all(cause.summary != match.cause.summary for cause in found.values()):
                found.setdefault((rule, match.subject), match.cause)
    result.causes = list(found.values())[:_MOST_CAUSES]
    result.unexplained = [] if found or not cases else what_would_tell(cases[0])


def name_cause(finding: Finding, result: Result) -> Finding:
    """Replaces a finding's general advice with the actual cause, if it found trouble and the rules know why."""
    causes = (cause for case in cases_of(result) for cause in causes_of(case))
    if finding.cause and (cause := next(causes, None)):
        finding.headline, finding.advice = f"{finding.headline} {cause.summary}", cause.advice
    return finding


def causes_of(case: Case) -> list[Cause]:
    """Of one stage, the likeliest first."""
    return [match.cause for _, match in _matches(case)]


def _matches(case: Case) -> list[tuple[Rule, Match]]:
    found = []
    for rule in _RULES:
        for match in list(rule(case)):
            found.append((rule, match))
            case = case.without(match.explains)
    return sorted(found, key=lambda each: -each[1].weight)
