"""A ResourceQuota refused pods or Workflows."""

import json
import re
from collections.abc import Iterator

from kfp_users.diagnose import advice
from kfp_users.diagnose.case import Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.results.installation import parse_quantity
from kfp_users.results.model import Cause

_QUOTA = re.compile(r"(exceeded|failed) quota: ([\w.-]+)")
_LIMITED = re.compile(r"limited: ([\w./-]+)=(\w+)")


def refused(case: Case) -> Iterator[Match]:
    problems, errors = case.troubles(saying=_QUOTA), case.errors_saying(_QUOTA)
    said = " ".join([*(each.message for each in problems), *(group.example for group in errors)])
    if not (found := _QUOTA.search(said)):
        return
    name = found[2]
    quota = next((each for each in case.installation.quotas or () if each.name == name), None)
    namespace = quota.namespace if quota else next((each.namespace for each in problems), "")
    what = f"pods of {runs_of(case, problems)}" if problems else "new runs"
    if limited := _LIMITED.search(said):
        resource, value = limited.groups()
        patch = json.dumps({"spec": {"hard": {resource: str(advice.raised(parse_quantity(value), 10))}}})
        command = advice.kubectl(case.installation, namespace, "patch", f"resourcequota/{name}", "-p", patch)
        summary = f"The ResourceQuota {name} ({resource}={value}) refused {what}."
        step = f"Raise that quota's {resource} (now {value}): {command}"
    else:
        summary = f"The ResourceQuota {name} refused {what}, because they lack the requests or limits that it counts."
        command = advice.kubectl(case.installation, namespace, "describe", f"resourcequota/{name}")
        step = f"Add a LimitRange with defaults to that namespace, which also covers KFP's own pods. See: {command}"
    evidence = quoted(case, problems, errors)
    cause = Cause(component="quota", kind="configured limit", summary=summary, evidence=evidence, advice=step)
    yield Match(case.weight(problems, errors), cause, [*problems, *errors])


RULES = (refused,)
