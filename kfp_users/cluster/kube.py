"""The few Kubernetes calls that we make, on plain dictionaries, with errors that people can act on."""

import json
import re
from collections.abc import Callable
from typing import IO, Any

import urllib3
import websocket
from kubernetes import client
from kubernetes.client.exceptions import ApiException
from kubernetes.stream import stream

from kfp_users.cluster import layout
from kfp_users.cluster.launch import Object
from kfp_users.errors import InputError, KfpLoadError
from kfp_users.observe.kube import KubeError, find_access, message_of
from kfp_users.text import one_line

# Seconds to connect, and to wait for a reply.
_TIMEOUT = (5, 30)
_APIS = {
    "ConfigMap": "CoreV1Api",
    "Event": "CoreV1Api",
    "Pod": "CoreV1Api",
    "Service": "CoreV1Api",
    "ServiceAccount": "CoreV1Api",
    "CronJob": "BatchV1Api",
    "Job": "BatchV1Api",
    "NetworkPolicy": "NetworkingV1Api",
    "Role": "RbacAuthorizationV1Api",
    "RoleBinding": "RbacAuthorizationV1Api",
}


class ClusterError(KfpLoadError):
    """Kubernetes refused, or didn't answer (status 0)."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def passing(self) -> bool:
        return self.status in (0, 429) or self.status >= 500


class Kube:
    def __init__(self, configuration: Any, namespace: str, context: str = "") -> None:
        self._client = client.ApiClient(configuration)
        self.namespace, self.context, self.server = namespace, context, str(configuration.host)
        # What names this cluster and namespace in the commands that we suggest, kubectl's included.
        self.options = ["-n", namespace]

    @classmethod
    def connect(cls, kubeconfig: str | None, context: str | None, namespace: str | None) -> "Kube":
        try:
            access = find_access(kubeconfig, context)
        except KubeError as error:
            raise InputError(f"No access to Kubernetes: {error}.") from None
        kube = cls(access.configuration, namespace or access.namespace, access.context)
        kube.options += ["--kubeconfig", kubeconfig] if kubeconfig else []
        # Even when it wasn't named, because the current context may be another by then.
        kube.options += ["--context", kube.context] if kube.context else []
        return kube

    def create(self, body: Object) -> Object:
        kind, metadata = body["kind"], body["metadata"]
        what = f"create the {kind} {metadata.get('name') or metadata['generateName']}"
        return self._json(what, self._method("create", kind), metadata["namespace"], body)

    def find(self, kind: str, labels: str = "", fields: str = "", namespace: str = "") -> list[Object]:
        selectors = {"label_selector": labels, "field_selector": fields}
        reply = self._json(f"list {kind} objects", self._method("list", kind), namespace or self.namespace, **selectors)
        return list(reply["items"])

    def read(self, kind: str, name: str) -> Object | None:
        try:
            return self._json(f"read the {kind} {name}", self._method("read", kind), name, self.namespace)
        except ClusterError as error:
            if error.status != 404:
                raise
            return None

    def delete(self, kind: str, name: str, namespace: str = "") -> None:
        method, where = self._method("delete", kind), namespace or self.namespace
        try:
            self._call(f"delete the {kind} {name}", method, name, where, propagation_policy="Background")
        except ClusterError as error:
            if error.status != 404:
                raise

    def annotate(self, pod: str, key: str, value: str) -> None:
        body = {"metadata": {"annotations": {key: value}}}
        self._call(f"annotate the pod {pod}", self._method("patch", "Pod"), pod, self.namespace, body)

    def log(self, pod: str, **options: Any) -> list[str]:
        """Nothing when the pod is gone or hasn't started."""
        method = client.CoreV1Api(self._client).read_namespaced_pod_log
        try:
            data = self._call(
                f"read the log of {pod}", method, pod, self.namespace, container=layout.CONTAINER, **options
            )
        except ClusterError as error:
            if error.status not in (400, 404):
                raise
            return []
        return [line for line in data.decode(errors="replace").split("\n") if line]

    def may(self, verb: str, group: str, resource: str) -> bool:
        name, _, subresource = resource.partition("/")
        asked = {
            "namespace": self.namespace,
            "verb": verb,
            "group": group,
            "resource": name,
            "subresource": subresource,
        }
        method = client.AuthorizationV1Api(self._client).create_self_subject_access_review
        return bool(
            self._json("check your rights", method, {"spec": {"resourceAttributes": asked}})["status"]["allowed"]
        )

    def copy_output(self, pod: str, command: list[str], output: IO[bytes]) -> None:
        """Run a command in a pod. The caller must check that what it wrote is whole."""
        method = client.CoreV1Api(self._client).connect_get_namespaced_pod_exec
        options = {"container": layout.CONTAINER, "command": command, "stdout": True, "stderr": True}
        try:
            channel = stream(method, pod, self.namespace, binary=True, _preload_content=False, **options)
            channel.sock.settimeout(60)
            # Frame by frame: the client's own reader keeps a copy of everything.
            with_data = (websocket.ABNF.OPCODE_BINARY, websocket.ABNF.OPCODE_TEXT)
            while (frame := channel.sock.recv_data())[0] in with_data:
                if frame[1][:1] == b"\x01":
                    output.write(frame[1][1:])
            channel.close()
        except (ApiException, websocket.WebSocketException, OSError) as error:
            cause = one_line(str(getattr(error, "reason", error)).split("-+-+-")[0])
            # The client keeps only the text of a refused handshake.
            status = int(found[1]) if (found := re.match(r"Handshake status (\d+)", cause)) else 0
            fix = " This needs `get` and `create` on pods/exec." if status == 403 else ""
            raise ClusterError(f"Could not copy from the pod {pod}: {cause}.{fix}", status) from None

    def _method(self, verb: str, kind: str) -> Callable[..., Any]:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", kind).lower()
        method: Callable[..., Any] = getattr(getattr(client, _APIS[kind])(self._client), f"{verb}_namespaced_{name}")
        return method

    def _json(self, what: str, method: Callable[..., Any], *arguments: Any, **options: Any) -> Object:
        data = self._call(what, method, *arguments, **options)
        try:
            return dict(json.loads(data))
        except (ValueError, TypeError):
            raise ClusterError(f"Could not {what}: {self.server} isn't Kubernetes. Check --context.") from None

    def _call(self, what: str, method: Callable[..., Any], *arguments: Any, **options: Any) -> bytes:
        try:
            return bytes(method(*arguments, _preload_content=False, _request_timeout=_TIMEOUT, **options).data)
        except ApiException as error:
            raise ClusterError(f"Could not {what}: {explain(error.status, message_of(error))}", error.status) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            cause = one_line(re.sub(r"<.*?>: |^\w+\(host=.*?\): ", "", str(error)))
            raise ClusterError(
                f"Could not {what}: Kubernetes at {self.server} doesn't answer ({cause}). "
                "Check your connection, --kubeconfig and --context."
            ) from None


def explain(status: int, message: str) -> str:
    """Kubernetes' refusal, with what to do about it."""
    if "quota" in message:
        fix = "The namespace's quota is too small: raise it, or use another namespace."
    elif status == 401:
        fix = "Kubernetes doesn't accept your credentials: log in again."
    elif status == 404 and message.startswith("namespaces"):
        fix = "Create the namespace, or name another."
    elif status == 403 and ("cannot" in message or "RBAC" in message):
        fix = "RBAC forbids it: ask for that right, or see --service-account."
    else:
        fix = ""
    return f"{one_line(message, 600).rstrip('.')}. {fix}".strip()
