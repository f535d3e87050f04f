"""--scale, --set and Locust's own sources of settings mean the same to every command."""

import pytest

from tests.support.messages import names

SCENARIO = {"users": 1, "duration": "1s", "load": {"start_run": "1/s/user", "list_runs": "1/s", "get_pipeline": "1/s"}}


def test_plan_says_what_run_does_with_a_conf_file_variables_and_options(product, sim):
    sim.set(run_seconds=0.1)
    conf = f"host = {sim.url}\nusers = 2\nrun-time = 2s\nresults = out\nheadless = true\nset = [load.list_runs=3/s]\n"
    (product.folder / "locust.conf").write_text(conf)
    (product.folder / "out").mkdir()
    (product.folder / "out" / "result.json").write_text("{}")
    options, env = ("--exclude-tags", "get_pipeline", "--keep"), {"LOCUST_SCALE": "2"}
    said = product.command("plan", product.scenario(SCENARIO), *options, env=env).ends_with(0).stdout
    assert [path.name for path in (product.folder / "out").iterdir()] == ["result.json"]
    assert "2 users for 2 s" in said and "Runs: 8 " in said and "12 calls" in said and "get_pipeline" not in said
    assert f"{sim.url} is" in said and names(said, "Leaves")
    result = product.run(SCENARIO, *options, env=env).ends_with(0, 3).result
    assert {name: calls["scheduled"] for name, calls in result["operations"].items()} == {
        "start_run": 8,
        "list_runs": 12,
    }
    assert (result["scale"], result["scenario"]["overrides"]) == (2, ["load.list_runs=3/s"])


def test_plain_locust_and_its_workers_take_scale_and_set(product, sim):
    options = ("--headless", "--processes", 1, "--master-bind-port", 0, "-H", sim.url, "--scale", 3)
    scenario = product.scenario({"duration": "1s", "load": {"list_runs": "2/s"}})
    burst = "load.list_experiments={count: 2}"
    result = product.locust(*options, "--scenario", scenario, "--set", burst).ends_with(0, 3).result
    assert [calls["scheduled"] for calls in result["operations"].values()] == [6, 6]


@pytest.mark.parametrize(
    ("options", "words"),
    [(("--scale", "0"), "--scale: 0 would send nothing"), (("--set", "load.list_runs=3"), "--set load.list_runs: ")],
)
def test_run_and_plan_refuse_a_bad_value_alike(product, sim, options, words):
    scenario = product.scenario(SCENARIO)
    run, plan = (product.command(name, scenario, "-H", sim.url, *options) for name in ("run", "plan"))
    assert run.ends_with(2).stderr == plan.ends_with(2).stderr and words in run.stderr
    assert not sim.log()
