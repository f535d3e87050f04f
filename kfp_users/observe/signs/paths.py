"""Tries the way to each backend as its callers do: its name, its Service's address, and its pod's.

KFP's drivers retry without a word, so nothing else tells a broken way from a broken backend.
"""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

import gevent
from gevent import socket

from kfp_users.installation.objects import Service, ServicePort
from kfp_users.installation.roles import main_container
from kfp_users.installation.snapshot import Component, Snapshot
from kfp_users.installation.table import OF_ROLE, PARTS
from kfp_users.observe.base import at_once
from kfp_users.results.signs import Answer, Path

_SECONDS, _GREETING_SECONDS = 2.5, 0.2
_MOST_OTHER_PORTS = 3


class Paths:
    def __init__(self, *, in_a_pod: bool) -> None:
        self.found: list[Path] | None = None
        # Elsewhere than in a pod, the resolver is known to be the cluster's only once it has answered.
        self._has_cluster_dns = in_a_pod
        self._domain = "svc" if in_a_pod else "svc.cluster.local"

    def check_resolver(self, snapshot: Snapshot) -> None:
        services = [service for _, service, _ in _services(snapshot)]
        if services and not self._has_cluster_dns:
            self._resolves(services[0])

    def read(self, snapshot: Snapshot) -> None:
        at_once([partial(self._try, snapshot, *each) for each in _services(snapshot)], None)

    def _try(self, snapshot: Snapshot, component: Component, service: Service, port: ServicePort) -> None:
        endpoint = _endpoint(snapshot, service, port)
        if endpoint is None:
            return
        tries = [
            gevent.spawn(self._resolves, service),
            gevent.spawn(_answer, service.spec.cluster_ips[0], port.port),
            gevent.spawn(_answer, *endpoint),
        ]
        resolves, at_service, at_pod = (each.get() for each in tries)
        declared = [each.container_port for each in main_container(component.workload).ports]
        others = [each for each in declared if each != endpoint[1]][:_MOST_OTHER_PORTS] if at_pod == "refused" else []
        path = Path(
            role=component.role,
            service=service.metadata.name,
            namespace=service.metadata.namespace,
            port=port.port,
            target_port=endpoint[1],
            resolves=resolves,
            at_service=at_service,
            at_pod=at_pod,
            other_port=next((each for each in others if _answer(endpoint[0], each) == "answered"), None),
        )
        self.found = [*(self.found or ()), path]

    def _resolves(self, service: Service) -> bool | None:
        names = service.metadata
        with suppress(OSError), gevent.Timeout(2 * _SECONDS + 1, False):
            found = socket.getaddrinfo(f"{names.name}.{names.namespace}.{self._domain}", None)
            if any(each[4][0] in service.spec.cluster_ips for each in found):
                self._has_cluster_dns = True
                return True
        return False if self._has_cluster_dns else None


def _services(snapshot: Snapshot) -> Iterator[tuple[Component, Service, ServicePort]]:
    """None from outside the cluster, where its addresses may be other machines'."""
    for component in (snapshot.components or ()) if snapshot.inside else ():
        usual = PARTS[OF_ROLE[component.role]].port if component.role in OF_ROLE else None
        found = [
            (service, port)
            for service in snapshot.services
            if usual and service.selects(component.workload) and service.spec.cluster_ips[:1] not in ([], ["None"])
            for port in service.spec.ports
        ]
        if found:
            used = snapshot.backends.get(component.role)
            yield component, *min(found, key=lambda each: (each[0] != used, each[1].port != usual))


def _endpoint(snapshot: Snapshot, service: Service, port: ServicePort) -> tuple[str, int] | None:
    ready = (
        (endpoint.addresses[0], target.port)
        for each in snapshot.endpoint_slices or ()
        if each.service == service.metadata.name
        for target in each.ports or ()
        for endpoint in each.ready
        if target.name == port.name and endpoint.addresses
    )
    return next(ready, None)


def _answer(host: str, port: int) -> Answer:
    """MySQL and gRPC speak first. Any other server answers this request, or hangs up on it."""
    try:
        connection = socket.create_connection((host, port), _SECONDS)
    except OSError as error:
        return "refused" if isinstance(error, ConnectionRefusedError) else "unreachable"
    with closing(connection):
        for request, seconds in ((b"", _GREETING_SECONDS), (b"HEAD / HTTP/1.0\r\n\r\n", _SECONDS)):
            with suppress(TimeoutError):
                connection.settimeout(seconds)
                with suppress(ConnectionError):
                    connection.sendall(request)
                    connection.recv(1)
                return "answered"
    return "silent"
