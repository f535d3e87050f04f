"""What a result records of why runs failed or waited, and of where their time went."""

import re
from typing import Literal

from msgspec import Struct

# The parts of a run's time, in order. Without access to its pods, `step_pods` stands for the four parts before it.
# `controller_wait` is any time without a pod, so it includes Argo's limits and a quota's refusals. `scheduling` and
# `image_pull` include the drivers'. `user_code` is a built-in's known length. For other pipelines it is the main
# container's time, which includes KFP's launcher with its downloads and uploads.
PART_NAMES = {
    "submit": "creating the run",
    "controller_wait": "waiting for Argo",
    "drivers": "KFP's driver pods",
    "scheduling": "pod scheduling",
    "image_pull": "image pulls",
    "pod_overhead": "pod start and end",
    "user_code": "the steps' own code",
    "step_pods": "the steps' pods",
    "reporting": "reporting the end",
}
PARTS = tuple(PART_NAMES)

# In `runs_by_stage`, the runs of set-up and preload. They are reported only when they can't progress.
SETUP_STAGE = -1
# Argo's DEFAULT_REQUEUE_TIME when nothing sets it.
DEFAULT_REQUEUE_S = 10.0

# States that Kubernetes has no word for. Every other state is its own, such as ImagePullBackOff or OOMKilled.
NOT_STARTED = "NotStarted"  # The Workflow exists, and the controller has not touched it.
POSTPONED = "Postponed"  # The controller holds the Workflow back for a limit or a lock.
POD_NOT_CREATED = "PodNotCreated"  # The controller asked for a pod and was refused, or is rate limited.
NOT_ADVANCED = "NotAdvanced"  # Its pods have ended, and the controller has not moved on.
NOT_REPORTED = "NotReported"  # The Workflow has ended, and KFP doesn't show it.
NO_NEWS = "NoNews"  # Without a cluster: KFP shows no progress, and can't tell the controller from the agent.
WORKFLOW_DELETED = "WorkflowDeleted"  # The Workflow was deleted before it ended, and KFP still shows the run.
POD_DELETED = "PodDeleted"  # Somebody deleted, drained or preempted the pod before it ended.
# Kubernetes' words, for a pod that is slow or that the end of the test found at work.
CREATING = "ContainerCreating"
PULLING = "Pulling"
RUNNING = "Running"
MEANINGS = {
    NOT_STARTED: "Argo's controller has not started the Workflow",
    NOT_ADVANCED: "its pods have ended, and Argo's controller has not moved on",
    NOT_REPORTED: "the Workflow has ended, and KFP doesn't show it",
    NO_NEWS: "KFP shows no progress",
    WORKFLOW_DELETED: "the Workflow was deleted before it ended",
    POD_DELETED: "its pod was deleted before it ended",
    RUNNING: "its container is still running",
}
# The messages of NO_NEWS. It has none for a run whose Workflow was not read.
NEVER_REPORTED = "KFP has had no report that Argo started the Workflow"
LAST_PENDING = "KFP last showed its pod as pending"
LAST_RUNNING = "KFP last showed its pod as running"
LAST_BETWEEN_PODS = "none of its pods is known to be pending or running"
END_NOT_SEEN = "KFP has stored its end, and no list of runs has shown that yet"
# How Argo begins the message of a container that failed. Older versions leave out the container's name.
ARGO_EXIT = re.compile(r"(?:([\w-]+): )?(\w+) \(exit code (\d+)\)(?:: )?")


class RunProblem(Struct, kw_only=True):
    """Runs that met the same trouble. The texts are those of the first of them."""

    # What it meant for them: they failed, can't progress, or waited and then went on.
    effect: Literal["failed", "stuck", "delayed"]
    state: str
    # Empty when the trouble is the whole run's.
    step: str = ""
    # Whether the pod was one of KFP's drivers, and not the step's own.
    driver: bool = False
    # Whether the pipeline is one of kfp-load's own, and not `fail`. Its steps' commands can't fail by themselves.
    built_in: bool = False
    pipeline: str = ""
    namespace: str = ""
    # Kubernetes' or Argo's own.
    message: str = ""
    pod: str = ""
    node: str = ""
    # The one that failed or still runs. Only `main` has the step's command; `init` and `wait` are Argo's.
    container: str = ""
    image: str = ""
    memory_limit: str | None = None
    cpu_limit: str | None = None
    # Which of "memory" and "cpu" have their limit from a LimitRange. None if that is not known.
    default_limits: list[str] | None = None
    # The fields of the pod that make it resolve names otherwise than other pods do.
    own_dns: dict[str, str] = {}
    # A v2 step's command's, if its log tells. Otherwise the container's, which KFP's launcher makes 1 for any failure.
    exit_code: int | None = None
    # The last lines of the container's log; None when it could not be read.
    log: list[str] | None = None
    source: Literal["kubernetes", "api"] = "kubernetes"
    # How many runs of each stage met it, and the IDs of the first few.
    runs_by_stage: dict[int, int] = {}
    run_ids: list[str] = []
    # By stage: the seconds that these runs spent in this state, in all. Parallel pods of one run count once.
    seconds_by_stage: dict[int, float] = {}
    first_at: float = 0.0
    # How many of them were still in this state when the result was made. A short drain leaves such runs "delayed".
    still_waiting: int = 0
    # How many of those had not been in it for unusually long. They are listed only because the test ended first.
    cut_short: int = 0

    @property
    def runs(self) -> int:
        return sum(self.runs_by_stage.values())

    @property
    def has_failed(self) -> bool:
        """Also when Argo was trying it again."""
        return self.effect == "failed" or self.exit_code is not None

    def place(self, *, with_pipeline: bool = True) -> str:
        """Such as "step `train` of pipeline p". A driver is the same in every pipeline."""
        container = f"container `{self.container}`" if self.container not in ("", "main") else ""
        step = f"step `{self.step}`" if self.step else ""
        pipeline = f"pipeline {self.pipeline}" if self.pipeline and with_pipeline else ""
        if self.driver:
            step, pipeline = "KFP's root driver" if self.step in ("", "root") else f"KFP's driver for {step}", ""
        return " of ".join(filter(None, (container, step, pipeline))) or "the run"

    def detail(self) -> str:
        """Such as "Error, exit code 64: failed to put file", with no full stop."""
        state, message = self.state, self.message
        if self.exit_code is not None:
            state += f", exit code {self.exit_code}"
            # It repeats the state, and its code may be that of KFP's launcher.
            message = message[said.end() :] if (said := ARGO_EXIT.match(message)) else message
        message = message.rstrip(". ") or MEANINGS.get(self.state, "")
        return f"{state}: {message}" if message else state


class StepTimes(Struct, kw_only=True):
    """One step of one pipeline in successful runs. A loop's iterations are one step."""

    pipeline: str
    step: str
    # How many times it was executed.
    count: int
    # Means, by the names in PARTS, from when the step could begin until its pod ended.
    breakdown_s: dict[str, float]


class Interval(Struct, array_like=True):
    # The step, with its iteration if it is in a loop; empty for the run itself.
    step: str
    # One of PARTS.
    part: str
    # Seconds from when the run was due.
    start: float
    end: float
    # Whether it is on the critical path.
    critical: bool = True


class Waterfall(Struct, kw_only=True):
    kind: Literal["typical", "slowest"]
    run_id: str
    pipeline: str
    end_to_end_s: float
    intervals: list[Interval]
