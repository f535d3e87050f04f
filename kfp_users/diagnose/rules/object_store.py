"""The object store, which holds pipeline files, artifacts and logs."""

import re
from collections.abc import Iterator

from kfp_users.diagnose import workloads
from kfp_users.diagnose.case import Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.results.model import Cause

_FAILED = re.compile(
    r"(minio|seaweedfs|s3[.:]|gs://|bucket|blob \(|(upload|download)\w* (output |input )?artifact|object ?store).*"
    r"(refused|no such host|timeout|deadline|AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|NoSuchBucket|x509)",
    re.IGNORECASE,
)


def unreachable(case: Case) -> Iterator[Match]:
    problems, errors = case.broken(saying=_FAILED), case.errors_saying(_FAILED)
    if not (problems or errors):
        return
    effect = f"which stopped {runs_of(case, problems)}" if problems else "so API calls failed"
    if case.faults("object-store", "down", "restarted"):
        yield from workloads.outage(case, "object-store", effect, problems, errors)
        return
    cause = Cause(
        component="object-store",
        kind="unavailable",
        summary=f"The object store could not be used, {effect}.",
        evidence=quoted(case, problems, errors),
        advice="Check that it is up at the address in the message, and that KFP's credentials and bucket are valid.",
    )
    yield Match(case.weight(problems, errors), cause, [*problems, *errors])


RULES = (unreachable,)
