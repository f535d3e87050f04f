"""Serves the canned API on loopback, in a process of its own, and tells what it received."""

import asyncio
import random
import ssl
import sys
from time import monotonic
from typing import cast

import msgspec
from httptools import HttpRequestParser

from benchmarks.canned import CannedKfp
from benchmarks.canned_steps import BAD_REQUEST, CannedSteps

LOG_PATH = "/log"
TEST_ID = "260101-0000-mark"


class Settings(msgspec.Struct, kw_only=True):
    run_bytes: int = 2100
    # How long after its creation a run is listed as ended.
    run_seconds: float = 0.0
    # How many objects appear with the first run of the test TEST_ID, as if it had made them.
    stock: int = 0
    # These apply to getting a run. `spread` is the sigma of a log-normal factor on the delay.
    delay: float = 0.0
    spread: float = 0.0
    # Calls that come between these seconds, counted from the first, are held until the second.
    stall: tuple[float, float] | None = None
    # A PEM file with the key and the certificate.
    tls: str | None = None
    # Whose replies a step's calls get: `2.17` or `next`.
    step_store: str | None = None


class Log(msgspec.Struct):
    arrivals: dict[str, list[float]]
    objects: int
    connections: int
    most_open: int

    def count(self, kind: str, start: float = 0.0, end: float = float("inf")) -> int:
        return sum(start <= at < end for at in self.arrivals.get(kind, ()))


class _Server:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.kfp = CannedKfp(run_bytes=settings.run_bytes, run_seconds=settings.run_seconds)
        self.connections = self.open = self.most_open = 0
        self._dice = random.Random(0)
        self._stocked = not settings.stock
        self._steps = CannedSteps(settings.step_store) if settings.step_store else None

    def answer(self, method: str, url: str, body: bytes) -> tuple[str, bytes | None]:
        if self._steps and (found := self._steps.answer(method, url)):
            self.kfp.arrivals[found[0]].append(monotonic())
            return found
        if method == "POST" and url.endswith("/runs") and not self._stocked:
            self._stocked = True
            self.kfp.stock(f"kfp-load-{TEST_ID}-", self.settings.stock)
        return self.kfp.answer(method, url, body)

    def log(self) -> bytes:
        return msgspec.json.encode(Log(self.kfp.arrivals, self.kfp.objects, self.connections, self.most_open))

    def delay(self) -> float:
        settings, held = self.settings, 0.0
        if settings.stall and settings.stall[0] <= (at := monotonic() - self.kfp.arrivals["get"][0]):
            held = max(0.0, settings.stall[1] - at)
        return held + settings.delay * self._dice.lognormvariate(0, settings.spread)


class _Connection(asyncio.Protocol):
    def __init__(self, server: _Server) -> None:
        self._server = server
        self._parser = HttpRequestParser(self)
        self._url = self._body = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport, server = cast("asyncio.Transport", transport), self._server
        server.connections += 1
        server.open += 1
        server.most_open = max(server.most_open, server.open)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.open -= 1

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        server, url, body = self._server, self._url.decode(), self._body
        self._url = self._body = b""
        if url == LOG_PATH:
            self._reply(server.log())
            return
        kind, reply = server.answer(self._parser.get_method().decode(), url, body)
        if kind == "get" and server.settings.delay:
            asyncio.get_running_loop().call_later(server.delay(), self._reply, reply)
        else:
            self._reply(reply)

    def _reply(self, body: bytes | None) -> None:
        status, body = (b"404 Not Found", b"{}") if body is None else (b"200 OK", body)
        status = b"400 Bad Request" if body is BAD_REQUEST else status
        head = (
            b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nGrpc-Metadata-Content-Type: application/grpc\r\n"
            b"Server: canned\r\nContent-Length: %d\r\n\r\n"
        )
        if not self._transport.is_closing():
            self._transport.write(head % (status, len(body)) + body)


async def _serve(settings: Settings) -> None:
    server, tls = _Server(settings), None
    if settings.tls:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(settings.tls)
    loop = asyncio.get_running_loop()
    listener = await loop.create_server(lambda: _Connection(server), "127.0.0.1", 0, ssl=tls, backlog=4096)
    print(listener.sockets[0].getsockname()[1], flush=True)
    # Its input closes when the benchmark ends, however that happens.
    await loop.run_in_executor(None, sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(_serve(msgspec.json.decode(sys.argv[1], type=Settings)))
