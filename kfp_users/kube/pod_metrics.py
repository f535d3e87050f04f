"""Reads a pod's own /metrics through Kubernetes' proxy, and so past whatever stands in front of its Service."""

from urllib.parse import quote

from kfp_users.kube.client import Kube, KubeError

_MAX_PAGE_BYTES = 20_000_000


class PodMetrics:
    def __init__(self, kube: Kube) -> None:
        self.requests = 0
        self._kube = kube
        self._schemes: dict[str, str] = {}

    def read(self, namespace: str, pod: str, port: int, *, tls_first: bool = False) -> str:
        """Raises KubeError. Whether the port speaks TLS depends on the version and on its settings."""
        first, second = ("https", "http") if tls_first else ("http", "https")
        try:
            return self._read(namespace, pod, port, self._schemes.get(pod, first))
        except KubeError as error:
            if pod in self._schemes or error.status in (None, 401, 403, 404):
                raise
            return self._read(namespace, pod, port, second)

    def _read(self, namespace: str, pod: str, port: int, scheme: str) -> str:
        self.requests += 1
        path = f"/api/v1/namespaces/{quote(namespace, '')}/pods/{scheme}:{quote(pod, '')}:{port}/proxy/metrics"
        page = self._kube.get_text(path, max_bytes=_MAX_PAGE_BYTES)
        self._schemes[pod] = scheme
        return page
