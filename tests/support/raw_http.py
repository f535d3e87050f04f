"""Servers on loopback that say exactly what a test wants, byte for byte, and clients for any server."""

import json
import select
import socket
import struct
import threading
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import pytest

from kfp_users.api.failures import CallFailed
from kfp_users.api.transport import Target, Transport, UnmeasuredCaller
from kfp_users.api.v2 import KfpV2

RUN = {"run_id": "r1", "display_name": "one", "state": "RUNNING"}


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    connection: int


def reply(body=RUN, status=200, *headers):
    body = body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else json.dumps(body).encode()
    lines = "".join(f"{line}\r\n" for line in (f"HTTP/1.1 {status} X", *headers, f"Content-Length: {len(body)}"))
    return f"{lines}\r\n".encode() + body


def redirect(location, *headers):
    return reply(b"", 302, f"Location: {location}", *headers)


def then_close(data):
    return lambda seen, sock: sock.sendall(data)


def reset(seen, sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def hang(seen, sock):
    sock.recv(1)


def routes(table, otherwise=None):
    """Answers by the path without its query."""
    return lambda seen, sock: table.get(seen.path.partition("?")[0], otherwise or reply({"code": 5}, 404))


class Mock:
    """`answer` is bytes, or a function of the request and its socket that returns bytes, or None to close."""

    def __init__(self, answer, address="127.0.0.1", tls=None):
        self.answer, self.seen, self.sockets, self._tls = answer, [], [], tls
        self._listener = socket.create_server(
            (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{f'[{address}]' if ':' in address else address}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for sock in (self._listener, *self.sockets):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self.sockets.append(self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(len(self.sockets) - 1,), daemon=True).start()

    def _serve(self, number):
        with suppress(OSError, ValueError):
            if self._tls:
                self.sockets[number] = self._tls.wrap_socket(self.sockets[number], server_side=True)
            with self.sockets[number] as sock, sock.makefile("rb") as stream:
                while line := stream.readline():
                    method, path, _ = line.decode().split()
                    pairs = (each.decode().strip().partition(": ") for each in iter(stream.readline, b"\r\n"))
                    headers = {name.lower(): value for name, _, value in pairs}
                    seen = Seen(method, path, headers, stream.read(int(headers.get("content-length", 0))), number)
                    self.seen.append(seen)
                    data = self.answer(seen, sock) if callable(self.answer) else self.answer
                    if data is None:
                        return
                    sock.sendall(data)


def splice(one, other):
    """Copies both ways until either side closes, and yields what passed."""
    peers = {one: other, other: one}
    with suppress(OSError):
        while True:
            for source in select.select(list(peers), [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                yield data
                peers[source].sendall(data)


def tunnel_to(port):
    """A proxy's answer to CONNECT, which takes every name for one port on loopback."""

    def answer(seen, sock):
        with socket.create_connection(("127.0.0.1", port)) as upstream:
            sock.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            list(splice(sock, upstream))

    return answer


def transport_to(url, timeout=30, **target):
    return Transport(Target(url=url, **target), timeout)


def caller(url):
    """Sends as set-up does, but only once."""
    return UnmeasuredCaller(transport_to(url), Counter(), "test", attempts=1)


def client(transport, kind=KfpV2, namespace=""):
    """Sends as a measured call does."""
    transport = transport_to(transport) if isinstance(transport, str) else transport
    return kind(lambda request: transport.send(request)[0], namespace)


def failure(call, *arguments, **options):
    with pytest.raises(CallFailed) as raised:
        call(*arguments, **options)
    return raised.value
