"""What keeps a comparison from a verdict, and how long the tests must be to get one."""

import json
from dataclasses import replace as changed

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from kfp_users.cli.compare import compare as command
from kfp_users.compare import comparability, judge
from kfp_users.compare.model import Effect
from kfp_users.results.histogram import Histogram
from tests.compare.test_compare import golden_comparisons
from tests.support.results import Server, make_result, save_result

STEADY = Server(median_s=0.5, drift=0)
CALLS = {"list_runs": 2.0, "get_run": 2.0}


def measured(seed, duration, server=STEADY, rates=CALLS):
    return make_result(seed, server, duration=duration, rates=rates)


def compare(baseline, candidate, min_effect=0.1):
    sides = ([comparability.Test("test", result) for result in side] for side in (baseline, candidate))
    return judge.compare(*sides, Effect(min_effect))


@pytest.mark.slow
@pytest.mark.parametrize("duration", [40, 120])
def test_the_length_that_it_names_usually_settles_it(duration):
    verdicts = []
    for seed in range(0, 60, 4):
        if length := compare([measured(seed, duration)], [measured(seed + 1, duration)]).needed_duration_s:
            assert length <= 7200
            verdicts.append(compare([measured(seed + 2, length)], [measured(seed + 3, length)]).verdict)
    assert verdicts.count("unchanged") >= 0.7 * len(verdicts) > 3


def test_a_larger_minimum_effect_takes_less_and_no_length_is_impractical():
    sides = [measured(0, 30)], [measured(1, 30)]
    assert compare(*sides, 0.1).needed_duration_s > 2 * compare(*sides, 0.2).needed_duration_s
    exact = judge.compare(*([comparability.Test("test", *side)] for side in sides), Effect(0.001, 0))
    assert exact.needed_duration_s is None and {row.obstacle for row in exact.open_rows} == {"min effect"}


def test_drift_between_repeats_is_not_answered_with_a_length():
    baseline, candidate = (
        [measured(seed, 300, changed(STEADY, median_s=median)) for seed, median in side]
        for side in ([(0, 0.3), (1, 0.5)], [(2, 0.3), (3, 0.5)])
    )
    comparison = compare(baseline, candidate)
    assert not comparison.settled and comparison.needed_duration_s is None
    assert "drift" in {row.obstacle for row in comparison.open_rows}


def test_a_burst_is_not_answered_with_a_length():
    results = [measured(seed, 40) for seed in (0, 1)]
    for result in results:
        first, second = result.scenario.load
        result.scenario = replace(result.scenario, load=[first, replace(second, rate=None, count=80)])
    comparison = compare(results[:1], results[1:])
    assert {row.subject for row in comparison.rows if row.times_longer} == {"list_runs"}
    assert {row.subject for row in comparison.rows if row.obstacle == "burst"} == {"get_run"}
    golden_comparisons("unsettled", {"a rate and a burst": comparison})


def test_a_generator_that_was_late_on_one_side_is_not_answered_with_a_length():
    late = measured(1, 1200)
    late.generator.lateness_ms = Histogram.of([0.1] * 9).summary(1000)
    comparison = compare([late], [measured(0, 1200)])
    assert {row.obstacle for row in comparison.open_rows} == {"generator"} and comparison.needed_duration_s is None


@pytest.mark.parametrize(
    ("duration", "slower", "code", "with_tails"),
    [
        (10, {}, 3, 3),
        # get_run may be slower, whatever list_runs gained.
        (10, {"list_runs": 0.2}, 3, 3),
        (10, {"list_runs": 5}, 1, 1),
        (45, {"list_runs": 0.2, "get_run": 0.2}, 0, 3),
        (3000, {}, 0, 0),
    ],
)
def test_it_passes_only_when_a_slowdown_is_ruled_out(tmp_path, monkeypatch, duration, slower, code, with_tails):
    monkeypatch.chdir(tmp_path)
    save_result(measured(0, duration), "a")
    save_result(measured(1, duration, changed(STEADY, slower=slower)), "b")
    line = "a --to b --min-effect 20% --json c.json --markdown c.md"
    assert CliRunner().invoke(command, line).exit_code == code
    done = CliRunner().invoke(command, f"{line} --fail-inconclusive --html c.html", catch_exceptions=False)
    stored = json.loads((tmp_path / "c.json").read_text())
    assert (done.exit_code, stored["settled"]) == (with_tails, with_tails != 3)
    for output in (done.stdout, (tmp_path / "c.md").read_text(), (tmp_path / "c.html").read_text()):
        assert ("run each test for about" in output) == (with_tails == 3)
