"""A test that did less than it was asked to can't pass. A failure that it found still stands."""

from collections.abc import Iterable, Iterator

from kfp_users import text
from kfp_users.results.model import Finding, Result
from kfp_users.schedule.ramp import follows_users, ramp_during_load

CANT_TELL = "can't tell"


def rule_out_pass(result: Result, reasons: Iterable[str]) -> None:
    for reason in reasons:
        result.reasons.append(reason)
        if result.verdict == "passed":
            result.verdict = "invalid"


def missing_users(result: Result, *, plain_tasks: bool) -> Iterator[str]:
    """For a test whose users neither a load shape nor the web UI set."""
    scenario = result.scenario
    if not result.stages:
        return
    ramp = ramp_during_load(scenario)
    if follows_users(scenario):
        started = result.timeline.most_users
    elif plain_tasks:
        # Such users may stop by themselves, so the most that ran at once doesn't tell how many started.
        started = ramp.started_within(result.stages[-1].end)
    else:
        return
    if started < scenario.users:
        fix = (
            f"Starting them all takes {text.duration(ramp.seconds)}: raise the spawn rate (-r), or lengthen the test."
            if ramp.seconds
            else "See the log for why the others did not start, or stopped."
        )
        users = text.plural(scenario.users, "user")
        yield f"Only {started:,} of {users} started, so the test never reached its planned load. {fix}"


def missing_answer(result: Result) -> Iterator[str]:
    if result.scenario.find and not any(map(_is_answer, result.findings)):
        why = result.findings[0].headline if result.findings else ""
        yield f"`find: {result.scenario.find}` has no answer. {why}".rstrip()


def _is_answer(finding: Finding) -> bool:
    """One with figures has measured what was asked, even if it can't tell the cause."""
    return finding.cause != CANT_TELL or bool(finding.figures)
