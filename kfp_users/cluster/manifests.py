"""The Kubernetes objects of a test. `cluster run`, `cluster render` and deploy/ all come from here."""

import base64
import copy
import shlex

import yaml

from kfp_users import __version__
from kfp_users.cluster import layout, rbac
from kfp_users.cluster.bundle import Bundle
from kfp_users.cluster.launch import Launch, Object
from kfp_users.cluster.templates import Role, pod_template
from kfp_users.pipelines.go_yaml import GoDumper
from kfp_users.scenario.model import Scenario

# `kubectl apply` copies an object into an annotation of at most 256 KiB, where this is base64.
PART_BYTES = 180_000
KEPT_TESTS = 7


def manifests(launch: Launch, scenario: Scenario, bundle: Bundle) -> list[Object]:
    """In the order of creation: the settings, by which the rest is found, come first, and what sends load last."""
    files = _files(launch, bundle)
    names = [part["metadata"]["name"] for part in files]
    roles: list[Role] = ["master", "worker"]
    return [
        _settings(launch, scenario, bundle),
        *rbac.access(launch, scenario),
        *files,
        _network_policy(launch),
        _service(launch),
        *(_job(launch, role, pod_template(launch, scenario, role, names)) for role in roles),
    ]


def cleanup_job(model: Object, test_id: str) -> Object:
    """A Job that cleans KFP, with the image, credentials and placement that a live Job of the test really has."""
    template = copy.deepcopy(model["spec"]["template"])
    instance = model["metadata"]["labels"][layout.INSTANCE_LABEL]
    labels = layout.labels(instance, "cleanup")
    its_own = ("job-name", "controller-uid")
    inherited = {key: value for key, value in template["metadata"]["labels"].items() if not key.endswith(its_own)}
    template["metadata"]["labels"] = inherited | labels
    container = next(each for each in template["spec"]["containers"] if each["name"] == layout.CONTAINER)
    container["args"] = ["cleanup", *container["args"][1:], "--test-id", test_id]
    name = layout.object_name(test_id, "cleanup-")
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": name, "namespace": model["metadata"]["namespace"], "labels": labels},
        "spec": {"backoffLimit": 0, "template": template},
    }


def as_yaml(objects: list[Object]) -> str:
    return yaml.dump_all(objects, Dumper=GoDumper, sort_keys=False, width=120)


def _object(launch: Launch, version: str, kind: str, component: str, suffix: str = "") -> Object:
    metadata = {
        "name": layout.object_name(launch.instance, suffix),
        "namespace": launch.namespace,
        "labels": layout.labels(launch.instance, component),
    }
    return {"apiVersion": version, "kind": kind, "metadata": metadata}


def _settings(launch: Launch, scenario: Scenario, bundle: Bundle) -> Object:
    # A multi-user server needs a namespace, and ours is where the rights are granted.
    own_namespace = ["--namespace", launch.namespace] if launch.multi_user and not scenario.namespaces else []
    settings = layout.Settings(
        version=__version__,
        instance=launch.instance,
        test_id=launch.test_id,
        host=launch.host,
        scenario=bundle.entry,
        workers=str(launch.workers),
        start_timeout=str(launch.start_timeout),
        options=shlex.join(launch.options + own_namespace),
    )
    found: Object = _object(launch, "v1", "ConfigMap", "settings") | {"data": settings.as_data()}
    if elsewhere := sorted(rbac.rules(launch, scenario).keys() - {launch.namespace}):
        found["metadata"]["annotations"] = {layout.ROLES_ANNOTATION: ",".join(elsewhere)}
    return found


def _files(launch: Launch, bundle: Bundle) -> list[Object]:
    if not bundle.archive:
        # For a kustomization to fill.
        return [_object(launch, "v1", "ConfigMap", "files", "files")]
    parts = []
    for number, start in enumerate(range(0, len(bundle.archive), PART_BYTES)):
        data = base64.b64encode(bundle.archive[start : start + PART_BYTES]).decode()
        part = _object(launch, "v1", "ConfigMap", "files", f"files-{number}")
        parts.append(part | {"binaryData": {f"{layout.BUNDLE_PART}{number:04}": data}})
    return parts


def _network_policy(launch: Launch) -> Object:
    workers = {"podSelector": {"matchLabels": layout.labels(launch.instance, "worker")}}
    spec = {
        "podSelector": {"matchLabels": layout.labels(launch.instance, "master")},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [workers], "ports": [{"protocol": "TCP", "port": layout.MASTER_PORT}]}],
    }
    return _object(launch, "networking.k8s.io/v1", "NetworkPolicy", "master", "master") | {"spec": spec}


def _service(launch: Launch) -> Object:
    spec = {
        "selector": layout.labels(launch.instance, "master"),
        # A master that is being deleted still drains, and needs its workers for that.
        "publishNotReadyAddresses": True,
        "ports": [{"name": "tcp-locust", "appProtocol": "tcp", "port": layout.MASTER_PORT}],
    }
    return _object(launch, "v1", "Service", "master", "master") | {"spec": spec}


def _job(launch: Launch, role: Role, template: Object) -> Object:
    spec: Object
    if role == "master":
        spec = {"backoffLimit": 0, "podReplacementPolicy": "Failed"}
    else:
        # With a plain backoffLimit of 0, one lost worker would make Kubernetes end all the others.
        count = launch.workers
        spec = {"completionMode": "Indexed", "completions": count, "parallelism": count, "backoffLimitPerIndex": 0}
    spec["template"] = template
    if not launch.schedule:
        return _object(launch, "batch/v1", "Job", role, role) | {"spec": spec}
    kept = KEPT_TESTS if role == "master" else 1
    return _object(launch, "batch/v1", "CronJob", role, role) | {
        "spec": {
            "schedule": launch.schedule,
            "concurrencyPolicy": "Forbid",
            # A night that was missed is not made up for in working hours.
            "startingDeadlineSeconds": 300,
            "successfulJobsHistoryLimit": kept,
            "failedJobsHistoryLimit": kept,
            "jobTemplate": {"metadata": {"labels": layout.labels(launch.instance, role)}, "spec": spec},
        }
    }
