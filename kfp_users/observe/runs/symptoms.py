"""What a run is waiting for now, and why it failed, read from its Workflow and pods. Pure functions."""

import re
from enum import Enum, auto
from math import inf

from msgspec import Struct, structs

from kfp_users.kube.pod_status import BROKEN, IMAGE_BACKOFF, steady
from kfp_users.kube.pods import unix
from kfp_users.kube.workflows import FAILED, Workflow, WorkflowNode
from kfp_users.observe.runs.store import PodState, RunState, Source
from kfp_users.results import run_evidence as states

# The kubelet's and a registry's rate limits pass by themselves.
_PULL_LIMIT = re.compile(r"QPS exceeded|toomanyrequests|Too Many Requests")
# How Argo words a pending pod's state.
_POD_REASON = re.compile(r"(Unschedulable|(?:[A-Z][a-z]+){2,})(?:: (.*))?", re.DOTALL)
_DELETED = "pod deleted"
_REFUSAL = re.compile(r'is forbidden|admission webhook|failed calling webhook|Pod "[^"]*" is invalid')
_IMAGE = re.compile(r'image "([^"]+)"')
_WRAPPERS = ("DAG", "Steps", "StepGroup", "TaskGroup", "Retry", "Pod", "Container")


class Kind(Enum):
    """What would end a wait, which decides when it counts as stuck."""

    # Only a change to the pipeline or the cluster.
    BROKEN = auto()
    # Room under a quota or a limit, or on a node.
    LIMIT = auto()
    CONTROLLER = auto()
    AGENT = auto()
    # A container that should be brief, or whose length is known.
    CONTAINER = auto()
    # Work that is under way, however slowly.
    SLOW = auto()
    UNKNOWN = auto()
    FAILURE = auto()


class Symptom(Struct, frozen=True):
    kind: Kind
    state: str
    message: str = ""
    step: str = ""
    driver: bool = False
    pod: str = ""
    node: str = ""
    container: str = ""
    image: str = ""
    memory_limit: str | None = None
    cpu_limit: str | None = None
    default_limits: list[str] | None = None
    own_dns: dict[str, str] = {}
    exit_code: int | None = None
    source: Source = "kubernetes"
    # Seconds for which it is no wait at all, such as a built-in step's own length.
    expected: float = 0.0
    # When an autoscaler began to make room for it.
    scaling_since: float | None = None


def waits_of(run: RunState, *, pods_watched: bool) -> list[Symptom]:
    workflow = run.workflow
    if workflow and workflow.ended:
        # Once KFP has stored the end, only our own polling is behind.
        return [Symptom(Kind.AGENT, states.NOT_REPORTED)] if run.watched and not workflow.stored else []
    if run.workflow_deleted:
        return [Symptom(Kind.BROKEN, states.WORKFLOW_DELETED)]
    live = [state for state in run.pods.values() if state.live]
    waits = [_pod_wait(run, state) for state in live]
    if workflow is None:
        return waits
    if workflow.status.phase == "Pending" and workflow.status.message:
        return [Symptom(Kind.LIMIT, states.POSTPONED, workflow.status.message, source=run.source)]
    with_pod = run.pods_by_node()
    active = [node for node in workflow.status.nodes.values() if node.active and node.name not in with_pod]
    waits += filter(None, (_node_wait(run, node) for node in active))
    if any(node.type not in _WRAPPERS or node.message.startswith("Backoff for") for node in active):
        # Suspended, or between attempts: the pipeline asked for this wait.
        waits.append(Symptom(Kind.SLOW, states.RUNNING, "it is suspended, or between attempts", expected=inf))
    return waits or _wait_without_pods(run, workflow, active, pods_watched)


def failure_of(run: RunState) -> Symptom | None:
    """The first step that failed for good, or else what the Workflow says."""
    workflow = run.workflow
    if workflow and (node := _first_failed(workflow)):
        return _failure_at(run, node)
    if not (workflow and workflow.status.nodes) and run.record and run.record.outcome == "failed":
        failures = (_pod_failure(run, state, "") for state in reversed(run.pods.values()))
        if failure := next(filter(None, failures), None):
            return failure
    if workflow and workflow.status.phase in FAILED:
        return Symptom(Kind.FAILURE, workflow.status.phase, workflow.status.message, source=run.source)
    return None


