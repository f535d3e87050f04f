"""Finds where the runs execute, and keeps one watch there on each of Workflows, pods and pod events."""

from collections.abc import Callable
from functools import partial
from typing import Literal
from urllib.parse import quote

from kfp_users.installation.discovery import likely_namespaces
from kfp_users.installation.grants import grant, missing_rights
from kfp_users.installation.source import EVERYWHERE, Resources
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.pods import RUN_LABEL, Event, Pod
from kfp_users.kube.watch import Sink, Watch
from kfp_users.kube.workflows import Workflow
from kfp_users.observe.base import Context
from kfp_users.observe.pod_store import PodStore
from kfp_users.observe.runs.store import RunStore
from kfp_users.results.installation import MissingAccess

_REFUSED = (401, 403)
_OURS = {"labelSelector": RUN_LABEL}
# A field selector has no "or", so this leaves out the frequent events that we don't use.
_UNUSED_EVENTS = ("Scheduled", "Created", "Started", "Killing", "Unhealthy", "BackOff", "FailedScheduling")
POD_EVENTS = {"fieldSelector": ",".join(["involvedObject.kind=Pod", *(f"reason!={each}" for each in _UNUSED_EVENTS)])}
_RIGHTS = {
    "workflows": (["list", "watch"], ["workflows.argoproj.io"]),
    "pods": (["list", "watch"], ["pods", "events"]),
    "logs": (["get"], ["pods/log"]),
}


class Watches:
    def __init__(self, context: Context, kube: Kube, runs: RunStore, pods: PodStore) -> None:
        self.kube = kube
        # By scope: a namespace, or everywhere.
        self.workflows: dict[str, Watch] = {}
        self.pods: dict[str, Watch] = {}
        self.events: dict[str, Watch] = {}
        self._context = context
        self._runs = runs
        self._pod_store = pods

    @property
    def broken(self) -> bool:
        return any(watch.problem for watches in (self.workflows, self.pods) for watch in watches.values())

    def start(self) -> None:
        """Returns once every Workflow and pod made from now on will be seen."""
        self._context.greenlets.map(
            lambda pair: self._find_scopes(*pair),
            [(self._watch_workflows, self._report_workflows), (self._watch_pods, self._report_pods)],
        )

    def explain_absence(self) -> None:
        """For a test none of whose runs was seen."""
        if not (scopes := self.pods | self.workflows):
            return
        where = f"{' or '.join(map(_place, scopes))} of {self.kube.host}"
        fix = "Check that --kubeconfig names the server's cluster, and that `namespaces` names the runs' namespace."
        why = f"none of this test's runs had a pod in {where}"
        self._context.observations.missing_access.setdefault("pods", MissingAccess(evidence="pods", why=why, fix=fix))
        self._note("no pods", f"Pods are not available: {why}. {fix}")

    def note_missing(self, evidence: Literal["workflows", "pods", "logs"], scope: str, error: KubeError) -> None:
        missing = self._context.observations.missing_access
        known = missing.get(evidence)
        why = known.why if known else str(error)
        if error.status == 403:
            right = grant(evidence, *_RIGHTS[evidence], scope, error.reason, self.kube.context)
            missing[evidence] = missing_rights(evidence, why, [right], known)
        else:
            missing[evidence] = MissingAccess(evidence=evidence, why=why, fix="Check --kubeconfig and --context.")

    def _find_scopes(self, watch: Callable[[str], KubeError | None], report: Callable[[str, KubeError], None]) -> None:
        def watch_each(scopes: list[str]) -> dict[str, KubeError]:
            errors = zip(scopes, self._context.greenlets.map(watch, scopes), strict=True)
            return {scope: error for scope, error in errors if isinstance(error, KubeError)}

        # A single-user server doesn't say which namespace its runs are in.
        refusals = watch_each(self._context.namespaces or [EVERYWHERE])
        if EVERYWHERE in refusals and refusals[EVERYWHERE].status == 403:
            server = self._context.cluster.server
            likely = likely_namespaces(Resources(self.kube), server.host if server else "", ())
            refusals = watch_each(likely)
            if len(refusals) < len(likely):
                return
        for scope, error in refusals.items():
            report(scope, error)

    def _watch_workflows(self, scope: str) -> KubeError | None:
        watch = Watch(self.kube, _path("/apis/argoproj.io/v1alpha1", scope, "workflows"), _OURS, _Workflows(self._runs))
        return self._begin(self.workflows, scope, watch, self._report_workflows)

    def _watch_pods(self, scope: str) -> KubeError | None:
        sink: Sink = PodSink(self._runs, self._pod_store, scope)
        watch = Watch(self.kube, _path("/api/v1", scope, "pods"), _OURS, sink)
        if error := self._begin(self.pods, scope, watch, self._report_pods):
            return error
        watch = Watch(self.kube, _path("/api/v1", scope, "events"), POD_EVENTS, _Events(self._runs, self._pod_store))
        if error := self._begin(self.events, scope, watch, self._report_events):
            self._report_events(scope, error)
        return None

    def _begin(
        self, watches: dict[str, Watch], scope: str, watch: Watch, report: Callable[[str, KubeError], None]
    ) -> KubeError | None:
        try:
            watch.begin()
        except KubeError as error:
            return error
        watches[scope] = watch
        self._context.greenlets.spawn(watch.run, partial(report, scope))
        return None

    def _report_workflows(self, scope: str, error: KubeError) -> None:
        if error.status == 403:
            # The account may list, and not watch.
            self.workflows.pop(scope, None)
        # A cluster without Argo answers 404.
        if scope not in self.workflows and error.status != 404:
            self.note_missing("workflows", scope, error)

    def _report_pods(self, scope: str, error: KubeError) -> None:
        if error.status == 403:
            self.pods.pop(scope, None)
        if scope not in self.pods:
            self.note_missing("pods", scope, error)
        if error.status in _REFUSED:
            fix = "The account needs `list` and `watch` on pods there; the scenario's `namespaces` says where to look."
            self._note(f"pods {scope}", f"Pods in {_place(scope)} can't be watched: {error}. {fix}")
        elif scope in self.pods:
            effect = "Pods that started during the break are timed by Kubernetes' whole-second stamps."
            self._note("break", f"The pod watch was interrupted: {error}. {effect}")
        else:
            self._note("pods", f"Pods are not available: {error}. Check --kubeconfig.")

    def _report_events(self, scope: str, error: KubeError) -> None:
        """A watch that has begun makes up for a break, as events are kept for an hour."""
        if error.status == 403:
            self.events.pop(scope, None)
            self.note_missing("pods", scope, error)
        if (refused := error.status in _REFUSED) or scope not in self.events:
            fix = " The account needs `list` and `watch` on events." if refused else ""
            self._note("pulls", f"Image pulls can't be told apart from the rest of pod start-up: {error}.{fix}")

    def _note(self, topic: str, message: str) -> None:
        """Only a test that asked for pods is told. For any other, `missing_access` is enough."""
        if self._context.scenario.observe.pods:
            self._context.note(topic, message)


