"""No node had room for the pods."""

import re
from collections.abc import Iterator

from kfp_users.diagnose import advice
from kfp_users.diagnose.case import SLOW, Case, Match
from kfp_users.diagnose.evidence import fault_line, quoted, runs_of
from kfp_users.diagnose.run_time import dominant_part
from kfp_users.results.model import Cause
from kfp_users.results.pods import SCHEDULING

_SCHEDULERS = "custom-columns=POD:metadata.name,SCHEDULER:spec.schedulerName"
_NO_ROOM = re.compile(r"Insufficient|Too many pods")


def unschedulable(case: Case) -> Iterator[Match]:
    if problems := case.troubles("Unschedulable", "SchedulingGated"):
        full = any(_NO_ROOM.search(each.message) for each in problems)
        step = (
            "Add nodes with what the message says is missing, or lower the requests of the steps and of other pods."
            if full
            else "Give the pods a node that fits: the message names the taint, selector, volume or gate in the way."
        )
        cause = Cause(
            component="scheduler",
            kind="resources" if full else "configured limit",
            summary=f"Pods of {runs_of(case, problems)} could not be scheduled on any node.",
            evidence=[*quoted(case, problems), *map(fault_line, case.faults("node", "down", "degraded")[:2])],
            advice=step,
        )
        yield Match(case.weight(problems), cause, problems)
    elif part := dominant_part(case, "scheduling", SCHEDULING):
        cause = Cause(
            component="scheduler",
            kind="resources",
            summary="Pods waited to be scheduled on a node.",
            evidence=[part.evidence],
            advice="See what they waited for: "
            + advice.kubectl(case.installation, "", "get", "events", "-A", "--field-selector=reason=FailedScheduling"),
        )
        yield Match(SLOW + part.share / 2, cause)


def absent(case: Case) -> Iterator[Match]:
    """A scheduler that has looked at a pod leaves a node or a reason on it."""
    if problems := case.broken("Pending"):
        pod = advice.kubectl(case.installation, problems[0].namespace, "get", "pods", "-o", _SCHEDULERS)
        cause = Cause(
            component="scheduler",
            kind="unavailable",
            summary=f"No scheduler looked at the pods of {runs_of(case, problems)}.",
            evidence=[*quoted(case, problems), "They got neither a node nor a reason why none fits."],
            advice=f"Start the scheduler that they ask for, or correct its name. See which it is: {pod}",
        )
        yield Match(case.weight(problems), cause, problems)


RULES = (unschedulable, absent)
