"""kfp-load itself was the limit."""

from collections.abc import Iterator

from kfp_users import text
from kfp_users.diagnose.case import CERTAIN, SLOW, Case, Match
from kfp_users.results.model import Cause
from kfp_users.results.tally import ACTIVE_RUNS, IN_FLIGHT


def too_slow(case: Case) -> Iterator[Match]:
    if why := case.stage.saturation:
        cause = Cause(
            component="generator",
            kind="generator",
            summary="The load generator could not keep up, so this says nothing about KFP.",
            evidence=[f"{why[0].upper()}{why[1:]}."],
            advice="Add workers (--processes N, or --workers in a cluster), or give it a machine with idle CPU.",
        )
        yield Match(CERTAIN + 1, cause)


def own_limit(case: Case) -> Iterator[Match]:
    """The scenario's limits are the cause only while the server's times stay level. Otherwise they merely follow it."""
    stage, limits = case.stage, case.result.scenario.limits
    if stage.backlog_growth_s or stage.runs.unfinished or case.errors or stage.verdict == "passed":
        return
    for reason, value in ((ACTIVE_RUNS, limits.active_runs), (IN_FLIGHT, limits.in_flight)):
        if dropped := sum(calls.drops.get(reason, 0) for calls in stage.operations.values()):
            cause = Cause(
                component="generator",
                kind="generator",
                summary=f"The scenario's own {reason} kept part of the load from being sent.",
                evidence=[f"{text.plural(dropped, 'call')} dropped at that limit, while response times stayed level."],
                advice=f"If the cluster can bear more, raise {reason} (now {value:,}) in the scenario.",
            )
            yield Match(SLOW, cause, subject=reason)


RULES = (too_slow, own_limit)
