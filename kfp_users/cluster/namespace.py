"""The objects in a test's namespace, as plain dictionaries. Errors say what was attempted and how to fix it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from urllib.parse import quote

import msgspec

from kfp_users.cluster import layout
from kfp_users.cluster.layout import Object
from kfp_users.errors import InputError
from kfp_users.kube.client import KubeError, log_path
from kfp_users.kube.writer import KubeWriter

_MAX_LOG_BYTES = 256_000_000
_RESOURCES = {
    "ConfigMap": ("/api/v1", "configmaps"),
    "Event": ("/api/v1", "events"),
    "Pod": ("/api/v1", "pods"),
    "Service": ("/api/v1", "services"),
    "ServiceAccount": ("/api/v1", "serviceaccounts"),
    "CronJob": ("/apis/batch/v1", "cronjobs"),
    "Job": ("/apis/batch/v1", "jobs"),
    "NetworkPolicy": ("/apis/networking.k8s.io/v1", "networkpolicies"),
    "Role": ("/apis/rbac.authorization.k8s.io/v1", "roles"),
    "RoleBinding": ("/apis/rbac.authorization.k8s.io/v1", "rolebindings"),
}
_CLUSTER_WIDE = {
    "Namespace": "/api/v1/namespaces",
    "ClusterRole": "/apis/rbac.authorization.k8s.io/v1/clusterroles",
    "ClusterRoleBinding": "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
}


class Namespace:
    def __init__(self, kubeconfig: str | None, context: str | None, name: str | None) -> None:
        try:
            self.kube = KubeWriter(kubeconfig, context)
        except KubeError as error:
            raise InputError(f"No access to Kubernetes: {error}.") from None
        self.name = name or self.kube.namespace
        self.cluster_name = self.kube.context or self.kube.host
        # The options that select this namespace in the commands that we suggest, kubectl's included.
        self.options = ["-n", self.name]
        self.options += ["--kubeconfig", kubeconfig] if kubeconfig else []
        # Even when it wasn't named, because the current context may change.
        self.options += ["--context", self.kube.context] if self.kube.context else []

    def create(self, body: Object) -> Object:
        kind, metadata = body["kind"], body["metadata"]
        with self._attempt(f"create the {kind} {metadata.get('name') or metadata['generateName']}"):
            return self._decode(self.kube.create(self._path(kind, namespace=metadata.get("namespace", "")), body))

    def find(self, kind: str, labels: str = "", fields: str = "") -> list[Object]:
        with self._attempt(f"list {kind} objects"):
            reply = self.kube.get(self._path(kind), labelSelector=labels, fieldSelector=fields)
            return list(self._decode(reply)["items"])

    def read(self, kind: str, name: str) -> Object | None:
        with self._attempt(f"read the {kind} {name}", ignore=(404,)):
            return self._decode(self.kube.get(self._path(kind, name)))
        return None

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        """`namespace` is for a role that the test has in another one."""
        with self._attempt(f"delete the {kind} {name}", ignore=(404,)):
            self.kube.delete(self._path(kind, name, namespace))

    def annotate(self, pod: str, key: str, value: str) -> None:
        with self._attempt(f"annotate the pod {pod}"):
            self.kube.patch(self._path("Pod", pod), {"metadata": {"annotations": {key: value}}})

    def log(self, pod: str, **query: str | int) -> list[str]:
        """Empty when the pod is gone or hasn't started."""
        path = log_path(self.name, pod)
        with self._attempt(f"read the log of {pod}", ignore=(400, 404)):
            text = self.kube.get_text(path, max_bytes=_MAX_LOG_BYTES, container=layout.CONTAINER, **query)
            return [line for line in text.split("\n") if line]
        return []

    def may(self, verb: str, group: str, resource: str, namespace: str | None = None, name: str = "") -> bool:
        """`namespace` is this one unless it is given. An empty one means the whole cluster."""
        scope = self.name if namespace is None else namespace
        with self._attempt("check your rights"):
            return self.kube.may(verb, resource, namespace=scope, group=group, name=name)

    def copy_output(self, pod: str, command: list[str], output: IO[bytes]) -> None:
        """Runs a command in a pod. The caller must check that its output is complete."""
        try:
            output.writelines(self.kube.exec(self._path("Pod", pod), layout.CONTAINER, command))
        except KubeError as error:
            fix = " This needs `get` and `create` on pods/exec." if error.status == 403 else ""
            raise KubeError(f"Could not copy from the pod {pod}: {error.reason}.{fix}", error.status) from None
        except OSError as error:
            raise InputError(f"Could not save the copy from the pod {pod}: {error.strerror}. Check TMPDIR.") from None

    def _path(self, kind: str, name: str = "", namespace: str = "") -> str:
        if not (collection := _CLUSTER_WIDE.get(kind)):
            api, plural = _RESOURCES[kind]
            collection = f"{api}/namespaces/{quote(namespace or self.name, safe='')}/{plural}"
        return f"{collection}/{quote(name, safe='')}" if name else collection

    def _decode(self, reply: bytes) -> Object:
        try:
            return msgspec.json.decode(reply, type=Object)
        except msgspec.DecodeError:
            raise self.kube.unexpected_reply() from None

    @contextmanager
    def _attempt(self, action: str, ignore: tuple[int, ...] = ()) -> Iterator[None]:
        try:
            yield
        except KubeError as error:
            if error.status not in ignore:
                raise KubeError(f"Could not {action}: {_explain(error, self.kube.host)}", error.status) from None


def _explain(error: KubeError, host: str) -> str:
    """The cause, and what to do about it."""
    status, reason = error.status, error.reason
    if status is None:
        return f"Kubernetes at {host} doesn't answer ({reason}). Check your connection, --kubeconfig and --context."
    if "quota" in reason:
        fix = "The namespace's quota is too small: raise it, or use another namespace."
    elif status == 401:
        fix = "Kubernetes doesn't accept your credentials: log in again."
    elif status == 404 and reason.startswith("namespaces"):
        fix = "Create the namespace, or name another."
    elif status == 403 and ("cannot" in reason or "RBAC" in reason):
        fix = "RBAC forbids it: ask for that right, or see --service-account."
    else:
        fix = ""
    return f"{reason}. {fix}".strip()
