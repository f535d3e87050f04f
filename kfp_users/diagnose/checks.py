"""The questions that every component is asked: is it up and reachable, or short of CPU, memory, disk or time."""

from collections.abc import Iterator
from dataclasses import replace

from kfp_users import text
from kfp_users.diagnose.case import Case, Samples
from kfp_users.diagnose.descend import is_down_from_outside
from kfp_users.diagnose.reason import AFTER_NODE, CERTAIN, Reason, hung, raised, setting
from kfp_users.diagnose.statements import database_share, plan_lines, slow_in_the_database, statement_line
from kfp_users.diagnose.symptom import Symptom
from kfp_users.diagnose.ways import check_ways
from kfp_users.installation.table import PARTS, title
from kfp_users.results.installation import Fault, kubectl_command, parse_quantity
from kfp_users.results.model import Component
from kfp_users.scenario.operations import Trait

# The shares of scheduling periods in which a container was throttled, and of a limit that counts as used up.
_THROTTLED, _AT_LIMIT, _DISK_FULL = 0.4, 0.85, 0.98
# The samples in which the pods of a burst start.
_BRIEF = 4
# Kubernetes' own objective for a request. A run waits for some forty writes, so those tell sooner.
_SLOW_REQUEST_S, _SLOW_WRITE_S = 1.0, 0.25
_MISSED_PROBES = ("NotReady", "NoEndpoints")
_BUSY_NODE = 0.6
# Two readings of the installation.
_RECOVERED_S = 20.0


def check(case: Case, component: Component, symptom: Symptom) -> Iterator[Reason]:
    if component == "node":
        yield from _node(case, symptom)
    else:
        # An owner that was stopped from outside would be down even if all that it calls were up.
        is_own = component == symptom.owner and is_down_from_outside(case, component)
        for reason in _outage(case, component, lookups_failed=any("lookup " in line for line in symptom.words)):
            yield replace(reason, strength=reason.strength + is_own)
    yield from _full_disks(case, component)
    yield from check_ways(case, component, symptom)
    if component == "control-plane":
        yield from _control_plane(case, symptom)
    if component == "admission":
        yield from _webhooks(case, symptom)
    if component == "database":
        yield from _statements(case, symptom)
    if symptom.waited:
        yield from _cpu_limit(case, component)
        yield from _memory_limit(case, component)


def nodes_under(case: Case, *under: Component) -> list[Samples]:
    """The share of CPU in use, the busiest first. Without components, of all nodes."""
    hosts = {pod.node for workload in filter(None, map(case.workload, under)) for pod in workload.pods or ()}
    return [node for node in case.samples("node", "cpu_share") if not under or node.instance in hosts]


def busy_nodes(case: Case, *under: Component, briefly: bool = False) -> list[Samples]:
    """Saturated for half of the time or, `briefly`, for as long as the pods of a burst take to start."""
    nodes = nodes_under(case, *under)
    if briefly:
        nodes = [Samples(node.instance, sorted(node.values)[-_BRIEF:]) for node in nodes]
    return [node for node in nodes if node.busiest >= _AT_LIMIT]


def node_line(node: Samples) -> str:
    return f"Node {node.instance} used {text.percent(node.busiest)} of its CPU while it was busiest."


def fault_line(fault: Fault) -> str:
    where = f" in namespace {fault.namespace}" if fault.namespace else ""
    return f"{fault.object}{where}: {fault.reason}{f': {fault.message}' if fault.message else ''}"


