"""Where the installation is. The test's roles, and where its master looks, both follow from this."""

from msgspec import Struct

from kfp_users.api.failures import CallFailed
from kfp_users.api.host import parse_host
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.installation.discovery import namespace_in
from kfp_users.installation.operators import OPERATORS
from kfp_users.installation.reader import Reader
from kfp_users.installation.roles import role_of_name
from kfp_users.installation.snapshot import Snapshot
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.cluster import KfpServer
from kfp_users.observe.signs.edits import config_maps_of
from kfp_users.scenario.model import Scenario

_STOCK_CONFIG_MAPS = ["pipeline-install-config", "workflow-controller-configmap"]


class Places(Struct, frozen=True, kw_only=True):
    kfp: str
    runs: list[str]
    # For each namespace that has a component, the ConfigMaps of those. None if their names aren't known.
    config_maps: dict[str, list[str] | None]
    # The operators' resources in KFP's namespace that a fix is made from, each as its type and its name.
    owners: list[tuple[str, str]] = []
    # Whether KFP may keep tasks and artifacts itself, which takes more of its rights.
    task_api: bool = True


def look(kube: Kube, config: DeploymentConfig, scenario: Scenario) -> Snapshot | None:
    """With the user's own rights. None unless that shows the host's KFP."""
    server = KfpServer(host=parse_host(config.host).name, scrape=_only_from_a_pod)
    try:
        snapshot = Reader(kube, server).read(places(config, scenario, None).runs)
    except KubeError:
        return None
    return snapshot if snapshot.components and named_by_host(config) in ("", snapshot.namespace) else None


def places(config: DeploymentConfig, scenario: Scenario, found: Snapshot | None) -> Places:
    """Where nothing was found, those of KFP's own manifests."""
    kfp = found.namespace if found else named_by_host(config) or "kubeflow"
    runs = scenario.namespaces or [config.namespace if config.multi_user else kfp]
    if found is None:
        # The multi-user manifests add a hash to the names.
        return Places(kfp=kfp, runs=runs, config_maps={kfp: None if config.multi_user else _STOCK_CONFIG_MAPS})
    names: dict[str, set[str]] = {kfp: set()}
    # Reading CoreDNS would take rights in kube-system.
    for each in (each for each in found.components or () if each.role not in ("other", "ui", "dns")):
        names.setdefault(each.workload.metadata.namespace, set()).update(config_maps_of(each))
    owners = [(OPERATORS[each.kind].resource, each.name) for each in found.owners if OPERATORS[each.kind].namespaced]
    return Places(
        kfp=kfp,
        runs=runs,
        config_maps={namespace: sorted(own) for namespace, own in names.items()},
        owners=owners,
        task_api=all(each.role != "metadata-store" for each in found.components or ()),
    )


def named_by_host(config: DeploymentConfig) -> str:
    """KFP's namespace, if the host is KFP's own Service and not a gateway's."""
    host = parse_host(config.host).name
    if role_of_name(host.partition(".")[0]) not in ("api-server", "ui"):
        return ""
    return namespace_in(host) if "." in host else config.namespace


def _only_from_a_pod() -> bytes:
    raise CallFailed("unreachable", "the host is an address inside the cluster")
