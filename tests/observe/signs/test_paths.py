"""The ways to the backends, tried on loopback. Two ports stand for a Service's and a pod's."""

import gevent
import msgspec
import pytest
from gevent import socket
from gevent.server import StreamServer

from kfp_users.installation.objects import EndpointSlice, Service, WorkloadObject
from kfp_users.installation.snapshot import Component, Snapshot
from kfp_users.observe.signs import paths
from kfp_users.observe.signs.paths import Paths
from tests.support.fake_kube import deployment, thing

LOOPBACK = "127.0.0.1"
BEHAVIOURS = {
    "greets": lambda connection, _: connection.sendall(b"hello"),
    "replies": lambda connection, _: connection.recv(100) and connection.sendall(b"HTTP/1.0 404"),
    "hangs": lambda *_: gevent.sleep(5),
}


@pytest.fixture
def port(monkeypatch):
    monkeypatch.setattr(paths, "_SECONDS", 0.5)
    servers = []

    def open_port(behaviour):
        servers.append(server := StreamServer((LOOPBACK, 0), BEHAVIOURS.get(behaviour, print)))
        server.start()
        number = server.server_port
        if behaviour == "closed":
            server.close()
        return number

    yield open_port
    for server in servers:
        server.stop(timeout=0)


@pytest.fixture(autouse=True)
def names(monkeypatch):
    known, real = {"mysql.kubeflow.svc", "mysql.kubeflow.svc.cluster.local"}, socket.getaddrinfo

    def resolve(name, *rest):
        if name != LOOPBACK and name not in known:
            raise socket.gaierror
        return real(LOOPBACK, *rest)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return known


def snapshot(at_service, at_pod, declared=None, inside=True):
    workload = deployment("mysql")
    workload["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": declared or at_pod}]
    spec = {"selector": {"app": "mysql"}, "clusterIPs": [LOOPBACK], "ports": [{"port": at_service}]}
    found = thing("EndpointSlice", "mysql-a", labels={"kubernetes.io/service-name": "mysql"})
    found |= {"endpoints": [{"addresses": [LOOPBACK]}], "ports": [{"port": at_pod}]}
    return Snapshot(
        inside=inside,
        components=[
            Component(role="database", workload=msgspec.convert(workload, WorkloadObject), settings={}, pods=[])
        ],
        services=[msgspec.convert(thing("Service", "mysql", spec=spec), Service)],
        endpoint_slices=[msgspec.convert(found, EndpointSlice)],
    )


def tried(found, reader=None):
    reader = reader or Paths(in_a_pod=True)
    reader.read(found)
    return reader.found and reader.found[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behaviour", "answer"),
    [("greets", "answered"), ("replies", "answered"), ("hangs", "silent"), ("closed", "refused")],
)
def test_the_service_and_the_pod_are_tried_apart(port, behaviour, answer):
    path = tried(snapshot(port(behaviour), port("greets")))
    assert (path.resolves, path.at_service, path.at_pod, path.other_port) == (True, answer, "answered", None)


def test_a_pod_that_refuses_is_tried_on_the_ports_that_it_declares(port):
    declared = port("replies")
    assert tried(snapshot(port("closed"), port("closed"), declared)).other_port == declared


def test_nothing_is_tried_from_outside_the_cluster(port):
    assert tried(snapshot(port("greets"), port("greets"), inside=False)) is None


def test_a_name_counts_as_unresolved_only_for_the_clusters_own_resolver(port, names):
    found, has_answered = snapshot(port("greets"), port("greets")), Paths(in_a_pod=False)
    has_answered.check_resolver(found)
    names.clear()
    readers = [Paths(in_a_pod=True), has_answered, Paths(in_a_pod=False)]
    assert [tried(found, each).resolves for each in readers] == [False, False, None]
