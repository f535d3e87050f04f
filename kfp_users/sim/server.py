"""The simulator on a socket."""

import contextlib
import os
import resource
import signal
import socket
import time
from typing import Any

import gevent
import gevent.event
import gevent.socket
from gevent.pywsgi import WSGIHandler, WSGIServer

from kfp_users.errors import InputError
from kfp_users.sim.app import Simulator
from kfp_users.sim.faults import SOCKET, HangUp
from kfp_users.sim.settings import SimSettings

_BACKLOG = 4096
_TICK_SECONDS = 0.5


class _Handler(WSGIHandler):  # type: ignore[misc]
    def get_environ(self) -> dict[str, Any]:
        return {**super().get_environ(), SOCKET: self.socket}

    def run_application(self) -> None:
        try:
            super().run_application()
        except HangUp:
            self.close_connection = True

    def log_request(self) -> None:
        """No access log, and no time spent formatting one."""


def serve(settings: SimSettings, bind: str, port: int, exit_with_stdin: bool = False) -> None:
    """Prints the URL, then serves until interrupted or, with `exit_with_stdin`, until stdin closes."""
    if exit_with_stdin:
        # Ctrl-C reaches the whole process group, and the parent still has to drain and clean up.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _allow_many_connections()
    listener = _listen(bind, port)
    simulator = Simulator(settings, time.time)
    server = WSGIServer(listener, simulator.app, log=None, handler_class=_Handler, environ={"SERVER_NAME": bind})
    server.start()
    stopped = gevent.event.Event()
    if exit_with_stdin:
        gevent.get_hub().threadpool.spawn(_read_stdin).rawlink(lambda _: stopped.set())
    else:
        gevent.signal_handler(signal.SIGINT, stopped.set)
    host = f"[{bind}]" if ":" in bind else bind
    print(f"Simulated KFP, not a real server, at http://{host}:{listener.getsockname()[1]}", flush=True)
    while not stopped.wait(_TICK_SECONDS):
        # Otherwise the next request would have to process all the events of an idle period.
        simulator.advance()
    server.close()


def _listen(bind: str, port: int) -> Any:
    listener = gevent.socket.socket(socket.AF_INET6 if ":" in bind else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted connections inherit it.
    try:
        if not bind:
            raise OSError("the address is empty")
        listener.bind((bind, port))
    except (OSError, OverflowError, UnicodeError) as error:
        listener.close()
        raise InputError(
            f"The simulator can't listen on {bind!r}, port {port}: {error}. "
            "Choose another --bind or --port (0 takes a free one)."
        ) from None
    listener.listen(_BACKLOG)
    return listener


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def _read_stdin() -> None:
    while os.read(0, 4096):
        pass
