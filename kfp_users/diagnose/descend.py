"""Follows a symptom from its owner to what that called, by the addresses and the errors in their own words."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kfp_users.diagnose.case import Case, keeps_recurring
from kfp_users.diagnose.run_owner import OWN_PROXY
from kfp_users.diagnose.symptom import BROKEN, Symptom
from kfp_users.installation.table import PARTS, RUN_POD_CALLS, behind
from kfp_users.results.model import Component
from kfp_users.results.signs import Message

NOT_ALLOWED = r'User \\*"([^"\\]+)\\*" cannot (\w+) resource \\*"([^"\\]+)'
# A client's own limit names the server that it protects.
OWN_LIMIT = re.compile(r"client-side throttling|client rate limiter")
# A workload that is down for any other reason did not choose to be, so nothing that it calls is at fault.
_BY_ITSELF = (
    "CrashLoopBackOff",
    "Error",
    "Completed",
    "Restarted",
    "NotReady",
    "NoEndpoints",
    "ProgressDeadlineExceeded",
)
_BRIEF_S = 5.0


class Trail(NamedTuple):
    # The last component that was named, or else the owner.
    root: Component | None
    named: bool
    # The symptom's words, and what the components on the way logged of it.
    words: Sequence[str]
    messages: Sequence[Message] = ()


def descend(case: Case, symptom: Symptom) -> Trail:
    trail = _follow(case, symptom)
    if not (trail.root and trail.named):
        return trail
    # One caller may pass on only that it failed, and another why.
    others = (each for each in case.signs.messages if each.new and each.count > 1 and each not in trail.messages)
    about_it = sorted((each for each in others if _names(case, trail.root, each.text)), key=lambda each: -each.count)
    return trail._replace(
        words=[*trail.words, *(each.text for each in about_it[:1])], messages=[*trail.messages, *about_it[:1]]
    )


def admits_it(case: Case, symptom: Symptom) -> Trail | None:
    """Where nothing else speaks: the owner keeps logging a new error, or a suspect logs one about these runs."""
    problem = symptom.problem
    if problem.cut_short == problem.runs if problem else case.stage or symptom.effect or symptom.error:
        return None
    for name in symptom.suspects:
        for each in (each for each in case.said_by(name) if each.new and each.source == "log"):
            is_about_them = problem and any(run_id in each.text for run_id in problem.run_ids)
            keeps_on = each.level == "error" and each.count > 2 and (problem or keeps_recurring(each))
            if is_about_them or (name == symptom.owner and keeps_on):
                return Trail(name, True, [*symptom.words, each.text], [each])
    return None


def _follow(case: Case, symptom: Symptom) -> Trail:
    trail = Trail(symptom.owner, False, symptom.words)
    if symptom.owner == "step" and symptom.users_words:
        return _from_users_words(case, symptom) or trail
    # Whatever happens in a pod depends on its node.
    if symptom.problem and _named(case, symptom.words, ["node"]):
        return Trail("node", True, symptom.words)
    suspects = symptom.suspects
    while True:
        here = trail.root
        callees = [name for name in suspects if name != here]
        if (named := _named(case, trail.words, callees, in_a_run=here is None)) is None:
            if here and is_down_from_outside(case, here):
                return trail
            # Where the message already says why, or names what failed, others' trouble is another matter.
            silent = not trail.named and (symptom.waited or not symptom.words)
            for speaker in [*filter(None, [here]), *(reversed(callees) if silent else ())]:
                said = [each for each in case.said_by(speaker) if _tells(each, symptom, own=speaker == here)]
                if named := _named(case, [each.text for each in said], [name for name in callees if name != speaker]):
                    telling = [each for each in said if _names(case, named, each.text)][:1]
                    words = [*trail.words, *(each.text for each in telling)]
                    trail = trail._replace(words=words, messages=[*trail.messages, *telling])
                    break
            else:
                return trail
        trail, suspects = trail._replace(root=named, named=True), behind(named)


def is_down_from_outside(case: Case, component: Component) -> bool:
    return any(each.reason not in _BY_ITSELF for each in case.faults_of(component, "down", "restarted"))


def _tells(message: Message, symptom: Symptom, *, own: bool) -> bool:
    """Any busy system logs a stray error. A limit that holds a run needs no other explanation."""
    if not (symptom.effect or symptom.problem or symptom.error):
        # Nothing else is known to be wrong, so it must be going on now.
        return message.source == "previous log" or keeps_recurring(message)
    held = symptom.problem is not None and not symptom.problem.has_failed and not symptom.waited
    about_it = own and symptom.severity >= BROKEN and message.new and message.level == "error"
    lasts = message.count > 1 and (symptom.severity >= BROKEN or message.last_at - message.first_at >= _BRIEF_S)
    return not held and (about_it or lasts or message.source == "previous log")


def _named(case: Case, words: Iterable[str], among: Sequence[Component], *, in_a_run: bool = False) -> Component | None:
    lines = list(words)
    # A component that lacks a right has to be mended itself. The runs' account is the cluster's matter.
    if any(re.search(NOT_ALLOWED, line) for line in lines) and in_a_run:
        return "admission"
    # An error ends with its root. What comes before is what the caller was doing.
    ends = ({name: end for name in among if (end := _names(case, name, line))} for line in lines)
    roots = {max(each, key=each.__getitem__) for each in ends if each}
    return next((name for name in among if name in roots), None)


def _names(case: Case, component: Component, line: str) -> int:
    """Where the line names it last, or else 0."""
    if OWN_LIMIT.search(line) or re.search(OWN_PROXY, line):
        return 0
    patterns = filter(None, [PARTS[component].errors, _address(case, component)])
    return max((match.end() for pattern in patterns for match in re.finditer(pattern, line)), default=0)


def _address(case: Case, component: Component) -> str:
    """As a pattern. Empty if it has none."""
    workload = case.workload(component)
    names = "|".join(filter(None, [PARTS[component].services, *map(re.escape, workload.addresses if workload else ())]))
    return names and rf"lookup ({names})[ .:]|(?<![\w.-])({names})(\.[\w.-]+)?:\d{{2,5}}\b"


def _from_users_words(case: Case, symptom: Symptom) -> Trail | None:
    """A step's own database isn't KFP's: only an address of KFP counts, and only if that component shows trouble."""
    for name in behind(*RUN_POD_CALLS):
        address = _address(case, name)
        lines = [line for line in symptom.users_words if address and re.search(address, line)]
        if lines and case.faults_of(name, "down", "restarted"):
            return Trail(name, True, lines)
    return None
