"""Finds KFP and Argo in a cluster, and looks for proof that this KFP is the server under test. It creates nothing."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct
from msgspec.structs import replace

from kfp_users.api.failures import CallFailed
from kfp_users.api.host import ip_address, parse_host
from kfp_users.api.session import Session
from kfp_users.exposition import total
from kfp_users.installation.container import Configuration
from kfp_users.installation.objects import Metadata, Pod, Service, WorkloadObject
from kfp_users.installation.operators import operator_of
from kfp_users.installation.roles import main_container, role_of, role_of_name
from kfp_users.installation.settings import argo_flag
from kfp_users.installation.snapshot import pods_of
from kfp_users.installation.source import EVERYWHERE, NOT_OF_RUNS, Resources
from kfp_users.kube.cluster import KfpServer, named_namespaces
from kfp_users.kube.pods import RUN_LABEL
from kfp_users.results.installation import Owner, Role

_MAX_PAGES = 4
_MAX_NAMESPACES = _MAX_REPLICAS = 5
# Kubernetes and the kernel each round a start time down to a second.
_SAME_START_S = 2.5
_BY_SERVICE = "the host is its Service"


class Instance(NamedTuple):
    """One KFP. An operator may run several in a namespace."""

    namespace: str
    owner: Owner | None

    def has(self, metadata: Metadata) -> bool:
        other = instance_of(metadata)
        return other.namespace == self.namespace and other.owner in (None, self.owner)


class Location(Struct, frozen=True, kw_only=True):
    # For people: the namespace of each KFP.
    candidates: list[str] = []
    # Empty if there is none, or if there are several and nothing tells which is the server's.
    namespace: str = ""
    # The operator's resource that it belongs to.
    owner: Owner | None = None
    # What shows that this KFP is the server under test.
    proof: str | None = None
    # Whether this process is on the cluster's own network.
    inside: bool = False
    argo: WorkloadObject | None = None
    # Whether every Deployment in the cluster was seen.
    searched_everywhere: bool = False
    not_installed: list[Role] = []


def server_of(session: Session) -> KfpServer:
    def has_run(run_id: str) -> bool:
        # Without an ID, the path would list every run.
        return bool(run_id and session.kfp("observing", "", attempts=1).get_run(run_id))

    return KfpServer(host=parse_host(session.server.target.url).name, scrape=session.scrape, has_run=has_run)


def likely_namespaces(source: Resources, host: str, run_namespaces: Sequence[str]) -> list[str]:
    names = [*named_namespaces(), namespace_in(host), "kubeflow", source.kube.namespace, *run_namespaces]
    return list(dict.fromkeys(filter(None, names)))[:_MAX_NAMESPACES]


def instance_of(metadata: Metadata) -> Instance:
    operator = operator_of(metadata.owner)
    return Instance(metadata.namespace, metadata.owner if operator and operator.namespaced else None)


def locate(source: Resources, server: KfpServer, run_namespaces: Sequence[str]) -> Location:
    """Raises KubeError."""
    likely = likely_namespaces(source, server.host, run_namespaces)
    workloads, everywhere = _search(source, "Deployment", likely)
    if not any(role_of(each) == "api-server" for each in workloads):
        # Charmed Kubeflow has only these.
        workloads += _search(source, "StatefulSet", likely)[0]
    api_servers = [each for each in workloads if role_of(each) == "api-server"]
    # An OpenShift route is named after its Service and its namespace.
    api_servers.sort(
        key=lambda each: (
            not server.host.startswith((f"{each.metadata.name}.", f"{each.metadata.name}-{each.metadata.namespace}.")),
            each.metadata.namespace not in likely,
            each.metadata.namespace,
        )
    )
    candidates = list(dict.fromkeys(instance_of(each.metadata) for each in api_servers))
    found, proof = _prove(source, server, candidates, workloads, run_namespaces) or (None, None)
    if not found:
        # A single-user KFP executes its runs in its own namespace.
        choices = [each for each in candidates if each.namespace in run_namespaces]
        # Otherwise the server may be a KFP that the account can't see.
        if everywhere or not run_namespaces or any(_is_multi_user(source, each) for each in api_servers):
            choices = choices or candidates
        found = choices[0] if len(choices) == 1 else None
    names = [f"{each.namespace} ({each.owner.name})" if each.owner else each.namespace for each in candidates]
    if not found:
        return Location(candidates=names, searched_everywhere=everywhere)
    controllers = _argo_controllers(source, workloads, found)
    not_installed: list[Role] = []
    if everywhere:
        if not any(role_of(each) == "persistence-agent" and found.has(each.metadata) for each in workloads):
            not_installed.append("persistence-agent")
        if not controllers and not any("tekton" in each.metadata.name for each in workloads):
            not_installed.append("workflow-controller")
    return Location(
        candidates=names,
        namespace=found.namespace,
        owner=found.owner,
        proof=proof,
        inside=proof is not None and (not source.kube.context or proof.startswith(_BY_SERVICE)),
        argo=controllers[0] if len(controllers) == 1 else None,
        searched_everywhere=everywhere,
        not_installed=not_installed,
    )


def _search(source: Resources, kind: str, likely: Sequence[str]) -> tuple[list[WorkloadObject], bool]:
    """Also says whether those of the whole cluster were seen."""
    resource, workloads, is_whole = f"{kind.lower()}s.apps", [], False
    query: dict[str, str] = {}
    for _ in range(_MAX_PAGES):
        if is_whole or (page := source.page(resource, EVERYWHERE, WorkloadObject, **query)) is None:
            break
        workloads += page.items or []
        is_whole, query = not page.metadata.next_page, {"continue": page.metadata.next_page}
    for name in () if is_whole else dict.fromkeys([*likely, "argo"]):
        if (own := source.items(resource, name, WorkloadObject)) is not None:
            workloads = [each for each in workloads if each.metadata.namespace != name] + own
    return [replace(each, kind=kind) for each in workloads], is_whole


def _configuration(source: Resources, workload: WorkloadObject) -> Configuration:
    return Configuration(main_container(workload), partial(source.config_map, workload.metadata.namespace))


def _is_multi_user(source: Resources, api_server: WorkloadObject) -> bool:
    """Or may be, if the variable can't be read."""
    setting = _configuration(source, api_server).variable("MULTIUSER")
    return setting is not None and setting.value != "false"


