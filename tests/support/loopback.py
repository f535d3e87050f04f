"""Ports, web servers and requests on loopback. raw_http.py has a server for replies that aren't proper HTTP."""

import json
import socket
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Asked(NamedTuple):
    method: str
    # With its query.
    path: str
    headers: Any
    body: bytes
    # The client's, which tells its connections apart.
    port: int


@contextmanager
def closed_port():
    """It refuses connections, and no other test can take it meanwhile."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def free_port():
    with closed_port() as port:
        return port


def fetch(url, body=None, headers=None):
    """Past any proxy. With a `body`, it is a POST."""
    request = urllib.request.Request(url, None if body is None else body.encode(), headers or {})
    with _DIRECT.open(request, timeout=300) as reply:
        return reply.read().decode()


@contextmanager
def http_server(answer, *, tls=None, keep_alive=False):
    """`answer(asked)` gives a status, a body (bytes or JSON) and optionally headers. Yields the URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"

        def respond(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, body, *headers = answer(Asked(self.command, self.path, self.headers, sent, self.client_address[1]))
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **dict(*headers)}.items():
                self.send_header(name, str(value))
            # The client may have given up.
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_POST = do_PATCH = do_DELETE = do_CONNECT = respond

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def web_server(answer):
    """The same, for an `answer(path, query, headers)`."""

    def split(asked):
        url = urlsplit(asked.path)
        return answer(url.path, dict(parse_qsl(url.query)), asked.headers)

    return http_server(split)
