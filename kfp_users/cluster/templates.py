"""The pods of a test."""

import json
import math
from typing import Literal

from kfp_users.cluster import layout
from kfp_users.cluster.launch import Launch, Object
from kfp_users.scenario.model import Scenario

Role = Literal["master", "worker"]

# For saving, cleaning up and storing the results, after the drain.
ENDING_S = 600
USER = 65532


def grace_period(scenario: Scenario) -> int:
    """Only a bound: a pod goes as soon as it has finished."""
    return math.ceil(scenario.drain + scenario.limits.timeout) + ENDING_S


def pod_template(launch: Launch, scenario: Scenario, role: Role, files: list[str]) -> Object:
    """`files` are the names of the ConfigMaps that hold the scenario."""
    mounted = _volumes(launch, role, files)
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": grace_period(scenario),
        "serviceAccountName": launch.service_account or layout.object_name(launch.instance),
        "automountServiceAccountToken": role == "master",
        "enableServiceLinks": False,
        # As process 1 we would lose a SIGTERM that comes before Python is up, and start a test in a deleted pod.
        "shareProcessNamespace": True,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(launch, role, mounted)],
        "volumes": list(mounted.values()),
    }
    chosen = {
        "nodeSelector": launch.node_selector,
        "tolerations": launch.tolerations,
        "imagePullSecrets": [{"name": name} for name in launch.pull_secrets],
    }
    labels = layout.labels(launch.instance, role) | {"sidecar.istio.io/inject": str(launch.istio).lower()}
    return {
        "metadata": {"labels": labels, "annotations": _annotations(launch, scenario, role)},
        "spec": spec | {key: value for key, value in chosen.items() if value},
    }


def _annotations(launch: Launch, scenario: Scenario, role: Role) -> dict[str, str]:
    # A pod that an autoscaler moves is a lost test.
    found = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
    if launch.istio:
        # The proxy must be up for the first call, and stay up for the cleanup that follows a SIGTERM.
        proxy = {"holdApplicationUntilProxyStarts": True, "terminationDrainDuration": f"{grace_period(scenario)}s"}
        found["proxy.istio.io/config"] = json.dumps(proxy)
        # Locust's channel goes round the mesh, whose policies are written for HTTP. The NetworkPolicy guards it.
        direction = "Inbound" if role == "master" else "Outbound"
        found[f"traffic.sidecar.istio.io/exclude{direction}Ports"] = str(layout.MASTER_PORT)
    return found


def _container(launch: Launch, role: Role, mounted: dict[str, Object]) -> Object:
    size = launch.master if role == "master" else launch.worker
    sources: list[Object] = [
        {"prefix": layout.ENV_PREFIX, "configMapRef": {"name": layout.object_name(launch.instance)}}
    ]
    if launch.secret:
        sources.append({"secretRef": {"name": launch.secret}})
    container = {
        "name": layout.CONTAINER,
        "image": launch.image,
        "command": layout.POD_COMMAND,
        "args": [role, "--istio"] if launch.istio else [role],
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
    return container | ({"imagePullPolicy": launch.pull_policy} if launch.pull_policy else {})


def _volumes(launch: Launch, role: Role, files: list[str]) -> dict[str, Object]:
    """By where they are mounted."""
    found: dict[str, Object] = {
        str(layout.WORK): {"name": "work", "emptyDir": {}},
        "/tmp": {"name": "tmp", "emptyDir": {}},
        str(layout.FILES): {"name": "files", "projected": {"sources": [{"configMap": {"name": n}} for n in files]}},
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
    if launch.multi_user:
        token = {"path": "token", "audience": "pipelines.kubeflow.org", "expirationSeconds": 7200}
        found[str(layout.TOKEN)] = {"name": "kfp-token", "projected": {"sources": [{"serviceAccountToken": token}]}}
    if launch.secret:
        found[str(layout.CREDENTIALS)] = {"name": "credentials", "secret": {"secretName": launch.secret}}
    return found
