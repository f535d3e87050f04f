"""One HTTP/1.1 connection, and its replies.

The usual clients resend failed GETs unseen, time out per read, or lose keep-alive above file descriptor 1,023.
Each of those falsifies a load test, so this one is built directly on httptools' parser.
"""

import select
from contextlib import suppress
from math import inf

import gevent
from gevent import ssl
from gevent.monkey import get_original
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from kfp_users.api import reply_memory
from kfp_users.api.failures import BAD_REPLY, RESET, TOO_LARGE, CallFailed
from kfp_users.api.route import Route
from kfp_users.errors import NO_MEMORY
from kfp_users.text import size

MAX_REPLY_BYTES = 128_000_000
_MAX_HEAD_BYTES = 256_000
# gevent's event mask for reading.
_READ = 1
_poll = get_original("select", "poll")
_memory = reply_memory.ReplyMemory()


class _HeaderValues:
    def __init__(self, header: bytes) -> None:
        self._header = header
        self.values: list[str] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == self._header:
            self.values.append(value.decode("latin-1"))


class Reply:
    """Filled in by the parser's callbacks."""

    __slots__ = ("chunks", "complete", "discarded", "head", "keep_alive", "status")

    def __init__(self) -> None:
        self.status = 0
        # The reads that contain the headers. Few callers want those, so they are picked out only on demand.
        self.head: list[bytes] = []
        self.chunks: list[bytes] = []
        self.complete = False
        self.keep_alive = False
        self.discarded = False

    def discard(self) -> None:
        self.discarded = True
        self.chunks.clear()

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


class Connection:
    def __init__(self, route: Route) -> None:
        self._socket = route.connect()
        self._poller = _poll()
        self._poller.register(self._socket.fileno(), select.POLLIN)
        self._hub = gevent.get_hub()
        self._readable = self._hub.loop.io(self._socket.fileno(), _READ)
        self._reply = Reply()
        self._parser = HttpResponseParser(self)
        self.idle_since, self.retire_at = 0.0, inf

    def on_headers_complete(self) -> None:
        self._reply.status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self._reply.chunks.append(chunk)

    def on_message_complete(self) -> None:
        reply = self._reply
        reply.complete = reply.status >= 200
        reply.keep_alive = self._parser.should_keep_alive()

    def closed_by_peer(self) -> bool:
        if not self._poller.poll(0):
            return False
        # What waits on an unused TLS connection may be only the server's session tickets.
        self._socket.settimeout(0.0)
        try:
            self._socket.recv(1)
        except OSError as error:
            return not isinstance(error, ssl.SSLWantReadError)
        finally:
            self._socket.settimeout(None)
        return True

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
        if not (received := self._read(reply)) or not reply.complete:
            self._read_rest(reply, received)
        self._reply = _NO_REPLY
        return reply

    def _read(self, reply: Reply) -> int:
        data = self._socket.recv(65536)
        if reply.status < 200:
            reply.head.append(data)
        self._parser.feed_data(data)
        return len(data)

    def _read_rest(self, reply: Reply, received: int) -> None:
        """A discarded reply is still read to its end, which tells whether it was too large for any generator."""
        length = reply.value(b"content-length")
        announced, count = int(length) if length.isdecimal() else 0, received
        try:
            while count and not reply.complete:
                if max(received, announced) > MAX_REPLY_BYTES:
                    raise CallFailed(TOO_LARGE, f"the reply is over {size(MAX_REPLY_BYTES)}; ask for smaller pages")
                if reply.status < 200 and received > _MAX_HEAD_BYTES:
                    raise CallFailed(BAD_REPLY, f"the reply's headers are over {size(_MAX_HEAD_BYTES)}")
                if reply.discarded:
                    reply.discard()
                else:
                    _memory.add(reply, count)
                if count == 65536:
                    # A long reply that is always ready to read would keep every other call waiting.
                    gevent.sleep(0)
                received += (count := self._read(reply))
            if not reply.complete:
                _check_ended_by_close(reply)
            if reply.discarded:
                total = size(reply_memory.TOTAL_BYTES)
                raise CallFailed(NO_MEMORY, f"one process was receiving over {total} of replies at once")
        except BaseException:
            # The failure's traceback, which may be kept, refers to the reply.
            reply.discard()
            raise
        finally:
            _memory.release(reply)


_NO_REPLY = Reply()


def _check_ended_by_close(reply: Reply) -> None:
    if not reply.status:
        raise CallFailed(RESET, "the server closed the connection without a reply")
    if reply.value(b"content-length") or reply.value(b"transfer-encoding"):
        raise CallFailed(BAD_REPLY, "the reply was cut off")
