"""Whole tests on each kind of server, and the preflight's refusals."""

from contextlib import closing

import pytest

from kfp_users.scenario.operations import OPERATIONS
from tests.e2e.counts import check
from tests.support.messages import names
from tests.support.product import leftovers
from tests.support.raw_http import Mock, reply
from tests.support.sim import Sim

# These need the API of KFP 2.
RUN_PAGES = ("open_run_page", "compare_runs_page")


def everything(*without, **keys):
    """But steps, which test_steps.py has."""
    load = {name: "1/s" for name in OPERATIONS if name not in (*without, "run_step")}
    for name in ("create_recurring_run", "pause_recurring_run"):
        load[name] = {"rate": "1/s", "interval": "1s", "slots": 1}
    # retry_run is dropped until the first run has failed, but not every time.
    return {"users": 5, "duration": "3s", "load": load, "expect": {"retry_run": "dropped < 100%"}} | keys


def assert_all_worked(process, sim, scenario):
    result = process.ends_with(0).result
    assert result["errors"] == []
    assert {name for name, figures in result["operations"].items() if figures["ok"]} == set(scenario["load"])
    runs = result["runs"]
    assert runs["accepted"] >= 3 and runs["unfinished"] == runs["lost"] == 0
    assert leftovers(sim) == {}
    return result


def test_kfp_1_8(product):
    with Sim(flavour="1.8", run_seconds=0.2) as sim:
        result = assert_all_worked(product.run(scenario := everything(*RUN_PAGES), "-H", sim.url), sim, scenario)
        assert result["server"]["api"] == "v1beta1" and check(result, "metrics")["status"] == "passed"


def under_v1(sim):
    """In front of the simulator, with the routes that kfp-tekton has had since 1.6."""

    def answer(seen, sock):
        if not seen.path.startswith("/apis/v1/"):
            return reply("Not Found", 404)
        status, body = sim.forward(seen._replace(path=seen.path.replace("v1", "v1beta1", 1)))
        return reply(body, status)

    return closing(Mock(answer))


def test_tekton_with_its_own_routes_and_end_states(product):
    states = {"succeeded_status": "Completed", "failed_status": "PipelineRunTimeout"}
    with Sim(flavour="tekton", run_seconds=0.2, **states) as sim, under_v1(sim) as front:
        process = product.run(scenario := everything(*RUN_PAGES), "-H", front.url)
        assert_all_worked(process, sim, scenario)
        assert ("Completed", "succeeded") in {(row["state"], row["outcome"]) for row in process.rows()}


def test_an_empty_early_tekton_is_told_by_the_scenario(product):
    with Sim(flavour="tekton", run_seconds=0.2) as sim:
        scenario = {"format": "tekton", "duration": "1s", "load": {"start_run": "3/s"}}
        assert_all_worked(product.run(scenario, "-H", sim.url), sim, scenario)


def test_without_v1beta1_metrics_are_artifacts(product):
    with Sim(flavour="next", run_seconds=0.2) as sim:
        refused = product.run(everything(), "-H", sim.url)
        result = assert_all_worked(product.run(scenario := everything("report_metrics"), "-H", sim.url), sim, scenario)
        assert sim.counts()["list_artifacts"] >= result["operations"]["list_metrics"]["ok"]
        assert "report_metrics can't run" in refused.ends_with(2).stderr and "no v1beta1" in refused.stderr


def test_the_kubernetes_pipeline_store(product):
    with Sim(pipeline_store="kubernetes", run_seconds=0.2) as sim:
        assert_all_worked(product.run(scenario := everything(), "-H", sim.url), sim, scenario)


def test_through_the_ui_listing_goes_on_without_seeding(product, sim):
    address = f"127.0.0.1:{sim.port}/pipeline/#/runs"
    refused = product.run(everything(), "-H", address)
    result = assert_all_worked(product.run(scenario := everything("report_metrics"), "-H", address), sim, scenario)
    metrics = check(result, "metrics")
    assert metrics["status"] == "not available" and "proxy refuses reportMetrics" in metrics["detail"]
    assert result["server"]["ui_url"] == f"{sim.url}/pipeline"
    assert names(refused.ends_with(2).stderr, "report_metrics", "-H", "port")
    assert sim.counts()["report_metrics"] == 0


def test_multi_user_has_figures_for_each_namespace(product):
    teams = ["team-a", "team-b"]
    with Sim(multi_user=True, namespaces=teams, tokens=["secret"], run_seconds=0.2) as sim:
        process = product.run(scenario := everything(namespaces=teams), "-H", sim.url, env={"KFP_TOKEN": "secret"})
        result = assert_all_worked(process, sim, scenario)
    started = [result["operations_by_namespace"][team]["start_run"]["ok"] for team in teams]
    accepted = [result["runs_by_namespace"][team]["accepted"] for team in teams]
    assert all(started) and sum(started) == result["operations"]["start_run"]["ok"]
    assert all(accepted) and sum(accepted) == result["runs"]["accepted"]


@pytest.fixture(scope="module")
def guarded(slow):
    with Sim(multi_user=True, namespaces=["team-a"], tokens=["secret"]) as sim:
        yield sim


@pytest.mark.parametrize(
    ("token", "options", "words"),
    [
        ("wrong", ("--namespace", "team-a"), "refused the credentials from KFP_TOKEN"),
        ("secret", ("--namespace", "team-a", "--namespace", "team-c"), "team-c"),
        ("secret", (), "Pass --namespace NAME"),
    ],
    ids=["credentials refused", "namespace denied", "no namespace"],
)
def test_a_refusal_creates_nothing(product, guarded, token, options, words):
    process = product.run("smoke", "-H", guarded.url, *options, env={"KFP_TOKEN": token}).ends_with(2)
    assert words in process.stderr and not process.results.exists()
    assert {request["method"] for request in guarded.log()} == {"GET"}


def test_a_server_that_is_not_kfp_and_then_not_there(product):
    mock = Mock(reply("<html>Welcome to nginx</html>"))
    try:
        assert names(product.run("smoke", "-H", mock.url).ends_with(2).stderr, mock.url, "not as KFP")
    finally:
        mock.close()
    assert f"{mock.url} is unreachable (connection refused" in product.run("smoke", "-H", mock.url).ends_with(2).stderr
