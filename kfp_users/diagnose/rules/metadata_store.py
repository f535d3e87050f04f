"""ML Metadata, which every driver and launcher of a v2 run calls."""

import re
from collections.abc import Iterator

from kfp_users.diagnose import advice, workloads
from kfp_users.diagnose.busy_nodes import busy_nodes
from kfp_users.diagnose.case import Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.results import run_evidence
from kfp_users.results.model import Cause
from kfp_users.results.run_evidence import RunProblem

_CALL_FAILED = re.compile(
    r"(metadata|MLMD|Get(Context|Execution|Artifact)\w*|Put(Context|Execution|Artifact|Parent)\w*).*"
    r"code = (Unavailable|DeadlineExceeded)|metadata-grpc\S* .*(refused|no such host|timeout)",
    re.IGNORECASE,
)
# The root driver logs this just before its first call to the store, which it retries for minutes without a word.
_BEFORE_FIRST_CALL = re.compile(r"\] PipelineRoot=")
_SILENT = "The driver's log ends just before its first call to the metadata store, which it retries silently."


def unreachable(case: Case) -> Iterator[Match]:
    waiting = [each for each in case.troubles(run_evidence.RUNNING) if each.driver]
    silent = [each for each in waiting if each.log and _BEFORE_FIRST_CALL.search(each.log[-1])]
    problems = [*case.broken(saying=_CALL_FAILED), *(silent if not busy_nodes(case) else ())]
    if case.faults("metadata-store", "down", "restarted"):
        problems = [each for each in case.problems if each in problems or each in waiting or _failed_driver(each)]
        if problems:
            yield from workloads.outage(case, "metadata-store", f"which stopped {runs_of(case, problems)}", problems)
    elif problems:
        cause = Cause(
            component="metadata-store",
            kind="unavailable",
            summary=f"KFP's pods could not reach the metadata store, which stopped {runs_of(case, problems)}.",
            evidence=[*quoted(case, problems), *([_SILENT] if silent else ())],
            advice="Check that the metadata store is up, that the runs' pods can resolve its name in DNS, and that no "
            "NetworkPolicy keeps them from it: "
            + advice.kubectl(case.installation, case.kfp_namespace, "describe", "service/metadata-grpc-service"),
        )
        yield Match(case.weight(problems), cause, problems)


def cpu_limit(case: Case) -> Iterator[Match]:
    if case.slow_runs:
        yield from workloads.cpu_limit(case, "metadata-store", [])


def _failed_driver(problem: RunProblem) -> bool:
    return problem.driver and problem.effect == "failed"


RULES = (unreachable, cpu_limit)
