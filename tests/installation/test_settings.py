import msgspec
import pytest

from kfp_users.installation.objects import Service, WorkloadObject
from kfp_users.installation.roles import image_version, main_container, role_of
from kfp_users.installation.snapshot import describe
from kfp_users.results.installation import Setting
from tests.support.fake_kube import MockKube, deployment, env, from_map, recorded, thing

SECRET = {"secretKeyRef": {"name": "s", "key": "k"}}


def settings_of(role, *objects):
    api_server = [] if role == "api-server" else [deployment("ml-pipeline")]
    kube = MockKube([*objects, *api_server], lambda namespace, resource: resource != "secrets")
    settings = kube.installation().workload(role).settings
    return {name: msgspec.structs.replace(each, place=None) for name, each in settings.items()}


def test_the_settings_of_a_real_installation():
    installation = MockKube(recorded()).installation()
    assert {
        each.role: (each.version, {name: (value.value, value.default) for name, value in each.settings.items()})
        for each in installation.workloads
    } == {
        "api-server": (
            "2.17.0",
            {
                "CLIENTQPS": ("5", True),
                "CLIENTBURST": ("10", True),
                "GOMEMLIMIT": ("unlimited", True),
                "GroupConcatMaxLen": ("4194304", True),
                "ConMaxLifeTime": ("120s", True),
            },
        ),
        "persistence-agent": (
            "2.17.0",
            {
                "NUM_WORKERS": ("2", False),
                "--clientQPS": ("5", True),
                "--clientBurst": ("10", True),
                "TTL_SECONDS_AFTER_WORKFLOW_FINISH": ("86400", False),
            },
        ),
        "workflow-controller": (
            "v4.0.5",
            {
                "parallelism": ("unlimited", True),
                "namespaceParallelism": ("unlimited", True),
                "resourceRateLimit": ("unlimited", True),
                "resourceRateLimit.burst": ("unlimited", True),
                "workflowDefaults.parallelism": ("unlimited", True),
                "workflowDefaults.activeDeadlineSeconds": ("unlimited", True),
                "archiveLogs": ("false", True),
                "--pod-cleanup-workers": ("4", True),
                "--qps": ("20", True),
                "--burst": ("30", True),
                "--workflow-workers": ("32", True),
                "DEFAULT_REQUEUE_TIME": ("10s", True),
            },
        ),
        "schedule-controller": ("2.17.0", {"CLIENT_QPS": ("10", False), "CLIENT_BURST": ("20", False)}),
    }
    assert [len(each.pods) for each in installation.workloads] == [1, 1, 1, 1]
    assert (installation.quotas, installation.node_count, installation.nodes[0].allocatable["pods"]) == ([], 1, "110")


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({"env": env(CLIENTQPS="50")}, Setting("50")),
        ({"env": env(CLIENTQPS=from_map("c", "qps"))}, Setting("30", source="configmap/c")),
        ({"env": env(CLIENTQPS=from_map("c", "none", optional=True))}, Setting("5", default=True)),
        ({"env": env(CLIENTQPS=from_map("gone", "qps"))}, Setting(None, source="configmap/gone")),
        ({"env": env(QPS=from_map("c", "qps"), CLIENTQPS="$(QPS)0")}, Setting("300")),
        ({"env": env(CLIENTQPS="$(LATER)", LATER="1")}, Setting(None)),
        ({"env": env(CLIENTQPS=SECRET)}, Setting(None)),
        ({"env": env(QPS=SECRET, CLIENTQPS="$(QPS)")}, Setting(None)),
        ({"env": env(DB_PASSWORD="123456", CLIENTQPS="$(DB_PASSWORD)")}, Setting(None)),
        ({"env": env(CLIENTQPS="hunter2")}, Setting(None)),
        ({"envFrom": [{"configMapRef": {"name": "c"}, "prefix": "CLIENT"}]}, Setting("40", source="configmap/c")),
        ({"envFrom": [{"configMapRef": {"name": "c"}}]}, Setting("5", default=True)),
        ({"envFrom": [{"secretRef": {"name": "s"}}]}, Setting(None)),
        ({"envFrom": [{"secretRef": {"name": "s"}, "prefix": "AWS_"}]}, Setting("5", default=True)),
        ({"envFrom": [{"secretRef": {"name": "s"}}], "env": env(CLIENTQPS="7")}, Setting("7")),
        (
            {
                "volumes": [{"name": "v", "configMap": {"name": "c"}}],
                "volumeMounts": [{"name": "v", "mountPath": "/config/config.json", "subPath": "config.json"}],
            },
            Setting("25", source="configmap/c"),
        ),
    ],
)
def test_a_variable_is_followed_to_its_value_but_never_into_a_secret(container, expected):
    config_map = thing("ConfigMap", "c", data={"qps": "30", "QPS": "40", "config.json": '{"ClientQPS": 25}'})
    assert settings_of("api-server", deployment("ml-pipeline", **container), config_map)["CLIENTQPS"] == expected


@pytest.mark.parametrize(
    ("container", "workers", "qps"),
    [
        ({}, Setting("2", default=True), "5"),
        ({"command": ["agent", "--numWorker=8", "-clientQPS", "50"]}, Setting("8", False, "flag", "--numWorker"), "50"),
        ({"command": ["agent"], "env": env(NUM_WORKERS="9")}, Setting("2", True, "flag", "--numWorker"), "5"),
        ({"args": ["agent", "--numWorker=$(NUM_WORKERS)"], "env": env(NUM_WORKERS="9")}, Setting("9"), "5"),
        (
            {"command": ["sh", "-c", "agent \\\n --numWorker ${NUM_WORKERS} --clientQPS=${Q:-12}"]},
            Setting("2", default=True),
            "12",
        ),
    ],
)
def test_the_agents_variables_count_only_if_its_command_passes_them_on(container, workers, qps):
    settings = settings_of("persistence-agent", deployment("ml-pipeline-persistenceagent", **container))
    assert (settings["NUM_WORKERS"], settings["--clientQPS"].value) == (workers, qps)


