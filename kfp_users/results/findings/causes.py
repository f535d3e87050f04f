"""Why a capacity stage failed. Each suspect needs its own evidence; without any, the answer is "can't tell"."""

import re
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from kfp_users import text
from kfp_users.results.findings.beat import BEAT, find_beat
from kfp_users.results.model import ErrorGroup, RunRecord, Timeline
from kfp_users.results.stages import JudgedStage
from kfp_users.results.tally import ACTIVE_RUNS, IN_FLIGHT, CallTally
from kfp_users.scenario.model import Load, Scenario

# Shares of the API server's cores and memory.
_BUSY, _IDLE, _FULL = 0.8, 0.5, 0.9
_USE_KUBERNETES = ("start_run", "terminate_run", "retry_run", "delete_run", "create_recurring_run")
_NO_CONNECTIONS = re.compile(r"too many connections|max_user_connections|Error (1040|1203|1226)", re.IGNORECASE)
_SERVER_DOWN = {"connection refused", "unreachable", "connection reset", "http 502", "http 503", "auth"}


class Failure(NamedTuple):
    scenario: Scenario
    stage: JudgedStage
    # The operation that gave way, its trial alone, and its errors.
    load: Load | None
    probe: JudgedStage | None
    errors: Sequence[ErrorGroup]
    timeline: Timeline
    multi_user: bool
    # The runs that the operation started in this stage.
    runs: Sequence[RunRecord] = ()

    @property
    def calls(self) -> CallTally:
        return self.stage.evidence.calls[self.load.name] if self.load else CallTally()

    @property
    def uses_kubernetes(self) -> bool:
        return self.multi_user or (self.load is not None and self.load.do in _USE_KUBERNETES)

    def reading(self, name: str) -> Sequence[float]:
        return self.stage.evidence.readings.get(name, ())

    @property
    def cpu(self) -> tuple[float, float] | None:
        """The cores that the API server used, and those that it has."""
        used = self.reading("apiserver.cpu")
        return (median(used), max(self.reading("apiserver.cores"), default=1.0)) if used else None


class Diagnosis(NamedTuple):
    cause: str
    summary: str
    advice: str
    evidence: tuple[str, ...] = ()


def diagnose(failure: Failure) -> Diagnosis:
    suspects = (_generator, _crash, _bug, _resources, _limit, _own_limits)
    found = next(filter(None, (suspect(failure) for suspect in suspects)), None) or _unknown(failure)
    return found._replace(evidence=(*found.evidence, *_circumstances(failure)))


def _generator(failure: Failure) -> Diagnosis | None:
    if not failure.stage.saturation:
        return None
    summary = f"the generator, not the server, was the limit ({failure.stage.saturation})."
    return Diagnosis("generator", summary, "Add workers (--processes N, or --workers in a cluster) and test again.")


def _crash(failure: Failure) -> Diagnosis | None:
    restarts = failure.reading("apiserver.restarts")
    if not restarts or max(restarts) == min(restarts):
        return None
    advice = "See why the ml-pipeline pod ended (kubectl describe pod); if it was OOMKilled, raise its memory limit."
    return Diagnosis("resources", "the API server restarted.", advice)


def _bug(failure: Failure) -> Diagnosis | None:
    if not (failure.probe and failure.load and failure.probe.broken):
        return None
    alone = failure.probe.evidence.calls[failure.load.name]
    if alone.drops or _SERVER_DOWN & set(alone.errors) or _out_of_connections(failure):
        return None
    if not alone.failed and not failure.probe.result.runs.failed:
        # The trial is a handful of calls, and other people's calls draw on the same limit.
        if find_beat(failure.runs):
            return None
        summary = "it is too slow even alone at a low rate, so the cause is not this test's load."
        return Diagnosis("can't tell", summary, "Look at what else loads the server, and at the stored history.")
    advice = "More capacity won't help. Start from the error above, or the failed runs, and the API server's log."
    return Diagnosis("bug", "it fails alone at a low rate too, which points to a bug, not to capacity.", advice)


def _out_of_connections(failure: Failure) -> bool:
    return any(_NO_CONNECTIONS.search(group.example) for group in failure.errors)


def _resources(failure: Failure) -> Diagnosis | None:
    if _out_of_connections(failure):
        advice = "Raise MySQL's max_connections (151 by default); the API server's pool has no limit of its own."
        return Diagnosis("resources", "the database ran out of connections.", advice)
    if (cpu := failure.cpu) and cpu[0] >= _BUSY * cpu[1]:
        advice = "Raise the CPU limit of the ml-pipeline Deployment, or its replicas."
        return Diagnosis("resources", "the API server ran out of CPU.", advice)
    used, limit = failure.reading("apiserver.memory"), failure.reading("apiserver.memory_limit")
    if used and limit and max(used) >= _FULL * min(limit):
        summary = f"the API server used {text.size(max(used))} of its {text.size(min(limit))} of memory."
        return Diagnosis("resources", summary, "Raise the memory limit of the ml-pipeline Deployment.")
    waiting = failure.reading("pods.unschedulable")
    if waiting and median(waiting) > 0:
        summary = f"up to {text.plural(int(max(waiting)), 'pod')} could not be scheduled."
        return Diagnosis("resources", summary, "Add nodes, or lower the steps' resource requests.")
    return None


