"""Slowness and broken replies, planted between the network and the routes."""

import socket
import struct
from collections.abc import Callable, Iterator

import gevent
import gevent.select
from flask import Response, request

from kfp_users.sim.login import login_page, see
from kfp_users.sim.settings import Fault
from kfp_users.sim.store import Store

SOCKET = "kfp_load.socket"
_TRICKLE_PIECES = 20


class HangUp(BaseException):
    """Ends the connection with no reply. Flask would answer an ordinary exception."""


class Delays:
    """How long each request is delayed before it is served."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._next_create = 0.0
        self._stall_origin: float | None = None
        self.restart_stall()

    def restart_stall(self) -> None:
        self._stall_origin = None if self._store.settings.stall_trigger else self._store.timeline.now

    def seconds_for(self, route: str) -> float:
        settings, now = self._store.settings, self._store.timeline.now
        free_at = max(now, settings.stall_until)
        if self._stall_origin is None and route == settings.stall_trigger:
            self._stall_origin = now
        if settings.stall and self._stall_origin is not None and now >= self._stall_origin + settings.stall[0]:
            free_at = max(free_at, self._stall_origin + settings.stall[1])
        if route == "create_run" and settings.create_rate:
            # A token bucket whose excess waits, like the API server's Kubernetes client.
            gap = 1 / settings.create_rate
            turn = max(self._next_create, free_at - gap * max(0, settings.create_burst - 1))
            self._next_create = turn + gap
            free_at = max(free_at, turn)
        return free_at - now + settings.route_latency.get(route, settings.latency)


def pick_fault(store: Store, route: str) -> Fault | None:
    for fault in store.settings.faults:
        default = route == "create_run" if fault.kind.startswith("create_then") else route != "metrics"
        if (route in fault.routes if fault.routes else default) and store.chance(fault.share):
            return fault
    return None


def serve_with(fault: Fault, serve: Callable[[], Response]) -> Response:
    """The broken reply. Only the kinds that call `serve` change anything on the server."""
    match fault.kind:
        case "status":
            return _error(fault.status)
        case "login_page":
            return login_page("")
        case "redirect":
            return see("/dex/auth")
        case "cut_json":
            response = serve()
            response.set_data(response.get_data()[: len(response.get_data()) // 2])
            return response
        case "trickle":
            response = serve()
            response.response = _trickle(response.get_data(), fault.seconds)
            return response
        case "create_then_error":
            serve()
            return _error(fault.status)
        case "create_then_hang":
            serve()
    connection = request.environ[SOCKET]
    request.get_data()
    if fault.kind == "reset":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    else:
        gevent.select.select([connection], [], [], fault.seconds)  # Readable means that the client gave up.
    raise HangUp


def _error(status: int) -> Response:
    if status == 500:
        body = '{"code":13,"message":"InternalServerError: a fault planted in the simulator"}'
        return Response(body, status, mimetype="application/json")
    # KFP itself doesn't send the others: they come from a proxy in front of it.
    return Response("a fault planted in the simulator\n", status, mimetype="text/plain")


def _trickle(body: bytes, seconds: float) -> Iterator[bytes]:
    pieces = min(len(body), max(_TRICKLE_PIECES, int(seconds * 10)))
    for number in range(pieces):
        yield body[len(body) * number // pieces : len(body) * (number + 1) // pieces]
        if number + 1 < pieces:
            gevent.sleep(seconds / (pieces - 1))
