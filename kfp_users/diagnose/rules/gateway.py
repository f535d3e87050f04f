"""What stands between us and the API server: an ingress, a mesh or a login proxy."""

import re
from collections.abc import Iterator

from kfp_users.diagnose.case import CERTAIN, Case, Match
from kfp_users.diagnose.evidence import quoted
from kfp_users.results.access import CONNECTION_LOST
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


def lost_access(case: Case) -> Iterator[Match]:
    why = case.stage.cut_off or ""
    if why.startswith(CONNECTION_LOST):
        errors = case.errors_saying(re.compile("^connection re"))
        summary = "The local address stopped taking connections, as it does when a port-forward ends."
        advice = (
            "Check that the API server is up, start the port-forward again and repeat the test. "
            "`kfp-load cluster run` needs no port-forward."
        )
    else:
        errors = case.errors_saying(re.compile("^(login page:|redirect:|auth: HTTP 401)"))
        summary = "The login in front of KFP stopped accepting the test's credentials."
        advice = "Use credentials that outlast the test, or that can be renewed: a token file, or a Dex password."
    if why or errors:
        evidence = quoted(case, [], errors)
        cause = Cause(component="gateway", kind="unavailable", summary=summary, evidence=evidence, advice=advice)
        yield Match(CERTAIN + 1 if why else case.weight([], errors), cause, errors)


RULES = (rate_limit, lost_access)
