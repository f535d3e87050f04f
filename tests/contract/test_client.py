"""Every method of kfp-load's own client, through both API versions. `kfp` only sets up and clears away."""

import json
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from kfp_users.api.client import Launch
from kfp_users.api.objects import VersionRef, unix_time
from kfp_users.api.paging import every
from kfp_users.api.server import connect
from kfp_users.api.transport import Target
from kfp_users.api.v2 import KfpV2
from tests.contract.plain import MISSING, ok, spec
from tests.support.raw_http import failure
from tests.support.waiting import wait_until

PACKAGE = SimpleNamespace(filename="pipeline.yaml", data=json.dumps(spec()).encode())


@pytest.fixture
def session(kfp, namespaces):
    transport, server = connect(Target(url=kfp.url), namespaces, 120, Counter(), kfp.version)
    yield SimpleNamespace(server=server, send=lambda request: transport.send(request)[0])
    transport.close()


@pytest.fixture
def client(session, namespace):
    return session.server.client(session.send, namespace)


def launch(source, seconds=0):
    return Launch(version=VersionRef(*source), parameters={"seconds": seconds})


def ids(page):
    return {item.id for item in page.items}


def ended(client, run):
    return wait_until(lambda: (now := client.get_run(run.id)).ended and now)


def test_the_server_is_detected(kfp, session, namespaces):
    server = session.server
    assert (server.api, server.multi_user, server.namespaces) == (kfp.version, bool(namespaces), namespaces or [""])
    assert server.metrics and not server.tekton


def test_pipelines_and_versions(kfp, client):
    name = kfp.unique()
    pipeline = client.upload_pipeline(name, PACKAGE)
    kfp._pipelines.append(pipeline.id)
    assert client.get_pipeline(pipeline.id).name == pipeline.name == name
    assert ids(client.list_pipelines(named=name, sort_by="created_at desc")) == {pipeline.id}
    assert failure(client.upload_pipeline, name, PACKAGE).status == 409
    version = client.upload_version(pipeline.id, "second", PACKAGE)
    assert client.get_version(pipeline.id, version.id).name == version.name == "second"
    first = client.list_versions(pipeline.id, page_size=1)
    second = client.list_versions(pipeline.id, page_size=1, page_token=first.next_page_token)
    assert (first.total_size, second.next_page_token) == (2, "")
    assert {each.name for each in (*first.items, *second.items)} == {name, "second"}
    for each in list(every(client.list_versions, pipeline.id)):
        client.delete_version(pipeline.id, each.id)
    client.delete_pipeline(pipeline.id)
    assert failure(client.get_pipeline, pipeline.id).status == 404


def test_experiments(kfp, client):
    name = f"{kfp.unique()} é+1 & 50%"
    experiment = client.create_experiment(name)
    kfp._experiments.append(experiment.id)
    assert client.get_experiment(experiment.id).name == name
    assert ids(client.list_experiments(named=name)) == {experiment.id}
    client.archive_experiment(experiment.id)
    raw = client.request("get", f"{client.ROOT}/experiments/{experiment.id}")
    assert raw["storage_state"].endswith("ARCHIVED")
    client.delete_experiment(experiment.id)
    assert failure(client.get_experiment, experiment.id).status == 404


def test_runs_and_their_filters(kfp, client, experiment, source):
    name = kfp.unique()
    short = client.create_run(f"{name}-short", experiment, launch(source))
    long = client.create_run(f"{name}-long", experiment, launch(source, 300))
    done = ended(client, short)
    assert done.succeeded and unix_time(done.finished_at) >= unix_time(done.created_at)
    assert done.pipeline_version_reference.pipeline_version_id == source[1]
    assert short.id.encode() in client.get_run_json(short.id, full=True)

    def listed(**conditions):
        return ids(client.list_runs(experiment_id=experiment, **conditions))

    both = {short.id, long.id}
    assert listed() == listed(unarchived=True) == ids(client.list_runs(named=name)) == both
    assert listed(ended=True) == listed(state="SUCCEEDED") == {short.id}
    assert ids(client.list_runs(ids=[short.id, long.id, MISSING], ended=True)) == {short.id}
    assert listed(names=[long.name, "other"]) == {long.id}
    created = int(unix_time(short.created_at))
    assert (listed(created_after=created - 1), listed(created_after=created + 3600)) == (both, set())
    first = client.list_runs(experiment_id=experiment, ids=list(both), page_size=1)
    assert ids(first) | listed(ids=list(both), page_size=1, page_token=first.next_page_token) == both
    client.archive_run(short.id)
    assert listed(unarchived=True) == {long.id}
    wait_until(lambda: listed(state="RUNNING"))
    client.terminate_run(long.id)
    assert not ended(client, long).succeeded
    assert listed(ended=True) == both
    client.delete_run(long.id)
    assert failure(client.get_run, long.id).status == 404


