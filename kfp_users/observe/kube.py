"""Read-only access to Kubernetes. The client library finds the credentials; replies stay raw JSON."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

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


class Access(NamedTuple):
    configuration: Any
    namespace: str
    # Empty for a pod's own account.
    context: str = ""


def find_access(kubeconfig: str | None, context: str | None) -> Access:
    """The cluster that kubectl would choose: by a kubeconfig, and without one by the pod's own account."""
    from kubernetes import client, config

    configuration = client.Configuration()
    # Whether a call is repeated is for its caller to say, and urllib3 would log each attempt.
    configuration.retries = False
    named = kubeconfig or os.environ.get("KUBECONFIG")
    path = source = named or "~/.kube/config"
    try:
        merged = config.kube_config.KubeConfigMerger(path)
        if merged.config is None:
            if named or context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise config.ConfigException("there is no such file")
            source = "the pod's service account"
            config.load_incluster_config(configuration)
            return Access(configuration, _OWN_NAMESPACE.read_text().strip())
        # Of several files kubectl takes the first one's current context, and the library would take the last one's.
        chosen = context or next(
            filter(None, (file.get("current-context") for file in merged.config_files.values())), None
        )
        loader = config.kube_config.KubeConfigLoader(merged.config, chosen, config_persister=merged.save_changes)
        loader.load_and_set(configuration)
        current = loader.current_context
        return Access(configuration, current["context"].get("namespace") or "default", current["name"])
    except Exception as error:
        # The file holds secrets. A YAML error quotes its line, and the library quotes an entry as `path/{entry}`.
        known = isinstance(error, config.ConfigException | OSError)
        cause = str(error).partition("/{")[0].rstrip(".") if known else "it is not a kubeconfig"
        raise KubeError(f"{source} can't be used: {cause}. Name a cluster with --kubeconfig and --context") from None


class Kube:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        from kubernetes import client

        settings, self.namespace, _ = find_access(kubeconfig, context)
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
                raise KubeError(f"{self.host} answered {status}: {message_of(error)}", status) from error
            cause = error.__cause__ or getattr(error, "reason", error)
            raise KubeError(f"{self.host} can't be reached: {cause}") from error


def message_of(error: Any) -> str:
    try:
        return str(msgspec.json.decode(error.body)["message"])
    except (msgspec.DecodeError, LookupError, TypeError):
        return str(error.reason)
