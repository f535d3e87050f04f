"""Argo's workflow controller, which turns Workflows into pods."""

import re
from collections.abc import Iterator
from typing import Final

from kfp_users import text
from kfp_users.diagnose import advice, workloads
from kfp_users.diagnose.case import LIKELY, SLOW, Case, Match
from kfp_users.diagnose.evidence import quoted, runs_of
from kfp_users.diagnose.run_time import dominant_part
from kfp_users.results import run_evidence
from kfp_users.results.model import Cause

_ROLE: Final = "workflow-controller"
_WAITING = (run_evidence.NOT_STARTED, run_evidence.NOT_ADVANCED)
_TOO_MANY = re.compile("too many workflows are already running")
_LOCK = re.compile(r"Waiting for \S+ lock")
_DEADLINE = re.compile("longer than the specified deadline|exceeded its deadline|Max duration limit exceeded")
_RATE_LIMITED = re.compile("resource creation rate-limit")
# Its requests wait this long for its Kubernetes client, or this share of its workers is busy, when that is the limit.
_CLIENT_WAIT, _WORKERS_BUSY = 0.2, 0.8
_NEAR_QPS = 0.9


def outage(case: Case) -> Iterator[Match]:
    problems = (
        case.troubles(*_WAITING, run_evidence.POSTPONED) if case.faults(_ROLE, "down") else case.troubles(*_WAITING)
    )
    if problems or case.slow_runs:
        yield from workloads.outage(case, _ROLE, "so runs don't start or move on", problems)


def parallelism(case: Case) -> Iterator[Match]:
    if not (problems := case.troubles(saying=_TOO_MANY)):
        return
    installation = case.installation
    limits = {name: advice.number_of(installation, _ROLE, name) for name in ("parallelism", "namespaceParallelism")}
    value, name = min(((value, name) for name, value in limits.items() if value), default=(None, ""))
    if value:
        summary = f"Argo runs only {text.plural(int(value), 'Workflow')} at a time ({name}={value:.0f})"
        command = advice.change(installation, _ROLE, {name: advice.raised(value, 10)})
        step = f"Raise {advice.present(installation, _ROLE, name)} in the controller's ConfigMap: {command}"
    else:
        summary = "Argo limits how many Workflows run at a time"
        step = (
            "Raise parallelism or namespaceParallelism (their values could not be read) in the controller's ConfigMap."
        )
    cause = Cause(
        component=_ROLE,
        kind="configured limit",
        summary=f"{summary}, so {runs_of(case, problems)} had to wait.",
        evidence=quoted(case, problems),
        advice=step,
    )
    yield Match(case.weight(problems), cause, problems)


def pods_per_workflow(case: Case) -> Iterator[Match]:
    """Argo leaves no message on the tasks that this limit holds back, so the peak has to show it."""
    name = "workflowDefaults.parallelism"
    limit = advice.number_of(case.installation, _ROLE, name)
    rows = [row for row in case.result.parallelism if limit and 0.7 * limit <= row.peak <= limit < (row.requested or 0)]
    if limit and rows:
        cause = Cause(
            component=_ROLE,
            kind="configured limit",
            summary=f"Argo runs at most {limit:.0f} pods of one Workflow at a time ({name}={limit:.0f}).",
            evidence=[f"{row.pipeline} asked for {row.requested} tasks at once, and ran {row.peak}." for row in rows],
            advice=f"Raise or remove {advice.present(case.installation, _ROLE, name)} in the controller's ConfigMap.",
        )
        yield Match(SLOW + 0.9, cause)


def other_limits(case: Case) -> Iterator[Match]:
    rate_limit = advice.present(case.installation, _ROLE, "resourceRateLimit")
    for pattern, summary, step in (
        (_RATE_LIMITED, "Argo limits how fast it creates pods", f"Raise {rate_limit} in the controller's ConfigMap."),
        (_LOCK, "Runs share an Argo semaphore or mutex", "Raise or remove the lock that the message names."),
    ):
        if problems := case.troubles(saying=pattern):
            cause = Cause(
                component=_ROLE,
                kind="configured limit",
                summary=f"{summary}, so {runs_of(case, problems)} had to wait.",
                evidence=quoted(case, problems),
                advice=step,
            )
            yield Match(case.weight(problems), cause, problems, summary)


