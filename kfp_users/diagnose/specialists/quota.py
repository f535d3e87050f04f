"""A ResourceQuota's refusal names what is used up."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import Case
from kfp_users.diagnose.reason import Reason, raised, setting
from kfp_users.diagnose.symptom import Symptom
from kfp_users.results.installation import parse_quantity

_QUOTA = re.compile(r"(?:exceeded|failed) quota: ([\w.-]+)(?:.*limited: ([\w./=,-]+))?")
_COUNTED = {"pods", "count/pods", "count/workflows.argoproj.io"}


def used_up(case: Case, symptom: Symptom) -> Iterator[Reason]:
    words = [*symptom.words, *(() if case.stage else _refusals_to_come(case))]
    if not (found := next(filter(None, map(_QUOTA.search, words)), None)):
        return
    name, limited = found[1], (found[2] or "").rstrip(".,")
    if not limited:
        what = f"The ResourceQuota {name} refused pods that lack the requests or limits that it counts"
        advice = "Add a LimitRange with defaults to that namespace, which also covers KFP's own pods."
        yield Reason("quota", "configured limit", what, advice, symptom.share)
        return
    namespaces = [each.namespace for each in case.installation.quotas or () if each.name == name]
    namespace = symptom.problem.namespace if symptom.problem else next(iter(namespaces), "")
    hard = dict(pair.partition("=")[::2] for pair in limited.split(","))
    more = {f"{namespace}/{name}/{resource}": _raised(amount) for resource, amount in hard.items()}
    advice = "Raise that quota's " + " and ".join(f"{resource} (now {amount})" for resource, amount in hard.items())
    what = f"The ResourceQuota {name} ({limited}) was used up"
    yield Reason("quota", "configured limit", what, f"{advice}.", symptom.share, remedy=setting(case, "quota", more))


def _refusals_to_come(case: Case) -> Iterator[str]:
    """A run that a quota refused leaves nothing for `inspect` to find."""
    for quota in (each for each in case.installation.quotas or () if not each.scoped):
        for resource in _COUNTED & quota.hard.keys() & quota.used.keys():
            if (parse_quantity(quota.used[resource]) or 0) >= (parse_quantity(quota.hard[resource]) or 0):
                yield f"exceeded quota: {quota.name}, limited: {resource}={quota.hard[resource]}"


def _raised(amount: str) -> int | str:
    """In the unit that it has."""
    unit = amount.lstrip("0123456789.")
    return f"{raised(parse_quantity(amount.removesuffix(unit)))}{unit}" if unit else raised(parse_quantity(amount), 10)
