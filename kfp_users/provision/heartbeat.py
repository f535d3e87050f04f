"""How a running test shows itself to `cleanup --all`, on any machine.

KFP lets us change no field of an object, but it dates each one. So the test keeps an empty experiment in each
namespace, and replaces it again and again. Its name says for how long it counts.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import gevent
from gevent.event import Event

from kfp_users.api.client import Kfp
from kfp_users.api.failures import CallFailed
from kfp_users.api.names import prefix_of
from kfp_users.api.objects import Named
from kfp_users.api.session import Session, for_each
from kfp_users.clock import Clock

RETRY_SECONDS = 3.0
_INTERVAL_SECONDS = 15
# So that many namespaces add no more than one request a second.
_SECONDS_PER_NAMESPACE = 4
INTERVALS_VALID = 4
_END_SECONDS = 5.0
_NAME = re.compile(r"running-\d+-valid-(\d{1,6})s")


def valid_seconds(experiment: Named, test_id: str) -> int | None:
    """None if it isn't a heartbeat."""
    found = _NAME.fullmatch(experiment.name.removeprefix(prefix_of(test_id)))
    return int(found[1]) if found else None


class Heartbeat:
    def __init__(self, session: Session, test_id: str, clock: Clock, on_deleted: Callable[[], None]) -> None:
        """`on_deleted` hears, once, that someone is cleaning up after this test although it runs."""
        self._session = session
        self._prefix = prefix_of(test_id)
        self._clock = clock
        self._on_deleted: Callable[[], None] | None = on_deleted
        self._interval = max(_INTERVAL_SECONDS, _SECONDS_PER_NAMESPACE * len(session.server.namespaces))
        self._numbers = count()
        # By namespace: the IDs of its heartbeats, oldest first, and the monotonic time at which the next is due.
        self._ids: defaultdict[str, list[str]] = defaultdict(list)
        self._due: dict[str, float] = {}
        # Those that we may have deleted ourselves.
        self._tried: set[str] = set()
        self._ending, self._ended = Event(), Event()
        self._greenlet: gevent.Greenlet | None = None

    def begin_in(self, namespace: str) -> None:
        """Once the test's ID is its own there. Nobody else can reach the embedded simulator."""
        if not self._session.server.target.simulated:
            self._beat(namespace)
            self._greenlet = self._greenlet or gevent.spawn(self._run)

    def end(self) -> None:
        """Removes the heartbeats. One that stays expires, and any cleanup deletes it."""
        if self._greenlet:
            self._ending.set()
            self._clock.wait(self._ended, _END_SECONDS)
            self._greenlet.kill()
            self._greenlet = None

    def _run(self) -> None:
        while not self._clock.wait(self._ending, RETRY_SECONDS):
            for_each([name for name, due in self._due.items() if due <= self._clock.monotonic()], self._beat)
        for_each(list(self._ids), lambda namespace: self._delete(namespace, self._ids[namespace][:]))
        self._ended.set()

    def _beat(self, namespace: str) -> None:
        """A failure is no news about the server: the load tells that. It is tried again shortly."""
        name = f"{self._prefix}running-{next(self._numbers)}-valid-{self._interval * INTERVALS_VALID}s"
        due = self._clock.monotonic() + self._interval
        try:
            self._ids[namespace].append(self._session.kfp("heartbeat", namespace, 1).create_experiment(name).id)
        except CallFailed as failure:
            # A server that stores each attempt and then fails must not be filled.
            self._due[namespace] = due if failure.may_have_applied else 0.0
        else:
            self._due[namespace] = due
            self._delete(namespace, self._ids[namespace][:-1])

    def _delete(self, namespace: str, ids: list[str]) -> None:
        kfp = self._session.kfp("heartbeat", namespace, 1)
        with suppress(CallFailed):
            for each in ids:
                try:
                    self._delete_if_empty(kfp, each)
                except CallFailed as failure:
                    if failure.status != 404:
                        raise
                    if each not in self._tried and (tell := self._on_deleted):
                        self._on_deleted = None
                        tell()
                self._tried.discard(each)
                self._ids[namespace].remove(each)

    def _delete_if_empty(self, kfp: Kfp, experiment_id: str) -> None:
        """Anyone can add to it, and KFP can't delete a run whose experiment is gone."""
        listers = (kfp.list_recurring_runs, kfp.list_runs)
        if not any(lister(experiment_id=experiment_id, page_size=1).items for lister in listers):
            try:
                kfp.delete_experiment(experiment_id)
            except CallFailed as failure:
                if failure.may_have_applied:
                    self._tried.add(experiment_id)
                raise
