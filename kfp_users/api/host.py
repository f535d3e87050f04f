"""A server's address, from whatever people paste."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from kfp_users.errors import InputError
from kfp_users.text import one_line

_PORTS = {"http": 80, "https": 443}
_EXAMPLE = "Write it like http://localhost:8888 or https://kubeflow.example.com/pipeline."
_IN_CLUSTER = (".svc", ".local", ".kubeflow", ".localhost")


class Host(NamedTuple):
    scheme: str
    name: str
    port: int
    prefix: str = ""

    @property
    def address(self) -> str:
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    @property
    def authority(self) -> str:
        return self.address.removesuffix(f":{_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def is_loopback(self) -> bool:
        address = ip_address(self.name)
        return address.is_loopback if address else f".{self.name}".endswith(".localhost")

    @property
    def url(self) -> str:
        return self.origin + self.prefix


def ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def parse_host(text: str, place: str = "--host") -> Host:
    text = text.strip().strip("'\"`<>").strip()
    if not text:
        raise InputError(f"{place} is empty; is a shell variable unset? Give KFP's address. {_EXAMPLE}")
    if ":" in text and ip_address(text):
        text = f"[{text}]"
    if "@" not in text and re.match(r"([\w+.-]+://)?(?!https?:)([\w.-]+|\[.*\]):(?!//)([/?#]|$)", text, re.IGNORECASE):
        raise InputError(f"{place}: the port in {one_line(text)!r} is empty; is a shell variable unset? {_EXAMPLE}")
    host = None if "@" in re.split("[?#]", text)[0] else _read(text)
    if host:
        return host
    if "@" in text:
        raise InputError(f"{place} holds a user name or password. Put them in KFP_USERNAME and KFP_PASSWORD.")
    raise InputError(f"{place}: {one_line(text)!r} is not an http or https address. {_EXAMPLE}")


def _read(text: str) -> Host | None:
    try:
        parts = urlsplit(text if re.match(r"[\w+.-]+://", text) else f"//{text}")
        name, port = (parts.hostname or "").encode("idna").decode(), parts.port
        # Kubeflow's dashboard shows KFP's UI in a frame, under /_/.
        path = re.sub(r"/apis(/v\d.*)?$|/index\.html$", "", parts.path.rstrip("/")).replace("/_/", "/")
        prefix = quote(path.rstrip("/"), safe="/%:")
    except ValueError:
        return None
    scheme = parts.scheme or _usual_scheme(name, port)
    # The resolver takes `8888` or `10.1.2` for some other machine's address, and `http:/x` would be a host "http".
    is_name = re.fullmatch(r"[\w.-]+", name) and not re.fullmatch(r"[\d.]+|https?", name)
    if scheme not in _PORTS or port == 0 or parts.netloc.endswith(":") or not (is_name or ip_address(name)):
        return None
    return Host(scheme, name, port or _PORTS[scheme], prefix)


def _usual_scheme(name: str, port: int | None) -> str:
    """Plain http for what looks like a port-forward or a Service, https for a public name."""
    if port is not None:
        return "https" if port in (443, 8443) else "http"
    return "https" if "." in name and not ip_address(name) and not name.endswith(_IN_CLUSTER) else "http"
