"""Which user performs an arrival. A user gets calls only between its on_start and its on_stop."""

import logging
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import gevent
from gevent.event import AsyncResult
from gevent.pool import Group
from locust.env import Environment

from kfp_users.scenario.model import Load
from kfp_users.worker.call import Call


@dataclass
class _Peers:
    """The users of one class in one namespace."""

    starting: list[Any] = field(default_factory=list)
    ready: list[Any] = field(default_factory=list)
    # Ours, for when Locust has put none here: the class's operations must still keep their rate.
    extra: Any = None
    # Set when a user's on_start has ended, and then replaced.
    news: AsyncResult = field(default_factory=AsyncResult)
    waited_for_since: float | None = None

    def announce(self, error: BaseException | None = None) -> None:
        news, self.news, self.waited_for_since = self.news, AsyncResult(), None
        if error:
            news.set_exception(error, (type(error), error, error.__traceback__))
        else:
            news.set()


class UserPool:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._peers: defaultdict[tuple[type, str], _Peers] = defaultdict(_Peers)
        self._joined: Counter[type] = Counter()
        # By the user's id().
        self._in_flight: defaultdict[int, int] = defaultdict(int)
        self._extra_starts = Group()
        self._turn = 0

    def next_index(self, user: Any) -> int:
        """Counts the users of a class, so that they can be spread evenly over the namespaces."""
        self._joined[type(user)] += 1
        return self._joined[type(user)] - 1

    def expect(self, user: Any) -> None:
        """Its on_start is about to run."""
        self._peers_of(user).starting.append(user)

    def join(self, user: Any) -> None:
        peers = self._peers_of(user)
        peers.starting.remove(user)
        peers.ready.append(user)
        peers.announce()

    def leave(self, user: Any) -> None:
        peers = self._peers_of(user)
        if user in peers.ready:
            peers.ready.remove(user)
        elif user in peers.starting:
            peers.starting.remove(user)
            if not peers.starting:
                peers.announce()

    def wait_until_idle(self, user: Any) -> None:
        while self._in_flight[id(user)]:
            gevent.sleep(0.01)

    def perform(self, user_class: type, load: Load, call: Call) -> None:
        user = self._pick(user_class, call)
        in_flight, key = self._in_flight, id(user)
        in_flight[key] += 1
        try:
            getattr(user, load.do)(**load.options)
        finally:
            in_flight[key] -= 1

    def stop_extra_users(self) -> None:
        """Calls on_stop, as Locust does for its own users. An exception must not prevent the last report."""
        self._extra_starts.kill()
        for user in [peers.extra for peers in self._peers.values() if peers.extra]:
            try:
                user.as_set_up(user.on_stop)
            except Exception as error:
                logging.error("%s.on_stop raised %r", type(user).__name__, error)

    def _peers_of(self, user: Any) -> _Peers:
        return self._peers[type(user), user.namespace]

    def _pick(self, user_class: type, call: Call) -> Any:
        peers = self._peers[user_class, call.fixture.namespace]
        while not (peers.ready or peers.extra):
            if not peers.starting:
                user = user_class(self._environment)
                user.namespace = call.fixture.namespace
                peers.starting.append(user)
                self._extra_starts.spawn(self._start_extra, user)
            with call.unmeasured():
                _wait_for_news(peers)
        self._turn += 1
        return peers.ready[self._turn % len(peers.ready)] if peers.ready else peers.extra

    def _start_extra(self, user: Any) -> None:
        """If on_start raises, so do the calls that waited for it, and the next call tries a new user."""
        peers, failure = self._peers_of(user), None
        try:
            user.as_set_up(user.on_start)
        except (Exception, SystemExit, gevent.Timeout) as error:
            failure = error
        finally:
            peers.starting.remove(user)
            # Also when the test's end interrupts on_start, since Locust then calls on_stop too.
            peers.extra = None if failure else user
            peers.announce(failure)


def _wait_for_news(peers: _Peers) -> None:
    """Every waiting call is put off by the same time, or they would all reach the server at once."""
    now = monotonic()
    since = peers.waited_for_since = peers.waited_for_since or now
    peers.news.get()
    gevent.sleep(now - since)
