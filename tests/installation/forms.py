"""The forms in which a setting can be set, each with a change to make. Values are by the names that `change` takes."""

from typing import NamedTuple

from tests.support.fake_kube import deployment, env, from_map, thing

# It stands for other people's data, with what a shell, sed, JSON, YAML or a Go template might trip over.
FOREIGN = r"""hunter2 '"&<>\n\1 $(x) `y` {{z}} %s é"""
ARGO = "workflow-controller"
BLOCK = f"""\
# {FOREIGN}
parallelism: 1
artifactRepository:
    archiveLogs: true  # why
    s3: {{bucket: b}}
workflowDefaults:
  spec:
    activeDeadlineSeconds: 60
    templateDefaults:
      retryStrategy:
        limit: '2'
"""
CONFIG_JSON = (
    '{\n\t"Password": "hunter2",\n\t"clientqps": 25,\n\t"DBConfig": {"MySQLConfig": {"GroupConcatMaxLen": "9"}}}'
)
SCRIPT = f"# {FOREIGN}\nexec /bin/persistence_agent \\\n  --numWorker 3 --clientQPS=${{QPS:-12}}"


class Form(NamedTuple):
    objects: list
    values: dict
    # What the settings are afterwards, where that is not `values`.
    after: dict | None = None


def _of(component, workload, values, data, after):
    config_map = (
        [] if data is None else [thing("ConfigMap", f"{ARGO}-configmap" if component == ARGO else "c", data=data)]
    )
    api_server = [] if component == "api-server" else [deployment("ml-pipeline", replicas=0)]
    values, after = ({f"{component}/{name}": value for name, value in each.items()} for each in (values, after or {}))
    return Form([workload, *config_map, *api_server], values, values | after)


def api_server(values, data=None, after=None, **container):
    return _of("api-server", deployment("ml-pipeline", "a/b:2.17.0", replicas=0, **container), values, data, after)


def agent(values, image="a/kfp-persistence-agent:2.17.0", **container):
    workload = deployment("ml-pipeline-persistenceagent", image, replicas=0, **container)
    return _of("persistence-agent", workload, values, None, None)


def argo(values, data=None, after=None, version="v4.0.5", **container):
    return _of(ARGO, deployment(ARGO, f"a/b:{version}", replicas=0, **container), values, data or {}, after)


QPS = {"CLIENTQPS": 50, "CLIENTBURST": 100}
MOUNTED = {
    "volumes": [{"name": "v", "configMap": {"name": "c", "items": [{"key": "own.json", "path": "config.json"}]}}],
    "volumeMounts": [{"name": "v", "mountPath": "/config"}],
}
FORMS = {
    "a variable, and one that is not set": api_server(QPS, env=env(N="1", CLIENTQPS="$(N)0", LAST="1")),
    "a key of another name, and an optional one that is missing": api_server(
        QPS, {"qps": "7"}, env=env(CLIENTQPS=from_map("c", "qps"), CLIENTBURST=from_map("c", "burst", optional=True))
    ),
    "envFrom": api_server(QPS, {"QPS": "7"}, envFrom=[{"configMapRef": {"name": "c"}, "prefix": "CLIENT"}]),
    "config.json": api_server(QPS | {"GroupConcatMaxLen": 10**7}, {"own.json": CONFIG_JSON}, **MOUNTED),
    "limits": api_server({"limits.memory": "2Gi", "limits.cpu": 2}, resources={"limits": {"memory": "1Gi"}}),
    "flags in args, which beat variables": argo(
        {"--qps": 80.5, "--burst": None, "--workflow-workers": 64},
        after={"--burst": 30},
        command=[ARGO],
        args=["--qps", "40", "--burst=60", "--namespaced"],
        env=env(ARGO_QPS="1"),
    ),
    "flags where there are no args": argo({"--qps": 80, "--burst": 120}),
    "flags in the command, and one that refers to a variable": agent(
        {"NUM_WORKERS": 8, "--clientQPS": 50, "--clientBurst": 100},
        command=["persistence_agent", "-clientQPS=9", "--numWorker=$(N)"],
        env=env(N="3"),
    ),
    "flags in a script": agent(
        {"NUM_WORKERS": 8, "--clientQPS": 50, "--clientBurst": 100}, command=["sh", "-ec"], args=[SCRIPT]
    ),
    "flags that the image's command lacks": agent({"NUM_WORKERS": 8, "--clientQPS": 50, "--clientBurst": 100}),
    "a key for each of Argo's settings": argo(
        {"parallelism": 20, "namespaceParallelism": 5, "resourceRateLimit": 2.5, "workflowDefaults.parallelism": 4},
        {"parallelism": "1", "workflowDefaults": f"spec:\n  # {FOREIGN}\n  podGC: {{}}\n"},
        {"resourceRateLimit.burst": 3},
    ),
    "Argo's keys, removed": argo(
        {"parallelism": None, "resourceRateLimit": None},
        {"parallelism": "1", "resourceRateLimit": "limit: 1\nburst: 2\n"},
        {"resourceRateLimit.burst": None},
    ),
    "all under config": argo(
        {"parallelism": 10, "archiveLogs": "false", "workflowDefaults.activeDeadlineSeconds": None}, {"config": BLOCK}
    ),
    "added under config": argo(
        {"namespaceParallelism": 5, "resourceRateLimit": 9, "workflowDefaults.parallelism": 4},
        {"config": BLOCK},
        {"resourceRateLimit.burst": 9, "parallelism": 1},
        version="v3.7.3",
    ),
    "a quota": Form(
        [deployment("ml-pipeline", replicas=0), thing("ResourceQuota", "q", spec={"hard": {"count/pods": "9"}})],
        {"quota/kubeflow/q/count/pods": "1k"},
    ),
}
