"""Finds KFP and Argo in a cluster, and looks for proof that this KFP is the server under test. It creates nothing."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from uuid import uuid4

from msgspec import Struct

from kfp_users.api.failures import CallFailed
from kfp_users.api.host import ip_address, parse_host
from kfp_users.api.session import Session
from kfp_users.exposition import total
from kfp_users.installation.container import Configuration
from kfp_users.installation.objects import Pod, Service, WorkloadObject
from kfp_users.installation.roles import main_container, role_of, role_of_name
from kfp_users.installation.settings import argo_flag
from kfp_users.installation.snapshot import pods_of
from kfp_users.installation.source import EVERYWHERE, NOT_OF_RUNS, Source
from kfp_users.kube.cluster import KfpServer
from kfp_users.kube.pods import RUN_LABEL
from kfp_users.results.installation import Role

_MAX_PAGES = 4
_MAX_NAMESPACES = _MAX_REPLICAS = 5
# Kubernetes and the kernel each round a start time down to a second.
_SAME_START_S = 2.5
_BY_SERVICE = "the host is its Service"


class Location(Struct, frozen=True, kw_only=True):
    # The namespaces that have a KFP API server.
    candidates: list[str] = []
    # Empty if there is none, or if there are several and nothing tells which is the server's.
    namespace: str = ""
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


def likely_namespaces(source: Source, host: str, run_namespaces: Sequence[str]) -> list[str]:
    names = [namespace_in(host), "kubeflow", source.kube.namespace, *run_namespaces]
    return list(dict.fromkeys(filter(None, names)))[:_MAX_NAMESPACES]


def locate(source: Source, server: KfpServer, run_namespaces: Sequence[str]) -> Location:
    """Raises KubeError."""
    likely = likely_namespaces(source, server.host, run_namespaces)
    deployments, everywhere = _all_deployments(source)
    if not everywhere:
        for name in dict.fromkeys([*likely, "argo"]):
            if (own := source.items("deployments.apps", name, WorkloadObject)) is not None:
                deployments = [each for each in deployments if each.metadata.namespace != name] + own
    api_servers = [each for each in deployments if role_of(each) == "api-server"]
    candidates = sorted({each.metadata.namespace for each in api_servers}, key=lambda name: (name not in likely, name))
    namespace, proof = _prove(source, server, candidates, deployments, run_namespaces)
    if not namespace:
        # A single-user KFP executes its runs in its own namespace.
        choices = [name for name in candidates if name in run_namespaces]
        # Otherwise the server may be a KFP that the account can't see.
        if everywhere or not run_namespaces or any(_is_multi_user(source, each) for each in api_servers):
            choices = choices or candidates
        namespace = choices[0] if len(choices) == 1 else ""
    if not namespace:
        return Location(candidates=candidates, searched_everywhere=everywhere)
    controllers = _argo_controllers(source, deployments, namespace)
    not_installed: list[Role] = []
    if everywhere:
        own_roles = {role_of(each) for each in deployments if each.metadata.namespace == namespace}
        if "persistence-agent" not in own_roles:
            not_installed.append("persistence-agent")
        if not controllers and not any("tekton" in each.metadata.name for each in deployments):
            not_installed.append("workflow-controller")
    return Location(
        candidates=candidates,
        namespace=namespace,
        proof=proof,
        inside=proof is not None and (not source.kube.context or proof.startswith(_BY_SERVICE)),
        argo=controllers[0] if len(controllers) == 1 else None,
        searched_everywhere=everywhere,
        not_installed=not_installed,
    )


def _all_deployments(source: Source) -> tuple[list[WorkloadObject], bool]:
    """Also says whether the list is complete."""
    deployments: list[WorkloadObject] = []
    query: dict[str, str] = {}
    for _ in range(_MAX_PAGES):
        if (page := source.page("deployments.apps", EVERYWHERE, WorkloadObject, **query)) is None:
            break
        deployments += page.items or []
        if not page.metadata.next_page:
            return deployments, True
        query = {"continue": page.metadata.next_page}
    return deployments, False


def _configuration(source: Source, workload: WorkloadObject) -> Configuration:
    return Configuration(main_container(workload), partial(source.config_map, workload.metadata.namespace))


def _is_multi_user(source: Source, api_server: WorkloadObject) -> bool:
    """Or may be, if the variable can't be read."""
    setting = _configuration(source, api_server).variable("MULTIUSER")
    return setting is not None and setting.value != "false"