def covers(watches: dict[str, Watch], namespace: str) -> bool:
    return EVERYWHERE in watches or namespace in watches


class _Workflows:
    item_type = Workflow

    def __init__(self, runs: RunStore) -> None:
        self._runs = runs

    def changed(self, item: Workflow, *, added: bool, deleted: bool, live: bool) -> None:
        self._runs.workflow_changed(item, added=added, deleted=deleted)

    def listing(self) -> None:
        """A Workflow that is gone keeps its last version."""

    def listed(self) -> None:
        """A Workflow that is gone keeps its last version."""


class PodSink:
    item_type = Pod

    def __init__(self, runs: RunStore, pods: PodStore, scope: str) -> None:
        self._runs = runs
        self._pods = pods
        self._scope = scope
        self._unlisted: set[str] = set()

    def changed(self, pod: Pod, *, added: bool, deleted: bool, live: bool) -> None:
        self._unlisted.discard(pod.metadata.uid)
        self._pods.update(pod, self._scope, added=added, deleted=deleted, live=live)
        self._runs.pod_changed(pod, self._scope, added=added, deleted=deleted)

    def listing(self) -> None:
        self._unlisted = self._pods.active_in(self._scope) | self._runs.live_pods_in(self._scope)

    def listed(self) -> None:
        self._pods.vanished(self._unlisted)
        self._runs.pods_vanished(self._unlisted)


class _Events:
    """Only events tell how long a pull took, and that an autoscaler is at work."""

    item_type = Event

    def __init__(self, runs: RunStore, pods: PodStore) -> None:
        self._runs = runs
        self._pods = pods

    def changed(self, event: Event, *, added: bool, deleted: bool, live: bool) -> None:
        if not deleted:
            self._pods.pulled(event)
            self._runs.pod_event(event)

    def listing(self) -> None:
        """An event that is gone changes nothing."""

    def listed(self) -> None:
        """An event that is gone changes nothing."""


def _path(root: str, scope: str, resource: str) -> str:
    return f"{root}/namespaces/{quote(scope, safe='')}/{resource}" if scope else f"{root}/{resource}"


def _place(scope: str) -> str:
    return f"namespace {scope}" if scope else "any namespace"