def _outage(case: Case, component: Component, *, lookups_failed: bool) -> Iterator[Reason]:
    faults, name = case.faults_of(component, "down", "restarted"), title(component)
    restarts = case.series.get("apiserver.restarts") if component == "api-server" else None
    # Some clusters replace CoreDNS with another resolver, and leave it at zero.
    faults = [each for each in faults if (component, each.reason) != ("dns", "ScaledToZero") or lookups_failed]
    if not faults:
        if restarts and max(restarts) > min(restarts):
            evidence, advice = ["Its /metrics showed a new process."], "Read why in its previous container's log."
            yield Reason(component, "unavailable", f"{name} restarted", advice, CERTAIN, evidence)
        return
    # The latest state of the workload is what has to be mended.
    faults.sort(key=lambda each: (each.state != "down", each.object.startswith("service/"), -each.end))
    fault, workload = faults[0], case.workload(component)
    what = f"{name} {'is down' if fault.state == 'down' else 'restarted'}"
    down = Reason(component, "unavailable", what, "", CERTAIN, [fault_line(each) for each in faults[:2]])

    def look(verb: str, *options: str) -> list[str]:
        return [kubectl_command(case.installation.context, fault.namespace, verb, fault.object, *options)]

    if any("OOMKilled" in f"{each.reason} {each.message}" for each in faults):
        killed = replace(down, kind="resources", what=f"{name} was killed for using too much memory")
        if workload and workload.limit("memory"):
            yield _with_higher_limit(case, killed, "memory")
        else:
            yield replace(killed, advice="It has no memory limit, so its node ran out. Add memory.")
    elif all(each.state != "down" or each.reason in _MISSED_PROBES for each in faults) and (
        # Without CPU it misses its probes, and Kubernetes then takes it out of service or restarts it.
        starved := next(_cpu_limit(case, component), None) or _out_of_cpu(busy_nodes(case, component))
    ):
        evidence = [*starved.evidence, f"{name} then stopped answering.", *down.evidence]
        yield replace(starved, strength=CERTAIN, evidence=evidence)
    elif fault.reason == "ScaledToZero":
        yield replace(down, advice="Start it again.", remedy=setting(case, component, {"replicas": 1}, 0))
    elif fault.reason == "NoService":
        yield replace(down, what=f"{name} has no Service", advice="Create its Service again, from KFP's manifests.")
    elif fault.object.startswith("service/"):
        advice = "Start what should answer behind that Service, or correct its selector."
        yield replace(down, advice=advice, look=look("describe"))
    elif fault.state == "restarted" or fault.reason in ("CrashLoopBackOff", "Error"):
        yield replace(down, advice="Mend what its last lines say.", look=look("logs", "--previous"))
    elif case.stage and all(each.end + _RECOVERED_S < case.stage.figures.end for each in faults):
        advice = "It came back by itself. Look for an eviction, a drain or a rollout at that time."
        yield replace(down, what=f"{name} was down for a while", advice=advice, look=look("describe"))
    else:
        yield replace(down, advice="Mend what keeps its pod from being ready.", look=look("describe"))


def _cpu_limit(case: Case, component: Component) -> Iterator[Reason]:
    workload, name = case.workload(component), title(component)
    if workload and (limit := workload.limit("cpu")):
        throttled, used = case.busiest(component, "throttled"), case.busiest(component, "cpu")
        if (throttled or 0) >= _THROTTLED or (used or 0) >= _AT_LIMIT * (parse_quantity(limit) or 1e9):
            evidence = [f"It was throttled in {text.percent(throttled)} of its CPU scheduling periods."] * bool(
                throttled
            )
            evidence += [f"It used {text.number(used)} cores of its limit of {limit}."] * bool(used)
            reason = Reason(component, "resources", f"{name} was held to its CPU limit of {limit}", "", 0.9, evidence)
            yield _with_higher_limit(case, reason, "cpu")
            return
    if component == "api-server" and (cpu := own_cpu(case)) and cpu[0] >= _AT_LIMIT * cpu[1]:
        evidence = [f"It used {text.number(cpu[0])} of its {text.number(cpu[1])} cores (GOMAXPROCS)."]
        yield Reason(component, "resources", f"{name} ran out of CPU", "Give it more CPU or replicas.", 0.9, evidence)


