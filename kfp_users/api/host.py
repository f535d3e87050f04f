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
    def url(self) -> str:
        return self.origin + self.prefix


def ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def parse_host(text: str, place: str = "--host") -> Host:
    text = text.strip().strip("'\"<>")
    if not text:
        raise InputError(f"{place} is empty; is a shell variable unset? Give KFP's address. {_EXAMPLE}")
    if ":" in text and ip_address(text):
        text = f"[{text}]"
    if "@" in re.split("[?#]", text)[0]:
        raise InputError(f"{place} holds a user name or password. Put them in KFP_USERNAME and KFP_PASSWORD.")
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        name, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError as error:
        raise InputError(f"{place}: {one_line(text)!r} is not an address ({error}). {_EXAMPLE}") from None
    scheme = parts.scheme or _usual_scheme(name, port)
    if scheme not in _PORTS or port == 0 or not (ip_address(name) or re.fullmatch(r"[\w.-]+", name)):
        raise InputError(f"{place}: {one_line(text)!r} is not an http or https address. {_EXAMPLE}")
    # Kubeflow's dashboard shows KFP's UI in a frame, under /_/.
    prefix = re.sub(r"/apis(/v\d.*)?$", "", parts.path.rstrip("/")).replace("/_/", "/")
    return Host(scheme, name, port or _PORTS[scheme], quote(prefix, safe="/%:"))


def _usual_scheme(name: str, port: int | None) -> str:
    """Plain http for what looks like a port-forward or a Service, https for a public name."""
    if port is not None:
        return "https" if port in (443, 8443) else "http"
    return "https" if "." in name and not ip_address(name) and not name.endswith(_IN_CLUSTER) else "http"
