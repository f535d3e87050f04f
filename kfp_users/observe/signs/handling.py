"""The API server's own count of its calls and their time, read past whatever stands in front of it."""

from contextlib import suppress

from kfp_users.exposition import total
from kfp_users.installation.snapshot import Component
from kfp_users.kube.client import Kube, KubeError
from kfp_users.kube.pod_metrics import PodMetrics
from kfp_users.observe.components.sources import API_SERVER_PORT
from kfp_users.results.signs import Handled

_MOST_REPLICAS = 5


class Handling:
    def __init__(self, kube: Kube) -> None:
        # Between the first and the last look, if the same processes answered both.
        self.between: Handled | None = None
        self._metrics = PodMetrics(kube)
        self._first: dict[float | None, Handled] | None = None

    def count(self, server: Component) -> None:
        pods = server.pods or []
        if not 0 < len(pods) <= _MOST_REPLICAS:
            return
        pages = [self._page(pod.metadata.namespace, pod.metadata.name) for pod in pods]
        counts = {total(page, "process_start_time_seconds"): _handled(page) for page in pages}
        if None in counts or len(counts) < len(pods):
            return
        if self._first is None:
            self._first = counts
        elif counts.keys() == self._first.keys():
            now, then = counts.values(), self._first.values()
            calls = sum(each.calls for each in now) - sum(each.calls for each in then)
            failed = sum(each.failed for each in now) - sum(each.failed for each in then)
            seconds = sum(each.seconds for each in now) - sum(each.seconds for each in then)
            # KFP before 2.16 doesn't count them.
            if calls > 0:
                self.between = Handled(calls, failed, round(seconds, 3), sum(each.unfinished for each in now))

    def _page(self, namespace: str, pod: str) -> str:
        # The components' observer reports a lack of this right.
        with suppress(KubeError):
            return self._metrics.read(namespace, pod, API_SERVER_PORT)
        return ""


def _handled(page: str) -> Handled:
    """A counter appears with its first call."""
    names = ("handling_seconds_count", "handling_seconds_sum", "started_total", "handled_total")
    calls, seconds, started, ended = (total(page, f"grpc_server_{name}") or 0.0 for name in names)
    failed = ended - (total(page, "grpc_server_handled_total", grpc_code="OK") or 0.0)
    return Handled(round(calls), round(failed), seconds, round(started - ended))
