"""The names, labels and paths that the commands, the manifests and the pods share."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

# A Kubernetes object.
Object = dict[str, Any]

APP = "kfp-load"
NAME_LABEL = "app.kubernetes.io/name"
INSTANCE_LABEL = "app.kubernetes.io/instance"
COMPONENT_LABEL = "app.kubernetes.io/component"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"
# On the master's pod: how often it has been asked to stop. Unlike a deletion, this can be repeated and keeps the log.
STOPS_ANNOTATION = "kfp-load/stops"
# On the settings: the other namespaces in which this test has roles.
ROLES_ANNOTATION = "kfp-load/roles-in"
# On the settings: the observers' roles, each as NAMESPACE/NAME, or as /NAME if it is cluster-wide.
READ_ROLES_ANNOTATION = "kfp-load/read-roles"
RBAC_GROUP = "rbac.authorization.k8s.io"

CONTAINER = "kfp-load"
POD_COMMAND = ["python", "-m", "kfp_users.cluster.pod"]
ENV_PREFIX = "KFP_LOAD_POD_"
MASTER_PORT = 5557
WEB_PORT = 8089

FILES = Path("/etc/kfp-load/files")
POD_INFO = Path("/etc/kfp-load/pod")
CREDENTIALS = Path("/var/run/secrets/kfp-load")
SERVICE_CA = Path("/etc/kfp-load/service-ca")
TOKEN = Path("/var/run/secrets/kubeflow/pipelines")
WORK = Path("/work")
RESULTS = WORK / "results"

BUNDLE_PART = "bundle.zip."
# Starts the last line of the master's log when its results could not be stored in ConfigMaps.
RESULTS_IN_POD = "The results wait in this pod"


class PodEnvironment(Struct, frozen=True, kw_only=True, rename="upper"):
    """The settings ConfigMap. It is all text, so that a kustomization can change any of it."""

    version: str
    instance: str
    # Empty in rendered manifests, which may run again and again: each Job then has an ID of its own.
    test_id: str = ""
    host: str
    # A shipped scenario's name, or a file among those mounted.
    scenario: str
    workers: str
    start_timeout: str
    # More options of `kfp-load run`, quoted as for a shell.
    options: str = ""
    # Where KFP and Argo are, with commas between. The master may not search the cluster for them.
    component_namespaces: str = ""

    def as_data(self) -> dict[str, str]:
        data: dict[str, str] = msgspec.to_builtins(self)
        return data

    def key_for(self, job_uid: str) -> str:
        """The part of the name that a master's ConfigMaps have in common."""
        return self.test_id or job_uid.replace("-", "")[:8]


def object_name(instance: str, part: str = "") -> str:
    return f"{APP}-{instance}-{part}" if part else f"{APP}-{instance}"


def labels(instance: str, component: str) -> dict[str, str]:
    return {NAME_LABEL: APP, INSTANCE_LABEL: instance, COMPONENT_LABEL: component}


def selector(instance: str = "", component: str = "") -> str:
    return ",".join(f"{key}={value}" for key, value in labels(instance, component).items() if value)
