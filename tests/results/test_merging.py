import random
from math import ceil

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_users.results.delta import Delta, masked
from kfp_users.results.histogram import Histogram
from kfp_users.results.measurements import RUN_SAMPLE, Measurements
from kfp_users.results.model import RunRecord
from kfp_users.results.tally import CallTally
from kfp_users.results.timeline import MAX_STEPS


@given(
    st.lists(st.floats(1e-5, 1e5), min_size=1, max_size=300),
    st.integers(1, 8),
    st.sampled_from([1, 50, 90, 95, 99, 99.9]),
)
def test_percentiles_merged_over_workers_are_within_half_a_percent_of_exact(values, workers, percent):
    merged = Histogram()
    for worker in range(workers):
        sent = msgspec.msgpack.encode(Histogram.of(values[worker::workers]))
        merged.merge(msgspec.msgpack.decode(sent, type=Histogram))
    exact = sorted(values)[ceil(round(len(values) * percent / 100, 9)) - 1]
    assert merged.percentile(percent) == pytest.approx(exact, rel=0.005)
    assert (merged.count, merged.min, merged.max) == (len(values), min(values), max(values))


def test_no_samples_give_no_figure_and_zeros_give_zero():
    assert Histogram().percentile(50) is Histogram().summary() is Histogram().mean is None
    assert Histogram.of([0, 0, 0, 1]).percentile(50) == 0


@given(st.lists(st.integers(0, 86_400), max_size=60))
def test_the_timeline_stays_small_and_loses_no_call_in_whatever_order_reports_come(seconds):
    measurements = Measurements()
    for second in seconds:
        calls = CallTally(scheduled=2, ok=1, failed=1, errors={"timeout": 1}, latency=Histogram.of([0.1]))
        measurements.add("w", Delta(cells={("op", "", 0, False, second): calls}, ended={("op", second): [1, 1]}))
    timeline = measurements.timeline
    assert len(timeline.steps) <= MAX_STEPS and measurements.in_flight == 0
    for index, step in enumerate(timeline.steps):
        due = sum(second // timeline.step_s == index for second in seconds)
        found = [
            (each.ok, each.ended_ok, each.errors["timeout"], each.latency.count) for each in step.operations.values()
        ]
        assert found == ([(due,) * 4] if due else [])


def test_the_sample_of_runs_is_even_and_the_slowest_are_exact():
    measurements, dice = Measurements(), random.Random(1)
    times = [dice.random() for _ in range(9000)]
    for number, seconds in enumerate(times):
        run = RunRecord(run_id=str(number), name="", operation="", pipeline="p", start=number, end_to_end_s=seconds)
        measurements.accept_run(run)
        run.outcome = "succeeded"
        measurements.close_run(run)
    assert [run.start for run in measurements.run_sample] == list(range(0, 9000, 8)) and len(
        measurements.run_sample
    ) <= RUN_SAMPLE
    assert [run.end_to_end_s for run in measurements.slowest_runs] == sorted(times, reverse=True)[:20]


def test_errors_that_differ_only_in_ids_have_one_cause():
    message = "Error 1205: run 0b7c9a52-1f0e-4c1d-9a55-3f6f0c1d2e3f of kfp-load-261225-0654-hfu3-run-0-17 after 50.2s"
    assert masked(message) == "Error 1205: run <id> of <name> after <n>s"


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ('Conflict while updating workflow "demo-{}"', ["jcnmd", "x2x4z", "24567", "7bq9k"]),
        ("pod {} not found", ["demo-jcnmd-system-dag-driver-1234567", "demo-2hpbq-system-dag-driver-99"]),
        ("no answer from {}", ["mysql-7d9f8b6c5-x2x4z", "mysql-56bb4c7dfd-qwrtz"]),
        ("read tcp {}: reset", ["10.0.0.1:5000", "10.0.12.7:61234", "[fd00::a:1]:5000"]),
        ("at {} it failed", ["2026-01-02T09:59:59Z", "2026-01-02T10:00:00.123Z"]),
        ("request id: {}", ["4FJ8K2M9Q7ZX1B3C", "17A2B3C4D5E6F708", "0xc000a1b2c0"]),
    ],
)
def test_messages_that_differ_only_in_generated_names_are_one_cause(template, values):
    assert len({masked(template.format(value)) for value in values}) == 1


@pytest.mark.parametrize(
    "message", ["ml-pipeline is read-only", "no route to kfp-https", "apiV2beta1Run: HTTP 503", "x509: Error 1040"]
)
def test_what_tells_causes_apart_is_not_masked(message):
    assert masked(message) == message
