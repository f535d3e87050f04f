"""Custom operations, tasks and listeners. The examples are those of docs/extending.md."""

import re

import pytest

from tests.docs.examples import example
from tests.e2e.counts import assert_equal_to_the_server
from tests.support.product import leftovers


def write(product, *names):
    for name in names:
        (product.folder / name).write_text(example(name))
    return product.folder / names[0]


@pytest.mark.parametrize("processes", [(), ("--processes", 2)], ids=["local", "two workers"])
def test_custom_operations_get_rates_options_the_run_limit_and_the_cleanup(product, sim, processes):
    scenario = write(product, "audit.yaml", "auditor.py")
    result = product.run(scenario, "-H", sim.url, "-t", "3s", *processes).ends_with(0).result
    counts = {name: (calls["ok"], calls["requests"]) for name, calls in result["operations"].items()}
    assert counts == {"list_failed": (6, 6), "big_pages": (1, 1), "sweep": (1, 3)}
    assert result["runs"]["succeeded"] == 3
    assert_equal_to_the_server(result, sim)
    assert leftovers(sim) == {}


IMPATIENT = """
from kfp_users import KfpUser, operation

class Impatient(KfpUser):
    @operation
    def change_mind(self):
        self.kfp.terminate_run(self.submit().id)

    @operation
    def schedule(self):
        self.submit_recurring(interval=1, runs=1)
"""


def test_runs_that_an_operation_terminates_do_not_count_but_its_schedules_do(product, sim):
    (product.folder / "mine.py").write_text(IMPATIENT)
    sim.set(run_seconds=60, slot_missed_share=1)
    scenario = {"users_from": "mine.py", "load": {"change_mind": {"count": 2}, "schedule": {"count": 1}}}
    result = product.run(scenario, "-H", sim.url).ends_with(1).result
    assert result["runs"]["failed"] == result["runs"]["measured"]["terminated"] == 2
    (reason,) = result["reasons"]
    assert reason.endswith("made a run for 0 of its 1 slots")


SAME_NAMES = """
from kfp_users import KfpUser, RunBrowser, operation

class Mine(KfpUser):
    @operation
    def list_runs(self, page_size, **other_options):
        for _ in range(page_size):
            self.kfp.list_runs()

class Other(RunBrowser):
    pass
"""


@pytest.mark.parametrize("where", ["users_from", "locustfile"])
def test_a_custom_operation_is_called_in_place_of_a_built_in_one_of_its_name(product, sim, where):
    (product.folder / "mine.py").write_text(SAME_NAMES)
    scenario = {"load": {"list_runs": {"count": 1}}}
    if where == "users_from":
        test = product.run(scenario | {"users_from": "mine.py"}, "-H", sim.url)
    else:
        options = ("--scenario", product.scenario(scenario), "--headless", "-H", sim.url)
        test = product.locust("-f", product.folder / "mine.py", *options)
    assert test.ends_with(0).result["operations"]["list_runs"]["requests"] == 20


def test_a_subclass_can_wrap_a_built_in_operation(product, sim):
    (product.folder / "mine.py").write_text(
        "from kfp_users import RunBrowser\n"
        "class Mine(RunBrowser):\n"
        "    def compare_runs_page(self, runs):\n"
        "        super().compare_runs_page(runs)\n"
        "        self.record_check('pages', None if runs == 3 else 'not the default')\n"
    )
    scenario = {"users_from": "mine.py", "load": {"compare_runs_page": {"count": 1}}}
    result = product.run(scenario, "-H", sim.url).ends_with(0, 3).result
    assert result["operations"]["compare_runs_page"]["ok"] == 1 and result["setup_runs"] == 3
    assert {check["name"]: check["status"] for check in result["checks"]}["pages"] == "passed"


PUBLIC_MEMBERS = """
from kfp_users import KfpUser, operation

class Custom(KfpUser):
    @operation
    def schedule(self):
        self.check_readable("recurring_run", self.submit_recurring("noop", interval=2, runs=1).id)

    @operation
    def read_stored(self):
        run = self.kfp.get_run(self.pick_stored_run())
        preloaded = self.preloaded_runs()
        as_preloaded = preloaded.total == 2 and run.name.startswith(preloaded.name_prefix)
        self.record_check("pages", None if as_preloaded else f"{run.name} is not one of {preloaded}")

    @operation
    def retry_nothing(self):
        self.submit_retry(self.take_finished_run(failed=True) or self.drop_call())
"""


