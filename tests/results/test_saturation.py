import pytest

from kfp_users.results.histogram import Histogram
from kfp_users.results.judge import Evidence, judge
from kfp_users.results.model import Judgement
from kfp_users.results.saturation import saturation
from kfp_users.results.tally import ACTIVE_RUNS, TOO_LATE, CallTally
from tests.support.messages import names
from tests.support.tracked import scenario_of


def why(delays, server=0.005, expect=None, errors=None, drops=None, line="1/s", also_missed=()):
    scenario, _ = scenario_of(load={"list_runs": line}, expect={"list_runs": expect} if expect else {})
    errors, drops = errors or {}, drops or {}
    failed, dropped = sum(errors.values()), sum(drops.values())
    times = [server + delay for delay in delays]
    tally = CallTally(scheduled=len(delays) + dropped, failed=failed, errors=errors, dropped=dropped, drops=drops)
    tally.latency, tally.failed_latency = Histogram.of(times[failed:]), Histogram.of(times[:failed])
    calls = {"list_runs": tally}
    missed = [each for each in (judge(given, Evidence(calls=calls)) for given in scenario.expect) if not each.passed]
    if failed and not expect:
        share = failed / tally.scheduled
        missed.append(Judgement(subject="list_runs", text="failed <= 1%", passed=False, measured=share, default=True))
    return saturation(scenario, Histogram.of(delays), calls, [*missed, *also_missed])


BURST = [number / 1000 for number in range(40, 160)]


@pytest.mark.parametrize(
    ("delays", "saturated"),
    [([0.001] * 1000, False), ([0.001] * 20 + [1] * 9, False), ([0.001] * 900 + [1] * 10, True), ([0.1] * 20, True)],
)
def test_a_hiccup_is_not_saturation(delays, saturated):
    assert bool(why(delays)) == saturated


@pytest.mark.parametrize(
    ("sent", "reason", "saturated"), [(20, TOO_LATE, True), (1000, TOO_LATE, False), (20, ACTIVE_RUNS, False)]
)
def test_a_few_calls_that_the_generator_skipped_never_fail_the_server(sent, reason, saturated):
    assert bool(why([0.001] * sent, drops={reason: 2})) == saturated


@pytest.mark.parametrize("expect", [None, "p95 < 6s", "p95 < 30s"])
def test_waiting_seconds_for_its_own_connections_is_saturation(expect):
    assert names(why([0.04] * 50 + [7] * 50, server=5, expect=expect), "50%", "250 ms")


@pytest.mark.parametrize(
    ("keys", "saturated"),
    [
        ({"server": 22}, False),
        ({"server": 22, "expect": "p95 < 2s"}, False),
        ({"server": 22, "expect": "p95 < 22.1s"}, True),
        ({"server": 0.5, "expect": "p95 < 100ms"}, False),
        ({"server": 0.005, "expect": "p95 < 100ms"}, True),
        ({"server": 30, "errors": {"timeout": 60}}, False),
        ({"errors": {"timeout": 60}}, True),
        ({"errors": {"http 500": 60}}, False),
        ({"errors": {"http 500": 6, "timeout": 54}, "expect": "failed < 10%"}, True),
        ({"also_missed": [Judgement(subject="run", text="", passed=False, measured=1, default=True)]}, False),
    ],
    ids=str,
)
def test_a_delay_takes_back_only_a_failure_that_it_can_explain(keys, saturated):
    assert bool(why(BURST, **keys)) == saturated


def test_calls_that_a_stall_bunched_together_may_be_refused():
    assert why([1.5] * 50 + [0.001] * 500, errors={"http 429": 40})


def test_a_burst_takes_a_moment_to_begin():
    burst = {"count": 120}
    assert not why(BURST, line=burst, expect="p95 < 2s")
    assert why(BURST, line=burst, expect="p95 < 100ms")
    assert why([10 * delay for delay in BURST], line=burst)
