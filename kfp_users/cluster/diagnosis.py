"""What a pod's status and the events say about why it isn't running."""

from typing import NamedTuple

from kfp_users.cluster import layout
from kfp_users.cluster.layout import Object
from kfp_users.text import one_line

_IMAGE_REASONS = {"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"}


class StartupProblem(NamedTuple):
    text: str
    # False when waiting may help, such as while an autoscaler adds a node.
    fatal: bool


def container_state(pod: Object) -> Object:
    """The state of our container. The pod's phase would also count a sidecar."""
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((dict(each.get("state", {})) for each in statuses if each["name"] == layout.CONTAINER), {})


def has_started(pod: Object) -> bool:
    state = container_state(pod)
    return "running" in state or "terminated" in state


def node_is_unreachable(pod: Object) -> bool:
    """Kubernetes then sets only `Ready` to false, and the containers still appear to be running."""
    conditions = {each.get("type"): each for each in pod.get("status", {}).get("conditions", [])}
    ready, containers = (conditions.get(name, {}) for name in ("Ready", "ContainersReady"))
    gated = ready.get("reason") == "ReadinessGatesNotReady"
    return (ready.get("status"), containers.get("status")) == ("False", "True") and not gated


def has_ended(pod: Object) -> bool:
    if "terminated" in container_state(pod) or pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return True
    # Kubernetes has given up on it, and no kubelet will ever confirm its end.
    return node_is_unreachable(pod) and "deletionTimestamp" in pod["metadata"]


def is_running(pod: Object) -> bool:
    """Running and reachable, so that its log and exec work."""
    return has_started(pod) and not has_ended(pod) and not node_is_unreachable(pod)


def exit_code(pod: Object) -> int | None:
    code: int | None = container_state(pod).get("terminated", {}).get("exitCode")
    return code


def is_not_our_image(pod: Object) -> bool:
    ended = container_state(pod).get("terminated", {})
    no_module = f"module specification for '{layout.POD_COMMAND[-1]}'" in ended.get("message", "")
    return no_module or ended.get("reason") in ("StartError", "ContainerCannotRun")


def how_it_ended(pod: Object) -> str:
    status, ended = pod.get("status", {}), container_state(pod).get("terminated", {})
    if ended.get("reason") == "OOMKilled":
        # The cleanup pod is a copy of the master's.
        return f"ran out of memory. Raise --{'worker' if _role(pod) == 'worker' else 'master'}-memory"
    if not ended and node_is_unreachable(pod):
        return "was lost with its node"
    if status.get("reason"):
        return one_line(f"ended ({status['reason']}: {status.get('message', '')})")
    last_line = (ended.get("message") or "").strip().split("\n")[-1]
    return f"exited with code {exit_code(pod)}" + (f" ({one_line(last_line)})" if last_line else "")


def startup_problems(jobs: list[Object], pods: list[Object], events: list[Object]) -> list[StartupProblem]:
    """Each problem once, however many pods it affects."""
    pulled = any(has_started(pod) for pod in pods)
    found = [problem for pod in pods for problem in _of_pod(pod, pulled)]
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


def _of_pod(pod: Object, pulled: bool) -> list[StartupProblem]:
    role, status = _role(pod), pod.get("status", {})
    found = []
    for condition in status.get("conditions", []):
        if condition.get("reason") == "Unschedulable":
            cause = one_line(condition.get("message", "").split(" preemption:")[0].split(" no new claims")[0])
            fix = "Check the CPU and memory requests, --node-selector and --toleration."
            found.append(StartupProblem(f"A {role} pod is unschedulable: {cause} {fix}", fatal=False))
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        waiting = container.get("state", {}).get("waiting", {})
        reason, message = waiting.get("reason", ""), one_line(waiting.get("message", ""), 500)
        if reason in _IMAGE_REASONS:
            text = f"The image {container['image']} was not found or can't be pulled ({reason}: {message})."
            # Where another pod has the image, a registry is probably rate-limiting.
            temporary = pulled and reason in ("ErrImagePull", "ImagePullBackOff")
            found.append(StartupProblem(f"{text} Check --image and --pull-secret.", fatal=not temporary))
        elif reason.startswith(("CreateContainer", "RunContainer", "CrashLoop")):
            fatal = "failed to sync" not in message
            fix = " End the image with a numeric USER, or pass --run-as-user 65532." * ("runAsNonRoot" in message)
            found.append(StartupProblem(f"A {role} pod can't start ({reason}: {message}).{fix}", fatal))
    if is_not_our_image(pod):
        image = pod["spec"]["containers"][0]["image"]
        found.append(
            StartupProblem(f"The image {image} can't run kfp-load: it {how_it_ended(pod)}. Check --image.", True)
        )
    return found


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
