"""The persistence agent, which copies each Workflow's status into KFP."""

from collections.abc import Iterator
from typing import Final

from kfp_users.diagnose import advice, workloads
from kfp_users.diagnose.case import Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.results import run_evidence
from kfp_users.results.model import Cause

_ROLE: Final = "persistence-agent"
_USUAL_WORKERS = 2


def not_reporting(case: Case) -> Iterator[Match]:
    problems, installation = case.troubles(run_evidence.NOT_REPORTED), case.installation
    workers = advice.number_of(installation, _ROLE, "NUM_WORKERS")
    effect = "so KFP doesn't learn that runs have ended"
    if case.faults(_ROLE, "down", "restarted") and (problems or case.slow_runs):
        yield from workloads.outage(case, _ROLE, effect, problems)
    elif problems and (limited := list(workloads.cpu_limit(case, _ROLE, problems))):
        yield from limited
    elif stuck := case.broken(run_evidence.NOT_REPORTED):
        cause = Cause(
            component=_ROLE,
            kind="unavailable",
            summary=f"The Workflows of {runs_of(case, stuck)} ended, and the persistence agent did not report it.",
            evidence=quoted(case, stuck),
            advice=f"Read why in its log: {advice.on_workload(installation, _ROLE, 'logs', '--tail=50')}",
        )
        yield Match(case.weight(stuck), cause, stuck)
    elif not (case.slow_lines or case.errors) and case.runs_with(problems) > (workers or _USUAL_WORKERS):
        # With slow or failing calls too, the agent is only one more client of such a server.
        cause = Cause(
            component=_ROLE,
            kind="configured limit",
            summary="The persistence agent fell behind in reporting the ends of runs, while the API server kept up.",
            evidence=quoted(case, problems),
            advice=f"Raise its {advice.present(installation, _ROLE, 'NUM_WORKERS')}: "
            + advice.change(installation, _ROLE, {"NUM_WORKERS": advice.raised(workers, 8)}),
        )
        yield Match(case.weight(problems), cause, problems)


RULES = (not_reporting,)
