"""Results that need the real users and workers to come out right."""

from tests.e2e.counts import check
from tests.support.product import leftovers

OPERATIONS = """
import time
from kfp_users import KfpUser, operation

class Mine(KfpUser):
    @operation
    def only_prepares(self):
        with self.unmeasured():
            self.kfp.list_runs()

    @operation
    def does_nothing(self):
        pass

    @operation
    def own_client(self):
        time.sleep(0.01)
"""


def test_a_call_that_sent_nothing_is_dropped_unless_it_waited_for_a_client_of_its_own(product, sim):
    (product.folder / "mine.py").write_text(OPERATIONS)
    load = {name: {"count": 2} for name in ("only_prepares", "does_nothing", "own_client")}
    calls = product.run({"users_from": "mine.py", "load": load}, "-H", sim.url).ends_with(1).result["operations"]
    assert [(calls[name]["ok"], calls[name]["dropped"]) for name in load] == [(0, 2), (0, 2), (2, 0)]


def test_a_paused_recurring_run_catches_up(product, sim):
    scenario = {"load": {"pause_recurring_run": {"count": 2, "interval": "1s", "slots": 4}}}
    result = product.run(scenario, "-H", sim.url).ends_with(0).result
    assert (result["runs"]["succeeded"], sim.counts()["enable_recurring_run"], leftovers(sim)) == (8, 2, {})
    assert [check(result, name)["status"] for name in ("effects", "slots")] == ["passed", "passed"]
    assert not any("still paused" in note for note in result["notes"])


def test_a_pause_that_outlasts_the_drain_does_not_pass(product, sim):
    scenario = {"drain": "1s", "load": {"pause_recurring_run": {"count": 1, "interval": "10m"}}}
    result = product.run(scenario, "-H", sim.url).ends_with(3).result
    assert "was still paused" in result["reasons"][0] and leftovers(sim) == {}


def test_metrics_finds_the_limit_without_a_preload(product, sim):
    sim.set(metrics_limit=7)
    scenario = {"find": "metrics", "duration": "1s", "load": {"report_metrics": "2/s"}}
    assert product.run(scenario, "-H", sim.url).ends_with(1).result["findings"][0]["figures"]["metrics_kept"] == 7
