"""Finds where the runs' pods are, and watches them there."""

import time
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from gevent.pool import Group

from kfp_users.observe.kube import Kube, KubeError
from kfp_users.observe.ledger import Ledger, PodSink, PullSink
from kfp_users.observe.pod_json import RUN_LABEL
from kfp_users.observe.watch import Watch
from kfp_users.results.readings import Unit

SERIES: dict[str, tuple[str, Unit]] = {
    "pods.running": ("Pods running", "number"),
    "pods.waiting": ("Pods waiting", "number"),
    "pods.unschedulable": ("Pods unschedulable", "number"),
}

_EVERYWHERE = ""
_REFUSED = (401, 403)


class PodWatcher:
    def __init__(self, kube: Kube, namespaces: list[str], note: Callable[[str, str], None]) -> None:
        """`note` takes a topic and what to tell the user about it."""
        self.ledger = Ledger(time.monotonic)
        self._kube = kube
        self._namespaces = namespaces
        self._note = note
        self._watches: dict[str, Watch] = {}

    @property
    def connected(self) -> bool:
        return bool(self._watches) and not any(watch.problem for watch in self._watches.values())

    def start(self, group: Group) -> None:
        """Returns once every pod made from now on will be seen."""
        if self._namespaces:
            refusals = self._watch_each(self._namespaces, group)
        else:
            # A single-user server doesn't say which namespace its runs are in.
            refusals = self._watch_each([_EVERYWHERE], group)
            if refusals and refusals[_EVERYWHERE].status == 403:
                refusals = self._watch_each(list(dict.fromkeys(["kubeflow", self._kube.namespace])), group)
            if self._watches:
                refusals = {}
        for scope, error in refusals.items():
            self._report(scope, error)

    def explain_absence(self) -> None:
        if self._watches and self.ledger.followed and not self.ledger.any_seen:
            places = " or ".join(map(_place, self._watches))
            self._note(
                "no pods",
                f"Pods are not available: none of this test's runs had a pod in {places} of {self._kube.host}. "
                "Check that --kubeconfig names the server's cluster, and that `namespaces` names the runs' namespace.",
            )

    def _watch_each(self, scopes: list[str], group: Group) -> dict[str, KubeError]:
        errors = group.map(lambda scope: self._watch(scope, group), scopes)
        return {scope: error for scope, error in zip(scopes, errors, strict=True) if isinstance(error, KubeError)}

    def _watch(self, scope: str, group: Group) -> KubeError | None:
        base = f"/api/v1/namespaces/{quote(scope, safe='')}" if scope else "/api/v1"
        pods = Watch(self._kube, f"{base}/pods", {"labelSelector": RUN_LABEL}, PodSink(self.ledger, scope))
        pulled = {"fieldSelector": "involvedObject.kind=Pod,reason=Pulled"}
        pulls = Watch(self._kube, f"{base}/events", pulled, PullSink(self.ledger))
        try:
            pods.begin()
        except KubeError as error:
            return error
        self._watches[scope] = pods
        group.spawn(pods.run, partial(self._report, scope))
        try:
            pulls.begin()
        except KubeError as error:
            self._report_pulls(error, for_good=True)
        else:
            group.spawn(pulls.run, self._report_pulls)
        return None

    def _report(self, scope: str, error: KubeError) -> None:
        if error.status in _REFUSED:
            fix = "The account needs `list` and `watch` on pods there; the scenario's `namespaces` says where to look."
            self._note(f"pods {scope}", f"Pods in {_place(scope)} can't be watched: {error}. {fix}")
        elif scope in self._watches:
            effect = "Pods that started during the break are timed by Kubernetes' whole-second stamps."
            self._note("break", f"The pod watch was interrupted: {error}. {effect}")
        else:
            self._note("pods", f"Pods are not available: {error}. Check --kubeconfig.")

    def _report_pulls(self, error: KubeError, for_good: bool = False) -> None:
        """A watch that has begun makes up for a break, as events are kept for an hour."""
        if (refused := error.status in _REFUSED) or for_good:
            fix = " The account needs `list` and `watch` on events." if refused else ""
            self._note("pulls", f"Image pulls can't be told apart from the rest of pod start-up: {error}.{fix}")


def _place(scope: str) -> str:
    return f"namespace {scope}" if scope else "any namespace"