def test_custom_operations_can_do_what_the_built_in_ones_do(product, sim):
    (product.folder / "custom.py").write_text(PUBLIC_MEMBERS)
    load = {name: {"count": 1} for name in ("schedule", "read_stored", "retry_nothing")}
    scenario = {"users_from": "custom.py", "preload": {"runs": 2}, "load": load}
    result = product.run(scenario, "-H", sim.url).ends_with(0, 1, 3).result
    counts = {name: (calls["ok"], calls["dropped"]) for name, calls in result["operations"].items()}
    assert counts == {"schedule": (1, 0), "read_stored": (1, 0), "retry_nothing": (0, 1)}
    assert result["runs"]["succeeded"] == 1
    assert {check["name"] for check in result["checks"] if check["status"] == "passed"} >= {"pages", "readable"}
    assert leftovers(sim) == {}


def test_a_class_of_users_from_can_be_named_on_the_command_line(product, sim):
    write(product, "auditor.py")
    scenario = {"users_from": "auditor.py", "duration": "1s", "load": {"list_failed": "2/s", "list_runs": "2/s"}}
    assert set(product.run(scenario, "-H", sim.url, "Auditor").ends_with(0).result["operations"]) == {"list_failed"}


def test_a_custom_locustfile_with_a_plain_task_and_a_listener(product, sim):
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
def test_a_mistake_in_custom_code_is_reported_before_anything_is_created(product, sim, change, line, words):
    (product.folder / "auditor.py").write_text(example("auditor.py").replace(*change))
    scenario = product.scenario({"users_from": "auditor.py", "load": {"list_failed": line}})
    for command in ("plan", "run"):
        assert words in product.command(command, scenario, "-H", sim.url).ends_with(2).stderr
    assert not sim.counts()


def test_plan_does_not_claim_to_know_what_custom_code_starts(product, sim):
    said = product.command("plan", write(product, "audit.yaml", "auditor.py"), "-H", sim.url).ends_with(0).stdout
    assert "your own code starts are not counted" in said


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


def test_users_from_finds_the_same_modules_in_plan_as_in_a_test(product):
    (product.folder / "users").mkdir()
    (product.folder / "settings.py").write_text("import os")
    (product.folder / "users" / "mine.py").write_text("import settings\nsettings.os.environ['TEAM_ENDPOINT']")
    scenario = product.scenario({"users_from": "users/mine.py", "load": {"list_runs": "1/s"}})
    for command in ("plan", "run"):
        said = product.command(command, scenario, env={"PYTHONSAFEPATH": "1"}).ends_with(2).stderr
        assert "mine.py:2: the variable TEAM_ENDPOINT is not set" in said


HOOKS = """
import gevent
from kfp_users import KfpUser, operation

class Slow(KfpUser):
    ready, busy = False, 0

    def on_start(self):
        print("hook: start", type(self).__name__, flush=True)
        gevent.sleep(0.7)
        self.ready = True

    def on_stop(self):
        print("hook: stop", type(self).__name__, "busy" * self.busy, flush=True)

    def work(self):
        assert self.ready
        self.busy += 1
        self.kfp.list_experiments()
        gevent.sleep(0.3)
        self.busy -= 1

class A(Slow):
    @operation
    def a(self):
        self.work()

class B(Slow):
    @operation
    def b(self):
        self.work()
"""


def test_hooks_run_once_around_the_calls_of_locusts_user_and_of_an_extra_one(product, sim):
    (product.folder / "hooks.py").write_text(HOOKS)
    scenario = {"users": 1, "users_from": "hooks.py", "duration": "2s", "load": {"a": "10/s", "b": "10/s"}}
    test = product.run(scenario, "-H", sim.url).ends_with(0, 3)
    assert sorted(re.findall(r"hook: (.*\S)", test.stdout)) == ["start A", "start B", "stop A", "stop B"]
    assert [calls["ok"] for calls in test.result["operations"].values()] == [20, 20]


def test_on_stop_waits_for_the_users_calls_in_a_ramp_down(product, sim):
    shape = "class Down(LoadTestShape):\n    tick = lambda self: (3 if self.get_run_time() < 1.5 else 1, 10)\n"
    (product.folder / "hooks.py").write_text(f"from locust import LoadTestShape{HOOKS}{shape}")
    scenario = product.scenario({"duration": "4s", "load": {"a": "20/s"}})
    test = product.locust("-f", product.folder / "hooks.py", "--headless", "-H", sim.url, "--scenario", scenario)
    assert sorted(re.findall(r"hook: (.*\S)", test.ends_with(0, 3).stdout)) == ["start A"] * 3 + ["stop A"] * 3


def test_calls_that_waited_for_an_on_start_that_raises_fail_with_it(product, sim):
    (product.folder / "hooks.py").write_text(
        HOOKS + "    def on_start(self):\n        super().on_start()\n        1 / 0"
    )
    scenario = {"users": 1, "users_from": "hooks.py", "load": {"a": {"count": 1}, "b": {"count": 5}}}
    test = product.run(scenario, "-H", sim.url).ends_with(1, 3)
    assert test.result["operations"]["b"]["errors"] == {"exception": 5}
    assert re.findall(r"hook: (\w+) B", test.stdout) == ["start"]