def deadline(case: Case) -> Iterator[Match]:
    if problems := case.broken(saying=_DEADLINE):
        cause = Cause(
            component=_ROLE,
            kind="configured limit",
            summary=f"A deadline ended {runs_of(case, problems)}.",
            evidence=quoted(case, problems),
            advice="Raise or remove activeDeadlineSeconds (its value could not be read), in the pipeline or under "
            "workflowDefaults in the controller's ConfigMap.",
        )
        yield Match(case.weight(problems), cause, problems)


def falls_behind(case: Case) -> Iterator[Match]:
    problems, installation = case.troubles(*_WAITING), case.installation
    part = dominant_part(case, "controller_wait")
    if not (problems or part):
        return
    if limited := list(workloads.cpu_limit(case, _ROLE, problems)):
        yield from limited
        return
    workers = advice.number_of(installation, _ROLE, "--workflow-workers")
    waits, busy = case.samples(_ROLE, "client_wait")[:1], case.samples(_ROLE, "busy_workers")[:1]
    qps, sent = advice.number_of(installation, _ROLE, "--qps"), case.samples(_ROLE, "requests")[:1]
    if waits and waits[0].busiest >= _CLIENT_WAIT:
        name, sign = (
            "--qps",
            f"Its requests to Kubernetes waited {text.duration(waits[0].busiest)} each for that limit.",
        )
    elif qps and sent and sent[0].busiest >= _NEAR_QPS * qps:
        # Argo 4.0.5 doesn't export that wait.
        name, sign = "--qps", f"It sent Kubernetes {text.number(sent[0].busiest)} requests a second."
    elif workers and busy and busy[0].busiest >= _WORKERS_BUSY * workers:
        name, sign = "--workflow-workers", f"{text.number(busy[0].busiest)} of its {workers:.0f} workers were busy."
    else:
        return
    more = advice.raised(advice.number_of(installation, _ROLE, name), 40)
    values: dict[str, object] = {name: more, "--burst": 2 * more} if name == "--qps" else {name: more}
    cause = Cause(
        component=_ROLE,
        kind="configured limit",
        summary=f"Argo's workflow controller fell behind, limited by {advice.present(installation, _ROLE, name)}.",
        evidence=[sign, *quoted(case, problems)],
        advice=f"Raise that limit: {advice.change(installation, _ROLE, values)}",
    )
    yield Match(max(SLOW + 0.7, case.weight(problems)), cause, problems)


def ignores_workflows(case: Case) -> Iterator[Match]:
    if not (problems := case.broken(*_WAITING)):
        return
    some = bool(case.stage.runs.succeeded)
    log = advice.on_workload(case.installation, _ROLE, "logs", "--tail=200")
    cause = Cause(
        component=_ROLE,
        kind="bug" if some else "unavailable",
        summary=f"Argo's workflow controller left {runs_of(case, problems)} waiting, with no pod at work.",
        evidence=quoted(case, problems),
        advice=f"Look for these Workflows in its log: {log}"
        + (" A restart makes it look at every Workflow again." if some else ""),
    )
    yield Match(case.weight(problems), cause, problems)


def requeue_time(case: Case) -> Iterator[Match]:
    """It is the same at any load, so it explains a missed objective, and never a growing queue."""
    baseline = any(stage.verdict == "passed" and stage.runs.succeeded for stage in case.result.stages)
    part = dominant_part(case, "controller_wait")
    if part and case.missed_run_time and not (baseline or case.runs_queued or case.runs_with(case.result.run_problems)):
        installation, name = case.installation, "DEFAULT_REQUEUE_TIME"
        cause = Cause(
            component=_ROLE,
            kind="configured limit",
            summary="Runs spent much of their time in Argo's requeue delay, which follows each pod.",
            evidence=[part.evidence],
            advice=f"Lower {advice.present(installation, _ROLE, name)}, at the cost of more requests to Kubernetes: "
            + advice.change(installation, _ROLE, {name: "2s"}),
        )
        yield Match(LIKELY + part.share, cause)


RULES = (outage, parallelism, pods_per_workflow, other_limits, deadline, falls_behind, ignores_workflows, requeue_time)
