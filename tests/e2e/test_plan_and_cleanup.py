"""The commands that talk to a server without Locust, when it misbehaves."""

import re
import signal

import pytest

from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.waiting import wait_until


def fault(kind, route, **more):
    return [{"kind": kind, "routes": [route], **more}]


def test_plan_says_that_runs_cannot_be_listed(product, sim):
    sim.set(faults=fault("status", "list_runs", status=403))
    assert names(product.command("plan", "smoke", "-H", sim.url).ends_with(2).stderr, "Runs", 403)


def test_plan_reads_namespaces_as_a_test_does(product, sim):
    assert "single-user" in product.command("plan", "smoke", "-H", sim.url, "--namespace", "a,b").ends_with(2).stderr


def test_plan_reports_a_mistake_in_a_file_before_asking_the_server(product, sim):
    scenario = product.scenario("pipelines: {sleep: {params: {second: 1}}}\nload: {list_runs: 1/s}")
    assert "no parameter" in product.command("plan", scenario, "-H", sim.url).ends_with(2).stderr
    assert not sim.log()


@pytest.mark.parametrize(
    ("scenario", "retries"),
    [
        ({"load": {"retry_run": {"count": 3}}}, 3),
        ({"load": {"report_metrics": {"count": 1}}}, 0),
        ({"load": {"get_run": {"count": 1}}, "preload": {"runs": 3}}, 0),
        (
            {
                "load": {"list_metrics": "2/s"},
                "stages": [{"duration": "1s"}, {"duration": "1s", "preload": {"runs": 4}}],
            },
            0,
        ),
    ],
)
def test_plan_counts_the_runs_that_set_up_starts(product, sim, scenario, retries):
    said = product.command("plan", product.scenario(scenario)).ends_with(0).stdout
    product.run(scenario, "-H", sim.url).ends_with(0)
    assert int(re.search(r"up to (\d+) for preload", said)[1]) == sim.state()["runs_created"] + retries


def test_text_that_the_terminal_cannot_show_ends_no_command(product):
    scenario = product.scenario('description: "\\u2603"\nduration: 1s\nload: {"\\u2603": {do: list_runs, rate: 2/s}}')
    for command in ("plan", "run"):
        assert "?" in product.command(command, scenario, env={"PYTHONIOENCODING": "latin-1"}).ends_with(0).stdout


def test_a_dry_run_that_could_not_look_gives_no_count(product, sim):
    sim.set(faults=fault("status", "list_recurring_runs", status=403))
    dry = product.command("cleanup", "-H", sim.url, "--all", "--dry-run").ends_with(1)
    assert names(dry.stdout, "incomplete") and not re.search(r"\d", dry.stdout) and names(dry.stderr, "login", 403)


def test_cleanup_goes_on_when_a_pipeline_is_deleted_meanwhile(product, sim):
    product.run({"load": {"create_pipeline": {"count": 2}}}, "-H", sim.url, "--keep").ends_with(0)
    sim.set(faults=fault("status", "list_versions", status=404))
    cleanup = product.command("cleanup", "-H", sim.url, "--all")
    wait_until(lambda: any(entry["status"] == 404 for entry in sim.log("list_versions")))
    sim.set(faults=[])
    cleanup.ends_with(0)
    assert leftovers(sim) == {}


def test_ctrl_c_ends_a_waiting_command_with_a_short_message(product, sim):
    sim.set(faults=fault("hang", "list_experiments"))
    # A suite that runs in the background ignores the signal, and so would the command.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    plan = product.command("plan", "smoke", "-H", sim.url)
    signal.signal(signal.SIGINT, before)
    wait_until(lambda: sim.log("list_experiments"))
    plan.signal(signal.SIGINT)
    assert plan.ends_with(1).output.strip() == "Aborted!"
