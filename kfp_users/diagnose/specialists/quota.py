"""A ResourceQuota's refusal names what is used up."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import Case
from kfp_users.diagnose.locate import Symptom
from kfp_users.diagnose.reason import Reason, raised, setting
from kfp_users.results.installation import parse_quantity

_QUOTA = re.compile(r"(?:exceeded|failed) quota: ([\w.-]+)(?:.*limited: ([\w./=,-]+))?")


def used_up(case: Case, symptom: Symptom) -> Iterator[Reason]:
    if not (found := next(filter(None, map(_QUOTA.search, symptom.words)), None)):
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


def _raised(amount: str) -> int | str:
    """In the unit that it has."""
    unit = amount.lstrip("0123456789.")
    return f"{raised(parse_quantity(amount.removesuffix(unit)))}{unit}" if unit else raised(parse_quantity(amount), 10)
