"""Locates each symptom, descends to its root, checks the components there, and ranks what that finds."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kfp_users.diagnose import wording
from kfp_users.diagnose.case import Case, case_now, case_of, keeps_recurring
from kfp_users.diagnose.checks import check
from kfp_users.diagnose.descend import Trail, admits_it, descend
from kfp_users.diagnose.hints import hint_for
from kfp_users.diagnose.locate import locate
from kfp_users.diagnose.reason import CERTAIN, LAST_RESORT, LIKELY, Reason
from kfp_users.diagnose.specialists import SPECIALISTS
from kfp_users.diagnose.stage import Stage, repeats_of, wrong_stages
from kfp_users.diagnose.symptom import BROKEN, SLOW, Symptom
from kfp_users.installation.table import OF_ROLE, PARTS, behind, title
from kfp_users.results.installation import Inspection
from kfp_users.results.model import Cause, Component, Result

_MOST_CAUSES = 4


class _Link(NamedTuple):
    symptom: Symptom
    trail: Trail
    reason: Reason
    # Whether it stands only while nothing else explains the symptom.
    weak: bool = False


def add_causes(result: Result) -> None:
    """Sets `causes` and `unexplained`, and the next step of a finding that has none, from the result's own evidence."""
    cases = [case_of(stage) for stage in wrong_stages(result)]
    result.causes = distinct(cause for case in cases for cause in causes_of(case))
    result.unexplained = [] if result.causes or not cases else wording.unexplained(cases[0], locate(cases[0]))
    for finding in result.findings:
        if finding.cause and result.causes:
            finding.advice = finding.advice or result.causes[0].advice


def causes_in(result: Result, index: int) -> list[Cause]:
    return causes_of(case_of(Stage(result, index)))


def causes_now(inspection: Inspection) -> tuple[list[Cause], list[str]]:
    """Also gives what is known of trouble that has no cause."""
    case = case_now(inspection)
    causes = distinct(causes_of(case))
    return causes, [] if causes else wording.unexplained(case, locate(case))


def distinct(causes: Iterable[Cause]) -> list[Cause]:
    found: dict[tuple[str, str, str], Cause] = {}
    for cause in causes:
        found.setdefault((cause.component, cause.kind, cause.advice), cause)
    # One stage may show only that a component was short of something, and another of what.
    known = {each.component for each in found.values() if each.kind == "resources" and each.fix}
    kept = (each for each in found.values() if each.fix or each.kind != "resources" or each.component not in known)
    return list(kept)[:_MOST_CAUSES]


def causes_of(case: Case) -> list[Cause]:
    """The likeliest first. A trial with only faint signs of a shortage takes what a repeat of it shows clearly."""
    groups = _grouped(case)
    if groups and all(group[0].reason.kind == "resources" and group[0].reason.strength < LIKELY for group in groups):
        for repeat in map(case_of, repeats_of(case.stage) if case.stage else ()):
            if (shown := _grouped(repeat)) and shown[0][0].reason.strength >= LIKELY:
                case, groups = repeat, shown
                break
    return [
        wording.cause(case, group[0].reason, [link.symptom for link in group], [link.trail for link in group])
        for group in groups
    ]


def _grouped(case: Case) -> list[list[_Link]]:
    """By their reason, the likeliest first."""
    symptoms = locate(case)
    links = [link for symptom in symptoms for link in _explain(case, symptom)]
    shown = {link.reason.component for link in links if not link.weak}
    groups: dict[tuple[str, str], list[_Link]] = {}
    for link in sorted(links, key=lambda link: -_weight([link])):
        # An owner whose supplier has been shown to be at fault is only its messenger.
        explained = shown & set(link.symptom.suspects) or (shown and case.stage and link.symptom.share <= 0)
        if not (link.weak and (explained or _is_incidental(link, links, symptoms))):
            groups.setdefault((link.reason.component, link.reason.what), []).append(link)
    return sorted(groups.values(), key=lambda group: -_weight(group))


def _is_incidental(link: _Link, links: Sequence[_Link], symptoms: Sequence[Symptom]) -> bool:
    """Whether more calls failed for no known reason, which then may be this one's too."""
    unexplained = (each for each in symptoms if each.error and all(each is not other.symptom for other in links))
    explained = (each.symptom for each in links if each.reason.what == link.reason.what)
    return bool(link.symptom.error) and sum(each.share for each in unexplained) > sum(each.share for each in explained)


