"""Read-only access to Kubernetes. The client library finds the credentials; replies stay raw JSON."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kfp_users.text import one_line

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUT = 10
# The server ends each watch after this long, so silence for longer means a dead connection.
_WATCH_SECONDS = 60


class KubeError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(one_line(message))
        self.status = status


class Kube:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        """The given kubeconfig or context, else the pod's own account, else the usual kubeconfig."""
        from kubernetes import client, config

        settings = client.Configuration()
        in_cluster = not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ
        path = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        if not in_cluster and not any(os.path.isfile(os.path.expanduser(part)) for part in path.split(os.pathsep)):
            raise KubeError(f"there is no kubeconfig at {path}; name one with --kubeconfig")
        try:
            if in_cluster:
                config.load_incluster_config(client_configuration=settings)
                self.namespace: str = _OWN_NAMESPACE.read_text().strip()
            else:
                config.load_kube_config(path, context, client_configuration=settings, persist_config=False)
                self.namespace = _namespace_of(path, context)
        except Exception as error:
            # A YAML error quotes the file, which holds secrets.
            cause = str(error) if isinstance(error, config.ConfigException | OSError) else "it is not a kubeconfig"
            raise KubeError(f"{'the service account' if in_cluster else path} can't be used: {cause}") from error
        settings.retries = False
        # Each watch holds a connection.
        settings.connection_pool_maxsize = 1000
        self.host: str = settings.host
        self._client = client.ApiClient(settings)

    def get(self, path: str, **query: str | int) -> bytes:
        reply = self._open(path, query, _TIMEOUT)
        try:
            return bytes(reply.data)
        except Exception as error:
            raise KubeError(f"{self.host} broke off its reply: {error}") from error
        finally:
            reply.release_conn()

    def watch(self, path: str, **query: str | int) -> Iterator[bytes]:
        """One line of JSON for each event, until the server ends the watch. It is open when this returns."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        return self._lines(self._open(path, query, _WATCH_SECONDS + _TIMEOUT))

    def _lines(self, reply: Any) -> Iterator[bytes]:
        rest = b""
        try:
            for chunk in reply.stream(65536):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from filter(None, lines)
        except Exception as error:
            raise KubeError(f"{self.host} broke off the watch: {error}") from error
        finally:
            reply.close()
            reply.release_conn()

    def _open(self, path: str, query: dict[str, str | int], patience: int) -> Any:
        try:
            return self._client.call_api(
                path,
                "GET",
                query_params=list(query.items()),
                header_params={"Accept": "application/json"},
                auth_settings=["BearerToken"],
                _preload_content=False,
                _return_http_data_only=True,
                _request_timeout=(_TIMEOUT, patience),
            )
        except Exception as error:
            if status := getattr(error, "status", None):
                raise KubeError(f"{self.host} answered {status}: {_message(error)}", status) from error
            cause = error.__cause__ or getattr(error, "reason", error)
            raise KubeError(f"{self.host} can't be reached: {cause}") from error


def _namespace_of(path: str, context: str | None) -> str:
    from kubernetes.config.kube_config import KubeConfigMerger

    merged = KubeConfigMerger(path).config
    chosen = merged["contexts"].get_with_name(context or merged["current-context"])
    return str(chosen["context"].safe_get("namespace") or "default")


def _message(error: Any) -> str:
    try:
        return str(msgspec.json.decode(error.body)["message"])
    except (msgspec.DecodeError, LookupError, TypeError):
        return str(error.reason)