@pytest.mark.parametrize(("version", "qps"), [("2.5.0", "5"), ("2.16.0", "80")])
def test_an_older_schedule_controller_ignores_its_variable(version, qps):
    controller = deployment("ml-pipeline-scheduledworkflow", f"a/b:{version}", env=env(CLIENT_QPS="80"))
    assert settings_of("schedule-controller", controller)["CLIENT_QPS"].value == qps


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (
            {
                "parallelism": "3",
                "namespaceParallelism": "0",
                "resourceRateLimit": "limit: 0.5\nburst: 2\n",
                "workflowDefaults": "spec:\n  parallelism: 4\n",
            },
            ["3", "unlimited", "0.5", "4"],
        ),
        ({"config": "parallelism: 3\nresourceRateLimit: {limit: 10}"}, ["3", "unlimited", "10", "unlimited"]),
        ({"config": "parallelism: [3"}, [None] * 4),
    ],
)
def test_argos_configmap_in_both_of_its_forms(data, expected):
    argo = deployment("workflow-controller", args=["--configmap", "own", "--qps=40"], env=env(ARGO_BURST="60"))
    settings = settings_of("workflow-controller", argo, thing("ConfigMap", "own", data=data))
    names = ("parallelism", "namespaceParallelism", "resourceRateLimit", "workflowDefaults.parallelism")
    assert [settings[name].value for name in (*names, "--qps", "--burst")] == [*expected, "40", "60"]
    assert settings["parallelism"].source == "configmap/own"


@pytest.mark.parametrize(
    ("version", "written", "uncertain"),
    [
        ("v3.7.3", "2030-01-02", {"parallelism", "namespaceParallelism"}),
        ("v4.0.5", "2030-01-02", {"namespaceParallelism"}),
        ("v4.0.8", "2030-01-02", set()),
        ("v3.7.3", "2029-12-31", set()),
    ],
)
def test_a_value_that_was_written_after_argo_read_it_is_uncertain(version, written, uncertain):
    config_map = thing(
        "ConfigMap", "workflow-controller-configmap", data={"parallelism": "3", "namespaceParallelism": "2"}
    )
    fields = {"f:data": {f"f:{key}": {} for key in config_map["data"]}}
    config_map["metadata"]["managedFields"] = [{"time": f"{written}T00:00:00Z", "fieldsV1": fields}]
    status = {"containerStatuses": [{"name": "main", "state": {"running": {"startedAt": "2030-01-01T00:00:00Z"}}}]}
    pod = thing("Pod", "workflow-controller-1", labels={"app": "workflow-controller"}, status=status)
    settings = settings_of("workflow-controller", deployment("workflow-controller", f"a:{version}"), config_map, pod)
    assert {name for name, each in settings.items() if each.uncertain} == uncertain


def test_a_workloads_addresses_are_those_of_the_services_that_select_it():
    def service(name, app, ip):
        return thing("Service", name, spec={"selector": {"app": app}, "clusterIPs": [ip]})

    services = [service("mysql", "mysql", "10.0.0.1"), service("db", "mysql", "None"), service("x", "x", "10.0.0.2")]
    snapshot = MockKube([deployment("ml-pipeline"), deployment("mysql"), *services]).reader().read([])
    snapshot.services = msgspec.convert(services, list[Service])
    assert describe(snapshot).workload("database").addresses == ["mysql", "10.0.0.1", "db"]


@pytest.mark.parametrize(
    ("name", "image", "role"),
    [
        ("metadata-grpc-deployment", "a", "metadata-store"),
        ("ml-pipeline-ui", "a", "ui"),
        ("ml-pipeline-ui-artifact", "a", "other"),
        ("ml-pipeline-viewer-crd", "a", "other"),
        ("katib-mysql", "mysql:8", "other"),
        ("argo-workflows-workflow-controller", "a", "workflow-controller"),
        ("ds-pipeline-dspa", "a", "api-server"),
        ("ds-pipeline-persistenceagent-dspa", "a", "persistence-agent"),
        ("ds-pipeline-workflow-controller-dspa", "a", "workflow-controller"),
        ("ds-pipeline-metadata-grpc-dspa", "a", "metadata-store"),
        ("ds-pipeline-metadata-envoy-dspa", "a", "other"),
        ("mariadb-dspa", "a", "database"),
        ("renamed", "gcr.io/ml-pipeline/api-server:1.8.22", "api-server"),
        ("renamed", "mirror:5000/kfp-persistence-agent@sha256:00", "persistence-agent"),
        ("shop", "example.com/api-server:1", "other"),
    ],
)
def test_roles(name, image, role):
    assert role_of(msgspec.convert(deployment(name, image), WorkloadObject)) == role


def test_a_sidecar_is_not_the_main_container():
    workload = deployment("ml-pipeline", "mirror:5000/server:2.5.0@sha256:00")
    workload["spec"]["template"]["spec"]["containers"].insert(0, {"name": "oauth-proxy", "image": "proxy:1"})
    assert image_version(main_container(msgspec.convert(workload, WorkloadObject)).image) == "2.5.0"
    assert image_version("mirror:5000/server@sha256:00") is None
