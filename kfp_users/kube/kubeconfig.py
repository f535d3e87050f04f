"""Finds the cluster and the credentials that kubectl would use. Importing this takes a second."""

import logging
import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import urllib3
from kubernetes import client, config
from kubernetes.config.kube_config import FileOrData, KubeConfigLoader, KubeConfigMerger

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class KubeconfigError(Exception):
    """The message holds no secret."""


class Access(NamedTuple):
    configuration: Any
    namespace: str
    # Empty for a pod's own account.
    context: str = ""


def find_access(kubeconfig: str | None, context: str | None) -> Access:
    """From a kubeconfig or, when there is none, from the pod's own service account."""
    configuration = client.Configuration()
    named = kubeconfig or os.environ.get("KUBECONFIG")
    path = source = named or "~/.kube/config"
    try:
        merged = KubeConfigMerger(path)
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
        # With no base path, a relative path starts at the file that holds it.
        loader = _Loader(merged.config, chosen, config_base_path=None, config_persister=merged.save_changes)
        loader.load_and_set(configuration)
        loader.set_proxy(configuration)
        current = loader.current_context
        return Access(configuration, current["context"].get("namespace") or "default", current["name"])
    except KubeconfigError:
        raise
    except Exception as error:
        # The file holds secrets. A YAML error quotes its line, and the library quotes an entry as `path/{entry}`.
        known = isinstance(error, config.ConfigException | OSError)
        cause = str(error).partition("/{")[0].rstrip(".") if known else "it is not a kubeconfig"
        raise KubeconfigError(
            f"{source} can't be used: {cause}. Name a cluster with --kubeconfig and --context"
        ) from None


class _Loader(KubeConfigLoader):  # type: ignore[misc]
    """Corrects the library where it differs from kubectl."""

    def set_proxy(self, configuration: Any) -> None:
        """The library ignores proxy-url."""
        if not (url := self._cluster.safe_get("proxy-url")):
            return
        proxy = urlsplit(url)
        if proxy.scheme not in ("http", "https") or not proxy.hostname:
            raise KubeconfigError(
                f"the proxy-url in {self._cluster.path} can't be used: only http:// and https:// proxies are "
                "supported. Use one of those, or run `kubectl proxy` and name its address as the server"
            )
        configuration.proxy = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
        # NO_PROXY doesn't apply to proxy-url. The libraries would read it if this were empty.
        configuration.no_proxy = "none.invalid"
        if proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=login)

    def _load_cluster_info(self) -> None:
        """The library looks for the user's certificate beside the cluster's file, which may be another."""
        if self._user and "cert_file" not in vars(self) and self._cluster["server"].startswith("https"):
            folder = self._get_base_path(self._user.path)
            self.cert_file = FileOrData(self._user, "client-certificate", file_base_path=folder).as_file()
            self.key_file = FileOrData(self._user, "client-key", file_base_path=folder).as_file()
        super()._load_cluster_info()

    def _load_from_exec_plugin(self) -> bool:
        """The library only logs a plugin's failure, and goes on without credentials."""
        if "exec" not in self._user:
            return False
        causes: list[str] = []

        def capture(record: logging.LogRecord) -> bool:
            if record.module == "kube_config":
                causes.append(record.getMessage().removeprefix("exec: ").rstrip("."))
            return record.module != "kube_config"

        logging.root.addFilter(capture)
        try:
            if super()._load_from_exec_plugin():
                return True
        finally:
            logging.root.removeFilter(capture)
        # On a terminal the plugin prints its own error, and the library fails on the output that it didn't capture.
        cause = next((f": {cause[:300]}" for cause in causes if "NoneType" not in cause), "")
        command = self._user["exec"].safe_get("command")
        raise KubeconfigError(
            f"the exec plugin `{command}` in {self._user.path} gave no credentials{cause}. "
            "Check that it is installed, and log in again"
        )
