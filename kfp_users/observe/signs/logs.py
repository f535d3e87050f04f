"""Follows the logs of the components' containers, reading each line once."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil, inf

import gevent

from kfp_users.installation.objects import Pod
from kfp_users.installation.roles import main_container
from kfp_users.installation.snapshot import Component
from kfp_users.kube.client import log_path
from kfp_users.kube.pod_status import ContainerStatus, StateDetail
from kfp_users.observe.base import at_once
from kfp_users.observe.signs.access import Access, Right
from kfp_users.observe.signs.lines import Line, last_words, stamped, troubles
from kfp_users.observe.signs.messages import BEFORE_S, Tally

MOST_REPLICAS = 3
_LINES, _BYTES = 2000, 500_000
_LINES_AT_EXIT = 300
# Of one reading. Grouping them is what takes time.
_MOST_TROUBLES = 300
_MOST_TALLIES = 150
_AT_ONCE = 4
# A container without a readiness probe is ready at once, and goes on starting.
_START_UP_S, _LONGEST_START_UP_S = 10.0, 120.0
# Unlike a dependency that isn't up yet, this doesn't pass. KFP's API server says once that the object store refused it.
_REFUSED = re.compile(r"(?i)forbidden|denied|unauthorized")


def settled_at(pod: Pod) -> float:
    """When its start-up was over, as a Unix time. Whatever a pod says that isn't ready may be why it isn't."""
    starts = [running.started_at for each in pod.containers if (running := each.state.running) and running.started_at]
    ready = [each.last_transition_time for each in pod.status.conditions if each.type == "Ready"]
    if not (pod.ready and starts and ready[0]):
        return -inf
    started, since = max(starts).timestamp(), ready[0].timestamp() + 1
    # One that became ready much later has been unready in between.
    return max(started + _START_UP_S, since if since < started + _LONGEST_START_UP_S else 0.0)


class Logs:
    def __init__(
        self, access: Access, redact: Callable[[str], str], began: float, unix_time: Callable[[], float]
    ) -> None:
        self.roles: dict[str, None] = {}
        # By pod and container, and whether it is of the containers that have exited.
        self.tallies: dict[tuple[str, str, bool], Tally] = {}
        self.bytes_read = 0
        self._access, self._redact, self._began, self._unix_time = access, redact, began, unix_time
        # By pod and container: when we last read it, the time of its last line, and its last exit that was read.
        self._cursors: dict[tuple[str, str], tuple[float, float]] = {}
        self._exits: dict[tuple[str, str], StateDetail] = {}

    def read(self, components: Sequence[Component]) -> None:
        at_once([partial(self._read, *each) for each in _containers(components)], None, _AT_ONCE)

    def _read(self, role: str, pod: Pod, container: ContainerStatus) -> None:
        self._read_exit(role, pod, container)
        if container.state.running:
            self._read_news(role, pod, container)

    def _read_news(self, role: str, pod: Pod, container: ContainerStatus) -> None:
        key, now = (pod.metadata.uid, container.name), self._unix_time()
        read_at, last = self._cursors.get(key, (self._began - BEFORE_S, -inf))
        lines = self._lines(role, pod, container, sinceSeconds=max(ceil(now - read_at), 0) + 2, tailLines=_LINES)
        if lines is None:
            return
        tally = self._tally(role, pod, container, exited=False)
        settled = settled_at(pod)
        if tally.settled == -inf and not container.restart_count:
            tally.settled = settled
        found = list(troubles([line for line in lines if line.at > last]))
        found = [(level, line) for level, line in found if line.at > settled or _REFUSED.search(line.text)]
        if key not in self._cursors and lines:
            # A young or a busy log reaches back less far.
            reach = found[-_MOST_TROUBLES][1] if len(found) > _MOST_TROUBLES else None
            reach = reach or (lines[0] if len(lines) >= _LINES else None)
            tally.before_s = self._began - (reach.at if reach else self._began - BEFORE_S)
        for number, (level, line) in enumerate(found[-_MOST_TROUBLES:]):
            # These bounds hold even where the node's clock differs from ours.
            at = min(max(line.at, read_at - 2), self._unix_time())
            tally.add(
                level, line.text, at, lasting=(line.at <= settled or not pod.ready) and bool(_REFUSED.search(line.text))
            )
            if number % 20 == 19:
                # The load may share this process.
                gevent.sleep(0.001)
        tally.redact(self._redact)
        self._cursors[key] = now, max(last, lines[-1].at) if lines else last

    def _read_exit(self, role: str, pod: Pod, container: ContainerStatus) -> None:
        key, ended = (pod.metadata.uid, container.name), container.state.terminated or container.last_state.terminated
        if ended is None or ended == self._exits.get(key):
            return
        at = ended.finished_at.timestamp() if ended.finished_at else self._unix_time()
        if at < self._began and pod.ready:
            return
        previous = str(container.state.terminated is None).lower()
        lines = self._lines(role, pod, container, previous=previous, tailLines=_LINES_AT_EXIT)
        if lines is None:
            return
        self._exits[key] = ended
        tally, last = self._tally(role, pod, container, exited=True), last_words(lines)
        settled = ended.started_at.timestamp() + _START_UP_S if ended.started_at else -inf
        for level, line in troubles(lines):
            if all(line.at != each.at for each in last) and (level == "error" or line.at > settled):
                tally.add(level, line.text, line.at, lasting=not pod.ready and at - line.at < _LONGEST_START_UP_S)
        for order, line in enumerate(last):
            tally.add("exit", line.text, at + order / 1000, lasting=True)
        tally.redact(self._redact)

    def _lines(self, role: str, pod: Pod, container: ContainerStatus, **query: str | int) -> list[Line] | None:
        right = Right("component logs", "get", "pods/log", pod.metadata.namespace)
        query |= {"container": container.name, "timestamps": "true", "limitBytes": _BYTES}

        def get() -> str:
            path = log_path(pod.metadata.namespace, pod.metadata.name)
            return self._access.kube.get_text(path, max_bytes=2 * _BYTES, **query)

        log = self._access.read(right, get)
        if log and len(log.encode()) >= _BYTES:
            # The limit cuts off the newest lines, which matter most.
            self.bytes_read += len(log)
            query["tailLines"] = max(log.count("\n") // 2, 1)
            log = self._access.read(right, get)
        if log is None:
            return None
        self.roles[role] = None
        self.bytes_read += len(log)
        # A last line without its end has been cut, perhaps within a secret.
        return stamped(log.rpartition("\n")[0] if len(log.encode()) >= _BYTES else log)

    def _tally(self, role: str, pod: Pod, container: ContainerStatus, *, exited: bool) -> Tally:
        key, names = (pod.metadata.uid, container.name, exited), (f"pod/{pod.metadata.name}", pod.metadata.namespace)
        tally = self.tallies.pop(key, None) or Tally(role, "previous log" if exited else "log", *names, self._began)
        if len(self.tallies) >= _MOST_TALLIES:
            del self.tallies[next(iter(self.tallies))]
        self.tallies[key] = tally
        return tally


def _containers(components: Sequence[Component]) -> Iterator[tuple[str, Pod, ContainerStatus]]:
    """The main ones, any that has failed, and an init container that keeps its pod waiting."""
    for component in components:
        main = main_container(component.workload).name
        pods = [pod for pod in component.pods or () if pod.status.phase not in ("Succeeded", "Failed")]
        pods.sort(key=lambda pod: (pod.ready, -sum(each.restart_count for each in pod.containers)))
        for pod in pods[:MOST_REPLICAS]:
            for container in pod.containers:
                ended = container.state.terminated or container.last_state.terminated
                is_awaited = pod.status.phase == "Pending" and container.state.running
                if container.name == main or is_awaited or (ended and ended.exit_code):
                    yield component.role, pod, container
