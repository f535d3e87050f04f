"""The server's own record of what it was asked: the request log, and its Prometheus metrics."""

import bisect
import itertools
import resource
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from kfp_users.sim.store import Store

LOG_LENGTH = 100_000
_BUCKETS = (0.005, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 15, 30, 60, 120, 300)
_SERVICES = {"recurring": "RecurringRun", "experiment": "Experiment", "pipeline": "Pipeline", "version": "Pipeline"}


class Entry(msgspec.Struct, gc=False):
    """One request. Its status is None until it is answered, and stays so if it never is."""

    time: float
    method: str
    route: str
    path: str
    user_agent: str
    credentials: bool
    status: int | None = None


@dataclass
class _Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BUCKETS) + 1))
    total: float = 0.0


class Record:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.log: deque[Entry] = deque(maxlen=LOG_LENGTH)
        self.counts: Counter[str] = Counter()
        self._handling: defaultdict[tuple[str, str], _Histogram] = defaultdict(_Histogram)
        self._started_at = self._cpu_read_at = store.timeline.now
        self._cpu_seconds = 0.0
        self._real_cpu_seconds = time.process_time()

    def arrived(self, entry: Entry) -> None:
        self.log.append(entry)
        self.counts[entry.route] += 1

    def handled(self, api: str, route: str, seconds: float) -> None:
        if route != "healthz" and not route.startswith("upload"):  # These don't pass through gRPC.
            histogram = self._handling[api, route]
            histogram.counts[bisect.bisect_left(_BUCKETS, seconds)] += 1
            histogram.total += seconds

    def count_cpu(self) -> None:
        """Brings the CPU counter up to now, so that it never jumps or falls when `cpu_share` changes."""
        settings, now, real = self._store.settings, self._store.timeline.now, time.process_time()
        if settings.cpu_share is None:
            self._cpu_seconds += real - self._real_cpu_seconds
        else:
            self._cpu_seconds += (now - self._cpu_read_at) * settings.cpu_share * settings.cpu_cores
        self._cpu_read_at, self._real_cpu_seconds = now, real

    def prometheus_text(self) -> str:
        self.count_cpu()
        settings = self._store.settings
        peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        figures = {
            "go_sched_gomaxprocs_threads": settings.cpu_cores,
            "process_cpu_seconds_total": self._cpu_seconds,
            "process_resident_memory_bytes": peak_memory if settings.memory_bytes is None else settings.memory_bytes,
            "process_start_time_seconds": self._started_at,
            "run_server_run_count": len(self._store.runs.rows),
        }
        lines = [
            f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n{name} {value}"
            for name, value in figures.items()
        ]
        return "\n".join([*lines, *self._histogram_lines(), ""])

    def _histogram_lines(self) -> Iterator[str]:
        name = "grpc_server_handling_seconds"
        yield f"# TYPE {name} histogram"
        for (api, route), histogram in self._handling.items():
            labels = _grpc_labels(api, route)
            for bound, count in zip((*_BUCKETS, "+Inf"), itertools.accumulate(histogram.counts), strict=True):
                yield f'{name}_bucket{{{labels},le="{bound}"}} {count}'
            yield f"{name}_sum{{{labels}}} {histogram.total}"
            yield f"{name}_count{{{labels}}} {sum(histogram.counts)}"


def _grpc_labels(api: str, route: str) -> str:
    method = route.title().replace("_", "").replace("Version", "PipelineVersion").replace("Metrics", "RunMetrics")
    service = next((service for word, service in _SERVICES.items() if word in route), "Run")
    if api == "v2beta1":
        service = f"kubeflow.pipelines.backend.api.v2beta1.{service}"
    elif service == "RecurringRun":
        method, service = method.replace("RecurringRun", "Job"), "api.Job"
    else:
        method, service = f"{method}V1", f"api.{service}"
    return f'grpc_method="{method}",grpc_service="{service}Service",grpc_type="unary"'
