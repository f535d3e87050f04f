"""Whether the generator's own delay spoils a stage's figures, or may be why the stage failed."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import structs

from kfp_users import text
from kfp_users.errors import NO_MEMORY
from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import TOLERATED, Evidence, is_run, judge
from kfp_users.results.model import Judgement
from kfp_users.results.tally import NO_FILES, NO_MASTER, TOO_LATE, CallTally
from kfp_users.scenario.model import Expectation, Scenario

# The generator is behind when it delays more than 1% of the calls by _VERY_LATE, or more than half by _LATE.
_VERY_LATE, _LATE = 0.25, 0.05
# Fewer late calls can come from one brief pause of the machine.
_ENOUGH_LATE = 10
# A delay below this share of the median latency hardly changes the figures.
_SLIGHT = 0.1
# The measured delay is a lower bound, since the loop is only sampled.
_MARGIN = 2.0
# Drops that are the generator's fault. They make the test invalid, where others would fail it and blame the server.
_OWN_DROPS = {
    TOO_LATE: "it fell too far behind its schedule",
    NO_FILES: "it reached its limit of open files (ulimit -n)",
    NO_MASTER: "the Locust master stopped responding",
}
# Errors that the server gave, unlike timeouts and broken connections, which a late generator can bring about.
_SERVERS_ERRORS = ("http ", "grpc ", "bad reply", "connection refused")


def saturation(
    scenario: Scenario, lateness: Histogram, calls: Mapping[str, CallTally], missed: Sequence[Judgement]
) -> str | None:
    """Why the generator makes a stage invalid, if it does. A failure that its delay can't explain stands."""
    late, unsent = _late(lateness), _unsent(calls)
    if not (late or unsent):
        return None
    given = {(each.subject, each.text): each for each in scenario.expect}
    misses = [(each, given.get((each.subject, each.text))) for each in missed]
    if any(_stands(judgement, expectation, lateness, calls) for judgement, expectation in misses):
        return None
    only_by_the_delay = bool(misses) and all(_excess(*miss) is not None for miss in misses)
    if unsent or only_by_the_delay or _spoils_figures(lateness, calls, scenario.bursts):
        return late or unsent
    return None


def _late(lateness: Histogram) -> str | None:
    for limit, allowed in ((_VERY_LATE, 0.01), (_LATE, 0.5)):
        if _often_above(lateness, limit, allowed):
            share = text.percent(lateness.count_above(limit) / lateness.count)
            return f"it delayed {share} of the calls by more than {text.duration(limit)}"
    return None


def _often_above(lateness: Histogram, limit: float, allowed: float, excused: int = 0) -> bool:
    late = lateness.count_above(limit) - excused
    return late >= _ENOUGH_LATE and late > allowed * (lateness.count - excused)


def _unsent(calls: Mapping[str, CallTally]) -> str | None:
    for name, tally in calls.items():
        for reason, why in _OWN_DROPS.items():
            if (skipped := tally.drops.get(reason, 0)) > TOLERATED * tally.scheduled:
                return f"{skipped:,} of {text.plural(tally.scheduled, 'call')} of {name} were not sent, since {why}"
        if (unread := tally.errors.get(NO_MEMORY, 0)) > TOLERATED * tally.scheduled:
            return f"it had no memory for the replies to {unread:,} of {text.plural(tally.scheduled, 'call')} of {name}"
    return None


def _spoils_figures(lateness: Histogram, calls: Mapping[str, CallTally], bursts: Collection[str]) -> bool:
    total = CallTally.total(calls.values())
    total.latency.merge(total.failed_latency)
    slight = _SLIGHT * (total.latency.percentile(50) or 0.0)
    # No generator begins a burst's calls at one instant, so their first moments are no sign that it is behind.
    in_bursts = sum(tally.scheduled for name, tally in calls.items() if name in bursts)
    return _often_above(lateness, max(_VERY_LATE, slight), 0.01) or _often_above(
        lateness, max(_LATE, slight), 0.5, in_bursts
    )


def _excess(judgement: Judgement, expectation: Expectation | None) -> float | None:
    """By how much a time was over its limit. None for any other miss."""
    if expectation and expectation.unit == "seconds" and expectation.comparison[0] == "<" and judgement.measured:
        return judgement.measured - expectation.value
    return None


def _stands(
    judgement: Judgement, expectation: Expectation | None, lateness: Histogram, calls: Mapping[str, CallTally]
) -> bool:
    """Whether it would have been missed with a punctual generator too. A default rule has no `expectation`."""
    if (excess := _excess(judgement, expectation)) is not None:
        return excess > _MARGIN * (lateness.max or 0.0)
    if judgement.measured is None:
        return False
    if is_run(judgement.subject):
        return judgement.default or (expectation is not None and expectation.metric in ("failed", "unfinished", "lost"))
    if judgement.default and judgement.text.startswith("failed"):
        expectation = Expectation(
            subject=judgement.subject, metric="failed", comparison="<=", value=TOLERATED, unit="share", text=""
        )
    if expectation is None or expectation.metric != "failed":
        return False
    # Very late calls reach the server together, which it may rightly refuse.
    bunched = lateness.count_above(_VERY_LATE)
    left = {name: structs.replace(each, failed=max(0, _servers_errors(each) - bunched)) for name, each in calls.items()}
    return not judge(expectation, Evidence(calls=left)).passed


def _servers_errors(calls: CallTally) -> int:
    return sum(count for kind, count in calls.errors.items() if kind.startswith(_SERVERS_ERRORS))
