"""HTTP/1.1 over a pool of kept-alive connections: one attempt a request, no redirects, one deadline.

The usual clients resend failed GETs unseen, time out per read, or lose keep-alive above file descriptor 1,023.
Each of those falsifies a load test, so this one is built directly on httptools' parser.
"""

import select
from contextlib import suppress
from time import monotonic

import gevent
from gevent.monkey import get_original
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from kfp_users import __version__
from kfp_users.api.failures import BAD_REPLY, RESET, TIMEOUT, TOO_LARGE, CallFailed
from kfp_users.api.route import Route
from kfp_users.text import duration, size

MAX_REPLY_BYTES = 128_000_000
# Below the keep-alive time of Node, which serves KFP's UI, so that it never closes a connection as we reuse it.
_IDLE_SECONDS = 4.0
# gevent's event mask for reading.
_READ = 1
_poll = get_original("select", "poll")


class _HeaderValues:
    def __init__(self, header: bytes) -> None:
        self._header = header
        self.values: list[str] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == self._header:
            self.values.append(value.decode("latin-1"))


class Reply:
    """Filled in by the parser's callbacks."""

    __slots__ = ("chunks", "complete", "head", "keep_alive", "status")

    def __init__(self) -> None:
        self.status = 0
        # The reads that hold the headers. Few callers want those, so they are picked out only on demand.
        self.head: list[bytes] = []
        self.chunks: list[bytes] = []
        self.complete = False
        self.keep_alive = False

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    def values(self, header: bytes) -> list[str]:
        found = _HeaderValues(header)
        with suppress(HttpParserError, HttpParserUpgrade):
            HttpResponseParser(found).feed_data(b"".join(self.head))
        return found.values

    def value(self, header: bytes) -> str:
        return next(iter(self.values(header)), "")


class _Connection:
    def __init__(self, route: Route) -> None:
        self._socket = route.connect()
        self._poller = _poll()
        self._poller.register(self._socket.fileno(), select.POLLIN)
        self._hub = gevent.get_hub()
        self._readable = self._hub.loop.io(self._socket.fileno(), _READ)
        self._reply = Reply()
        self._parser = HttpResponseParser(self)
        self.idle_since = 0.0

    def on_headers_complete(self) -> None:
        self._reply.status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self._reply.chunks.append(chunk)

    def on_message_complete(self) -> None:
        reply = self._reply
        reply.complete = reply.status >= 200
        reply.keep_alive = self._parser.should_keep_alive()

    def closed_by_peer(self) -> bool:
        return bool(self._poller.poll(0))

    def close(self) -> None:
        self._readable.close()
        self._socket.close()

    def exchange(self, request: bytes) -> Reply:
        reply = self._reply = Reply()
        # As a rule the request goes at once and the reply isn't there yet. This order spares two system calls.
        if (sent := self._socket.send(request)) < len(request):
            # A server that refuses a large upload closes early, and its reply says why.
            with suppress(BrokenPipeError, ConnectionResetError):
                self._socket.sendall(memoryview(request)[sent:])
        self._hub.wait(self._readable)
        received = 0
        while True:
            data = self._socket.recv(65536)
            if not data:
                return _ended_by_close(reply)
            if reply.status < 200:
                reply.head.append(data)
            self._parser.feed_data(data)
            if reply.complete:
                self._reply = _NO_REPLY
                return reply
            announced = reply.value(b"content-length") if not received else ""
            received += len(data)
            if received > MAX_REPLY_BYTES or (announced.isdigit() and int(announced) > MAX_REPLY_BYTES):
                raise CallFailed(TOO_LARGE, f"the reply is over {size(MAX_REPLY_BYTES)}; ask for smaller pages")
            if len(data) == 65536:
                # A long reply that is always ready to read would keep every other call waiting.
                gevent.sleep(0)


_NO_REPLY = Reply()


def _ended_by_close(reply: Reply) -> Reply:
    if not reply.status:
        raise CallFailed(RESET, "the server closed the connection without a reply")
    if reply.value(b"content-length") or reply.value(b"transfer-encoding"):
        raise CallFailed(BAD_REPLY, "the reply was cut off")
    return reply


class _Expired(BaseException):
    """Not an Exception, so that nothing on its way up takes it for a failure of its own."""


class Pool:
    def __init__(self, route: Route) -> None:
        self.route = route
        self._headers = f"{route.headers}User-Agent: kfp-load/{__version__}\r\n"
        self._idle: list[_Connection] = []

    def request(self, method: str, path: str, headers: str, body: bytes, timeout: float) -> Reply:
        """`headers` are whole lines. Raises CallFailed unless a whole reply, of any status, arrives in time."""
        length = f"Content-Length: {len(body)}\r\n" if body or method in ("POST", "PUT", "PATCH") else ""
        head = f"{method} {self.route.target_prefix}{path} HTTP/1.1\r\n{self._headers}{headers}{length}\r\n"
        connection = None
        # A bare timer costs a fraction of a gevent.Timeout.
        deadline = gevent.get_hub().loop.timer(timeout)
        deadline.start(gevent.getcurrent().throw, _Expired, update=True)
        try:
            connection = self._take()
            reply = connection.exchange(head.encode() + body)
            if reply.keep_alive:
                connection.idle_since = monotonic()
                self._idle.append(connection)
                connection = None
            return reply
        except _Expired:
            raise CallFailed(TIMEOUT, f"no whole reply within {duration(timeout)}") from None
        except OSError as error:
            raise CallFailed(RESET, error.strerror or str(error)) from None
        except (HttpParserError, HttpParserUpgrade) as error:
            raise CallFailed(BAD_REPLY, f"the reply is not HTTP ({error})") from None
        finally:
            deadline.close()
            if connection is not None:
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> _Connection:
        idle, oldest_allowed = self._idle, monotonic() - _IDLE_SECONDS
        while idle and idle[0].idle_since < oldest_allowed:
            idle.pop(0).close()
        while idle:
            connection = idle.pop()
            if not connection.closed_by_peer():
                return connection
            connection.close()
        return _Connection(self.route)
