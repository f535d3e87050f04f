"""KFP's API server: down, short of CPU or memory, limited by its Kubernetes client, or faulty."""

import re
from collections.abc import Iterator

from kfp_users import text
from kfp_users.diagnose import advice, workloads
from kfp_users.diagnose.case import CERTAIN, SLOW, Case, Match
from kfp_users.diagnose.ceilings import KUBERNETES_CALLS_PER_RUN
from kfp_users.diagnose.evidence import quoted
from kfp_users.diagnose.rate_limit_pattern import find_pattern
from kfp_users.results import run_evidence
from kfp_users.results.model import Cause
from kfp_users.scenario.operations import Trait

_NO_ANSWER = re.compile(r"^(connection re|unreachable|timeout|http 50[234])")
# Shares of its cores, of its memory, and of what its Kubernetes client allows.
_BUSY, _FULL, _NEAR_THE_LIMIT = 0.8, 0.9, 0.75
_DEFAULT_QPS = 5.0


def outage(case: Case) -> Iterator[Match]:
    problems, errors = case.troubles(run_evidence.NOT_REPORTED), case.errors_saying(_NO_ANSWER)
    restarts = case.series("apiserver.restarts")
    if case.faults("api-server", "down", "restarted"):
        yield from workloads.outage(case, "api-server", "so calls got no answer", problems, errors)
    elif restarts and max(restarts) > min(restarts):
        cause = Cause(
            component="api-server",
            kind="unavailable",
            summary="The API server restarted.",
            evidence=["Its /metrics showed a new process.", *quoted(case, problems, errors)],
            advice=f"Read why it ended: {advice.on_workload(case.installation, 'api-server', 'logs', '--previous')}",
        )
        yield Match(CERTAIN, cause, [*problems, *errors])


def short_of_cpu(case: Case) -> Iterator[Match]:
    problems, errors = case.troubles(run_evidence.NOT_REPORTED), case.errors_saying(_NO_ANSWER)
    if not (case.slow_lines or problems):
        return
    if limited := list(workloads.cpu_limit(case, "api-server", problems, errors)):
        yield from limited
    elif (cpu := _cpu(case)) and cpu[0] >= _BUSY * cpu[1]:
        cause = Cause(
            component="api-server",
            kind="resources",
            summary="The API server ran out of CPU.",
            evidence=[f"It used {text.number(cpu[0])} of its {text.number(cpu[1])} cores (GOMAXPROCS)."],
            advice="Give it more CPU, or more replicas.",
        )
        yield Match(SLOW + 0.9, cause, problems)


def short_of_memory(case: Case) -> Iterator[Match]:
    used, limit = case.series("apiserver.memory"), case.series("apiserver.memory_limit")
    if case.slow_lines and used and limit and max(used) >= _FULL * min(limit):
        cause = Cause(
            component="api-server",
            kind="resources",
            summary="The API server was near or over its memory limit, where Go spends its time collecting garbage.",
            evidence=[f"It used {text.size(max(used))} of {text.size(min(limit))}."],
            advice=f"Raise its memory limit and GOMEMLIMIT (now {text.size(min(limit))}).",
        )
        yield Match(SLOW + 0.5, cause)


