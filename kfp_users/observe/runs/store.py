"""The latest Workflow and pods of each active run, kept up to date from watch events and KFP's replies. No I/O."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from kfp_users.kube.pods import Event, Pod
from kfp_users.kube.workflows import StepName, Workflow, step_name
from kfp_users.observe.pod_store import KEEP_UNCLAIMED
from kfp_users.results.model import RunRecord

Source = Literal["kubernetes", "api"]

_MOST_UNCLAIMED = 2000
# The events of Cluster Autoscaler and of Karpenter.
_SCALING = {"TriggeredScaleUp": True, "Nominated": True, "NotTriggerScaleUp": False, "FailedScaleUp": False}
_SETUP_FAILURES = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "NetworkNotReady")


class PodState(Struct):
    """A pod, with what its events and earlier versions said."""

    pod: Pod
    scope: str
    deleted: bool = False
    # Whether its deletion began before it had ended.
    killed: bool = False
    # The kubelet's message about a pull that is under way.
    pulling: str = ""
    # Why the last pull failed. The back-off message that replaces it may not say.
    pull_error: str = ""
    # Seconds, by container.
    pulls: dict[str, float] = {}
    # When an autoscaler said that it is adding a node for it.
    scaling_since: float | None = None
    # The reason and message of the kubelet's last failure to set it up.
    setup_failure: tuple[str, str] | None = None

    @property
    def live(self) -> bool:
        return not (self.deleted or self.pod.ended)


class RunState(Struct, kw_only=True):
    # None until we hear that the run is ours.
    record: RunRecord | None = None
    setup: bool = False
    v2: bool = True
    built_in: bool = False
    # How long each step takes, if it is a built-in.
    step_seconds: float | None = None
    namespace: str = ""
    workflow: Workflow | None = None
    source: Source = "kubernetes"
    workflow_deleted: bool = False
    # By UID.
    pods: dict[str, PodState] = {}
    # These are on the store's clock: the first and the latest news of any kind,
    first_seen: float
    updated: float
    # the Workflow's latest version, and its last change of phase or nodes.
    workflow_read: float = 0.0
    workflow_moved: float = 0.0

    @property
    def watched(self) -> bool:
        """Whether its Workflow comes from Kubernetes."""
        return self.workflow is not None and self.source == "kubernetes"

    def step(self, node_name: str) -> StepName:
        return step_name(node_name, v2=self.v2)

    def pods_by_node(self) -> dict[str, PodState]:
        return {state.pod.node_name: state for state in self.pods.values()}


class RunStore:
    def __init__(self, clock: Callable[[], float], on_seen: Callable[[str], None]) -> None:
        """`on_seen` is given the namespace whenever Kubernetes shows something of one of our runs."""
        self.ours: dict[str, RunState] = {}
        # When the controller last moved one of our Workflows, a pod of ours last changed phase, and one succeeded.
        self.controller_moved = self.pod_moved = self.pod_succeeded = clock()
        # Those on which our pods have run.
        self.nodes: set[str] = set()
        self.had_hidden_nodes = False
        self._clock = clock
        self._on_seen = on_seen
        # Other people's runs, and ours until their create call is answered. The oldest is first.
        self._unclaimed: dict[str, RunState] = {}
        self._pods: dict[str, tuple[RunState, PodState]] = {}

    def __len__(self) -> int:
        return len(self.ours) + len(self._unclaimed)

    def follow(
        self, record: RunRecord, *, setup: bool, v2: bool, step_seconds: float | None, built_in: bool = False
    ) -> RunState:
        now = self._clock()
        run = self._unclaimed.pop(record.run_id, None) or RunState(first_seen=now, updated=now)
        run.record, run.setup, run.v2, run.step_seconds, run.built_in = record, setup, v2, step_seconds, built_in
        self.ours[record.run_id] = run
        if run.workflow or run.pods:
            self._on_seen(run.namespace)
        return run

    def drop(self, run_id: str) -> None:
        if run := self.ours.pop(run_id, None) or self._unclaimed.pop(run_id, None):
            for uid in run.pods:
                self._pods.pop(uid, None)

    def forget_others(self) -> None:
        horizon = self._clock() - KEEP_UNCLAIMED
        while oldest := next(iter(self._unclaimed.items()), None):
            if oldest[1].first_seen >= horizon and len(self._unclaimed) <= _MOST_UNCLAIMED:
                return
            self.drop(oldest[0])

    def workflow_changed(self, workflow: Workflow, *, added: bool, deleted: bool) -> None:
        if run := self._run(workflow.run_id, workflow.metadata.namespace, added=added):
            self._set_workflow(run, workflow, "kubernetes")
            run.workflow_deleted = deleted

    def workflow_reported(self, run: RunState, workflow: Workflow) -> None:
        """From KFP's API, which is behind the watch unless that is broken."""
        if not run.watched or (workflow.ended and run.workflow and not run.workflow.ended):
            run.namespace = run.namespace or workflow.metadata.namespace
            self._set_workflow(run, workflow, "api")

    def pod_changed(self, pod: Pod, scope: str, *, added: bool, deleted: bool) -> None:
        if not (run := self._run(pod.run_id, pod.metadata.namespace, added=added)):
            return
        if run.record and pod.spec.node_name:
            self.nodes.add(pod.spec.node_name)
        uid = pod.metadata.uid
        state = run.pods.get(uid)
        if run.record and (state is None or state.pod.status.phase != pod.status.phase):
            self.pod_moved = run.updated
            if pod.status.phase == "Succeeded":
                self.pod_succeeded = run.updated
        if state is None:
            state = run.pods[uid] = PodState(pod, scope)
            self._pods[uid] = run, state
        state.pod, state.deleted = pod, deleted
        state.killed |= pod.metadata.deletion_timestamp is not None and not pod.ended and pod.finished is None
        for container in pod.status.init_container_statuses + pod.status.container_statuses:
            if (waiting := container.state.waiting) and waiting.reason == "ErrImagePull":
                state.pull_error, state.pulling = waiting.message, ""

    def pod_event(self, event: Event) -> None:
        if event.involved_object.uid not in self._pods:
            return
        run, state = self._pods[event.involved_object.uid]
        run.updated = self._clock()
        if event.reason in ("Pulling", "Pulled"):
            state.pulling, state.setup_failure = event.message if event.reason == "Pulling" else "", None
            if (seconds := event.pull_s) is not None:
                state.pulls.setdefault(event.involved_object.field_path, seconds)
        elif event.message.startswith("Failed to pull image"):
            state.pull_error = event.message
        elif event.reason in _SCALING:
            state.scaling_since = run.updated if _SCALING[event.reason] else None
        elif event.reason in _SETUP_FAILURES:
            state.setup_failure = event.reason, event.message

    def live_pods_in(self, scope: str) -> set[str]:
        return {uid for uid, (_, state) in self._pods.items() if state.live and state.scope == scope}

    def pods_vanished(self, uids: set[str]) -> None:
        for uid in uids & self._pods.keys():
            run, state = self._pods[uid]
            run.updated, state.deleted = self._clock(), True

    def _run(self, run_id: str, namespace: str, *, added: bool) -> RunState | None:
        """A run that may yet turn out to be ours is one whose objects are new."""
        now = self._clock()
        if run := self.ours.get(run_id):
            self._on_seen(namespace)
        elif not (run := self._unclaimed.get(run_id)):
            if not added:
                return None
            run = self._unclaimed[run_id] = RunState(first_seen=now, updated=now)
        run.namespace, run.updated = namespace, now
        return run

    def _set_workflow(self, run: RunState, workflow: Workflow, source: Source) -> None:
        run.updated = run.workflow_read = now = self._clock()
        if run.workflow is None or run.workflow.progress != workflow.progress:
            run.workflow_moved = now
            if run.record and workflow.status.phase:
                self.controller_moved = now
        run.workflow, run.source = workflow, source
        self.had_hidden_nodes |= bool(run.record and workflow.status.hidden_nodes)
