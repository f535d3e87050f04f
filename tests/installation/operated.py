"""Installations that an operator owns, and an operator that does to them what the real ones do."""

from tests.support.fake_kube import deployment, thing

DSPA, DSPA_GROUP = "DataSciencePipelinesApplication", "datasciencepipelinesapplications.opendatahub.io"
DEFAULTS = {"requests": {"cpu": "120m", "memory": "500Mi"}, "limits": {"cpu": "250m", "memory": "1Gi"}}
_FIELDS = {
    "": ["apiServer"],
    "persistenceagent-": ["persistenceAgent"],
    "workflow-controller-": ["workflowController"],
    "metadata-grpc-": ["mlmd", "grpc"],
}


def owned_by(resource, each):
    reference = {"apiVersion": resource["apiVersion"], "kind": resource["kind"], "name": resource["metadata"]["name"]}
    each["metadata"]["ownerReferences"] = [reference | {"uid": resource["metadata"].get("uid", "")}]
    return each


def application(name="a", namespace="kubeflow", **spec):
    """The resource, and then what it owns."""
    spec = {"apiServer": {"deploy": True}, "persistenceAgent": {"numWorkers": 2}, "password": "hunter2"} | spec
    resource = thing(DSPA, name, namespace, apiVersion=f"{DSPA_GROUP}/v1", spec=spec)
    argo, config = f"ds-pipeline-workflow-controller-{name}", f"ds-pipeline-server-config-{name}"
    containers = {
        "": {
            "volumes": [{"name": "v", "configMap": {"name": config}}],
            "volumeMounts": [{"name": "v", "mountPath": "/config/config.json", "subPath": "config.json"}],
        },
        "persistenceagent-": {"command": ["persistence_agent", "--numWorker=2"]},
        "workflow-controller-": {
            "command": ["workflow-controller"],
            "args": ["--configmap", spec.get("workflowController", {}).get("customConfig", argo), "--namespaced"],
        },
        "metadata-grpc-": {},
    }
    made = [
        *(deployment(f"ds-pipeline-{part}{name}", "a/b", namespace, 0, **each) for part, each in containers.items()),
        thing("ConfigMap", argo, namespace, data={"artifactRepository": "archiveLogs: false\n"}),
        thing("ConfigMap", config, namespace, data={"config.json": '{"DBConfig": {"ConMaxLifeTime": "120s"}}'}),
    ]
    objects = [resource, *(owned_by(resource, each) for each in made)]
    reconcile(objects)
    return objects


def profile(hard):
    resource = thing(
        "Profile", "kubeflow", "", apiVersion="kubeflow.org/v1", spec={"resourceQuotaSpec": {"hard": hard}}
    )
    objects = [resource, owned_by(resource, thing("ResourceQuota", "kf-resource-quota", spec={}))]
    reconcile(objects)
    return [*objects, deployment("ml-pipeline", replicas=0)]


def reconcile(objects):
    """The first is the resource."""
    spec, name = objects[0]["spec"], objects[0]["metadata"]["name"]
    for each in objects[1:]:
        if each["kind"] == "ResourceQuota":
            each["spec"]["hard"] = {key: str(value) for key, value in spec["resourceQuotaSpec"]["hard"].items()}
        elif each["kind"] == "Deployment" and objects[0]["kind"] == DSPA:
            assert spec.get("mlmd", {"deploy": True}).get("deploy")
            part, (container,) = spec, each["spec"]["template"]["spec"]["containers"]
            for key in _FIELDS[each["metadata"]["name"].removeprefix("ds-pipeline-").removesuffix(name)]:
                part = part.get(key, {})
            amounts = part.get("resources", DEFAULTS).items()
            container["resources"] = {
                kind: {key: str(given.get(key, 0)) for key in ("cpu", "memory")} for kind, given in amounts
            }
            if "numWorkers" in part:
                container["command"][1] = f"--numWorker={part['numWorkers']}"


CARRIED = {
    "a quota": (profile({"count/pods": 9, "requests.cpu": "1"}), {"quota/kubeflow/kf-resource-quota/count/pods": "1k"}),
    "an application": (
        application(apiServer={"resources": {"limits": {"cpu": 1}, "requests": {"cpu": "1m"}}}),
        {
            "api-server/limits.cpu": "2",
            "api-server/limits.memory": "2Gi",
            "persistence-agent/NUM_WORKERS": "8",
            "persistence-agent/limits.cpu": "500m",
            "workflow-controller/limits.memory": "1536Mi",
            "metadata-store/limits.cpu": "1",
        },
    ),
}
