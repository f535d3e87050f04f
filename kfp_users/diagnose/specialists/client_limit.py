"""The limits on the API server's requests to Kubernetes, and on the agent's to it. Neither exports anything of them."""

from collections.abc import Iterator
from typing import Final

from kfp_users import text
from kfp_users.diagnose.case import Case
from kfp_users.diagnose.ceilings import KUBERNETES_CALLS_PER_RUN
from kfp_users.diagnose.checks import own_cpu
from kfp_users.diagnose.descend import OWN_LIMIT
from kfp_users.diagnose.rate_limit_pattern import find_pattern
from kfp_users.diagnose.reason import Reason, present, raised, setting
from kfp_users.diagnose.stage import Stage
from kfp_users.diagnose.symptom import SLOW, Symptom
from kfp_users.scenario.operations import Trait

_SERVER: Final = "api-server"
_AGENT: Final = "persistence-agent"
# Shares of its cores, and of what its Kubernetes client allows.
_BUSY, _NEAR_THE_LIMIT = 0.8, 0.75
_DEFAULT_QPS, _DEFAULT_WORKERS = 5.0, 2


def api_server(case: Case, symptom: Symptom) -> Iterator[Reason]:
    """Its value must fit the load, the calls must show its rhythm, or the server must say so."""
    cpu, qps, stage = own_cpu(case), case.number(_SERVER, "CLIENTQPS"), case.stage
    affected = symptom.owner in (_SERVER, _AGENT) and "control-plane" in symptom.suspects
    if not (affected and symptom.waited) or (cpu and cpu[0] >= _BUSY * cpu[1]):
        return
    logged = [each for each in case.said_by(_SERVER) if OWN_LIMIT.search(each.text)]
    said = [*symptom.words, *[each.text for each in logged] * (sum(each.count for each in logged) > 2)]
    evidence = [f"It said: {line}" for line in said if OWN_LIMIT.search(line)][:1]
    if stage:
        evidence += _demand(case, stage, qps) if qps else []
        names, limit = {load.name for load in stage.slow_lines}, qps or _DEFAULT_QPS
        if pattern := find_pattern([run for run in stage.runs if run.operation in names], limit):
            evidence.append(
                f"Delayed creates ended in step with a limit of {text.rate(limit)}: {pattern.in_step} of "
                f"{pattern.gaps} gaps between them were a multiple of {text.duration(1 / limit)}."
            )
    if evidence:
        value, more = f"CLIENTQPS={text.number(qps)}" if qps else "CLIENTQPS", raised(qps, 20)
        what = f"Requests queued behind the API server's Kubernetes client limit ({value})"
        remedy = setting(case, _SERVER, {"CLIENTQPS": more, "CLIENTBURST": 2 * more})
        advice = f"Raise {present(case, _SERVER, 'CLIENTQPS')}."
        yield Reason(_SERVER, "configured limit", what, advice, 0.8, evidence, remedy)


def agent(case: Case, symptom: Symptom) -> Iterator[Reason]:
    """More runs waited than it has workers, and their waits ended."""
    workers, problem = case.number(_AGENT, "NUM_WORKERS"), symptom.problem
    if not (problem and symptom.sure and (symptom.owner, symptom.severity) == (_AGENT, SLOW)):
        return
    if case.runs_with([problem]) - problem.still_waiting > (workers or _DEFAULT_WORKERS):
        lag = case.busiest(_AGENT, "lag")
        yield Reason(
            _AGENT,
            "configured limit",
            "The persistence agent fell behind, while the API server kept up",
            f"Raise its {present(case, _AGENT, 'NUM_WORKERS')}.",
            min(symptom.share, 0.5),
            [f"It was {text.duration(lag)} behind."] * bool(lag),
            setting(case, _AGENT, {"NUM_WORKERS": raised(workers, 8)}),
        )


def _demand(case: Case, stage: Stage, qps: float) -> list[str]:
    """Evidence, if the stage asked about as much of the Kubernetes client as it allows."""
    calls, workload = stage.figures.operations, case.workload(_SERVER)
    allowed = qps * max(workload.replicas if workload else 1, 1)
    lines = [load for load in stage.result.scenario.load if load.name in calls]
    rates = [(load, calls[load.name].target_rate or 0.0) for load in lines]
    needed = sum(
        rate * (KUBERNETES_CALLS_PER_RUN if load.has(Trait.STARTS_RUNS) else load.has(Trait.USES_KUBERNETES))
        for load, rate in rates
    )
    why = f"about {KUBERNETES_CALLS_PER_RUN} for each run"
    if stage.result.server.multi_user and (reviews := sum(rate for _, rate in rates)) > needed:
        needed, why = reviews, "an access review for each request"
    if needed >= _NEAR_THE_LIMIT * allowed:
        need = f"{text.rate(needed)} calls to Kubernetes ({why})"
        return [f"This load needs {need}, and the limit allows {text.rate(allowed, beside=needed)}."]
    burst = case.number(_SERVER, "CLIENTBURST") or 0
    for load in lines:
        wait, times = (load.count - burst) / allowed, calls[load.name].latency_ms
        if load.has(Trait.USES_KUBERNETES) and times and 0.7 * wait <= times.max / 1000 <= 3 * wait:
            return [f"At that limit the last of {load.count:,} calls at once waits {text.duration(wait)}, as it did."]
    return []