def _limit(failure: Failure) -> Diagnosis | None:
    calls, cpu = failure.calls, failure.cpu
    if calls.failed and calls.errors.get("http 429", 0) > calls.failed / 2:
        advice = "KFP never answers 429 itself. Look at the rate limit of the ingress or mesh before it."
        return Diagnosis("configured limit", "a rate limit answered HTTP 429.", advice)
    if not failure.uses_kubernetes or cpu is None or cpu[0] >= _IDLE * cpu[1]:
        return None
    why = "Each request's access review is a call" if failure.multi_user else "Each run costs about three calls"
    advice = (
        f"Raise CLIENTQPS and CLIENTBURST (5 and 10 by default) on the ml-pipeline Deployment. {why} to Kubernetes."
    )
    if beat := find_beat(failure.runs):
        return Diagnosis(
            "configured limit",
            f"calls waited and were let through on a beat of {text.rate(1 / BEAT)} while the API server was idle, "
            "which points to a configured limit.",
            advice,
            (
                f"Of {beat.gaps} gaps between the ends of delayed calls, {beat.on_beat} were a multiple of "
                f"{text.duration(BEAT)}, and {beat.halfway} lay halfway between two.",
            ),
        )
    others = "the pod's CPU limit and the database"
    if (ceiling := _flat_ceiling(failure)) is not None:
        sign = f"it stayed at {text.rate(ceiling)}"
    elif (lag := _reporting_lag(failure)) is not None:
        # Creating a run and recording its end share one Kubernetes client, and the reports give way first.
        sign = f"the ends of runs were recorded ever later, up to {text.duration(lag)},"
        others = f"the persistence agent's NUM_WORKERS, {others}"
    else:
        return None
    return Diagnosis(
        "configured limit",
        f"{sign} while the API server was idle, which points to a configured limit.",
        f"{advice} If they are high already, look at {others}.",
    )


def _reporting_lag(failure: Failure) -> float | None:
    """The longest lag, if the runs' backlog grew and it grew there, not in waiting or executing."""
    growth, lag = failure.stage.backlogs.get("run"), failure.stage.result.runs.lag_s
    return lag.max if growth and lag and lag.p90 - lag.min >= growth / 2 else None


def _flat_ceiling(failure: Failure) -> float | None:
    """The rate at which calls ended, if that was steady and below the offered one while they queued."""
    if failure.load is None or failure.load.name not in failure.stage.backlogs:
        return None
    result, timeline = failure.stage.result, failure.timeline
    # The first third is left out, since a limit allows a burst.
    ended = [
        step.operations[failure.load.name].ended_ok / timeline.step_s if failure.load.name in step.operations else 0.0
        for index, step in enumerate(timeline.steps)
        if result.start + (result.end - result.start) / 3 <= (index + 0.5) * timeline.step_s < result.end
    ]
    if len(ended) < 2:
        return None
    early, late = fmean(ended[: len(ended) // 2]), fmean(ended[len(ended) // 2 :])
    offered = result.operations[failure.load.name].target_rate or 0.0
    steady = min(early, late) >= 0.6 * max(early, late) > 0
    return fmean(ended) if steady and fmean(ended) < 0.95 * offered else None


def _own_limits(failure: Failure) -> Diagnosis | None:
    """Our own caps count only while the server's times stayed level; otherwise they merely followed it."""
    if failure.stage.backlogs or failure.calls.failed:
        return None
    for reason, key in ((ACTIVE_RUNS, "active_runs"), (IN_FLIGHT, "in_flight")):
        if dropped := failure.calls.drops.get(reason):
            summary = f"the scenario's own limits.{key} dropped {text.plural(dropped, 'call')}."
            return Diagnosis("generator", summary, f"If the cluster can bear more, raise limits.{key} and test again.")
    return None


def _unknown(failure: Failure) -> Diagnosis:
    if failure.cpu is None:
        advice = "Add `observe: [apiserver]` with -H at the API server's own port, to tell a limit from lack of CPU."
    elif set(failure.stage.backlogs) == {"run"}:
        advice = (
            "Calls kept up and runs fell behind, in waiting or executing. "
            "Look at the workflow controller's parallelism and at quotas, and add `observe: [pods]`."
        )
    elif failure.uses_kubernetes and not failure.calls.failed:
        advice = (
            "Calls waited while the API server had CPU to spare, but no ceiling showed yet. Try a higher CLIENTQPS "
            "(5 by default) first; longer stages, or a PromQL query on the database, would tell more."
        )
    else:
        advice = "The API server had CPU to spare. Observe the database with a PromQL query, and add `pods`."
    return Diagnosis("can't tell", "the evidence doesn't tell why.", advice)


def _circumstances(failure: Failure) -> list[str]:
    lines = [
        f"{group.count:,} of {group.operation}: {group.error_class}: {group.cause}" for group in failure.errors[:2]
    ]
    if cpu := failure.cpu:
        lines.append(f"The API server used {text.number(cpu[0])} of {text.number(cpu[1])} cores.")
    else:
        lines.append("The API server's CPU is not available.")
    if failure.probe and failure.load and (alone := failure.probe.result.operations.get(failure.load.name)):
        typical = text.duration(alone.measured.latency.percentile(50))
        broken = "".join(f"; {each.subject} missed {each.text}" for each in failure.probe.broken[:1])
        outcome = f"{alone.ok} of {text.plural(alone.scheduled, 'call')} succeeded, median {typical}{broken}"
        lines.append(f"Alone at {text.rate(alone.target_rate)}, {outcome}.")
    return lines
