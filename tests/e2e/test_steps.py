"""run_step against the simulator's task API, a canned KFP that counts as real, and the real metadata store."""

from collections import Counter

import pytest

from benchmarks.harness import bench
from kfp_users.api.metadata_steps import MetadataSteps
from kfp_users.api.session import Session
from kfp_users.api.steps import Step
from kfp_users.api.transport import Target
from kfp_users.api.v2 import KfpV2
from kfp_users.database.connection import parse_url
from kfp_users.provision.database_cleanup import DatabaseCleanup
from kfp_users.provision.fixtures import Fixture
from kfp_users.provision.steps import EMPTY_RUN, StepRuns
from kfp_users.scenario.model import Load, Rate, Scenario
from kfp_users.scenario.operations import OPERATIONS
from kfp_users.schedule.periods import Period
from tests.support.metadata import add_experiment, checksums
from tests.support.product import leftovers
from tests.support.raw_http import caller
from tests.support.sim import Sim


def steps_by_run(sim):
    kfp = KfpV2(caller(sim.url))
    return sorted(kfp.list_tasks(run.id).total_size - 1 for run in kfp.list_runs().items)


def test_steps_are_spread_over_runs_and_each_kind_of_request_is_judged(product):
    scenario = {
        "load": {"run_step": {"count": 8, "over": "1s", "steps_per_run": 2, "artifacts": 3}},
        # Only create_task is slowed, so each bound tells whether that kind is judged by its own times.
        "expect": {"run_step.create_task": "min > 150ms", "run_step.update_task": "min > 150ms"},
    }
    with Sim(flavour="next", run_seconds=0.1, route_latency={"create_task": 0.15}) as sim:
        test, *_ = product.workers(scenario, "-H", sim.url, "--keep")
        test.ends_with(1)
        # Set-up tries one step.
        assert steps_by_run(sim) == [1, 2, 2, 2, 2] and sim.state()["artifacts"] == 8 * 4 + 2
        product.command("cleanup", "-H", sim.url, "--test-id", test.result["test_id"]).ends_with(0)
        assert leftovers(sim) == {}
    judged = {each["subject"]: (each["passed"], each["samples"]) for each in test.result["expectations"]}
    assert (judged["run_step.create_task"], judged["run_step.update_task"]) == ((True, 8), (False, 16))
    assert test.result["operations"]["run_step"]["ok"] == 8


def test_the_shipped_scenario_is_simulated_without_a_host(product):
    test = product.run("steps", "-t", "2s")
    test.ends_with(0, 1)
    assert (test.result["operations"]["run_step"]["ok"], test.result["cleanup"]["status"]) == (8, "done")


@pytest.mark.slow
def test_more_runs_are_made_when_the_stock_runs_out():
    made = []

    def make(fixture, pipeline, count, wait):
        made.append(count)
        return [kfp.create_run("ours", fixture.experiment_id, EMPTY_RUN).id for _ in range(count)]

    line = Load(name="run_step", do="run_step", rate=Rate(5), options=OPERATIONS["run_step"].options)
    with Sim(flavour="next") as sim:
        session = Session.open(Target(url=sim.url), [], 30, Counter())
        kfp = session.kfp("setup", "")
        fixture = Fixture(namespace="", experiment_id=kfp.create_experiment("ours").id)
        stock = StepRuns(session, Scenario(name="steps", load=[line]), make)
        for _ in range(2):
            stock.stock_up([fixture], [Period(start=0, end=10, stage=0, scales=[1.0])], users=1, workers=1)
        assert len({stock.take(fixture, "empty").id for _ in range(4)}) == 4
    assert made == [3, 1]


def test_nothing_is_written_without_consent(product):
    with bench(step_store="next") as on:
        test = product.run({"load": {"run_step": {"count": 1}}}, "-H", on.url)
        test.ends_with(2)
        assert on.log().objects == 0 and "step" not in on.log().arrivals


def test_the_metadata_store_takes_steps_and_cleanup_removes_every_row(mysql, metadata):
    add_experiment(mysql, "Default")
    call = caller(metadata.url)
    store = MetadataSteps(lambda request: call(request) if request.base else None, "", metadata.url)
    store.write(Step(store.begin("earlier", "kfp-load-empty"), "step"))
    before = checksums(mysql)
    run = store.begin("ours", "kfp-load-empty")
    for name in ("one", "two"):
        store.write(Step(run, name, artifacts=2, metadata_bytes=60_000))
    assert checksums(mysql) != before
    assert DatabaseCleanup(parse_url(mysql.url), may_write=True).clean_metadata(["ours"], only_deleted=False) == 0
    assert checksums(mysql) == before