def _argo_controllers(source: Source, deployments: list[WorkloadObject], namespace: str) -> list[WorkloadObject]:
    """Those that may execute this KFP's runs."""
    controllers = [each for each in deployments if role_of(each) == "workflow-controller"]
    if own := [each for each in controllers if each.metadata.namespace == namespace]:
        return own[:1]

    def serves(controller: WorkloadObject) -> bool:
        config = _configuration(source, controller)
        namespaced, managed = argo_flag(config, "--namespaced"), argo_flag(config, "--managed-namespace")
        if namespaced is None or namespaced.value != "true":
            return True
        return managed is not None and managed.value in (namespace, None)

    return list(filter(serves, controllers))


def _prove(
    source: Source,
    server: KfpServer,
    candidates: list[str],
    deployments: list[WorkloadObject],
    run_namespaces: Sequence[str],
) -> tuple[str, str | None]:
    """KFP's namespace and the proof. The cheapest proofs come first."""
    if not candidates:
        return "", None
    if not source.kube.context and (name := _by_cluster_dns(server.host, source.kube.namespace, candidates)):
        return name, "this pod reaches it through the cluster's DNS"
    checked = candidates[:_MAX_NAMESPACES]
    fronts = [each for each in deployments if role_of(each) in ("api-server", "ui")]
    if addresses := _addresses(server.host):
        for name in checked:
            own = [each for each in fronts if each.metadata.namespace == name]
            for service in source.items("services", name, Service) or ():
                if addresses & set(service.spec.cluster_ips) and any(map(service.selects, own)):
                    return name, f"{_BY_SERVICE} {service.metadata.name}"
    with suppress(CallFailed):
        if started := total(server.scrape().decode(errors="replace"), "process_start_time_seconds"):
            matching = [name for name in checked if _started_at(source, name, fronts, started)]
            if len(matching) == 1:
                return matching[0], "the server's process started when its API server's container did"
    for name in list(dict.fromkeys([*run_namespaces, *checked]))[:_MAX_NAMESPACES] if server.has_run else ():
        for pod in source.items("pods", name, Pod, labelSelector=RUN_LABEL, limit=1) or ():
            owner = name if name in candidates else candidates[0] if len(candidates) == 1 else ""
            with suppress(CallFailed):
                if owner and server.has_run and server.has_run(pod.metadata.labels.get(RUN_LABEL, "")):
                    return owner, "the cluster has a pod of one of the server's runs"
    if name := _logs_our_call(source, server, [each for each in fronts if each.metadata.namespace in checked]):
        return name, "its API server logged a call of kfp-load's"
    return "", None


def _logs_our_call(source: Source, server: KfpServer, workloads: list[WorkloadObject]) -> str:
    """KFP logs a call that fails, so this asks for a run that can't exist. It works through any gateway."""
    if not server.has_run:
        return ""
    run_id = str(uuid4())
    with suppress(CallFailed):
        server.has_run(run_id)
    for workload in (each for each in workloads if role_of(each) == "api-server"):
        namespace, container = workload.metadata.namespace, main_container(workload).name
        pods = pods_of(workload, source.items("pods", namespace, Pod, labelSelector=NOT_OF_RUNS) or [])
        if any(run_id in source.logged_lately(pod, container) for pod in pods[:_MAX_REPLICAS]):
            return namespace
    return ""


def namespace_in(host: str) -> str:
    """Of a name such as ml-pipeline.kubeflow or ml-pipeline.kubeflow.svc.cluster.local."""
    labels = host.split(".")
    is_short_form = len(labels) == 2 and role_of_name(labels[0]) != "other"
    return labels[1] if is_short_form or labels[2:3] == ["svc"] else ""


def _by_cluster_dns(host: str, own_namespace: str, candidates: list[str]) -> str:
    is_short_name = "." not in host and host != "localhost" and not ip_address(host)
    namespace = own_namespace if is_short_name else namespace_in(host)
    if namespace in candidates:
        return namespace
    # A gateway in another namespace.
    return candidates[0] if host.split(".")[2:3] == ["svc"] and len(candidates) == 1 else ""


def _addresses(host: str) -> set[str]:
    """What could be a Service's address. Only a name of the cluster's DNS is looked up."""
    if address := ip_address(host):
        return set() if address.is_loopback else {str(address)}
    with suppress(OSError):
        if namespace_in(host):
            return {str(found[4][0]) for found in socket.getaddrinfo(host, None)}
    return set()


def _started_at(source: Source, namespace: str, workloads: list[WorkloadObject], started: float) -> bool:
    pods = source.items("pods", namespace, Pod, labelSelector=NOT_OF_RUNS) or []
    return any(
        abs(running.started_at.timestamp() - started) <= _SAME_START_S
        for workload in workloads
        if workload.metadata.namespace == namespace and role_of(workload) == "api-server"
        for pod in pods_of(workload, pods)
        for container in pod.status.container_statuses
        if (running := container.state.running) and running.started_at
    )
