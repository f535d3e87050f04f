"""The operations that read the metadata store, against the real one. The simulator stands for the API server."""

from collections import Counter

import pytest

from kfp_users.api.failures import CallFailed
from kfp_users.api.metadata import MetadataStore
from kfp_users.api.v2 import KfpV2
from kfp_users.database.connection import parse_url
from kfp_users.database.history import History, open_for_writing
from kfp_users.provision.metadata_address import usual_address
from kfp_users.tracking import pipeline_metrics
from tests.e2e import counts
from tests.support.metadata import METRICS, add_experiment, add_metadata, add_run, checksums
from tests.support.product import leftovers
from tests.support.raw_http import caller
from tests.support.sim import Sim
from tests.support.waiting import wait_until

RUN = ("GetContextByTypeAndName", "GetExecutionsByContext", "GetArtifactsByContext", "GetEventsByExecutionIDs")


def visit(product, mysql, metadata, line, metrics=METRICS):
    """Returns the test, and the requests of its one call to the API server and to the metadata store."""
    with Sim(run_seconds=3) as sim:
        scenario = {"load": line, "checks": True}
        test = product.run(scenario, "-H", sim.url, env={"KFP_METADATA_URL": metadata.url})
        wait_until(lambda: sim.state()["runs_created"] == 3 or test.code is not None)
        for run in KfpV2(caller(sim.url)).list_runs().items:
            add_metadata(mysql, run.id, metrics)
        test.ends_with(0, 1)
        assert leftovers(sim) == {}
    return test, counts.check(test.result, "pipeline metrics")


@pytest.mark.parametrize(
    ("operation", "options", "requests", "calls"),
    [
        # The run, its pipeline version and its experiment.
        ("open_run_page", {}, 3, RUN),
        # Each run three times, and its version. Once, the experiments.
        ("compare_runs_page", {"runs": 2}, 9, (*RUN, *RUN, "GetArtifactTypes")),
        ("list_metrics", {"source": "pipeline"}, 0, ("GetContextByTypeAndName", "GetArtifactsByContext")),
    ],
)
def test_a_page_makes_the_calls_of_kfps_ui(product, mysql, metadata, operation, options, requests, calls):
    test, check = visit(product, mysql, metadata, {operation: {"count": 1, **options}})
    assert (test.code, check["status"]) == (0, "passed")
    assert test.result["operations"][operation]["requests"] == requests + len(calls)
    # The preflight asks for the types once.
    assert metadata.calls() == Counter([*calls, "GetArtifactTypes"])


@pytest.mark.parametrize(
    ("metrics", "detail"),
    [({"metric-0": 0.5}, "metric-1, which did not come back"), (METRICS | {"metric-2": 2}, "2.5, and 2.0 came back")],
)
def test_a_lost_or_changed_metric_fails_the_check(product, mysql, metadata, metrics, detail):
    test, check = visit(product, mysql, metadata, {"open_run_page": {"count": 1}}, metrics)
    assert (test.code, check["status"]) == (1, "failed") and detail in check["detail"]


def test_the_store_serves_copies_like_any_run_and_says_when_it_is_down(mysql, metadata):
    experiment_id = add_experiment(mysql, "history")
    original, _ = add_run(mysql, experiment_id, "original")
    before, history = checksums(mysql), History(open_for_writing(parse_url(mysql.url)), experiment_id, "copy-")
    *_, (_, copy, _) = history.grow([original], 3)
    store = MetadataStore(caller(metadata.url), metadata.url)
    context = store.run_context(copy)
    executions = store.executions(context)
    assert (len(executions), store.count_events(executions), store.numbers_of_artifacts(context)) == (2, 1, METRICS)
    assert set(executions).isdisjoint(store.executions(store.run_context(original)))
    assert (sum(history.remove()), store.run_context(copy), checksums(mysql)) == (3, None, before)
    metadata.store.kill()
    metadata.store.wait()
    with pytest.raises(CallFailed, match="grpc 14"):
        store.run_context(original)


def test_without_a_metadata_store_the_metrics_come_with_the_tasks(product):
    with Sim(flavour="next", run_seconds=0.3) as sim:
        test = product.run({"load": {"open_run_page": {"count": 1}}}, "-H", sim.url, "--keep").ends_with(0)
        assert (sim.counts()["list_tasks"], test.result["operations"]["open_run_page"]["requests"]) == (1, 4)
        kfp = KfpV2(caller(sim.url))
        run_id = kfp.list_runs().items[0].id
        task_id = kfp.request("GET", f"/apis/v2beta1/runs/{run_id}/tasks")["tasks"][0]["task_id"]
        artifact = {"name": "accuracy", "type": "Metric", "number_value": 0.75, "namespace": "kubeflow"}
        body = {"artifact": artifact, "run_id": run_id, "task_id": task_id, "producer_key": "metrics"}
        kfp.request("POST", "/apis/v2beta1/artifacts", body)
        assert pipeline_metrics.from_tasks(kfp, run_id) == {"accuracy": 0.75}


@pytest.mark.parametrize(
    ("url", "through_ui", "address"),
    [
        ("https://kubeflow.example.com/pipeline", True, "https://kubeflow.example.com"),
        ("http://ml-pipeline:8888", False, "http://metadata-envoy-service:9090"),
        ("http://ml-pipeline.kubeflow.svc:8888", False, "http://metadata-envoy-service.kubeflow.svc:9090"),
        ("http://ml-pipeline.example.com", False, ""),
        ("http://localhost:8888", False, ""),
    ],
)
def test_the_store_is_looked_for_only_where_kfp_puts_it(url, through_ui, address):
    assert usual_address(url, through_ui=through_ui) == address