def _explain(case: Case, symptom: Symptom) -> Iterator[_Link]:
    trail = descend(case, symptom)
    suspects = behind(trail.root) if trail.root and trail.named else symptom.suspects
    reasons = _reasons(case, replace(symptom, words=trail.words), suspects)
    first = next(iter(reasons), None)
    # A faint reason doesn't overrule the component that the words name.
    if first and (first.strength >= LIKELY or not trail.named or first.component == trail.root):
        # Slowness may have two causes at once.
        has_second = symptom.severity == SLOW and first.strength < 1
        for reason in [first, *(each for each in reasons[1:2] if has_second and each.strength >= LIKELY)]:
            followed = trail if reason.component in suspects else Trail(None, False, ())
            yield _Link(symptom, followed, reason, weak=reason.strength == LAST_RESORT)
        return
    if trail.root and trail.named and (down := _down_by_itself(case, symptom, trail)):
        yield _Link(symptom, trail, down)
        return
    links = list(_by_its_words(case, symptom, trail)) if trail.root else []
    if not links and (admitted := admits_it(case, symptom)):
        links = [link._replace(weak=True) for link in _by_its_words(case, symptom, admitted)]
    yield from links


def _down_by_itself(case: Case, symptom: Symptom, trail: Trail) -> Reason | None:
    """A component that is down names what it called. If that answers us and said nothing, the fault is the caller's."""
    assert trail.root is not None
    if trail.root not in case.answered or hint_for(trail.root, "", trail.words) or case.said_by(trail.root):
        return None
    speakers = [OF_ROLE[each.role] for each in trail.messages if each.source == "previous log"]
    down = (each for name in speakers for each in check(case, name, symptom) if each.strength >= CERTAIN)
    advice = (
        f"{title(trail.root)} answered kfp-load, so check how it is told to reach that: the host, port and account."
    )
    return next((replace(each, advice=advice) for each in down), None)


def _reasons(case: Case, symptom: Symptom, suspects: Sequence[Component]) -> list[Reason]:
    """The strongest first."""
    # What is short of something on the way makes calls pile up at the trail's end.
    on_the_way = {"node", *(symptom.suspects if symptom.waited else ())}
    asked = [name for name in PARTS if name in suspects or name in on_the_way]
    checked = ((name, each) for name in asked for each in check(case, name, symptom))
    found = [each for name, each in checked if name in (*suspects, "node") or each.kind == "resources"]
    found += [each for name in asked for find in SPECIALISTS.get(name, ()) for each in find(case, symptom)]
    return sorted(found, key=lambda each: -each.strength)


def _by_its_words(case: Case, symptom: Symptom, trail: Trail) -> Iterator[_Link]:
    """No check failed, so all that is known is what the root and its callers said."""
    assert trail.root is not None
    part, name = PARTS[trail.root], title(trail.root)
    ended = not (symptom.problem and symptom.problem.still_waiting == symptom.problem.runs)
    slow = symptom.severity == SLOW and ended and (not trail.named or (symptom.waited and symptom.share > 0))
    what = f"{name} {'was slow' if slow else 'failed'} to {part.job}"
    if trail.root == symptom.owner and not (symptom.effect or symptom.problem or symptom.error):
        what = f"{name} keeps logging an error"
    reason = Reason(trail.root, "resources" if slow else part.kind, what, part.advice, symptom.share)
    settled = trail.named or symptom.sure
    # Words that are known also settle an owner who was only a suspect.
    words = [
        *trail.words,
        *(each.text for each in case.said_by(trail.root) if settled or keeps_recurring(each)),
    ]
    words += [wording.state_words(symptom)] * settled
    hint = hint_for(trail.root, wording.name_of(trail.root, symptom), words) if settled or words else None
    if hint:
        reason = replace(reason, kind=hint.kind, what=hint.what, advice=hint.advice or part.advice)
    if hint or settled:
        yield _Link(symptom, trail, reason, not (trail.named or (hint and symptom.share != 0)))


def _weight(links: Sequence[_Link]) -> float:
    """What failed outweighs what was slow, and more of it outweighs less."""
    worst = max(link.symptom.severity for link in links)
    strength = max(link.reason.strength for link in links)
    if worst < BROKEN:
        return worst + min(strength, 0.99)
    share = sum(link.symptom.share for link in links if link.symptom.severity == worst)
    return worst + 0.99 * min(share, 1.0) + (strength >= CERTAIN)
