import pytest

from kfp_users.provision.estimate import estimate
from kfp_users.scenario.model import Stage
from tests.support.tracked import scenario_of


@pytest.mark.parametrize("count", [1, 2, 3, 7, 100])
@pytest.mark.parametrize("mix", [{"noop": 1, "sleep": 1}, {"noop": 1, "sleep": 1, "fail": 1}, {"noop": 9, "fail": 1}])
def test_the_shares_of_a_mix_add_up_to_its_calls(count, mix):
    scenario, _ = scenario_of(load={"start_run": {"count": count, "pipeline": mix}})
    runs = estimate(scenario, [Stage(duration=1)]).runs
    assert runs.total() == count
    assert all(abs(runs[name] - count * weight / sum(mix.values())) <= 1 for name, weight in mix.items())
