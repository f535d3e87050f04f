"""The causes that a test shows while it is still running."""

from msgspec import structs

from kfp_users.diagnose.case import case_of
from kfp_users.diagnose.causes import causes_of
from kfp_users.results.judge import is_run
from kfp_users.results.model import Cause, Judgement, Result

_MOST_CAUSES = 3


def too_early(judgement: Judgement) -> bool:
    """Runs that are still going count against these until they end."""
    on_ends = "unfinished" in judgement.text or judgement.text.startswith(("succeeded", "ok"))
    return judgement.measured is None or (is_run(judgement.subject) and on_ends)


def causes_so_far(result: Result) -> list[Cause]:
    """The rules take an unfinished run for a slow one, so here they see only what has already gone wrong."""
    missed = [each for each in result.expectations if not each.passed and not too_early(each)]
    stages = [structs.replace(stage, runs=structs.replace(stage.runs, unfinished=0)) for stage in result.stages]
    certain = structs.replace(result, expectations=missed, stages=stages)
    cases = (case_of(certain, index) for index in sorted(range(len(stages)), key=lambda i: stages[i].scale))
    wrong = (
        case
        for case in cases
        if case.missed or case.broken() or case.stage.runs.failed or case.stage.saturation or case.stage.overloaded_at
    )
    found: dict[tuple[str, str], Cause] = {}
    for case in wrong:
        for cause in causes_of(case):
            found.setdefault((cause.component, cause.advice), cause)
    return list(found.values())[:_MOST_CAUSES]