def client_limit(case: Case) -> Iterator[Match]:
    """It exports nothing about that limit. Its value must fit the load, or the calls must show its rhythm."""
    multi_user, installation = case.result.server.multi_user, case.installation
    lines = [load for load in case.slow_lines if multi_user or load.has(Trait.USES_KUBERNETES)]
    problems = case.troubles(run_evidence.NOT_REPORTED) if not case.faults("persistence-agent", "down") else []
    cpu = _cpu(case)
    if not (lines or problems) or (cpu and cpu[0] >= _BUSY * cpu[1]):
        return
    qps = advice.number_of(installation, "api-server", "CLIENTQPS")
    evidence = _demand(case, qps) if qps else []
    if pattern := find_pattern(
        [run for run in case.runs if run.operation in {load.name for load in lines}], qps or _DEFAULT_QPS
    ):
        evidence.append(
            f"Delayed creates ended in step with a limit of {text.rate(qps or _DEFAULT_QPS)}: {pattern.in_step} of "
            f"{pattern.gaps} gaps between them were a multiple of {text.duration(1 / (qps or _DEFAULT_QPS))}."
        )
    if not evidence:
        return
    more = advice.raised(qps, 20)
    value = f"CLIENTQPS={text.number(qps)}" if qps else "CLIENTQPS"
    command = advice.change(installation, "api-server", {"CLIENTQPS": more, "CLIENTBURST": 2 * more})
    errors = case.errors_saying(re.compile(r"^timeout|rate limiter"))
    cause = Cause(
        component="api-server",
        kind="configured limit",
        summary=f"Requests queued behind the API server's Kubernetes client limit ({value}).",
        evidence=[*evidence, *quoted(case, problems, errors)],
        advice=f"Raise {advice.present(installation, 'api-server', 'CLIENTQPS')}: {command}",
    )
    yield Match(max(SLOW + 0.8, case.weight(problems, errors)), cause, [*problems, *errors])


def fails_every_call(case: Case) -> Iterator[Match]:
    """An error that only some calls get may come from anything behind the server."""
    for name, calls in case.stage.operations.items():
        errors = [each for each in case.errors_saying(re.compile(r"^(http 500|bad reply)")) if each.operation == name]
        alone = [stage.operations[name] for stage in case.result.stages if stage.probe and name in stage.operations]
        if errors and (not calls.ok or any(each.failed for each in alone)):
            how = "even alone, at a low rate" if alone else "every time"
            cause = Cause(
                component="api-server",
                kind="bug",
                summary=f"The API server fails {name} {how}, so more capacity won't help.",
                evidence=quoted(case, [], errors),
                advice=f"Look for that error in its log: {advice.on_workload(case.installation, 'api-server', 'logs')}",
            )
            yield Match(case.weight([], errors), cause, errors, name)


def _cpu(case: Case) -> tuple[float, float] | None:
    """The cores that it used and has, by its own /metrics. KFP 2.2 to 2.5 don't export the second."""
    used, cores = sorted(case.series("apiserver.cpu")), case.series("apiserver.cores")
    return (used[len(used) * 3 // 4], max(cores)) if used and cores else None


def _demand(case: Case, qps: float) -> list[str]:
    """Evidence, if the stage asked about as much of the Kubernetes client as it allows."""
    stage, workload = case.stage, case.installation.workload("api-server")
    allowed = qps * max(workload.replicas if workload else 1, 1)
    lines = [load for load in case.result.scenario.load if load.name in stage.operations]
    rates = [(load, stage.operations[load.name].target_rate or 0.0) for load in lines]
    needed = sum(
        rate * (KUBERNETES_CALLS_PER_RUN if load.has(Trait.STARTS_RUNS) else load.has(Trait.USES_KUBERNETES))
        for load, rate in rates
    )
    why = f"about {KUBERNETES_CALLS_PER_RUN} for each run"
    if case.result.server.multi_user and (reviews := sum(rate for _, rate in rates)) > needed:
        needed, why = reviews, "an access review for each request"
    if needed >= _NEAR_THE_LIMIT * allowed:
        calls = f"{text.rate(needed)} calls to Kubernetes ({why})"
        return [f"This load needs {calls}, and the limit allows {text.rate(allowed, beside=needed)}."]
    burst = advice.number_of(case.installation, "api-server", "CLIENTBURST") or 0
    for load in lines:
        wait, times = (load.count - burst) / allowed, stage.operations[load.name].latency_ms
        if load.has(Trait.USES_KUBERNETES) and times and 0.7 * wait <= times.max / 1000 <= 3 * wait:
            return [f"At that limit the last of {load.count:,} calls at once waits {text.duration(wait)}, as it did."]
    return []


RULES = (outage, short_of_cpu, short_of_memory, client_limit, fails_every_call)
