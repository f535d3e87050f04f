"""Kept-alive connections to one host: one attempt a request, no redirects, one deadline."""

import random
from collections import deque
from contextlib import suppress
from math import inf
from time import monotonic

import gevent
from httptools import HttpParserError, HttpParserUpgrade

from kfp_users import __version__
from kfp_users.api.failures import BAD_REPLY, RESET, TIMEOUT, CallFailed
from kfp_users.api.http import Connection, Reply
from kfp_users.api.route import Route
from kfp_users.text import duration

# Below the keep-alive time of Node, which serves KFP's UI, so that it never closes a connection as we reuse it.
_IDLE_SECONDS = 4.0
# A spreading pool opens up to this many connections, for as long as each would still be used this often.
_SPREAD_OVER, _USED_EVERY = 50, 2.0
# A TLS handshake takes milliseconds of CPU, so they are kept apart.
_OPENING_PAUSE = 0.04
_LIFETIME_SECONDS = (30.0, 90.0)


class _Expired(BaseException):
    """Not an Exception, so that nothing on its way up takes it for a failure of its own."""


class Pool:
    """Uses as few connections as it can."""

    def __init__(self, route: Route, idle_seconds: float = _IDLE_SECONDS) -> None:
        self.route = route
        # Whole lines, sent with every request.
        self.headers = f"{route.headers}User-Agent: kfp-load/{__version__}\r\n"
        self._idle_seconds = idle_seconds
        self._idle: deque[Connection] = deque()
        self._in_use = 0

    def request(self, method: str, path: str, headers: str, body: bytes, timeout: float) -> Reply:
        """`headers` are whole lines. Raises CallFailed unless a whole reply, of any status, arrives in time."""
        length = f"Content-Length: {len(body)}\r\n" if body or method in ("POST", "PUT", "PATCH") else ""
        head = f"{method} {self.route.target_prefix}{path} HTTP/1.1\r\n{self.headers}{headers}{length}\r\n"
        connection = None
        # A bare timer costs a fraction of a gevent.Timeout.
        deadline = gevent.get_hub().loop.timer(timeout)
        deadline.start(gevent.getcurrent().throw, _Expired, update=True)
        self._in_use += 1
        try:
            connection = self._take()
            reply = connection.exchange(head.encode() + body)
            if reply.keep_alive:
                self._put_back(connection)
                connection = None
            return reply
        except _Expired:
            raise CallFailed(TIMEOUT, f"no complete reply within {duration(timeout)}") from None
        except OSError as error:
            raise CallFailed(RESET, error.strerror or str(error)) from None
        except (HttpParserError, HttpParserUpgrade) as error:
            raise CallFailed(BAD_REPLY, f"the reply is not HTTP ({error})") from None
        finally:
            self._in_use -= 1
            deadline.close()
            if connection is not None:
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> Connection:
        idle, now = self._idle, monotonic()
        while idle and idle[0].idle_since < now - self._idle_seconds:
            idle.popleft().close()
        while idle:
            connection = self._next_idle(now)
            if not connection.closed_by_peer():
                return connection
            connection.close()
        return self._connect()

    def _next_idle(self, now: float) -> Connection:
        return self._idle.pop()

    def _connect(self) -> Connection:
        return Connection(self.route)

    def _put_back(self, connection: Connection) -> None:
        connection.idle_since = monotonic()
        self._idle.append(connection)


class SpreadingPool(Pool):
    """Acts as many clients that come and go, because a Service chooses a replica once for each connection.

    The connections take turns. The additional ones are opened in the background, so that no call waits for them.
    """

    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._opener: gevent.Greenlet | None = None
        self._next_opening = -inf
        self._latest_calls = deque([-inf] * _SPREAD_OVER, _SPREAD_OVER)

    def close(self) -> None:
        if self._opener:
            self._opener.kill()
        super().close()

    def _next_idle(self, now: float) -> Connection:
        connection = self._idle.popleft()
        count = len(self._idle) + self._in_use
        # How long this connection was idle would tell of the smaller pool of a round ago.
        if count < _SPREAD_OVER and now - self._latest_calls[-count] < _USED_EVERY:
            self._open_another(now)
        self._latest_calls.append(now)
        return connection

    def _connect(self) -> Connection:
        connection = Connection(self.route)
        connection.retire_at = monotonic() + random.uniform(*_LIFETIME_SECONDS)
        return connection

    def _put_back(self, connection: Connection) -> None:
        now = connection.idle_since = monotonic()
        if now < connection.retire_at:
            self._idle.append(connection)
            return
        connection.close()
        if not self._idle:
            self._open_another(now)

    def _open_another(self, now: float) -> None:
        if now >= self._next_opening and not self._opener:
            self._next_opening = now + _OPENING_PAUSE
            self._opener = gevent.spawn(self._open)

    def _open(self) -> None:
        # If the server takes no connections, the calls that need one will report it.
        with suppress(CallFailed, OSError), gevent.Timeout(_IDLE_SECONDS, False):
            self._put_back(self._connect())
