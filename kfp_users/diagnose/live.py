"""The causes that a test shows while it is still running."""

from msgspec import structs

from kfp_users.diagnose.case import Case, case_of
from kfp_users.diagnose.causes import causes_of, distinct
from kfp_users.diagnose.stage import Stage
from kfp_users.results.judge import is_run
from kfp_users.results.model import Cause, Judgement, Result

_MOST_CAUSES = 3


def too_early(judgement: Judgement) -> bool:
    """Runs that are still going count against these until they end."""
    on_ends = "unfinished" in judgement.text or judgement.text.startswith(("succeeded", "ok"))
    return judgement.measured is None or (is_run(judgement.subject) and on_ends)


def live_causes(result: Result) -> list[Cause]:
    """An unfinished run counts as a slow one, so the diagnosis is shown only what has already gone wrong."""
    missed = [each for each in result.expectations if not each.passed and not too_early(each)]
    stages = [structs.replace(stage, runs=structs.replace(stage.runs, unfinished=0)) for stage in result.stages]
    certain = structs.replace(result, expectations=missed, stages=stages)
    wrong = (
        case
        for case in (
            case_of(Stage(certain, index)) for index in sorted(range(len(stages)), key=lambda i: stages[i].scale)
        )
        if _has_gone_wrong(certain, case)
    )
    return distinct(cause for case in wrong for cause in causes_of(case))[:_MOST_CAUSES]


def _has_gone_wrong(result: Result, case: Case) -> bool:
    stage = result.stages[case.index]
    stopped = any(each.effect != "delayed" for each in case.problems)
    return bool(result.missed_in(case.index) or stopped or stage.runs.failed or stage.saturation or stage.overloaded_at)
