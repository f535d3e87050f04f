"""What stands between us and the API server: an ingress, a mesh or a login proxy."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import Case, Match
from kfp_users.diagnose.evidence import quoted
from kfp_users.results.model import Cause


def rate_limit(case: Case) -> Iterator[Match]:
    if errors := case.errors_saying(re.compile(r"^http 429")):
        cause = Cause(
            component="gateway",
            kind="configured limit",
            summary="A rate limit in front of KFP answered HTTP 429, which KFP itself never does.",
            evidence=quoted(case, [], errors),
            advice="Raise the rate limit of the ingress or mesh, or point -H at the API server's own port.",
        )
        yield Match(case.weight([], errors), cause, errors)


def login_expired(case: Case) -> Iterator[Match]:
    if errors := case.errors_saying(re.compile(r"^(login page|redirect):")):
        cause = Cause(
            component="gateway",
            kind="unavailable",
            summary="The login in front of KFP stopped accepting the test's credentials.",
            evidence=quoted(case, [], errors),
            advice="Use credentials that outlast the test, or that can be renewed: a token file, or a Dex password.",
        )
        yield Match(case.weight([], errors), cause, errors)


RULES = (rate_limit, login_expired)