def _argo_controllers(source: Resources, workloads: list[WorkloadObject], kfp: Instance) -> list[WorkloadObject]:
    """Those that may execute this KFP's runs."""
    controllers = [each for each in workloads if role_of(each) == "workflow-controller"]
    if beside := [each for each in controllers if each.metadata.namespace == kfp.namespace]:
        return [min(beside, key=lambda each: not kfp.has(each.metadata))]

    def serves(controller: WorkloadObject) -> bool:
        config = _configuration(source, controller)
        namespaced, managed = argo_flag(config, "--namespaced"), argo_flag(config, "--managed-namespace")
        if namespaced is None or namespaced.value != "true":
            return True
        return managed is not None and managed.value in (kfp.namespace, None)

    return list(filter(serves, controllers))


def _prove(
    source: Resources,
    server: KfpServer,
    candidates: list[Instance],
    workloads: list[WorkloadObject],
    run_namespaces: Sequence[str],
) -> tuple[Instance, str] | None:
    """Which of them is the server, and the proof. The cheapest proofs come first."""
    if not candidates:
        return None
    if not source.kube.context and (found := _by_cluster_dns(server.host, source.kube.namespace, candidates)):
        return found, "this pod reaches it through the cluster's DNS"
    checked = {
        instance: [each for each in workloads if instance.has(each.metadata) and role_of(each) in ("api-server", "ui")]
        for instance in candidates[:_MAX_NAMESPACES]
    }
    if addresses := _addresses(server.host):
        for instance, fronts in checked.items():
            for service in source.items("services", instance.namespace, Service) or ():
                if addresses & set(service.spec.cluster_ips) and any(map(service.selects, fronts)):
                    return instance, f"{_BY_SERVICE} {service.metadata.name}"
    with suppress(CallFailed):
        if started := total(server.scrape().decode(errors="replace"), "process_start_time_seconds"):
            matching = [each for each, fronts in checked.items() if _started_at(source, fronts, started)]
            if len(matching) == 1:
                return matching[0], "the server's process started when its API server's container did"
    namespaces = dict.fromkeys([*run_namespaces, *(each.namespace for each in checked)])
    for name in list(namespaces)[:_MAX_NAMESPACES] if server.has_run else ():
        owners = [each for each in candidates if each.namespace == name] or candidates
        for pod in source.items("pods", name, Pod, labelSelector=RUN_LABEL, limit=1) or ():
            with suppress(CallFailed):
                if len(owners) == 1 and server.has_run and server.has_run(pod.metadata.labels.get(RUN_LABEL, "")):
                    return owners[0], "the cluster has a pod of one of the server's runs"
    if found := _logs_our_call(source, server, checked):
        return found, "its API server logged a call of kfp-load's"
    return None


def _logs_our_call(
    source: Resources, server: KfpServer, fronts: dict[Instance, list[WorkloadObject]]
) -> Instance | None:
    """KFP logs a call that fails, so this asks for a run that can't exist. It works through any gateway."""
    if not server.has_run:
        return None
    run_id = str(uuid4())
    with suppress(CallFailed):
        server.has_run(run_id)
    for instance, workloads in fronts.items():
        pods = _api_server_pods(source, workloads)[:_MAX_REPLICAS]
        if any(run_id in source.logged_lately(pod, container) for pod, container in pods):
            return instance
    return None


def _api_server_pods(source: Resources, workloads: list[WorkloadObject]) -> list[tuple[Pod, str]]:
    """Each with the name of its main container."""
    return [
        (pod, main_container(each).name)
        for each in workloads
        if role_of(each) == "api-server"
        for pod in pods_of(each, source.items("pods", each.metadata.namespace, Pod, labelSelector=NOT_OF_RUNS) or [])
    ]


def namespace_in(host: str) -> str:
    """Of a name such as ml-pipeline.kubeflow or ml-pipeline.kubeflow.svc.cluster.local."""
    labels = host.split(".")
    is_short_form = len(labels) == 2 and role_of_name(labels[0]) != "other"
    return labels[1] if is_short_form or labels[2:3] == ["svc"] else ""


def _by_cluster_dns(host: str, own_namespace: str, candidates: list[Instance]) -> Instance | None:
    is_short_name = "." not in host and host != "localhost" and not ip_address(host)
    namespace = own_namespace if is_short_name else namespace_in(host)
    found = [each for each in candidates if each.namespace == namespace]
    if not found and host.split(".")[2:3] == ["svc"]:
        # A gateway in another namespace.
        found = candidates
    return found[0] if len(found) == 1 else None


def _addresses(host: str) -> set[str]:
    """What could be a Service's address. Only a name of the cluster's DNS is looked up."""
    if address := ip_address(host):
        return set() if address.is_loopback else {str(address)}
    with suppress(OSError):
        if namespace_in(host):
            return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return set()


def _started_at(source: Resources, workloads: list[WorkloadObject], started: float) -> bool:
    return any(
        abs(running.started_at.timestamp() - started) <= _SAME_START_S
        for pod, _ in _api_server_pods(source, workloads)
        for container in pod.status.container_statuses
        if (running := container.state.running) and running.started_at
    )
