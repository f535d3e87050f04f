"""What a pod's status and the events say about why it isn't running."""

from typing import NamedTuple

import msgspec

from kfp_users.cluster import layout
from kfp_users.cluster.layout import Object
from kfp_users.kube.pod_status import BROKEN, IMAGE_BACKOFF, IMAGE_ERRORS, PodStatus, State
from kfp_users.text import one_line


class StartupProblem(NamedTuple):
    text: str
    # False when waiting may help, such as while an autoscaler adds a node.
    fatal: bool


def _status(pod: Object) -> PodStatus:
    return msgspec.convert(pod.get("status", {}), PodStatus)


def _state(pod: Object) -> State:
    """Of our container. The pod's phase would also count a sidecar."""
    return next((each.state for each in _status(pod).container_statuses if each.name == layout.CONTAINER), State())


def has_started(pod: Object) -> bool:
    state = _state(pod)
    return bool(state.running or state.terminated)


def node_is_unreachable(pod: Object) -> bool:
    """Kubernetes then sets only `Ready` to false, and the containers still appear to be running."""
    ready, containers = map(_status(pod).condition, ("Ready", "ContainersReady"))
    return (ready.status, containers.status) == ("False", "True") and ready.reason != "ReadinessGatesNotReady"


def has_ended(pod: Object) -> bool:
    if _state(pod).terminated or _status(pod).phase in ("Succeeded", "Failed"):
        return True
    # Kubernetes has given up on it, and no kubelet will ever confirm its end.
    return node_is_unreachable(pod) and "deletionTimestamp" in pod["metadata"]


def is_running(pod: Object) -> bool:
    """Running and reachable, so that its log and exec work."""
    return has_started(pod) and not has_ended(pod) and not node_is_unreachable(pod)


def exit_code(pod: Object) -> int | None:
    return ended.exit_code if (ended := _state(pod).terminated) else None


def is_not_our_image(pod: Object) -> bool:
    ended, no_module = _state(pod).terminated, f"module specification for '{layout.POD_COMMAND[-1]}'"
    return ended is not None and (no_module in ended.message or ended.reason in ("StartError", "ContainerCannotRun"))


def how_it_ended(pod: Object) -> str:
    status, ended = _status(pod), _state(pod).terminated
    if ended and ended.reason == "OOMKilled":
        # The cleanup pod is a copy of the master's.
        return f"ran out of memory. Raise --{'worker' if _role(pod) == 'worker' else 'master'}-memory"
    if not ended and node_is_unreachable(pod):
        return "was lost with its node"
    if status.reason:
        return one_line(f"ended ({status.reason}: {status.message})")
    last_line = ended.message.strip().split("\n")[-1] if ended else ""
    return f"exited with code {exit_code(pod)}" + (f" ({one_line(last_line)})" if last_line else "")


def startup_problems(jobs: list[Object], pods: list[Object], events: list[Object]) -> list[StartupProblem]:
    """Each problem once, however many pods it affects."""
    pulled = any(has_started(pod) for pod in pods)
    found = [problem for pod in pods if (problem := _of_pod(pod, pulled))]
    with_pods = [pod["metadata"]["labels"].get(layout.JOB_UID_LABEL) for pod in pods]
    waiting = [pod for pod in pods if not has_started(pod)]
    waiting += [job for job in jobs if with_pods.count(job["metadata"]["uid"]) < job["spec"].get("parallelism", 1)]
    by_uid = {each["metadata"]["uid"]: each for each in waiting}
    latest = {(event["involvedObject"].get("uid"), event.get("reason")): event for event in events}
    for (uid, _), event in latest.items():
        if uid in by_uid and (problem := _of_event(event, _role(by_uid[uid]))):
            found.append(problem)
    return list(dict.fromkeys(found))


def _role(found: Object) -> str:
    return str(found["metadata"]["labels"].get(layout.COMPONENT_LABEL, "worker"))


def _of_pod(pod: Object, pulled: bool) -> StartupProblem | None:
    reason, message, container = _status(pod).obstacle
    message = one_line(message.split(" preemption:")[0].split(" no new claims")[0], 500)
    if reason == "Unschedulable":
        fix = "Check the CPU and memory requests, --node-selector and --toleration."
        return StartupProblem(f"A {_role(pod)} pod is unschedulable: {message} {fix}", fatal=False)
    if container and reason in IMAGE_ERRORS:
        text = f"The image {container.image} was not found or can't be pulled ({reason}: {message})."
        # Where another pod has the image, a registry is probably rate-limiting.
        return StartupProblem(f"{text} Check --image and --pull-secret.", not (pulled and reason == IMAGE_BACKOFF))
    if reason in (*BROKEN, "CrashLoopBackOff"):
        fix = " End the image with a numeric USER, or pass --run-as-user 65532." * ("runAsNonRoot" in message)
        text = f"A {_role(pod)} pod can't start ({reason}: {message}).{fix}"
        return StartupProblem(text, "failed to sync" not in message)
    if is_not_our_image(pod):
        image = pod["spec"]["containers"][0]["image"]
        return StartupProblem(f"The image {image} can't run kfp-load: it {how_it_ended(pod)}. Check --image.", True)
    return None


def _of_event(event: Object, role: str) -> StartupProblem | None:
    reason, message = event.get("reason"), one_line(event.get("message", ""), 600)
    if reason == "FailedCreate":
        cause = message.split("is forbidden: ")[-1].rstrip(".")
        if "quota" in cause:
            fix = "Ask for fewer or smaller pods (--workers, --worker-cpu, --worker-memory), or raise the quota."
            return StartupProblem(
                f"The namespace's quota refuses a {role} pod: {cause}. {fix}", "status unknown" not in cause
            )
        return StartupProblem(
            f"Kubernetes refuses to create a {role} pod: {cause}.", "forbidden" in message or "denied" in message
        )
    if reason == "FailedMount":
        missing = message.endswith("not found")
        fix = " Create it in this namespace, or check --secret." if missing and "secret" in message else ""
        return StartupProblem(f"A {role} pod can't start: {message}.{fix}", missing)
    if reason == "FailedCreatePodSandBox":
        return StartupProblem(f"A {role} pod can't start yet: {message}.", fatal=False)
    return None