def own_cpu(case: Case) -> tuple[float, float] | None:
    """The cores that the API server used and has, by its own /metrics. KFP 2.2 to 2.5 don't export the second."""
    used, cores = sorted(case.series.get("apiserver.cpu", ())), case.series.get("apiserver.cores")
    return (used[len(used) * 3 // 4], max(cores)) if used and cores else None


def _memory_limit(case: Case, component: Component) -> Iterator[Reason]:
    """Only Go's own limit slows a program. A container's kills it."""
    used, limit = case.series.get("apiserver.memory"), case.series.get("apiserver.memory_limit")
    if component == "api-server" and used and limit and max(used) >= _AT_LIMIT * min(limit):
        yield Reason(
            component,
            "resources",
            "The API server was at its GOMEMLIMIT, where Go spends its time collecting garbage",
            f"Raise GOMEMLIMIT (now {text.size(min(limit))}), and its memory limit if that is lower.",
            0.5,
            [f"It used {text.size(max(used))} of {text.size(min(limit))}."],
            setting(case, component, {"GOMEMLIMIT": f"{raised(max(used) / 2**21, 512)}MiB"}),
        )


def _with_higher_limit(case: Case, reason: Reason, resource: str) -> Reason:
    workload = case.workload(reason.component)
    assert workload is not None
    limit = workload.limit(resource)
    now = parse_quantity(limit) or 0
    more = f"{raised(now * 1000, 1000)}m" if resource == "cpu" else f"{raised(now / 2**21, 512)}Mi"
    advice = f"Raise its {'CPU' if resource == 'cpu' else resource} limit (now {limit})."
    if limit != workload.limits.get(resource):
        advice += " Its pod has that limit from elsewhere, such as a LimitRange or an autoscaler."
    return replace(reason, advice=advice, remedy=setting(case, reason.component, {f"limits.{resource}": more}))


def _full_disks(case: Case, component: Component) -> Iterator[Reason]:
    for volume in case.signs.volumes or ():
        full = volume.free_bytes <= (1 - _DISK_FULL) * volume.capacity_bytes or volume.free_inodes == 0
        # On a large disk, that share is still room to work in.
        if volume.role == (PARTS[component].role or component) and full and volume.free_bytes < 2**30:
            size = f"{text.size(volume.free_bytes)} free of {text.size(volume.capacity_bytes)}"
            evidence = [f"{volume.object} {volume.name}: {size}{', and no inode' * (volume.free_inodes == 0)}."]
            advice = "Enlarge that volume, or delete from it what isn't needed."
            yield Reason(component, "resources", f"{title(component)} ran out of disk", advice, 1.5, evidence)


def _node(case: Case, symptom: Symptom) -> Iterator[Reason]:
    faults = case.faults_of("node", "down", "degraded")
    own = f"node/{symptom.problem.node}" if symptom.problem and symptom.waited else ""
    are_most = symptom.owner in ("node", "scheduler") and len(faults) >= (case.installation.node_count or 1) / 2
    for fault in [each for each in faults if are_most or (each.object, each.reason) == (own, "NotReady")][:1]:
        what = f"Node {fault.object.removeprefix('node/')} takes no pods ({fault.reason})"
        advice = "Uncordon it." if fault.reason == "Cordoned" else PARTS["node"].advice
        look = [kubectl_command(case.installation.context, "", "describe", fault.object)]
        yield Reason("node", "unavailable", what, advice, 1.5, [fault_line(fault)], look=look)
    if symptom.waited and not symptom.stuck:
        # Only the nodes under what was called, and under its database, can slow a call.
        is_call = symptom.owner == "api-server" or symptom.seconds or (symptom.error and symptom.owner != "gateway")
        under: list[Component] = [symptom.owner, "database"] if symptom.owner and is_call else []
        briefly = bool(case.stage and case.stage.slow_pods and not under)
        yield from filter(None, [_out_of_cpu(busy_nodes(case, *under, briefly=briefly))])


def _out_of_cpu(busy: list[Samples]) -> Reason | None:
    if not busy:
        return None
    advice = (
        "Add nodes or CPU, or move other work off them. KFP's own pods request no CPU by default, so neither the "
        "scheduler nor an autoscaler sees this load."
    )
    which = f"Node {busy[0].instance}" if len(busy) == 1 else f"{len(busy)} nodes"
    return Reason("node", "resources", f"{which} ran out of CPU", advice, _BUSY_NODE, list(map(node_line, busy[:3])))


def _statements(case: Case, symptom: Symptom) -> Iterator[Reason]:
    """Whatever slows the database's machine slows its statements, so that comes first."""
    if symptom.waited and (waits := case.series.get("database.unanswered")):
        yield hung("database", f"kfp-load's own query of its counters got no answer in {text.duration(max(waits))}.")
    between = (case.database_load and case.database_load.between_statements_s) or 0.0
    is_idle = (cpu := case.busiest("api-server", "cpu")) is not None and cpu < _AT_LIMIT / 2
    is_idle &= symptom.owner != "metadata-store"
    if is_idle and not symptom.problem and between >= database_share(case, symptom) > 0:
        what = "Statements were slow on their way between the API server and the database"
        advice = "Bring the two closer on the network, or speed up the proxy between them."
        evidence = [f"MySQL waited {text.duration(between)} for the next statement of open transactions."]
        evidence += [f"The API server used only {text.number(cpu)} cores meanwhile."]
        yield Reason("database", "resources", what, advice, 0.15, evidence)
    if is_idle and (unfinished := _calls_that_wait_for_the_database(case, symptom)):
        what = "The API server got no answer from the database"
        advice = "If MySQL is well, look for a firewall, a NetworkPolicy or a proxy that drops what is sent to it."
        evidence = [f"It was idle, with {text.plural(unfinished, 'call')} unfinished. These need only the database."]
        yield Reason("database", "unavailable", what, advice, 0.15, evidence)
    for slowest in slow_in_the_database(case, symptom)[:1]:
        advice = "Look at the CPU and the disk of the database's machine, or store fewer runs."
        evidence = [statement_line(slowest), *plan_lines(slowest)]
        yield Reason("database", "resources", "The database was slow at one statement", advice, 0.2, evidence)


def _calls_that_wait_for_the_database(case: Case, symptom: Symptom) -> int:
    """In multi-user mode, every call asks Kubernetes too."""
    group, handled, result = symptom.error, case.signs.handled, case.stage.result if case.stage else None
    if not (group and handled and result and group.error_class == "timeout") or result.server.multi_user:
        return 0
    others = Trait.USES_KUBERNETES | Trait.UPLOADS | Trait.CUSTOM | Trait.READS_PIPELINE_METRICS
    others |= Trait.NONE if result.server.step_store == "api-server" else Trait.WRITES_STEPS
    return handled.unfinished * any(
        each.name == group.operation and not each.has(others) for each in result.scenario.load
    )


def _control_plane(case: Case, symptom: Symptom) -> Iterator[Reason]:
    name, advice = title("control-plane"), PARTS["control-plane"].advice
    if failed := case.signs.failed_checks:
        evidence = [f"Its health check {check} failed: {why}" for check, why in list(failed.items())[:3]]
        yield Reason("control-plane", "unavailable", f"{name} is unhealthy", advice, 1.5, evidence)
    ours, writes = (case.busiest("control-plane", each) or 0.0 for each in ("latency", "write_latency"))
    is_stuck = symptom.stuck and symptom.problem is not None
    # Only our own requests include the way to the cluster. Writes that are a little slow keep no run stuck.
    if symptom.waited and (ours >= _SLOW_REQUEST_S or writes >= (_SLOW_REQUEST_S if is_stuck else _SLOW_WRITE_S)):
        # A saturated node under it, or a webhook, would cause this too.
        slowest = max(ours, writes)
        evidence = [f"Requests to Kubernetes took {text.duration(slowest)}."]
        strength = AFTER_NODE * min(1.0, slowest / _SLOW_REQUEST_S)
        yield Reason("control-plane", "resources", f"{name} was slow", advice, strength, evidence)


def _webhooks(case: Case, symptom: Symptom) -> Iterator[Reason]:
    for hook in case.signs.webhooks or ():
        if "workflows" not in hook.resources and symptom.owner not in ("workflow-controller", "admission", None):
            continue
        evidence = [f"It is in {hook.object}, with failurePolicy {hook.failure_policy}."]
        evidence += [f"Its Service {hook.service} has no ready endpoint."] * (hook.serving is False)
        advice = "Bring the webhook's service back or speed it up, or exempt the runs' namespace from it."
        look = [kubectl_command(case.installation.context, "", "describe", hook.object)]
        if symptom.waited and hook.calls and hook.mean_s and hook.mean_s >= _SLOW_WRITE_S:
            calls = f"In {text.duration(hook.counted_s)}, {text.plural(hook.calls, 'call')}"
            took = f"{calls} took {text.duration(hook.mean_s)} each"
            evidence.insert(0, f"{took}, and {hook.failures or 0} failed. It may take {text.duration(hook.timeout_s)}.")
            strength = 0.85 * min(1.0, hook.mean_s / _SLOW_REQUEST_S)
            what = f"New {' and '.join(hook.resources)} waited for the admission webhook {hook.name}"
            yield Reason("admission", "unavailable", what, advice, strength, evidence, look=look)
        elif hook.serving is False and hook.failure_policy == "Fail":
            what = f"The admission webhook {hook.name} is down"
            yield Reason("admission", "unavailable", what, advice, 1.5, evidence, look=look)
