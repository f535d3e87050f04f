"""The Kubernetes objects of a test. `cluster run`, `cluster render` and deploy/ all come from here."""

import base64
import copy
import shlex

import yaml

from kfp_users import __version__
from kfp_users.cluster import layout, rbac, read_roles
from kfp_users.cluster.bundle import Bundle
from kfp_users.cluster.config import DeploymentConfig
from kfp_users.cluster.layout import Object
from kfp_users.cluster.places import Places
from kfp_users.cluster.templates import Role, pod_template
from kfp_users.pipelines.go_yaml import GoDumper
from kfp_users.scenario.model import Scenario

# `kubectl apply` copies an object into an annotation of at most 256 KiB, where this is base64.
PART_BYTES = 180_000
KEPT_TESTS = 7


def manifests(config: DeploymentConfig, scenario: Scenario, places: Places, bundle: Bundle) -> list[Object]:
    """In the order of creation: the settings, by which the rest is found, come first, and what sends load last."""
    files = _files(config, bundle)
    names = [part["metadata"]["name"] for part in files]
    roles: list[Role] = ["master", "worker"]
    observing = read_roles.objects(config, places)
    return [
        _settings(config, scenario, places, bundle, read_roles.annotation(observing)),
        *rbac.access(config, scenario, places),
        *observing,
        *files,
        _network_policy(config),
        _service(config),
        *(_job(config, role, pod_template(config, scenario, role, names)) for role in roles),
    ]


def cleanup_job(source: Object, test_id: str) -> Object:
    """A Job that cleans KFP, with the image, credentials and placement that a live Job of the test really has."""
    template = copy.deepcopy(source["spec"]["template"])
    instance = source["metadata"]["labels"][layout.INSTANCE_LABEL]
    labels = layout.labels(instance, "cleanup")
    set_by_kubernetes = ("job-name", "controller-uid")
    inherited = {
        key: value for key, value in template["metadata"]["labels"].items() if not key.endswith(set_by_kubernetes)
    }
    template["metadata"]["labels"] = inherited | labels
    container = next(each for each in template["spec"]["containers"] if each["name"] == layout.CONTAINER)
    container["args"] = ["cleanup", *container["args"][1:], "--test-id", test_id]
    name = layout.object_name(test_id, "cleanup-")
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"generateName": name, "namespace": source["metadata"]["namespace"], "labels": labels},
        "spec": {"backoffLimit": 0, "template": template},
    }


def as_yaml(objects: list[Object]) -> str:
    return yaml.dump_all(objects, Dumper=GoDumper, sort_keys=False, width=120)


def _object(config: DeploymentConfig, version: str, kind: str, component: str, suffix: str = "") -> Object:
    metadata = {
        "name": layout.object_name(config.instance, suffix),
        "namespace": config.namespace,
        "labels": layout.labels(config.instance, component),
    }
    return {"apiVersion": version, "kind": kind, "metadata": metadata}


def _settings(
    config: DeploymentConfig, scenario: Scenario, places: Places, bundle: Bundle, annotations: dict[str, str]
) -> Object:
    # A multi-user server needs a namespace, and ours is where the rights are granted.
    own_namespace = ["--namespace", config.namespace] if config.multi_user and not scenario.namespaces else []
    settings = layout.PodEnvironment(
        version=__version__,
        instance=config.instance,
        test_id=config.test_id,
        host=config.host,
        scenario=bundle.entry,
        workers=str(config.workers),
        start_timeout=str(config.start_timeout),
        options=shlex.join(config.options + own_namespace),
        component_namespaces=",".join(places.config_maps),
    )
    found: Object = _object(config, "v1", "ConfigMap", "settings") | {"data": settings.as_data()}
    if elsewhere := sorted(rbac.rules(config, scenario, places).keys() - {config.namespace}):
        annotations = annotations | {layout.ROLES_ANNOTATION: ",".join(elsewhere)}
    if annotations:
        found["metadata"]["annotations"] = annotations
    return found


def _files(config: DeploymentConfig, bundle: Bundle) -> list[Object]:
    if not bundle.archive:
        # For a kustomization to fill.
        return [_object(config, "v1", "ConfigMap", "files", "files")]
    parts = []
    for number, start in enumerate(range(0, len(bundle.archive), PART_BYTES)):
        data = base64.b64encode(bundle.archive[start : start + PART_BYTES]).decode()
        part = _object(config, "v1", "ConfigMap", "files", f"files-{number}")
        parts.append(part | {"binaryData": {f"{layout.BUNDLE_PART}{number:04}": data}})
    return parts


def _network_policy(config: DeploymentConfig) -> Object:
    workers = {"podSelector": {"matchLabels": layout.labels(config.instance, "worker")}}
    spec = {
        "podSelector": {"matchLabels": layout.labels(config.instance, "master")},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [workers], "ports": [{"protocol": "TCP", "port": layout.MASTER_PORT}]}],
    }
    return _object(config, "networking.k8s.io/v1", "NetworkPolicy", "master", "master") | {"spec": spec}


def _service(config: DeploymentConfig) -> Object:
    spec = {
        "selector": layout.labels(config.instance, "master"),
        # A master that is being deleted still drains, and needs its workers for that.
        "publishNotReadyAddresses": True,
        "ports": [{"name": "tcp-locust", "appProtocol": "tcp", "port": layout.MASTER_PORT}],
    }
    return _object(config, "v1", "Service", "master", "master") | {"spec": spec}


def _job(config: DeploymentConfig, role: Role, template: Object) -> Object:
    spec: Object
    if role == "master":
        spec = {"backoffLimit": 0, "podReplacementPolicy": "Failed"}
    else:
        # With a plain backoffLimit of 0, one lost worker would make Kubernetes end all the others.
        count = config.workers
        spec = {"completionMode": "Indexed", "completions": count, "parallelism": count, "backoffLimitPerIndex": 0}
    spec["template"] = template
    if not config.schedule:
        return _object(config, "batch/v1", "Job", role, role) | {"spec": spec}
    kept = KEPT_TESTS if role == "master" else 1
    return _object(config, "batch/v1", "CronJob", role, role) | {
        "spec": {
            "schedule": config.schedule,
            "concurrencyPolicy": "Forbid",
            # A missed nightly test must not start later, in working hours.
            "startingDeadlineSeconds": 300,
            "successfulJobsHistoryLimit": kept,
            "failedJobsHistoryLimit": kept,
            "jobTemplate": {"metadata": {"labels": layout.labels(config.instance, role)}, "spec": spec},
        }
    }