def test_runs_are_filtered_on_their_experiment(kfp, session, client, experiment, source):
    run = client.create_run(kfp.unique(), experiment, launch(source))
    assert client.count_runs() >= 1
    if kfp.v1 or (session.server.version or "").startswith("2.0."):
        return
    assert ids(client.list_runs(experiment_ids=[experiment, MISSING])) == {run.id}

    def outside(excluded, above=experiment[:8], below=f"{experiment[:8]}z"):
        return ids(client.list_runs_outside(excluded, above=above, below=below, named=run.name))

    # As many as cleanup sends at once.
    others = [f"{number:08}{MISSING[8:]}" for number in range(40)]
    assert outside(others) == {run.id}
    assert outside([*others[1:], experiment]) == outside([], above=experiment) == outside([], below=experiment) == set()


def test_an_inline_run_fails_and_is_retried(kfp, client, experiment):
    inline = Launch(inline=json.dumps(spec("kfp-load-fail", 1)).encode()).with_parameters({"seconds": 0})
    run = client.create_run(kfp.unique(), experiment, inline)
    assert not ended(client, run).succeeded
    client.retry_run(run.id)
    assert not ended(client, run).succeeded


def test_recurring_runs(kfp, client, experiment, source):
    name, now = kfp.unique(), int(time.time())
    # Its one slot is due now.
    times = {"interval": 3600, "start": now - 3600, "end": now + 600}
    schedule = client.create_recurring_run(name, experiment, launch(source), **times)
    assert client.get_recurring_run(schedule.id).name == name
    assert ids(client.list_recurring_runs(named=name)) == {schedule.id}
    (run,) = wait_until(lambda: client.list_runs(experiment_id=experiment).items)
    assert run.recurring_run_id == schedule.id
    client.disable_recurring_run(schedule.id)
    raw = ok(kfp.get(f"{kfp.schedules}/{schedule.id}"))
    assert not raw.get("enabled") and raw.get("mode") != "ENABLE"
    client.enable_recurring_run(schedule.id)
    raw = ok(kfp.get(f"{kfp.schedules}/{schedule.id}"))
    assert raw.get("enabled") or raw.get("mode") == "ENABLE"
    client.delete_recurring_run(schedule.id)
    assert failure(client.get_recurring_run, schedule.id).status == 404


def test_metrics(kfp, session, client, namespace, experiment, source):
    if not kfp.v1:
        listing = KfpV2(session.send, namespace).list_metric_artifacts
        if session.server.artifact_api:
            assert all(metric.name for metric in listing().items)
        else:
            assert failure(listing).status == 404
        return
    run = client.create_run(kfp.unique(), experiment, launch(source))
    client.report_metrics(run.id, {"loss": 0.0, "accuracy": 0.5})
    client.report_metrics(run.id, {"accuracy": 0.9})
    assert failure(client.report_metrics, run.id, {"not valid": 1}).error_class == "bad reply"
    (listed,) = client.list_runs(experiment_id=experiment).items
    assert {metric.name: metric.number_value for metric in listed.metrics} == {"loss": 0.0, "accuracy": 0.5}


def test_an_object_is_listed_in_its_own_namespace_only(kfp, session, client, namespaces, experiment, source):
    run = client.create_run(kfp.unique(), experiment, launch(source))
    names = client.get_experiment(experiment).name, client.get_pipeline(source[0]).name
    for number, namespace in enumerate(namespaces or [""]):
        there = session.server.client(session.send, namespace)
        pages = there.list_experiments(named=names[0]), there.list_pipelines(named=names[1])
        found = set().union(*map(ids, (*pages, there.list_runs(named=run.name))))
        assert found == (set() if number else {experiment, source[0], run.id})