def retried_failure(run: RunState, after: float = 0.0) -> Symptom | None:
    """The first failed attempt of a step that Argo is still trying. KFP has it retry its own errors many times over."""
    nodes = run.workflow.status.nodes if run.workflow else {}
    retries = (node for node in nodes.values() if node.type == "Retry" and node.active)
    attempts = (nodes.get(key, WorkflowNode()) for retry in retries for key in retry.children)
    failed = (node for node in attempts if node.type == "Pod" and node.phase in FAILED)
    # Argo may replace a pod that was removed without counting an attempt.
    removed = (_pod_failure(run, state, _DELETED) for state in run.pods.values() if state.killed)
    attempt = next((_failure_at(run, node) for node in failed if (unix(node.finished_at) or inf) > after), None)
    return attempt or next(removed, None)


def began(run: RunState, wait: Symptom) -> float:
    """When a wait began on the cluster's clock, by the objects' own timestamps. 0 if they have none."""
    pods, workflow = [state.pod for state in run.pods.values()], run.workflow or Workflow()
    if wait.pod:
        return max(pod.changed for pod in pods if pod.metadata.name == wait.pod)
    nodes = workflow.status.nodes.values()
    if wait.step:
        own = (node for node in nodes if node.active and run.step(node.name).name == wait.step)
        return max((unix(node.started_at) or 0.0 for node in own), default=0.0)
    stamps = [workflow.metadata.creation_timestamp, workflow.status.finished_at]
    stamps += (node.finished_at or node.started_at for node in nodes)
    return max([unix(stamp) or 0.0 for stamp in stamps] + [pod.changed for pod in pods])


def _wait_without_pods(
    run: RunState, workflow: Workflow, active: list[WorkflowNode], pods_watched: bool
) -> list[Symptom]:
    """Nothing says that the run waits, and no pod of it is known to be alive."""
    if run.watched and not workflow.status.phase:
        return [Symptom(Kind.CONTROLLER, states.NOT_STARTED)]
    pods = [node for node in active if node.type == "Pod"]
    if run.watched and pods_watched and run.pods and not pods and not workflow.status.hidden_nodes:
        return [Symptom(Kind.CONTROLLER, states.NOT_ADVANCED)]
    unknown = Symptom(Kind.UNKNOWN, states.NO_NEWS, source=run.source)
    if workflow.status.phase == "Running" and not workflow.status.nodes:
        return [structs.replace(unknown, kind=Kind.SLOW, expected=inf)]
    waits = []
    for node in pods:
        step = run.step(node.name)
        expected = 0.0 if step.driver else inf if run.step_seconds is None else run.step_seconds
        # A pending pod may be pulling a large image.
        kind, message = (
            (Kind.SLOW, states.LAST_PENDING) if node.phase == "Pending" else (Kind.UNKNOWN, states.LAST_RUNNING)
        )
        waits.append(structs.replace(_of_node(run, node, kind, states.NO_NEWS), message=message, expected=expected))
    message = states.LAST_BETWEEN_PODS if workflow.status.phase else states.NEVER_REPORTED
    return waits or [structs.replace(unknown, message=message)]


def _node_wait(run: RunState, node: WorkflowNode) -> Symptom | None:
    """From Argo's message, for a node whose pod doesn't exist or can't be read."""
    lock = node.synchronization_status.waiting if node.synchronization_status else ""
    if not lock and not (node.type == "Pod" and node.phase == "Pending" and node.message):
        return None
    wait = _of_node(run, node, Kind.LIMIT, states.POD_NOT_CREATED)
    if lock:
        return structs.replace(wait, state=states.POSTPONED, message=node.message or f"Waiting for {lock}")
    if not (match := _POD_REASON.fullmatch(node.message)):
        return wait
    state, message = steady(match[1]), match[2] or ""
    if state == "Unschedulable":
        return structs.replace(wait, state=state, message=message)
    if state in BROKEN:
        image = named[1] if (named := _IMAGE.search(message)) else ""
        return structs.replace(wait, kind=_broken_kind(message), state=state, message=message, image=image)
    return None


def _pod_wait(run: RunState, state: PodState) -> Symptom:
    pod = state.pod
    reason, message, container = pod.status.obstacle
    if pod.scheduled is None and not pod.status.container_statuses:
        return structs.replace(_about(run, state, Kind.LIMIT, reason, message), scaling_since=state.scaling_since)
    if container and reason in BROKEN:
        message = (state.pull_error if reason == IMAGE_BACKOFF else "") or message
        return _about(run, state, _broken_kind(message), reason, message, container.name)
    if pod.started is None:
        if state.pulling:
            wait = _about(run, state, Kind.SLOW, states.PULLING, state.pulling)
            return structs.replace(wait, image=named[1] if (named := _IMAGE.search(state.pulling)) else "")
        if not any(each.state.running or each.state.terminated for each in pod.containers):
            if state.setup_failure:
                return _about(run, state, Kind.LIMIT, *state.setup_failure)
            # The kubelet says that a pod is initializing long before its init container starts.
            if pod.containers:
                return _about(run, state, Kind.SLOW, states.CREATING)
        return _about(run, state, Kind.SLOW, pod.waiting, container=pod.running)
    wait = _about(run, state, Kind.CONTAINER, states.RUNNING, container=pod.running)
    if pod.finished is not None and (failure := _pod_failure(run, state, "")) and failure.exit_code:
        # What failed first tells more than the container that hangs after it.
        return structs.replace(failure, kind=Kind.CONTAINER if wait.driver else Kind.SLOW)
    if wait.driver:
        return wait
    expected = 0.0 if pod.finished is not None else inf if run.step_seconds is None else run.step_seconds
    # After somebody's own step, `wait` may have large artifacts to upload.
    return structs.replace(wait, kind=Kind.SLOW if run.step_seconds is None else Kind.CONTAINER, expected=expected)


