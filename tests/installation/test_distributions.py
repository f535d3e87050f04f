"""Finding KFP as others install it."""

import re

import pytest

from kfp_users.installation.changes import change, run_sql
from kfp_users.installation.snapshot import describe
from kfp_users.installation.table import PARTS, doing_job_of
from kfp_users.results.installation import Owner
from tests.installation.operated import DSPA, application, owned_by
from tests.support.fake_kube import MockKube, deployment, env, recorded, thing

ARGO = "workflow-controller"


def service(name, selects, address="10.96.0.1", namespace="kubeflow"):
    return thing("Service", name, namespace, spec={"selector": {"app": selects}, "clusterIPs": [address]})


def with_services(name, namespace, address):
    objects = application(name, namespace)
    services = [
        service(
            f"ds-pipeline-{part}{name}", f"ds-pipeline-{part}{name}", address if not part else "10.96.0.1", namespace
        )
        for part in ("", "metadata-grpc-")
    ]
    return objects + [owned_by(objects[0], each) for each in services]


def several():
    webhook = deployment(
        "ds-pipelines-webhook", "a/ds-pipelines-api-server", "odh", args=["--globalKubernetesWebhookMode=true"]
    )
    places = [("a", "x"), ("b", "x"), ("a", "y"), *(("a", f"z{at}") for at in range(6))]
    return [webhook, *(each for at, place in enumerate(places) for each in with_services(*place, f"10.96.1.{at}"))]


@pytest.mark.parametrize(
    ("host", "name", "namespace"), [("10.96.1.0", "a", "x"), ("10.96.1.1", "b", "x"), ("10.96.1.2", "a", "y")]
)
def test_of_several_applications_only_the_servers_is_read_and_changed(host, name, namespace):
    reader = MockKube(several()).reader(host)
    found = describe(reader.read([]))
    assert {(each.namespace, each.owner) for each in found.workloads} == {(namespace, Owner(DSPA, name))}
    assert {each.role for each in found.workloads} == {"api-server", "persistence-agent", ARGO, "metadata-store"}
    (edit,) = change(found, {f"{ARGO}/limits.cpu": 1}).patch.edits
    assert (edit.namespace, edit.object, len(reader.location.candidates)) == (namespace, f"dspa/{name}", 9)


def test_a_namespace_alone_does_not_tell_two_applications_apart():
    reader = MockKube(several(), context="").reader("ml-pipeline.x.svc.invalid")
    assert reader.read(["x"]).components is None and reader.location.proof is None


def test_a_routes_name_says_which_of_many_applications_to_ask_first():
    pod = thing("Pod", "ds-pipeline-a-1", "z5", {"app": "ds-pipeline-a"})
    kube = MockKube([*several(), pod])
    reader = kube.reader("ds-pipeline-a-z5.apps.invalid", has_run=lambda run_id: setattr(kube, "log", run_id))
    assert reader.read([]).namespace == "z5" and reader.location.proof


def charm(name):
    found = deployment(name, "registry.jujucharms.com/charm/x/oci-image@sha256:0", command=["/charm/bin/pebble"])
    found["spec"]["template"]["spec"]["containers"].insert(0, {"name": "charm", "image": "a/charm-base"})
    found["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "juju", "app.kubernetes.io/name": name}
    return found | {"kind": "StatefulSet"}


def test_charmed_kubeflow_is_found_and_none_of_its_settings_passes_for_a_default():
    names = ["kfp-api", "kfp-persistence", "argo-controller", "kfp-schedwf", "mlmd", "kfp-db", "minio", "kfp-ui"]
    backends = [service("metadata-grpc-service", "mlmd"), service("kfp-db", "kfp-db"), service("minio", "minio")]
    snapshot = MockKube([*map(charm, names), *backends]).reader("localhost").read([])
    found = describe(snapshot)
    assert [(each.name, each.container) for each in found.workloads] == [(each, "main") for each in names]
    assert "other" not in {each.role for each in found.workloads} and snapshot.not_installed == []
    assert {setting.value for each in found.workloads for setting in each.settings.values()} == {None}
    for values in ({"api-server/CLIENTQPS": 50}, {"api-server/limits.cpu": 2}):
        fix, note, _ = change(found, values)
        assert fix is None and "juju config kfp-api" in note


@pytest.mark.parametrize(
    ("name", "image", "variable", "has_client"),
    [
        ("postgres", "postgres:14", "DBCONFIG_POSTGRESQLCONFIG_HOST", False),
        ("cloudsqlproxy", "gcr.io/cloudsql-docker/gce-proxy:1.38.1", "DBCONFIG_HOST", False),
        ("mariadb-a", "registry.redhat.io/rhel9/mariadb-105@sha256:0", "DBCONFIG_HOST", True),
    ],
)
def test_a_database_gets_commands_only_where_its_client_is_known(name, image, variable, has_client):
    objects = [deployment("ml-pipeline", env=env(**{variable: "db"})), deployment(name, image), service("db", name)]
    found = MockKube(objects).installation()
    assert found.workload("database").name == name
    assert bool(run_sql(found, ("database/index", None, "i"), "a", "b").fix) == has_client
    fix = change(found, {"database/max_connections": 600}, {"database/max_connections": 151}).fix
    assert bool(fix) == has_client and "PERSIST" not in repr(fix)


def test_retention_and_the_schema_are_recorded_only_where_they_are_set():
    variables = env(RUNS_RETENTION_TIME="720h", ARCHIVED_RUNS_RETENTION_TIME="", DBCONFIG_MYSQLCONFIG_DBNAME="kfp")
    settings = MockKube([deployment("ml-pipeline", env=variables)]).installation().workload("api-server").settings
    found = {name: each.value for name, each in settings.items() if re.search("RETENTION|NAME", name)}
    assert found == {"RUNS_RETENTION_TIME": "720h", "DBCONFIG_MYSQLCONFIG_DBNAME": "kfp"}


def test_the_api_server_does_the_metadata_stores_job_only_where_none_is_seen():
    without = [each for each in recorded() if "metadata" not in each["metadata"]["name"]]
    kubes = [MockKube(recorded()), MockKube(without), MockKube(without, lambda _, resource: resource != "services")]
    found = [doing_job_of("metadata-store", each.installation()) for each in kubes]
    assert found == ["metadata-store", "api-server", "metadata-store"]


@pytest.mark.parametrize(
    ("line", "is_its"),
    [
        ("Failed to execute driver: failed to create task: rpc error: code = Internal", True),
        ("failed to execute component: failed to create artifacts in bulk: rpc error: code = Unavailable", True),
        ("failed to refresh run before status propagation: rpc error: code = DeadlineExceeded", True),
        ("failed to create containerd task: failed to start shim: rpc error: code = Unknown", False),
    ],
)
def test_a_run_pods_failed_call_for_its_task_names_the_api_server(line, is_its):
    assert bool(re.search(PARTS["api-server"].errors, line)) == is_its
