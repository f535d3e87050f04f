"""What a rate of runs needs: cores and memory from the cost of a run, and slots and settings from Little's law."""

from collections.abc import Mapping
from math import ceil

from msgspec.structs import replace

from kfp_users.diagnose.activity import runs_of, waits
from kfp_users.diagnose.room import Room, room
from kfp_users.installation.table import OF_ROLE
from kfp_users.results.cost import OWN_PODS, Need, Sizing
from kfp_users.results.installation import parse_quantity
from kfp_users.results.model import Result
from kfp_users.scenario.model import Pipeline, RecordedRun

# Near a limit, runs queue.
MARGIN = 1.25
_MILLICORE = 0.001
_IN_PODS = ("drivers", "scheduling", "image_pull", "pod_overhead", "user_code", "step_pods")


def room_in(result: Result) -> Room:
    """With the runs' measured time in pods, where a scenario knows only how long their steps wait."""
    scenario, seconds = result.scenario, _run_seconds(result)
    timed = {
        name: _as_measured(scenario.pipelines[name], seconds[name], runs.breakdown_s)
        for name, runs in result.runs_by_pipeline.items()
        if runs.breakdown_s and name in seconds
    }
    pipelines = scenario.pipelines | timed
    namespaces, multi_user = max(1, len(scenario.namespaces)), result.server.multi_user
    return room(result.installation, replace(scenario, pipelines=pipelines), seconds, namespaces, multi_user=multi_user)


def size_for(result: Result, rate: float) -> Sizing | None:
    """`rate` is of runs. None where the scenario has no rate of them, or none succeeded."""
    runs, cost = runs_of(result.scenario, _run_seconds(result)), result.cost
    if not (runs and result.runs.succeeded):
        return None
    multiple, limits = MARGIN * rate / sum(each.per_second for each in runs), room_in(result)
    active = multiple * sum(each.per_second * (each.seconds or 0.0) for each in runs)
    needs, unknown = [], list(limits.unread)
    if cost and cost.core_seconds:
        cores = (cost.cores_at_rest or 0.0) + MARGIN * rate * cost.core_seconds
        needs.append(Need(name="cores", needs=_rounded_up(cores, 1), has=cost.cores))
        if cost.parts[OWN_PODS].memory_bytes:
            memory = active * sum(each.memory_bytes or 0 for each in cost.parts.values())
            needs.append(Need(name="memory", needs=round(memory)))
    else:
        unknown.insert(0, "the CPU and memory of a run's pods")
    for workload in (result.installation and result.installation.workloads) or ():
        if cost and (use := cost.parts.get(workload.role)) and (limit := parse_quantity(workload.limit("cpu"))):
            each_replica = MARGIN * rate * use.core_seconds / max(workload.replicas, 1)
            least = max(_rounded_up(each_replica, 3), _MILLICORE)
            needs.append(Need(name=f"{OF_ROLE[workload.role]}/limits.cpu", needs=least, has=limit))
    needs.append(Need(name="active runs", needs=ceil(active)))
    # One setting may bound the load in two ways, as CLIENTQPS does in multi-user mode.
    most: dict[str, Need] = {}
    for bound in limits.bounds:
        name = f"nodes/{bound.name}" if bound.component == "node" else bound.name
        need = Need(name=name, needs=ceil(bound.needs(multiple)), has=bound.has)
        most[name] = max(most.get(name, need), need, key=lambda each: each.needs)
    needs += most.values()
    return Sizing(rate=rate, measured_rate=_highest_rate(result), margin=MARGIN, needs=needs, unknown=unknown)


def _rounded_up(need: float, digits: int) -> float:
    # The inner rounding drops the error of floating point.
    return ceil(round(need * 10.0**digits, 6)) / 10.0**digits


def _as_measured(pipeline: Pipeline, seconds: float, parts: Mapping[str, float]) -> Pipeline:
    in_pods, steps = sum(parts.get(part, 0.0) for part in _IN_PODS), waits(pipeline)
    # The breakdown follows one path, and the steps beside it have pods too.
    beside = max(0.0, (steps or 0.0) - parts.get("user_code", 0.0))
    asked = None if steps is None else {name: float(amount) for name, amount in pipeline.resources.items()}
    measured = RecordedRun(run_time=seconds, pod_time=in_pods + beside, requests=asked, limits=asked)
    return replace(pipeline, recorded=pipeline.recorded or measured)


def _run_seconds(result: Result) -> dict[str, float]:
    """Of the fastest, which did not queue."""
    return {name: runs.end_to_end_s.min for name, runs in result.runs_by_pipeline.items() if runs.end_to_end_s}


def _highest_rate(result: Result) -> float:
    passed = (
        each for each in result.stages if each.verdict == "passed" and not (each.probe or each.rising or each.burst)
    )
    at_scale_1 = sum(each.per_second for each in runs_of(result.scenario, {}))
    rates = [*(each.throughput or 0.0 for each in result.stages), *(each.scale * at_scale_1 for each in passed)]
    return round(max(rates, default=0.0) or result.runs.succeeded / max(result.duration_s, 1.0), 6)
