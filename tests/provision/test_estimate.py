import pytest

from kfp_users.provision.estimate import describe_ramp, estimate
from kfp_users.scenario.model import Stage
from tests.support.messages import names
from tests.support.tracked import scenario_of


@pytest.mark.parametrize("count", [1, 2, 3, 7, 100])
@pytest.mark.parametrize("mix", [{"noop": 1, "sleep": 1}, {"noop": 1, "sleep": 1, "fail": 1}, {"noop": 9, "fail": 1}])
def test_the_shares_of_a_mix_add_up_to_its_calls(count, mix):
    scenario, _ = scenario_of(load={"start_run": {"count": count, "pipeline": mix}})
    runs = estimate(scenario, [Stage(duration=1)]).runs
    assert runs.total() == count
    assert all(abs(runs[name] - count * weight / sum(mix.values())) <= 1 for name, weight in mix.items())


@pytest.mark.parametrize(
    ("keys", "calls"),
    [
        ({"users": 4, "spawn_rate": 0.1}, 8),
        ({"users": 4, "spawn_rate": 1}, 1 + 2 + 3 + 4 * 5),
        ({"users": 5, "spawn_rate": 2}, 2 + 4 + 5 * 6),
        ({"users": 4, "spawn_rate": 100}, 32),
        ({"users": 4}, 32),
        ({"users": 4, "spawn_rate": 0.1, "find": "capacity"}, 32),
    ],
    ids=str,
)
def test_rates_per_user_rise_as_the_users_start(keys, calls):
    scenario, _ = scenario_of(load={"list_runs": "1/s/user", "get_run": "1/s"}, **keys)
    assert estimate(scenario, [Stage(duration=8)]).calls == {"list_runs": calls, "get_run": 8}


def test_each_stage_scales_its_own_part_of_the_ramp():
    scenario, _ = scenario_of(load={"list_runs": "1/s/user"}, users=3, spawn_rate=1)
    assert estimate(scenario, [Stage(duration=2), Stage(duration=2, scale=10)]).calls == {"list_runs": 3 + 60}


@pytest.mark.parametrize(("rate", "seconds", "lines"), [("1/s/user", 30, 2), ("1/s/user", 31, 1), ("1/s", 8, 0)])
def test_plan_says_when_the_ramp_outlasts_the_test(rate, seconds, lines):
    scenario, _ = scenario_of(load={"list_runs": rate}, users=4, spawn_rate=0.1)
    said = list(describe_ramp(scenario, [Stage(duration=seconds)]))
    assert len(said) == lines and (lines < 2 or names(said[1], 3))
