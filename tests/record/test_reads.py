import pytest
from pytest import approx

from kfp_users.record.reads import Counters, read_counters, reads_of

PAGE = b"""# TYPE run_server_list_requests counter
run_server_list_requests 1.2e+06
run_server_create_requests 300
pipeline_server_get_requests 5
pipeline_server_get_version_requests 6
grpc_server_handling_seconds_count{grpc_method="ListRuns",grpc_service="v2beta1.RunService"} 7
grpc_server_handling_seconds_count{grpc_method="GetRun",grpc_service="v2beta1.RunService"} 8
grpc_server_handling_seconds_count{grpc_method="GetRunV1",grpc_service="api.RunService"} 9
process_start_time_seconds 1.8e+09
"""


def test_kfps_own_counters_come_before_those_of_grpc():
    counters = read_counters(PAGE, 1.8e9 + 600)
    assert (counters.creates, counters.uptime) == (300, 600)
    calls = {name: count for name, count in counters.calls.items() if count}
    assert calls == {"list_runs": 1_200_000, "get_run": 17, "get_pipeline": 11}


@pytest.mark.parametrize("page", [b"<html>", b"process_start_time_seconds 5\n", b"run_server_list_requests 5\n"])
def test_another_page_gives_no_counters(page):
    assert read_counters(page, 10) is None


@pytest.mark.parametrize(
    ("creates", "uptime", "rate", "basis"),
    [(100, 10_000, 1.0, "per run"), (5000, 10_000, 0.1, "mean"), (0, 10_000, 0.1, "mean"), (2, 60, 0.4, "assumed")],
)
def test_reads_rise_with_the_runs_and_stay_above_their_mean(creates, uptime, rate, basis):
    reads = reads_of(Counters({"list_runs": 1000}, creates, uptime), 0.2, 0.1, {})
    assert (reads.rates["list_runs"], reads.basis) == (approx(rate), basis)
