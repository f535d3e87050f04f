"""What the installation will do to a test's pods, said before they start."""

import shlex

from kfp_users.api.host import parse_host
from kfp_users.cluster import layout
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.places import named_by_host
from kfp_users.installation.snapshot import Snapshot
from kfp_users.kube.client import Kube
from kfp_users.observe.signs.access import Access
from kfp_users.observe.signs.policies import Policies
from kfp_users.observe.signs.selectors import Namespaces
from kfp_users.text import one_line


def warnings(kube: Kube, config: DeploymentConfig, found: Snapshot) -> list[str]:
    return [one_line(each, 1000) for each in (_kept_out(kube, config, found), _shared_quota(config, found)) if each]


def _kept_out(kube: Kube, config: DeploymentConfig, found: Snapshot) -> str:
    """Only where the host is the API server's own Service."""
    host = parse_host(config.host)
    server = next((each for each in found.components or () if each.role == "api-server"), None)
    service = next((each for each in found.services if each.metadata.name == host.name.partition(".")[0]), None)
    if not (server and service and service.selects(server.workload) and named_by_host(config)):
        return ""
    access, labels = Access(kube), config.pod_labels | layout.labels(config.instance, "worker")
    names, admitted = Policies(access, Namespaces(access)).against(config.namespace, labels, server, host.port)
    if not names:
        return ""
    options = " or ".join(f"--pod-label {shlex.quote(each)}" for each in admitted)
    fix = f"Add {options}" if options else "Give -n a namespace that they admit, such as a Kubeflow profile's"
    return (
        f"The NetworkPolicies of KFP's API server ({', '.join(names)}) don't admit the test's pods. "
        f"Where the cluster enforces them, calls time out. {fix}."
    )


def _shared_quota(config: DeploymentConfig, found: Snapshot) -> str:
    """The quotas that were read are those of the runs' namespaces."""
    if not (
        names := [each.metadata.name for each in found.quotas or () if each.metadata.namespace == config.namespace]
    ):
        return ""
    return (
        f"The test's own {config.workers + 1} pods share the quota {', '.join(names)} with its runs. "
        "To measure what that quota allows, give -n a namespace in which no runs execute."
    )
