"""The causes that any of KFP's components can have: it is down, it restarted, or it is short of CPU."""

from collections.abc import Iterator, Sequence

from kfp_users import text
from kfp_users.diagnose import advice
from kfp_users.diagnose.busy_nodes import busy_nodes_under, out_of_cpu
from kfp_users.diagnose.case import BROKEN, CERTAIN, SLOW, Case, Match
from kfp_users.diagnose.evidence import fault_line, quoted
from kfp_users.results.installation import Fault, Role, parse_quantity
from kfp_users.results.model import Cause, Component, ErrorGroup
from kfp_users.results.run_evidence import RunProblem

NAMES: dict[Role, tuple[Component, str]] = {
    "api-server": ("api-server", "The API server"),
    "persistence-agent": ("persistence-agent", "The persistence agent"),
    "workflow-controller": ("workflow-controller", "Argo's workflow controller"),
    "metadata-store": ("metadata-store", "The metadata store"),
    "database": ("database", "The database"),
    "object-store": ("object-store", "The object store"),
}
# The share of scheduling periods in which a container was throttled, and of its CPU limit that it used.
_THROTTLED, _AT_LIMIT = 0.4, 0.85
_MISSED_PROBES = ("NotReady", "NoEndpoints")


def outage(
    case: Case, role: Role, effect: str, problems: Sequence[RunProblem], errors: Sequence[ErrorGroup] = ()
) -> Iterator[Match]:
    """The component was down or restarted, and that had the `effect`, which ends a sentence."""
    faults = case.faults(role, "restarted", "down")
    if not faults:
        return
    (component, name), installation = NAMES[role], case.installation
    evidence = [*map(fault_line, faults[:2]), *quoted(case, problems, errors)]
    workload = installation.workload(role)
    if any("OOMKilled" in f"{fault.reason} {fault.message}" for fault in faults):
        limit = workload.limits.get("memory") if workload else None
        step = (
            _raise_limit(case, role, "memory") if limit else "It has no memory limit, so its node ran out. Add memory."
        )
        summary = f"{name} was killed for using too much memory, {effect}."
        cause = Cause(component=component, kind="resources", summary=summary, evidence=evidence, advice=step)
    elif starved := _starved(case, role, faults):
        cause = starved
        cause.evidence += [f"{name} then stopped answering, {effect}.", *evidence]
    else:
        fault = next((each for each in faults if each.state == "down"), faults[0])
        summary = f"{name} {'is down' if fault.state == 'down' else 'restarted'}, {effect}."
        step = _bring_back(case, fault)
        cause = Cause(component=component, kind="unavailable", summary=summary, evidence=evidence, advice=step)
    yield Match(CERTAIN if problems or errors else BROKEN, cause, [*problems, *errors])


def cpu_limit(
    case: Case, role: Role, problems: Sequence[RunProblem], errors: Sequence[ErrorGroup] = ()
) -> Iterator[Match]:
    """The component ran into its own CPU limit. The caller has seen a delay that this would explain."""
    workload = case.installation.workload(role)
    if workload is None or not (limit := workload.limits.get("cpu")):
        return
    throttled, used = case.samples(role, "throttled")[:1], case.samples(role, "cpu")[:1]
    evidence = [f"{each.instance} used {text.number(each.busiest)} cores of its limit of {limit}." for each in used]
    if throttled and throttled[0].busiest >= _THROTTLED:
        share = text.percent(throttled[0].busiest)
        evidence.insert(0, f"{throttled[0].instance} was throttled in {share} of its CPU scheduling periods.")
    elif not (used and used[0].busiest >= _AT_LIMIT * (parse_quantity(limit) or 1e9)):
        return
    component, name = NAMES[role]
    cause = Cause(
        component=component,
        kind="resources",
        summary=f"{name} was slowed by its CPU limit of {limit}.",
        evidence=[*evidence, *quoted(case, problems, errors)],
        advice=_raise_limit(case, role, "cpu"),
    )
    yield Match(max(SLOW + 0.9, case.weight(problems, errors)), cause, [*problems, *errors])


def lack_of_cpu(case: Case, role: Role) -> Cause | None:
    """The component's own limit, or else its node, if either left it short of CPU."""
    if limited := next(cpu_limit(case, role, []), None):
        return limited.cause
    return out_of_cpu(busy) if (busy := busy_nodes_under(case, role)) else None


def _starved(case: Case, role: Role, faults: Sequence[Fault]) -> Cause | None:
    """A component without CPU misses its probes, and Kubernetes then takes it out of service or restarts it."""
    if any(fault.state == "down" and fault.reason not in _MISSED_PROBES for fault in faults):
        return None
    return lack_of_cpu(case, role)


def _raise_limit(case: Case, role: Role, resource: str) -> str:
    workload = case.installation.workload(role)
    assert workload is not None
    limit = workload.limits[resource]
    now = parse_quantity(limit) or 0
    more = f"{advice.raised(now * 1000, 1000)}m" if resource == "cpu" else f"{advice.raised(now / 2**21, 512)}Mi"
    words = ("-c", workload.container, f"--limits={resource}={more}")
    command = advice.on_workload(case.installation, role, "set resources", *words)
    return f"Raise its {'CPU' if resource == 'cpu' else resource} limit (now {limit}): {command}"


def _bring_back(case: Case, fault: Fault) -> str:
    def command(*words: str) -> str:
        return advice.kubectl(case.installation, fault.namespace, *words)

    if fault.reason == "ScaledToZero":
        return f"Start it again (replicas is now 0): {command('scale', fault.object, '--replicas=1')}"
    if fault.object.startswith("service/"):
        return f"Start what should answer behind that Service, or fix its selector: {command('describe', fault.object)}"
    if fault.state == "restarted" or fault.reason == "CrashLoopBackOff":
        return f"Read why it ended: {command('logs', fault.object, '--previous')}"
    return f"See why it isn't ready: {command('describe', fault.object)}"
