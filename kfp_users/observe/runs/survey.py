"""One look at the runs that are already there, for `inspect`. It starts none, and reads a bounded sample."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

import msgspec

from kfp_users import text
from kfp_users.api.names import STEM
from kfp_users.installation.objects import Page
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.pods import RUN_LABEL, Event, Pod, unix
from kfp_users.kube.workflows import STORED_LABEL, Workflow
from kfp_users.observe.runs.logs import read_log
from kfp_users.observe.runs.problems import Cause, Effect, Problems, Share
from kfp_users.observe.runs.progress import delayed_after, stuck_after
from kfp_users.observe.runs.store import RunState, RunStore
from kfp_users.observe.runs.symptoms import Symptom, began, failure_of, retried_failure, waits_of
from kfp_users.observe.runs.watches import POD_EVENTS
from kfp_users.results.installation import Installation
from kfp_users.results.model import RunRecord
from kfp_users.results.run_evidence import DEFAULT_REQUEUE_S, RunProblem
from kfp_users.scenario.operations import BUILT_IN_PIPELINES

T = TypeVar("T")

_LATELY = 900.0
# For the objects, and then for the logs.
_SECONDS, _LOG_SECONDS = 6.0, 2.0
_MOST_NAMESPACES = 10
# In one namespace. The limit on Workflows is for each of four lists.
_MOST_WORKFLOWS, _MOST_BY_NAME, _MOST_PODS, _MOST_EVENTS = 50, 5, 500, 1000
_COMPLETED = "workflows.argoproj.io/completed"
_PHASE = "workflows.argoproj.io/phase"
_SCHEDULE = "scheduledworkflows.kubeflow.org/scheduledWorkflowName"
_BUILT_IN = {STEM + name for name in BUILT_IN_PIPELINES if name != "fail"}


def survey(
    kube: Kube, namespaces: Sequence[str], installation: Installation, redact: Callable[[str], str]
) -> tuple[int | None, list[RunProblem]]:
    """How many runs were looked at, or None if none can be read, and their problems.

    Without `namespaces` it looks in the API server's, where a single-user KFP has its runs.
    """
    server = installation.workload("api-server")
    places = list(dict.fromkeys(filter(None, namespaces))) or [server.namespace if server else kube.namespace]
    problems = Problems(lambda: 0.0, lambda _: None, redact)
    limited, count = kube.within(_SECONDS), None
    for namespace in places[:_MOST_NAMESPACES]:
        sample = _Sample(limited, namespace)
        # What was read before a refusal, or before the time was up, still counts.
        try:
            sample.read()
        except KubeError:
            sample.now = sample.now if sample.store.ours else None
        if sample.now is not None:
            count = (count or 0) + len(sample.store.ours)
            for run in sample.store.ours.values():
                waits = waits_of(run, pods_watched=sample.has_all_pods)
                problems.add(_shares(problems, run, waits, sample.now, installation.requeue_s or DEFAULT_REQUEUE_S))
    limited = kube.within(_LOG_SECONDS)
    while problems.unread_logs:
        (problem, _), lines = problems.unread_logs[0], None
        with suppress(KubeError):
            lines = read_log(limited, problem, redact)
        problems.log_read(lines)
    return count, problems.result(())


def _shares(problems: Problems, run: RunState, waits: list[Symptom], now: float, requeue: float) -> Iterator[Share]:
    assert run.record and run.workflow
    lately = now - (unix(run.workflow.status.finished_at) or now) < _LATELY
    failure = failure_of(run) if lately and run.workflow.status.phase != "Succeeded" else None
    found: list[tuple[Symptom, Effect, float]] = []
    if failure and not run.workflow.terminated:
        found.append((failure, "failed", 0.0))
    elif attempt := retried_failure(run, now - _LATELY):
        waits = [*waits, attempt]
    for wait in waits:
        waited = now - (began(run, wait) or now) - wait.expected
        if waited >= delayed_after(wait, requeue):
            found.append((wait, "stuck" if waited >= stuck_after(wait.kind, requeue) else "delayed", waited))
    counted: set[Cause] = set()
    # Of parallel pods, the one that has waited longest counts.
    for symptom, effect, seconds in sorted(found, key=lambda each: -each[2]):
        if (cause := problems.cause_of(symptom, run, run.record)) and cause not in counted:
            counted.add(cause)
            problems.announce(cause, effect, symptom, run)
            yield Share(cause, effect, run.record.run_id, 0, seconds, effect != "failed")


class _Sample:
    """Of one namespace."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self.store = RunStore(lambda: 0.0, lambda _: None)
        # On the cluster's clock, when the first list was read. None until then.
        self.now: float | None = None
        self.has_all_pods = False
        self._kube = kube
        self._core = f"/api/v1/namespaces/{quote(namespace, safe='')}"
        self._workflows = f"/apis/argoproj.io/v1alpha1/namespaces/{quote(namespace, safe='')}/workflows"

    def read(self) -> None:
        """What tells most comes first. Raises KubeError."""
        self._list_workflows(f"{_COMPLETED}!=true")
        self._list_workflows(f"{_COMPLETED}=true,!{STORED_LABEL}")
        if not self._list_workflows(f"{_PHASE} in (Failed,Error),{STORED_LABEL}"):
            # Lists are in the order of names, so only Argo's events tell which of many failures are the latest.
            selector = "involvedObject.kind=Workflow,reason=WorkflowFailed"
            for event in self._events(fieldSelector=selector)[-_MOST_BY_NAME:]:
                with suppress(KubeError):
                    self._add(self._get(f"{self._workflows}/{quote(event.involved_object.name, safe='')}", Workflow))
        with suppress(KubeError):
            self._read_pods()
        self._list_workflows(f"{_PHASE}=Succeeded,{STORED_LABEL}")

    def _read_pods(self) -> None:
        runs = self.store.ours.items()
        if not (wanted := [key for key, run in runs if run.workflow and run.workflow.status.phase != "Succeeded"]):
            return
        selector = f"{RUN_LABEL} in ({','.join(wanted)})"
        pods, self.has_all_pods = self._list(f"{self._core}/pods", Pod, _MOST_PODS, labelSelector=selector)
        for pod in pods:
            self.store.pod_changed(pod, "", added=False, deleted=False)
        if any(pod.started is None and not pod.ended for pod in pods):
            for event in self._events(**POD_EVENTS):
                self.store.pod_event(event)

    def _events(self, **selectors: str) -> list[Event]:
        """The latest last. They only add detail, so a refusal is no error."""
        with suppress(KubeError):
            events, _ = self._list(f"{self._core}/events", Event, _MOST_EVENTS, **selectors)
            return sorted(events, key=lambda event: unix(event.last_timestamp) or 0.0)
        return []

    def _list_workflows(self, selector: str) -> bool:
        """Returns whether that was all of them."""
        workflows, whole = self._list(
            self._workflows, Workflow, _MOST_WORKFLOWS, labelSelector=f"{RUN_LABEL},{selector}"
        )
        self.now = self.now or self._kube.replied_at()
        for workflow in workflows:
            self._add(workflow)
        return whole

    def _add(self, workflow: Workflow) -> None:
        meta, nodes = workflow.metadata, workflow.status.nodes.values()
        old = (self.now or 0.0) - (unix(workflow.status.finished_at) or 0.0) >= _LATELY
        if not workflow.run_id or (workflow.ended and workflow.stored and old):
            return
        # KFP names a Workflow after its pipeline, or else after its schedule.
        pipeline = text.one_line(meta.generate_name.rstrip("-") or meta.labels.get(_SCHEDULE, meta.name), 100)
        self.store.follow(
            RunRecord(run_id=workflow.run_id, name=meta.name, operation="", pipeline=pipeline, start=0.0),
            setup=False,
            v2=not nodes or any("root-driver" in node.name for node in nodes),
            step_seconds=0.0 if pipeline == f"{STEM}noop" else None,
            built_in=pipeline in _BUILT_IN,
        )
        self.store.workflow_changed(workflow, added=False, deleted=False)

    def _list(self, path: str, kind: type[T], limit: int, **selectors: str) -> tuple[list[T], bool]:
        page: Page[T] = self._get(path, Page[kind], limit=limit, **selectors)  # type: ignore[valid-type]
        return page.items or [], not page.metadata.next_page

    def _get(self, path: str, kind: type[T], **query: str | int) -> T:
        try:
            return msgspec.json.decode(self._kube.get(path, **query), type=kind)
        except msgspec.DecodeError:
            raise self._kube.unexpected_reply() from None
