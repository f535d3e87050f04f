"""The capacity search's decisions, against servers with a known capacity."""

from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from kfp_users.questions.capacity.trials import Outcome, bounds, next_scale, trial_at
from kfp_users.scenario.loader import load_scenario

SHIPPED = load_scenario("capacity")


def search(capacity, shows_throughput=False, max_scale=64):
    outcomes = []
    while scale := next_scale(outcomes, max_scale):
        outcomes.append(Outcome(scale, scale <= capacity, min(scale, capacity) if shows_throughput else None))
        assert len(outcomes) < 20
    return outcomes


@given(st.floats(0.01, 63), st.booleans())
def test_the_capacity_ends_up_between_two_rates_within_a_quarter_of_each_other(capacity, shows_throughput):
    outcomes = search(capacity, shows_throughput)
    sustained, failing = bounds(outcomes)
    assert sustained <= capacity < failing <= 1.25 * sustained
    assert max(each.scale for each in outcomes) <= max(1, 2 * capacity)
    assert len({each.scale for each in outcomes}) == len(outcomes)


def test_it_never_goes_past_the_largest_scale():
    assert [each.scale for each in search(inf, max_scale=5)] == [1, 2, 4, 5]


def test_the_rate_at_which_runs_ended_saves_trials_on_the_way_down():
    assert len(search(0.1, shows_throughput=True)) < len(search(0.1))


def test_a_trial_warms_up_for_one_run_and_measures_for_three():
    trial = trial_at(SHIPPED, ["start_run"], 2, {"noop": 31})
    assert (trial.warmup, trial.seconds, trial.scales) == (31, 93, [2])
    assert trial.most_active_runs == pytest.approx(2.5 * 0.5 * 31 + 3)


def test_a_mix_is_held_to_its_longest_pipeline_once_all_are_timed():
    mix = replace(SHIPPED, load=[replace(SHIPPED.load[0], pipeline={"noop": 1.0, "sleep": 1.0})])
    assert trial_at(mix, ["start_run"], 2, {"noop": 31}).most_active_runs == inf
    assert trial_at(mix, ["start_run"], 2, {"noop": 31, "sleep": 60}).most_active_runs == 2.5 * 0.5 * 60 + 3


def test_a_trial_of_short_runs_lasts_until_its_percentile_has_samples():
    assert trial_at(SHIPPED, ["start_run"], 1, {"noop": 2}).seconds == 20 / 0.25


@given(st.floats(1e-3, 64), st.floats(10, 3600))
def test_no_trial_is_without_calls(scale, budget):
    trial = trial_at(replace(SHIPPED, duration=budget), ["start_run"], scale, {"noop": 1})
    assert trial.seconds * 0.25 * scale > 5
