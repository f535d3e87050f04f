"""A node under KFP or under its runs was saturated or unhealthy."""

import re
from collections.abc import Iterator

from kfp_users import text
from kfp_users.diagnose import advice
from kfp_users.diagnose.busy_nodes import busy_nodes, busy_nodes_under, out_of_cpu
from kfp_users.diagnose.case import SLOW, Case, Match
from kfp_users.diagnose.evidence import fault_line, quoted, runs_of
from kfp_users.diagnose.run_time import largest_parts
from kfp_users.results import run_evidence
from kfp_users.results.model import Cause

_STARVED = (run_evidence.NOT_STARTED, run_evidence.NOT_ADVANCED, run_evidence.NOT_REPORTED)
_EVICTED = re.compile(r"Evicted|node was low on|node shutdown|NodeLost|OutOf(cpu|memory|pods)", re.IGNORECASE)
_NO_SANDBOX = re.compile(r"FailedCreatePodSandBox|failed to (create pod sandbox|setup network)", re.IGNORECASE)


def saturated(case: Case) -> Iterator[Match]:
    if case.slow_runs:
        busy = busy_nodes(case, briefly=case.slow_pods)
    else:
        # Only the nodes under the API server and its database can slow a call.
        busy = busy_nodes_under(case, "api-server", "database") if case.slow_lines else []
    if not busy:
        return
    # On a saturated node the controller and the agent are late too.
    late = [each for each in case.problems if each.state in _STARVED and each.effect == "delayed"]
    cause = out_of_cpu(busy)
    if parts := case.stage.runs.breakdown_s:
        cause.evidence.append(f"A run took {text.duration(round(sum(parts.values())))}: {largest_parts(parts)}.")
    yield Match(SLOW + 0.6, cause, late)


def unhealthy(case: Case) -> Iterator[Match]:
    for pattern, what in (
        (_EVICTED, "evicted or rejected pods"),
        (_NO_SANDBOX, "could not set up the network of pods"),
    ):
        if problems := [each for each in case.broken() if pattern.search(f"{each.state} {each.message}")]:
            cause = Cause(
                component="node",
                kind="resources",
                summary=f"A node {what} of {runs_of(case, problems)}.",
                evidence=[*quoted(case, problems), *map(fault_line, case.faults("node", "down", "degraded")[:2])],
                advice="Free or add what the message says is short. See the nodes' conditions: "
                + advice.kubectl(case.installation, "", "describe", "nodes"),
            )
            yield Match(case.weight(problems), cause, problems, what)


RULES = (saturated, unhealthy)
