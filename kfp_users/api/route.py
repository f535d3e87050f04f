"""How a connection reaches a host: directly or through a proxy, in the clear or over TLS."""

import base64
import ipaddress
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from gevent import socket, ssl

from kfp_users.api.failures import REFUSED, TLS, UNREACHABLE, CallFailed
from kfp_users.api.host import Host, ip_address
from kfp_users.errors import InputError
from kfp_users.redaction import redacted

# Entered for each wait in opening a connection, with whether the server has a part in that wait.
Waiting = Callable[[bool], AbstractContextManager[object]]


class Proxy(NamedTuple):
    name: str
    port: int
    variable: str
    # A whole header line, or nothing.
    authorization: str
    # What must not be shown: the password, and the login as it is sent.
    secrets: tuple[str, ...] = ()


def proxy_for(host: Host, environ: Mapping[str, str]) -> Proxy | None:
    names = (f"{host.scheme}_proxy", f"{host.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    variable = next((name for name in names if environ.get(name, "").strip()), None)
    exempt = (environ.get("no_proxy") or environ.get("NO_PROXY") or "").lower().replace(",", " ").split()
    # As kubectl does: a proxy can't reach this machine's port-forward, and should not see its token.
    if variable is None or host.is_loopback or any(_matches(host, pattern) for pattern in exempt):
        return None
    value = environ[variable].strip()
    with suppress(ValueError):
        parts = urlsplit(value if "://" in value else f"http://{value}")
        if parts.scheme == "http" and parts.hostname and not parts.netloc.endswith(":"):
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            header = f"Proxy-Authorization: Basic {login}\r\n" if parts.username else ""
            secrets = (unquote(parts.password or ""), login) if parts.username else ()
            return Proxy(parts.hostname.encode("idna").decode(), parts.port or 80, variable, header, secrets)
    raise InputError(f"{variable} is not an http:// proxy. Correct it, or add {host.name} to NO_PROXY.")


def _matches(host: Host, pattern: str) -> bool:
    if address := ip_address(host.name):
        with suppress(ValueError):
            return address in ipaddress.ip_network(pattern.strip("[]"), strict=False)
    domain = pattern.lstrip("*.")
    return pattern == "*" or any(name == domain or name.endswith(f".{domain}") for name in (host.name, host.address))


class Route:
    def __init__(
        self, host: Host, *, insecure: bool = False, direct: bool = False, waiting: Waiting = nullcontext
    ) -> None:
        self.host = host
        self._waiting = waiting
        self.proxy = None if direct else proxy_for(host, os.environ)
        self._tls = _tls_context(insecure) if host.scheme == "https" else None
        # A proxy relays plain http by the full URL; TLS goes through a tunnel.
        relayed = self.proxy if self._tls is None else None
        self.target_prefix = host.origin if relayed else ""
        self.headers = f"Host: {host.authority}\r\n" + (relayed.authorization if relayed else "")

    def connect(self) -> Any:
        peer = self.proxy or self.host
        where = f"the proxy in {self.proxy.variable}" if self.proxy else self.host.address
        try:
            with self._waiting(False):
                addresses = socket.getaddrinfo(peer.name, peer.port, 0, socket.SOCK_STREAM)
            with self._waiting(True):
                sock = _connect_to_any(addresses)
        except ConnectionRefusedError:
            raise CallFailed(REFUSED, f"nothing listens at {where}") from None
        except OSError as error:
            raise CallFailed(UNREACHABLE, f"{where}: {error.strerror or error}") from None
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls is None:
                return sock
            with self._waiting(True):
                if self.proxy:
                    self._tunnel(sock, self.proxy)
                return self._tls.wrap_socket(sock, server_hostname=self.host.name)
        except BaseException as error:
            sock.close()
            if isinstance(error, ssl.SSLError):
                raise CallFailed(TLS, getattr(error, "verify_message", None) or str(error)) from None
            raise

    def _tunnel(self, sock: Any, proxy: Proxy) -> None:
        address = self.host.address
        sock.sendall(f"CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{proxy.authorization}\r\n".encode())
        head = b""
        while b"\r\n\r\n" not in head and len(head) < 65536 and (chunk := sock.recv(4096)):
            head += chunk
        status = head.split(b"\r\n")[0].decode(errors="replace")
        if status.split()[1:2] != ["200"]:
            message = f"the proxy in {proxy.variable} answered {redacted(status, *proxy.secrets) or 'nothing'}"
            raise CallFailed(UNREACHABLE, message, 407 if status.split()[1:2] == ["407"] else None)


def _connect_to_any(addresses: list[Any]) -> Any:
    """As socket.create_connection, which would look the name up again."""
    failure = OSError("the name has no address")
    for family, kind, protocol, _, address in addresses:
        try:
            with ExitStack() as unless_connected:
                sock = unless_connected.enter_context(socket.socket(family, kind, protocol))
                sock.settimeout(None)
                sock.connect(address)
                unless_connected.pop_all()
                return sock
        except OSError as error:
            failure = error
    raise failure


def _tls_context(insecure: bool) -> Any:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif path := os.environ.get("KFP_CA_FILE"):
        try:
            context.load_verify_locations(os.path.expanduser(path))
        except OSError as error:
            why = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise InputError(f"KFP_CA_FILE: can't load {path}: {why}. Name a PEM file.") from None
    else:
        context.load_default_certs()
    return context
