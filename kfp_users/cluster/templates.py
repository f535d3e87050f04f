"""The pods of a test."""

import json
import math
from typing import Literal

from kfp_users.cluster import layout
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.layout import Object
from kfp_users.scenario.model import Scenario

Role = Literal["master", "worker"]

# For saving, cleaning up and storing the results, after the drain.
SHUTDOWN_S = 600


def grace_period(scenario: Scenario) -> int:
    """An upper limit: a pod exits as soon as it has finished."""
    return math.ceil(scenario.drain + scenario.limits.timeout) + SHUTDOWN_S


def pod_template(config: DeploymentConfig, scenario: Scenario, role: Role, files: list[str]) -> Object:
    """`files` are the names of the ConfigMaps that hold the scenario."""
    mounted = _volumes(config, role, files)
    # By default it is the image's user, or the one that OpenShift assigns; OpenShift refuses any other.
    user = {"runAsUser": config.run_as_user} if config.run_as_user else {}
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": grace_period(scenario),
        "serviceAccountName": config.service_account or layout.object_name(config.instance),
        "automountServiceAccountToken": role == "master",
        "enableServiceLinks": False,
        # As process 1 we would lose a SIGTERM that comes before Python is up, and start a test in a deleted pod.
        "shareProcessNamespace": True,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}} | user,
        "containers": [_container(config, role, mounted)],
        "volumes": list(mounted.values()),
    }
    chosen = {
        "nodeSelector": config.node_selector,
        "tolerations": config.tolerations,
        "imagePullSecrets": [{"name": name} for name in config.pull_secrets],
    }
    labels = layout.labels(config.instance, role) | {"sidecar.istio.io/inject": str(config.istio).lower()}
    annotations = _annotations(config, scenario, role) | config.pod_annotations
    return {
        "metadata": {"labels": config.pod_labels | labels, "annotations": annotations},
        "spec": spec | {key: value for key, value in chosen.items() if value},
    }


def _annotations(config: DeploymentConfig, scenario: Scenario, role: Role) -> dict[str, str]:
    # The test is lost if an autoscaler evicts one of its pods.
    found = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
    if config.istio:
        # The proxy must be up for the first call, and stay up for the cleanup that follows a SIGTERM.
        proxy = {"holdApplicationUntilProxyStarts": True, "terminationDrainDuration": f"{grace_period(scenario)}s"}
        found["proxy.istio.io/config"] = json.dumps(proxy)
        # Locust's own traffic bypasses the mesh, whose policies are written for HTTP. The NetworkPolicy restricts it.
        direction = "Inbound" if role == "master" else "Outbound"
        found[f"traffic.sidecar.istio.io/exclude{direction}Ports"] = str(layout.MASTER_PORT)
    return found


def _container(config: DeploymentConfig, role: Role, mounted: dict[str, Object]) -> Object:
    size = config.master if role == "master" else config.worker
    sources: list[Object] = [
        {"prefix": layout.ENV_PREFIX, "configMapRef": {"name": layout.object_name(config.instance)}}
    ]
    if config.secret:
        sources.append({"secretRef": {"name": config.secret}})
    container = {
        "name": layout.CONTAINER,
        "image": config.image,
        "command": layout.POD_COMMAND,
        "args": [role, "--istio"] if config.istio else [role],
        "envFrom": sources,
        "resources": {bound: {"cpu": size.cpu, "memory": size.memory} for bound in ("requests", "limits")},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in mounted.items()],
    }
    return container | ({"imagePullPolicy": config.pull_policy} if config.pull_policy else {})


def _volumes(config: DeploymentConfig, role: Role, files: list[str]) -> dict[str, Object]:
    """By mount path."""
    found: dict[str, Object] = {
        str(layout.WORK): {"name": "work", "emptyDir": {}},
        "/tmp": {"name": "tmp", "emptyDir": {}},
        str(layout.FILES): {"name": "files", "projected": {"sources": [{"configMap": {"name": n}} for n in files]}},
        # OpenShift puts the CA that signs its Services' certificates in every namespace.
        str(layout.SERVICE_CA): {
            "name": "service-ca",
            "configMap": {"name": "openshift-service-ca.crt", "optional": True},
        },
    }
    if role == "master":
        fields = {
            "namespace": "metadata.namespace",
            "job": f"metadata.labels['{layout.JOB_NAME_LABEL}']",
            "job-uid": f"metadata.labels['{layout.JOB_UID_LABEL}']",
            "stops": f"metadata.annotations['{layout.STOPS_ANNOTATION}']",
        }
        items = [{"path": path, "fieldRef": {"fieldPath": field}} for path, field in fields.items()]
        found[str(layout.POD_INFO)] = {"name": "pod", "downwardAPI": {"items": items}}
    if config.multi_user:
        token = {"path": "token", "audience": "pipelines.kubeflow.org", "expirationSeconds": 7200}
        found[str(layout.TOKEN)] = {"name": "kfp-token", "projected": {"sources": [{"serviceAccountToken": token}]}}
    if config.secret:
        found[str(layout.CREDENTIALS)] = {"name": "credentials", "secret": {"secretName": config.secret}}
    return found
