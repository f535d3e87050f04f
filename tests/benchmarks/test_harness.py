"""The benchmarks still drive the product and read what it writes. Nothing here depends on speed."""

import sys

import pytest

from benchmarks import against, speed
from benchmarks.harness import BenchmarkError, Sample, Trace, Version, bench
from benchmarks.speed import Cost


@pytest.mark.slow
def test_the_canned_server_carries_a_whole_test_and_counts_as_the_product_does():
    load = dict.fromkeys(speed.OPERATIONS.values(), "5/s")
    with bench(stock=500) as on:
        test = on.product({"duration": "1s", "load": load, "cleanup": "always"}, workers=1, probe="latencies")
    log, operations = test.seen.log, test.result.operations
    assert {name: calls.ok for name, calls in operations.items()} == dict.fromkeys(load, 5)
    # Set-up starts one more run, for get_run to read.
    assert [log.count(kind) for kind in speed.OPERATIONS] == [5, 6, 5, 5]
    assert test.result.runs.succeeded == 5
    assert sum(test.result.cleanup.deleted.values()) > 500 and log.objects == 0
    assert sum(len(probe.latencies) for probe in test.probes) == 20
    assert test.seen.traces[0][-1].cpu > 0


@pytest.mark.slow
def test_a_test_can_start_with_hours_already_measured():
    with bench() as on:
        test = on.product({"duration": "1s", "load": {"list_runs": "5/s"}}, probe="loop", hours=0.5)
    assert test.result.operations["list_runs"].ok == 18_005
    assert test.result.runs.succeeded == 300
    assert test.result.timeline.step_s == 8


@pytest.mark.slow
def test_a_stock_locust_user_reaches_the_server():
    with bench() as on:
        assert speed.stock(on, "upload", "Fast", 100, 4).log.count("upload") > 0


@pytest.mark.slow
def test_a_client_that_fails_gives_no_figure():
    with bench() as on, pytest.raises(BenchmarkError, match="exited with 1"):
        on.watch([sys.executable, "-c", "raise SystemExit(1)"])


@pytest.mark.slow
def test_another_checkout_is_the_one_that_runs(tmp_path):
    (tmp_path / "kfp_users").mkdir()
    (tmp_path / "kfp_users" / "__init__.py").write_text("print('the other version'); raise SystemExit(9)")
    with pytest.raises(BenchmarkError, match="the other version"):
        against.CASES["get"](against.find_version(tmp_path))


def test_another_version_is_a_python_or_a_checkout_with_its_own_if_it_has_one(tmp_path):
    python = tmp_path / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    with pytest.raises(BenchmarkError, match="no kfp_users folder"):
        against.find_version(tmp_path)
    (tmp_path / "kfp_users").mkdir()
    assert against.find_version(tmp_path) == Version(python, tmp_path)
    assert against.find_version(python) == Version(python, None)


def test_versions_are_compared_by_the_ratio_within_each_pair():
    rows = against.table({"get": [(100, 100), (330, 300), (240, 200)]}).rows
    assert rows == [["get", "240.0", "200.0", "1.10 (1.00-1.20)"]]


def test_cpu_is_read_between_the_samples_nearest_to_the_window():
    trace = Trace([Sample(0.0, 5.0, 1), Sample(1.1, 6.0, 3), Sample(3.1, 6.5, 2), Sample(4.0, 9.0, 1)])
    assert trace.cores(1.0, 3.0) == pytest.approx(0.25)
    assert trace.peak_memory == 3


def test_a_target_is_met_missed_or_not_available():
    costs = {
        (speed.OURS, call): [Cost(100, rate), Cost(200, rate), Cost(900, rate)] for call, rate in speed.RATES.items()
    }
    costs |= {(speed.DISTRIBUTED, call): [Cost(500, rate)] for call, rate in speed.RATES.items()}
    costs |= {(speed.K6, "get"): [Cost(400, 1000)], (speed.K6, "list"): [Cost(250, 300)]}
    figures, targets = map(str, speed.tables(costs))
    assert "| kfp-load | 200 (100-900) |" in figures
    assert "| k6, `json()` | 400 (400-400) | not available | not available | 250 (250-250) at 300/s |" in figures
    assert "| get | k6, `json()` | 1 | 0.50, met | 1.25, **missed** |" in targets
    assert "| list | k6, `json()` | 0.5 | 0.80, **missed** |" in targets
    assert "| create | k6, `json()` | 1 | not available | not available |" in targets
