import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kfp_users.errors import InputError
from kfp_users.report.exporter import render_metrics, serve_metrics
from kfp_users.results.histogram import Histogram
from kfp_users.results.model import OperationResult, Result, RunsResult, ServerInfo
from kfp_users.results.tally import CallTally
from kfp_users.scenario.model import Scenario

ODD_NAME = 'list "all"\\\nruns'


def figures(**fields):
    server, scenario = ServerInfo(url="http://kfp"), Scenario(name="nightly", load=[])
    result = Result(
        test_id="t1", verdict="invalid", complete=False, simulated=True, started_at=0, duration_s=1,
        server=server, scenario=scenario, **fields,
    )  # fmt: skip
    families = text_string_to_metric_families(render_metrics(result).decode())
    return {
        (sample.name.removeprefix("kfp_load_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in families
        for sample in family.samples
    }


def test_the_page_holds_the_results_own_counts_whatever_an_operation_is_called():
    measured = CallTally(latency=Histogram.of([0.02, 0.04, 0.3, 100]))
    operation = OperationResult(scheduled=9, dropped=2, ok=4, failed=3, errors={"HTTP 500": 3}, measured=measured)
    shown = figures(operations={ODD_NAME: operation}, runs=RunsResult(accepted=7, succeeded=3, failed=1, lost=1))
    assert shown["test_info", "nightly", "true", "t1"] == shown["test_running",] == 1
    assert shown["calls_scheduled_total", ODD_NAME] == 9
    assert [shown["calls_total", ODD_NAME, end] for end in ("dropped", "ok", "failed")] == [2, 4, 3]
    assert shown["errors_total", "HTTP 500", ODD_NAME] == 3
    buckets = [shown["latency_seconds_bucket", bound, ODD_NAME] for bound in ("0.01", "0.05", "60.0", "+Inf")]
    assert buckets == [0, 2, 3, 4]
    assert shown["latency_seconds_sum", ODD_NAME] == pytest.approx(100.36)
    assert shown["runs_active",] == 2


def test_what_is_not_available_is_absent():
    assert not [name for name, *_ in figures() if name == "users"]


def test_a_busy_port_is_bad_input():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Choose another port"):
        serve_metrics("127.0.0.1", taken.getsockname()[1], lambda: None)
