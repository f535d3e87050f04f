"""People's own operations, tasks and listeners. The examples are those of docs/extending.md."""

import re

import pytest

from tests.e2e.books import assert_equal_to_the_server
from tests.support.product import ROOT, leftovers


def example(name):
    """The code block of the page whose first line names the file."""
    page = (ROOT / "docs" / "extending.md").read_text()
    return re.search(rf"```\w+\n(# {re.escape(name)}\n.*?)```", page, re.DOTALL)[1]


def write(product, *names):
    for name in names:
        (product.folder / name).write_text(example(name))
    return product.folder / names[0]


@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["local", "two workers"])
def test_own_operations_get_rates_options_the_cap_and_the_cleanup(product, sim, processes):
    scenario = write(product, "audit.yaml", "auditor.py")
    result = product.run(scenario, "-H", sim.url, "-t", "3s", *processes).ends_with(0).result
    counts = {name: (calls["ok"], calls["requests"]) for name, calls in result["operations"].items()}
    assert counts == {"list_failed": (6, 6), "big_pages": (1, 1), "sweep": (1, 3)}
    assert result["runs"]["succeeded"] == 3
    assert_equal_to_the_server(result, sim)
    assert leftovers(sim) == {}


def test_a_class_of_users_from_can_be_named_on_the_command_line(product, sim):
    write(product, "auditor.py")
    scenario = {"users_from": "auditor.py", "duration": "1s", "load": {"list_failed": "2/s", "list_runs": "2/s"}}
    assert set(product.run(scenario, "-H", sim.url, "Auditor").ends_with(0).result["operations"]) == {"list_failed"}


def test_an_own_locustfile_with_a_plain_task_and_a_listener(product, sim):
    path = write(product, "my_locustfile.py")
    scenario = product.scenario({"users": 4, "duration": "3s", "load": {"start_run": "1/s"}})
    test = product.locust("-f", path, "--headless", "-H", sim.url, "--scenario", scenario).ends_with(0)
    assert test.stdout.count("noop succeeded after") == 3
    assert test.result["operations"]["list_experiments"]["ok"] >= 2
    assert_equal_to_the_server(test.result, sim)


def test_an_exception_in_an_operation_fails_its_calls_and_names_the_line(product, sim):
    code = "from kfp_users import *\nclass Clumsy(KfpUser):\n    @operation\n    def divide(self):\n        1 / 0\n"
    (product.folder / "clumsy.py").write_text(code)
    result = (
        product.run({"users_from": "clumsy.py", "load": {"divide": {"count": 3}}}, "-H", sim.url).ends_with(1).result
    )
    assert result["operations"]["divide"]["errors"] == {"exception": 3}
    assert "ZeroDivisionError" in result["errors"][0]["example"] and "clumsy.py:5" in result["errors"][0]["example"]


@pytest.mark.parametrize(
    ("change", "line", "words"),
    [
        (("class ", "import nonesuch\nclass "), "1/s", "ModuleNotFoundError"),
        (("", ""), {"rate": "1/s", "colour": "red"}, "colour"),
        (("self.kfp.list_runs", "yield self.kfp.list_runs"), "1/s", "would run none of it"),
        (("def list_failed", "async def list_failed"), "1/s", "would run none of it"),
    ],
)
def test_a_mistake_in_own_code_is_reported_before_anything_is_created(product, sim, change, line, words):
    (product.folder / "auditor.py").write_text(example("auditor.py").replace(*change))
    scenario = product.scenario({"users_from": "auditor.py", "load": {"list_failed": line}})
    for command in ("plan", "run"):
        assert words in product.command(command, scenario, "-H", sim.url).ends_with(2).stderr
    assert not sim.counts()


def test_plan_does_not_claim_to_know_what_own_code_starts(product, sim):
    said = product.command("plan", write(product, "audit.yaml", "auditor.py"), "-H", sim.url).ends_with(0).stdout
    assert "What your own code starts is not known" in said


def test_a_plain_task_that_raises_fails_the_test(product, sim):
    code = "from kfp_users import KfpUser\nclass Clumsy(KfpUser):\n    tasks = [lambda user: 1 / 0]\n"
    (product.folder / "clumsy.py").write_text(code)
    test = product.run({"users_from": "clumsy.py", "duration": "1s", "load": {"list_runs": "1/s"}}, "-H", sim.url)
    assert test.process.wait(60) == 1 and "division by zero" in test.result["reasons"][0]


@pytest.mark.parametrize(("path", "code"), [("/apis/v2beta1/healthz", 0), ("/nonesuch", 1)])
@pytest.mark.parametrize("processes", [(), ("--processes", 1)], ids=["local", "a worker"])
def test_failed_calls_of_a_stock_locust_user_fail_the_test(product, sim, path, code, processes):
    (product.folder / "stock.py").write_text(
        "from locust import HttpUser, constant\nclass Visitor(HttpUser):\n    wait_time = constant(0.5)\n"
        f"    tasks = [lambda user: user.client.get({path!r})]\n"
    )
    scenario = {"users_from": "stock.py", "duration": "2s", "load": {"list_runs": "1/s"}}
    test = product.run(scenario, "-H", sim.url, *processes).ends_with(code)
    assert [reason.partition(",")[0] for reason in test.result["reasons"]] == ["GET /nonesuch"] * code


def test_a_load_shape_sets_the_user_count(product, sim):
    (product.folder / "shaped.py").write_text(
        "from locust import LoadTestShape\nfrom kfp_users import RunBrowser\n"
        "class Steps(LoadTestShape):\n"
        "    def tick(self):\n"
        "        step = int(self.get_run_time() // 2)\n"
        "        return (2 + 5 * step, 100) if step < 2 else None\n"
    )
    scenario = product.scenario({"load": {"list_runs": "2/s/user"}})
    test = product.locust("-f", product.folder / "shaped.py", "--headless", "-H", sim.url, "--scenario", scenario)
    assert {step.get("users") for step in test.ends_with(0).result["timeline"]["steps"]} >= {2, 7}
