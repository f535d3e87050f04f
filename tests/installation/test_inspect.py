import json
import os
import re
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kfp_users.cli import commands
from tests.support.fake_kube import MockKube, env, recorded, thing
from tests.support.golden import golden
from tests.support.loopback import free_port, web_server
from tests.support.messages import names
from tests.support.pods import write_kubeconfig

pytestmark = pytest.mark.slow


class Kfp:
    """Answers what preflight asks, and has one run."""

    def __init__(self):
        self.paths = []

    def __call__(self, path, query, headers):
        self.paths.append(path)
        replies = {
            "healthz": {"tag_name": "2.17.0"},
            "experiments": {},
            "pipelines": {},
            "runs": {},
            "r1": {"run_id": "r1"},
        }
        reply = replies.get(path.rpartition("/")[2])
        return (404, {}) if reply is None else (200, reply)


@pytest.fixture
def kube():
    return MockKube([*recorded(), thing("Pod", "step", labels={"pipeline/runid": "r1"})])


@pytest.fixture
def inspect(kube, tmp_path):
    kfp = Kfp()
    with web_server(kfp) as url, kube.served() as cluster:
        kubeconfig = write_kubeconfig(tmp_path, cluster)

        def run(*options, host=url):
            words = ["inspect", "-H", host, "--kubeconfig", kubeconfig, *options]
            return CliRunner().invoke(commands, words, env={"COLUMNS": "80"}, catch_exceptions=False)

        yield run


def test_faults_come_first_then_ceilings_components_and_what_was_not_read(kube, inspect):
    kube.find("Deployment", "ml-pipeline-persistenceagent")["spec"]["replicas"] = 0
    kube.allow = lambda namespace, resource: resource != "nodes"
    done = inspect()
    lines = done.output.splitlines()
    without_times = re.sub(r"^  [\d.,]+ m?s +(?=.* in all$)", "  TIME  ", done.output, flags=re.M)
    golden("inspect.txt", re.sub(r"127\.0\.0\.1:\d+", "HOST", without_times))
    assert max(len(line) for line in lines if "kubectl" not in line) <= 80
    assert done.exit_code == 0


def test_no_other_value_reaches_the_output(kube, inspect):
    container = kube.find("Deployment", "ml-pipeline")["spec"]["template"]["spec"]["containers"][0]
    container["env"] += env(DB_PASSWORD="987654", DSN="hunter2", CLIENTQPS="$(DSN)", CLIENTBURST="$(DB_PASSWORD)")
    container["env"] += env(OBJECTSTORECONFIG_HOST="hunter2.example.com")
    container["args"] = ["--token", "hunter2"]
    kube.find("ConfigMap", "workflow-controller-configmap")["data"] |= {"sso": "hunter2", "parallelism": "hunter2"}
    for output in (inspect().output, inspect("--json").output):
        assert "CLIENTBURST" in output
        assert "hunter2" not in output
        assert "987654" not in output
    assert not [path for path in kube.paths if "secrets" in path]


def test_what_is_down_is_shown_as_unconfirmed_when_the_api_does_not_answer(kube, inspect):
    kube.find("Deployment", "ml-pipeline")["status"]["readyReplicas"] = 0
    closed = f"http://127.0.0.1:{free_port()}"
    done = inspect(host=closed)
    assert "Unhealthy now (unconfirmed)" in done.output
    assert "API server (deployment/ml-pipeline in kubeflow): NotReady" in done.output
    assert done.exit_code == 0
    found = json.loads(inspect("--json", host=closed).output)
    assert (found["confirmed_by"], found["ceilings"][0]["setting"]) == (None, "CLIENTQPS")
    assert "unreachable" in found["api_error"]
    assert inspect("--no-cluster", host=closed).exit_code == 2


def test_no_cluster(kube, inspect):
    done = inspect("--no-cluster")
    assert "KFP 2.17.0" in done.output
    assert "Leave out --no-cluster." in done.output
    assert (done.exit_code, kube.paths) == (0, [])


def test_a_clusters_text_stays_text(kube, inspect):
    condition = {"type": "Ready", "status": "False", "message": "[bold]a\x1b[2J\nb"}
    kube.objects.append(thing("Node", "n", status={"conditions": [condition]}))
    assert "node/n: NotReady. [bold]a [2J b." in inspect().output


CHECK = """
from gevent import monkey; monkey.patch_all()
import sys
from kfp_users.kube.cluster import Cluster
cluster = Cluster(None, None, simulated=False)
cluster.check(timeout=0.5)
print(cluster.why_absent, bool(cluster.description), "kubernetes" in sys.modules)
"""


def checked(kubeconfig):
    environment = os.environ | {"KUBECONFIG": kubeconfig}
    return subprocess.check_output([sys.executable, "-c", CHECK], env=environment, text=True, timeout=120).strip()


def test_a_test_goes_on_without_a_cluster_that_is_missing_or_slow(tmp_path):
    assert names(checked(str(tmp_path / "none")), "no kubeconfig", "False False")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert names(checked(write_kubeconfig(tmp_path, url)), url, "500 ms", "True True")
        config = json.loads((tmp_path / "kubeconfig").read_text())
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sleep", "args": ["5"]}
        config["users"][0]["user"] = {"exec": plugin}
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        assert names(checked(str(tmp_path / "kubeconfig")), "login", "500 ms", "True True")


SITE = """
pipelines: {a: {source: sleep, recorded: {run_time: 304s, pods: 3, pod_time: 288s, requests: {}}}}
load: {start_run: {rate: 1/min, pipeline: a}}
"""


@pytest.fixture
def site(kube, tmp_path):
    kube.find("ConfigMap", "workflow-controller-configmap")["data"]["parallelism"] = "6"
    (tmp_path / "site.yaml").write_text(SITE)
    return str(tmp_path / "site.yaml")


def test_with_a_scenario_it_gives_the_multiple_that_the_limits_allow(kube, inspect, site):
    assert names(" ".join(inspect(site).output.split()), "parallelism 6", "allows 1.18")
    assert json.loads(inspect(site, "--json").output)["room"]["bounds"][0]["multiple"] == pytest.approx(360 / 304)
    kube.allow = lambda namespace, resource: resource != "resourcequotas"
    said = " ".join(inspect(site).output.split())
    assert names(said, "No multiple", "the quotas", "at most 1.18")


def test_the_limits_of_an_unconfirmed_cluster_give_no_multiple(kube, inspect, site):
    kube.objects.pop()
    assert json.loads(inspect(site, "--json").output)["room"]["bounds"] == []


def test_plan_gives_the_multiple_too(kube, site, tmp_path):
    with web_server(Kfp()) as url, kube.served() as cluster:
        command = [sys.executable, "-m", "kfp_users", "plan", site, "-H", url, "--scale", "2"]
        command += ["--kubeconfig", write_kubeconfig(tmp_path, cluster)]
        read, unread = (
            subprocess.run(command + more, capture_output=True, text=True, check=True).stdout
            for more in ([], ["--no-cluster"])
        )
    assert names(read, "parallelism 6", "only 0.59")
    assert names(unread, "No multiple") and " times" not in unread
