import pytest

from kfp_users.observe.apiserver import ApiServer, samples

BEGAN = 1_800_000_000


def scrape(cpu=1.0, started=BEGAN - 9000, calls=(), limit="9.223372036854776e+18"):
    lines = [
        f"go_gc_gomemlimit_bytes {limit}",
        "go_sched_gomaxprocs_threads 4",
        "# HELP process_cpu_seconds_total Total user and system CPU time spent in seconds.",
        f"process_cpu_seconds_total {cpu}",
        "process_resident_memory_bytes 9.9e+07",
        f"process_start_time_seconds {started}",
    ]
    for method, (seconds, count) in enumerate(calls):
        lines += [
            f'grpc_server_handling_seconds_bucket{{grpc_method="{method}",le="+Inf"}} {count}',
            f'grpc_server_handling_seconds_sum{{grpc_method="{method}"}} {seconds}',
            f'grpc_server_handling_seconds_count{{grpc_method="{method}"}} {count}',
        ]
    return "\n".join(lines).encode()


def test_rates_come_from_two_scrapes():
    server = ApiServer(BEGAN)
    first = server.read(scrape(cpu=10, calls=[(1, 10)]), 0)
    assert first == {"apiserver.memory": 9.9e7, "apiserver.cores": 4, "apiserver.restarts": 0}
    second = server.read(scrape(cpu=13, calls=[(2, 12), (2, 8)], limit="2e+09"), 2)
    assert second == first | {"apiserver.cpu": 1.5, "apiserver.handling_time": 0.3, "apiserver.memory_limit": 2e9}


def test_without_calls_there_is_no_handling_time():
    server = ApiServer(BEGAN)
    server.read(scrape(calls=[(1, 10)]), 0)
    assert "apiserver.handling_time" not in server.read(scrape(calls=[(1, 10)]), 2)


def test_a_restart_is_counted_and_leaves_a_gap_in_the_rates():
    server = ApiServer(BEGAN)
    server.read(scrape(cpu=500), 0)
    after = server.read(scrape(cpu=1, started=BEGAN + 1), 2)
    assert after["apiserver.restarts"] == 1
    assert "apiserver.cpu" not in after
    assert server.read(scrape(cpu=2, started=BEGAN + 1), 4)["apiserver.cpu"] == 0.5
    assert not server.replicated


def test_replicas_behind_one_service_are_not_restarts():
    server = ApiServer(BEGAN)
    server.read(scrape(cpu=500), 0)
    server.read(scrape(cpu=20, started=BEGAN - 4000), 2)
    again = server.read(scrape(cpu=502), 4)
    assert (again["apiserver.restarts"], again["apiserver.cpu"], server.replicated) == (0, 0.5, True)


@pytest.mark.parametrize("body", [b"", b"<html>Sign in</html>", b"\xff\xfe", b"process_resident_memory_bytes NaN"])
def test_a_page_that_is_not_metrics_gives_nothing_rather_than_zeros(body):
    assert ApiServer(BEGAN).read(body, 0) == {}


def test_samples_reads_only_the_named_metric():
    body = b'up 1\nup_total 7\nup{a="} 9"} 2.5 1700000000\r\n# up 8\nup 1e999\nup 1.2.3\n'
    assert samples(body, "up") == [1, 2.5]
