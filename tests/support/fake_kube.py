"""A Kubernetes API that serves given objects, and the means to write them."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from kfp_users.api.failures import CallFailed
from kfp_users.installation.reader import Reader
from kfp_users.installation.snapshot import describe
from kfp_users.kube.client import KubeError
from kfp_users.kube.cluster import KfpServer
from tests.support.loopback import web_server

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SERVICE_IP = "10.96.0.88"


def recorded():
    """KFP 2.17 with Argo 4.0, trimmed. Its database and its stores are behind Services without selectors."""
    return json.loads(Path(__file__).with_name("kfp-2.17.json").read_text())


def deployment(name, image="example.com/app:1", namespace="kubeflow", replicas=1, volumes=(), **container):
    labels = {"app": name}
    pod = {"containers": [{"name": "main", "image": image} | container], "volumes": list(volumes)}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
        "status": {"readyReplicas": replicas},
    }


def thing(kind, name, namespace="kubeflow", labels=None, **fields):
    return {"kind": kind, "metadata": {"name": name, "namespace": namespace, "labels": labels or {}}} | fields


def env(**values):
    return [
        {"name": name, "valueFrom" if isinstance(value, dict) else "value": value} for name, value in values.items()
    ]


def from_map(name, key, **more):
    return {"configMapKeyRef": {"name": name, "key": key} | more}


def no_metrics():
    raise CallFailed("HTTP 404", "")


class MockKube:
    """`allow` takes a namespace and a resource."""

    host, namespace = "https://kubernetes.example", "default"

    def __init__(self, objects, allow=lambda namespace, resource: True, context="test"):
        self.objects, self.allow, self.context = objects, allow, context
        self.paths = []
        self.log = ""

    def find(self, kind, name):
        """A pod by its `app` label, anything else by its name."""

        def name_of(metadata):
            return metadata["labels"].get("app") if kind == "Pod" else metadata["name"]

        return next(each for each in self.objects if each["kind"] == kind and name_of(each["metadata"]) == name)

    def reader(self, host=SERVICE_IP, scrape=no_metrics, has_run=None):
        return Reader(self, KfpServer(host=host, scrape=scrape, has_run=has_run))

    def installation(self, namespaces=()):
        return describe(self.reader("localhost").read(namespaces))

    def get_text(self, path, **query):
        return self.log

    def get(self, path, **query):
        self.paths.append(path)
        if path == "/version":
            return b'{"gitVersion": "v1.34.3"}'
        parts = path.partition("/v1/")[2].split("/")
        namespace, (resource, *name) = (parts[1], parts[2:]) if parts[0] == "namespaces" else ("", parts)
        if not self.allow(namespace, resource):
            refusal = f'{resource} is forbidden: User "ann" cannot list resource "{resource}"'
            raise KubeError(refusal, 403, refusal)
        found = [
            each
            for each in self.objects
            if f"{each['kind'].lower()}s".replace("ys", "ies") == resource
            and namespace in ("", each["metadata"].get("namespace"))
            and _selected(each["metadata"], query | ({"fieldSelector": f"metadata.name={name[0]}"} if name else {}))
        ]
        if name and not found:
            raise KubeError("not found", 404, "not found")
        start = int(query.get("continue", 0))
        end = start + int(query.get("limit", len(found)))
        more = {"continue": str(end), "remainingItemCount": len(found) - end} if end < len(found) else {}
        return json.dumps(found[0] if name else {"items": found[start:end], "metadata": more}).encode()

    @contextmanager
    def served(self):
        def answer(path, query, headers):
            try:
                return 200, self.get(path, **query)
            except KubeError as error:
                return error.status, {"message": error.reason}

        with web_server(answer) as url:
            yield url


def _selected(metadata, query):
    labels = metadata.get("labels", {})
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.removeprefix("!").partition("=")
        if (key in labels and value in ("", labels[key])) == term.startswith("!"):
            return False
    fields = query.get("fieldSelector", "")
    return not fields.startswith("metadata.name=") or fields == f"metadata.name={metadata['name']}"
