"""Locust's load shapes."""

import pytest

from tests.support.loopback import free_port
from tests.support.messages import names
from tests.support.product import Web, leftovers
from tests.support.waiting import wait_until

SHAPE = """
from locust import LoadTestShape
from kfp_users import PipelineAuthor, RunBrowser

class Steps(LoadTestShape):
    def tick(self):
        seconds = self.get_run_time()
        return {}
"""
BROWSING = {"load": {"list_runs": "2/s/user"}}


def shaped(product, sim, source, scenario, *options):
    (product.folder / "shaped.py").write_text(source)
    scenario = product.scenario(scenario)
    return product.locust("-f", product.folder / "shaped.py", "-H", sim.url, "--scenario", scenario, *options)


def test_a_shape_sets_the_user_count_from_the_end_of_the_preload(product, sim):
    sim.set(run_seconds=4)
    source = SHAPE.format("(2 + 5 * (seconds >= 2), 100) if seconds < 4 else None")
    test = shaped(product, sim, source, BROWSING | {"preload": {"runs": 1}}, "--headless").ends_with(0)
    assert {step.get("users") for step in test.result["timeline"]["steps"]} >= {2, 7}
    assert test.result["duration_s"] > 3.5 and names(test.stdout, "shape Steps")
    assert "Stop again" not in test.output


@pytest.mark.parametrize("distributed", [False, True])
def test_a_shape_loads_only_the_classes_that_it_names(product, sim, distributed):
    tick = "(2, 10, [RunBrowser]) if seconds < 3 else (6, 10, [RunBrowser, PipelineAuthor]) if seconds < 7 else None"
    scenario = {"load": {"list_runs": "1/s/user", "list_pipelines": "30/min/user"}}
    workers = ("--processes", 2, "--master-bind-port", free_port()) if distributed else ()
    test = shaped(product, sim, SHAPE.format(tick), scenario, "--headless", *workers).ends_with(0, 3)
    called = [set(step.get("operations", ())) for step in test.result["timeline"]["steps"]]
    assert called[0] | called[1] == {"list_runs"}
    assert {"list_runs", "list_pipelines"} in called


@pytest.mark.parametrize(
    ("tick", "scenario", "reason"),
    [
        ("(1, 1) if seconds < 0.5 else 1 / 0", {}, "Steps raised ZeroDivisionError('division by zero') at"),
        ("(1, 0)", {}, "Steps returned (1, 0). Return (users, spawn rate)"),
        ("(1, 1, [PipelineAuthor])", {}, "Steps names PipelineAuthor, which has no load"),
        ("(1, 1) if seconds < 0.5 else None", {"duration": "1m"}, "before the scenario's end"),
    ],
)
def test_a_shape_that_ends_badly_gives_no_pass(product, sim, tick, scenario, reason):
    test = shaped(product, sim, SHAPE.format(tick), BROWSING | scenario, "--headless").ends_with(3)
    assert reason in test.result["reasons"][0]
    assert leftovers(sim) == {}


def test_the_web_ui_starts_a_shape_from_its_beginning_each_time(product, sim):
    port = free_port()
    source = SHAPE.format("(2, 10) if seconds < 1.5 else None")
    web = Web(shaped(product, sim, source, BROWSING, "--web-port", port), port)
    for tests in (1, 2):
        assert web.post("/swarm", host=sim.url)["success"]
        wait_until(lambda tests=tests: web.process.stdout.count("Verdict: passed") == tests, "the verdict")
        wait_until(lambda: web.stats()["state"] == "stopped", "the stop")
    assert "Traceback" not in web.process.output