def _broken_kind(message: str) -> Kind:
    return Kind.LIMIT if _PULL_LIMIT.search(message) else Kind.BROKEN


def _about(run: RunState, state: PodState, kind: Kind, reason: str, message: str = "", container: str = "") -> Symptom:
    pod = state.pod
    spec = pod.spec_of(container)
    step = run.step(pod.node_name).name if pod.node_name else pod.metadata.labels.get("tekton.dev/pipelineTask", "")
    driver = not pod.user_task and (not pod.node_name or run.step(pod.node_name).driver)
    place = (step, driver, pod.metadata.name, pod.spec.node_name, container)
    limits, defaults = pod.spec_of(container or "main").resources.limits, pod.default_limits(container or "main")
    memory, cpu = limits.get("memory"), limits.get("cpu")
    return Symptom(kind, reason, message, *place, spec.image, memory, cpu, defaults, pod.own_dns)


def _of_node(run: RunState, node: WorkflowNode, kind: Kind, state: str) -> Symptom:
    step = run.step(node.name)
    return Symptom(kind, state, node.message, step.name, step.driver, node=node.host_node_name, source=run.source)


def _first_failed(workflow: Workflow) -> WorkflowNode | None:
    nodes = workflow.status.nodes
    # Where Argo could not even make a pod, the reason is in a node of another type, with nothing below it.
    failed = {
        key: node
        for key, node in nodes.items()
        if node.phase in FAILED
        and (node.type == "Pod" or (node.message and not node.children and node.type != "Container"))
    }
    for node in nodes.values() if failed else ():
        if node.type == "Retry":
            # A step's last attempt counts. For a driver it is the first: later ones fail on what it has recorded.
            others = node.children[1:] if node.name.endswith("-driver") else node.children[:-1]
            for attempt in others if node.phase in FAILED else node.children:
                failed.pop(attempt, None)
    return min(failed.values(), key=lambda node: (node.type != "Pod", unix(node.finished_at) or inf), default=None)


def _failure_at(run: RunState, node: WorkflowNode) -> Symptom:
    state = run.pods_by_node().get(node.name)
    return (state and _pod_failure(run, state, node.message)) or _node_failure(run, node)


def _pod_failure(run: RunState, state: PodState, message: str) -> Symptom | None:
    """`message` is Argo's."""
    status, said = state.pod.status, states.ARGO_EXIT.match(message)
    if message == _DELETED or (state.killed and not status.reason and (said or not message)):
        why = status.condition("DisruptionTarget").message
        return _about(run, state, Kind.FAILURE, states.POD_DELETED, why or _DELETED)
    # Argo knows which sidecars it killed itself.
    for container in sorted(state.pod.containers, key=lambda each: not said or each.name != said[1]):
        if (ended := container.state.terminated) and ended.exit_code:
            reason = status.reason or ended.reason or "Error"
            failure = _about(
                run, state, Kind.FAILURE, reason, status.message or message or ended.message, container.name
            )
            return structs.replace(failure, exit_code=ended.exit_code)
    if status.phase == "Failed":
        return _about(run, state, Kind.FAILURE, status.reason or "Failed", status.message or message)
    return None


def _node_failure(run: RunState, node: WorkflowNode) -> Symptom:
    if said := states.ARGO_EXIT.match(node.message):
        # Argo keeps the phase Error for its own two containers, and only `init` loads artifacts.
        unnamed = "main" if node.phase == "Failed" else "init" if "failed to load" in node.message else "wait"
        failure = _of_node(run, node, Kind.FAILURE, said[2])
        return structs.replace(failure, container=said[1] or unnamed, exit_code=int(said[3]))
    state = states.POD_NOT_CREATED if _REFUSAL.search(node.message) else node.phase
    return _of_node(run, node, Kind.FAILURE, states.POD_DELETED if node.message == _DELETED else state)
