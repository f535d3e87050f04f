"""A test that did not do what it was asked to never exits 0."""

import pytest

from tests.support.messages import names
from tests.support.product import leftovers

PER_USER = {"users": 3, "duration": "2s", "load": {"list_runs": "2/s/user"}}


@pytest.mark.parametrize(("spawn_rate", "code"), [(0.1, 3), (2, 0)])
def test_a_ramp_has_to_reach_its_users(product, sim, spawn_rate, code):
    test = product.run(PER_USER, "-H", sim.url, "-r", spawn_rate).ends_with(code)
    assert any(names(reason, "1 of 3") for reason in test.result["reasons"]) == bool(code)


def test_a_question_waits_for_all_users(product, sim):
    scenario = PER_USER | {"find": "metrics", "preload": {"runs": 1, "metrics_per_run": 5}}
    result = product.run(scenario, "-H", sim.url, "-r", 1).ends_with(0).result
    assert result["operations"]["list_runs"]["scheduled"] == 12


@pytest.mark.parametrize(
    ("scenario", "path", "options", "words"),
    [
        ("metrics", "/pipeline", [], "Point -H at the API server's own port"),
        ("history", "", ["-t", "3s"], "needs a second stage with a `preload`"),
        ("pod-startup", "", [], "watches pods, but the simulator has no cluster"),
    ],
)
def test_a_question_that_can_have_no_answer_is_refused(product, sim, scenario, path, options, words):
    assert words in product.run(scenario, "-H", sim.url + path, *options).ends_with(2).stderr
    assert sim.counts()["create_experiment"] == 0


@pytest.mark.parametrize("find", [{"find": "metrics"}, {}], ids=["asked", "only preloaded"])
def test_metrics_that_a_gateway_refuses_make_the_test_invalid(product, sim, find):
    sim.set(faults=[{"kind": "status", "status": 403, "routes": ["report_metrics"]}])
    scenario = {"duration": "1s", "preload": {"runs": 1, "metrics_per_run": 5}, "load": {"list_metrics": "2/s"}}
    assert "reportMetrics is refused" in product.run(scenario | find, "-H", sim.url).ends_with(3).result["reasons"][-1]
    assert leftovers(sim) == {}
