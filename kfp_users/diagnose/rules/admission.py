"""Kubernetes refused an object or an account: RBAC, Pod Security or a webhook."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.results.model import Cause

# Each refusal, who refused, and the next step.
_REFUSALS = (
    (
        re.compile(r"container has runAsNonRoot"),
        "A rule against running as root",
        "Use an image with a numeric USER other than 0. For the built-in pipelines, the scenario's `image` sets it.",
    ),
    (
        re.compile(r"violates PodSecurity|security context constraint|breaks non-root policy"),
        "The namespace's pod security rules",
        "Give the pods the security context that the message asks for, or relax the namespace's policy.",
    ),
    (
        re.compile(r"admission webhook .* denied|ValidatingAdmissionPolicy|failed calling webhook"),
        "An admission webhook or policy",
        "Look at the webhook or policy that the message names: exempt these objects, or bring its service back.",
    ),
    (
        re.compile(r'User \\*"[^"]+" cannot |service ?account \\*"[^"]+" not found', re.IGNORECASE),
        "Kubernetes' access control",
        "Create the account, or bind it to a role with the right that the message names.",
    ),
    (
        re.compile(r"is forbidden: .*(maximum|minimum) \w+ usage per"),
        "A LimitRange",
        "Change the step's requests and limits, or the namespace's LimitRange, as the message says.",
    ),
)


def refused(case: Case) -> Iterator[Match]:
    for pattern, who, step in _REFUSALS:
        problems, errors = case.broken(saying=pattern), case.errors_saying(pattern)
        if problems or errors:
            summary = f"{who} {f'stopped {runs_of(case, problems)}' if problems else 'refused API calls'}."
            evidence = quoted(case, problems, errors)
            cause = Cause(
                component="admission", kind="configured limit", summary=summary, evidence=evidence, advice=step
            )
            yield Match(case.weight(problems, errors), cause, [*problems, *errors], who)


RULES = (refused,)
