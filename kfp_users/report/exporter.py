"""The test's own live figures, for Prometheus to scrape from the master."""

import socket
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gevent.pywsgi import WSGIServer
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from kfp_users.errors import InputError
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import Result

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_CALL_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_RUN_BOUNDS = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)

# Each series of a family: the values of its labels, and its own.
_Rows = Iterable[tuple[list[str], float]]


def render_metrics(result: Result) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Figures(result))
    return generate_latest(registry)


def serve_metrics(bind: str, port: int, snapshot: Callable[[], Result | None]) -> WSGIServer:
    """Serves /metrics until the returned server's `stop()`. The page is empty while there is no result yet."""

    def application(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        if environ["PATH_INFO"] != "/metrics":
            start_response("404 Not Found", [("Content-Type", "text/plain")])
            return [b"The figures are at /metrics\n"]
        result = snapshot()
        body = render_metrics(result) if result else b""
        start_response("200 OK", [("Content-Type", CONTENT_TYPE)])
        return [body]

    try:
        server = WSGIServer((bind, port), application, log=None)
        server.start()
    except (OSError, OverflowError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        fix = "Choose another address." if isinstance(error, socket.gaierror) else "Choose another port."
        raise InputError(f"/metrics can't be served on {bind}:{port}: {cause}. {fix}") from error
    return server


class _Figures(Collector):
    def __init__(self, result: Result) -> None:
        self._result = result

    def collect(self) -> Iterator[Metric]:
        result = self._result
        about = [result.test_id, result.scenario.name, str(result.simulated).lower()]
        yield _gauge("test_info", "The test being run.", ["test_id", "scenario", "simulated"], [(about, 1)])
        yield _gauge("test_running", "1 until the test has its verdict.", [], [([], not result.complete)])
        users = next((step.users for step in reversed(result.timeline.steps) if step.users is not None), None)
        yield _gauge("users", "Locust users.", [], [] if users is None else [([], users)])
        yield from self._calls()
        yield from self._runs()

    def _calls(self) -> Iterator[Metric]:
        operations = self._result.operations.items()
        yield _counter(
            "calls_scheduled",
            "Calls that were scheduled.",
            ["operation"],
            (([name], op.scheduled) for name, op in operations),
        )
        yield _counter(
            "calls",
            "Calls by how they ended.",
            ["operation", "outcome"],
            (([name, end], getattr(op, end)) for name, op in operations for end in ("ok", "failed", "dropped")),
        )
        yield _counter(
            "errors",
            "Failed calls by class.",
            ["operation", "class"],
            (([name, kind], count) for name, op in operations for kind, count in op.errors.items()),
        )
        yield _histogram(
            "latency_seconds",
            "Successful calls after the warm-up, from their scheduled start.",
            ["operation"],
            _CALL_BOUNDS,
            (([name], op.measured.latency) for name, op in operations),
        )

    def _runs(self) -> Iterator[Metric]:
        runs = self._result.runs
        ended = {"succeeded": runs.succeeded, "failed": runs.failed, "lost": runs.lost}
        yield _counter("runs_accepted", "Runs that the server accepted.", [], [([], runs.accepted)])
        yield _counter("runs_ended", "Runs by how they ended.", ["outcome"], (([end], n) for end, n in ended.items()))
        yield _gauge(
            "runs_active", "Accepted runs that haven't ended.", [], [([], runs.accepted - sum(ended.values()))]
        )
        yield _histogram(
            "run_seconds",
            "Successful runs after the warm-up, from their scheduled start until seen finished.",
            ["pipeline"],
            _RUN_BOUNDS,
            (([name], each.measured.end_to_end) for name, each in self._result.runs_by_pipeline.items()),
        )


def _gauge(name: str, about: str, labels: list[str], rows: _Rows) -> Metric:
    family = GaugeMetricFamily(f"kfp_load_{name}", about, labels=labels)
    for values, value in rows:
        family.add_metric(values, value)
    return family


def _counter(name: str, about: str, labels: list[str], rows: _Rows) -> Metric:
    family = CounterMetricFamily(f"kfp_load_{name}", about, labels=labels)
    for values, value in rows:
        family.add_metric(values, value)
    return family


def _histogram(
    name: str, about: str, labels: list[str], bounds: tuple[float, ...], rows: Iterable[tuple[list[str], Histogram]]
) -> Metric:
    family = HistogramMetricFamily(f"kfp_load_{name}", about, labels=labels)
    for values, histogram in rows:
        buckets = [(str(float(bound)), histogram.count - histogram.count_above(bound)) for bound in bounds]
        family.add_metric(values, [*buckets, ("+Inf", histogram.count)], histogram.sum)
    return family
