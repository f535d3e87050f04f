"""Real pods on the cluster that --kubeconfig names, with the simulator as a pod."""

import json
import random
import re
import shutil
import signal
import time

import pytest
import yaml

from tests.cluster.support import OVERLAYS, ROOT, Namespace, SimulatorPod, invoke, need_kubectl
from tests.support.waiting import wait_until

pytestmark = pytest.mark.cluster

LONG = "duration: 10m\ndrain: 20s\nload: {create_pipeline: 1/s, start_run: 2/s}\n"
PIPELINE = """
from kfp import dsl
from words import WORD

@dsl.container_component
def say():
    return dsl.ContainerSpec(image="alpine", command=["echo", WORD])

@dsl.pipeline
def hello():
    say()
"""
AUDITOR = """
from pathlib import Path
from kfp_users import KfpUser, operation
from sizes import PADDING

class Auditor(KfpUser):
    @operation
    def audit(self):
        assert Path(__file__).with_name("padding.bin").stat().st_size == PADDING
        self.kfp.list_recurring_runs()
"""


@pytest.fixture(scope="module")
def image(request, kubeconfig):
    need_kubectl()
    return request.config.getoption("--image") or pytest.skip("no image named: pass --image IMAGE")


@pytest.fixture(scope="module")
def sim(kubeconfig, image):
    own = Namespace(kubeconfig, image, None)
    try:
        yield SimulatorPod(own)
    finally:
        own.close()


@pytest.fixture
def namespace(kubeconfig, image, tmp_path):
    made = Namespace(kubeconfig, image, tmp_path)
    yield made
    made.close()


def start_long(namespace, sim, *options):
    """A test that is sending load, and its ID."""
    (namespace.folder / "long.yaml").write_text(LONG)
    before = sim.count("create_run")
    command = namespace.start("run", "long.yaml", *namespace.options(sim.url), *options)
    wait_until(lambda: sim.count("create_run") >= before + 8 or command.process.poll(), "load")
    return command, re.search(r"Test (\S+):", command.output)[1]


def result_of(namespace, test_id):
    return json.loads((namespace.folder / "results" / test_id / "result.json").read_text())


def assert_passed(code, result):
    """On a machine that is busy with other work, the generator may rightly call itself saturated."""
    assert (code, result["verdict"]) == ((3, "invalid") if result["generator"]["saturated"] else (0, "passed"))


def test_a_master_and_two_workers_report_the_servers_own_counts(namespace, sim, tmp_path):
    files = {"hello.py": PIPELINE, "words.py": "WORD = 'hi'", "auditor.py": AUDITOR, "sizes.py": "PADDING = 1500000"}
    files["mix.yaml"] = """
        users: 10
        duration: 8s
        users_from: auditor.py
        load:
          start_run: {rate: 2/s, pipeline: hello.py}
          list_experiments: 5/s
          audit: 3/s
        expect: {run: failed == 0}
    """
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "padding.bin").write_bytes(random.Random(0).randbytes(1_500_000))
    runs_before = sim.count("create_run")

    code, output = namespace.call("run", "mix.yaml", *namespace.options(sim.url), "--include", "padding.bin")

    test_id = re.search(r"Test (\S+):", output)[1]
    result = result_of(namespace, test_id)
    operations = {name: (each["ok"], each["failed"]) for name, each in result["operations"].items()}
    assert operations == {"start_run": (16, 0), "list_experiments": (40, 0), "audit": (24, 0)}
    assert result["runs"]["accepted"] == result["runs"]["succeeded"] == 16
    assert result["runs"]["accepted"] + result["setup_runs"] == sim.count("create_run") - runs_before
    assert [worker["calls"] > 0 for worker in result["generator"]["workers"]] == [True, True]
    assert_passed(code, result)
    arrived = {path.name for path in (tmp_path / "results" / test_id).iterdir()}
    assert arrived >= {"result.json", "report.html", "runs.csv", "junit.xml"}
    assert (sim.names(test_id), namespace.left()) == ([], [])


WHO = """
import os
from kfp_users import KfpUser, operation

class Who(KfpUser):
    @operation
    def who(self):
        assert os.getuid() == 1000680000
        assert os.environ["KFP_HEADER_KUBEFLOW_USERID"]
        self.kfp.list_experiments()
"""


def test_pods_run_under_an_arbitrary_user_with_labels_and_a_header_from_a_secret(namespace, sim, tmp_path):
    (tmp_path / "who.py").write_text(WHO)
    (tmp_path / "who.yaml").write_text("duration: 4s\nusers_from: who.py\nload: {who: 2/s, start_run: 1/s}\n")
    namespace.kubectl("create", "secret", "generic", "login", "--from-literal=KFP_HEADER_KUBEFLOW_USERID=ann@a.test")
    options = ["--run-as-user", 1000680000, "--pod-label", "a.test/team=ml", "--pod-annotation", "a.test/why=a test"]
    options += ["--workers", 1, "--secret", "login", "--multi-user"]

    command = namespace.start("run", "who.yaml", *namespace.options(sim.url), *options)
    (worker,) = wait_until(lambda: namespace.get("pods", "worker"), "a worker pod")
    code = command.wait()

    assert (worker["metadata"]["labels"]["a.test/team"], worker["metadata"]["annotations"]["a.test/why"]) == (
        "ml",
        "a test",
    )
    test_id = re.search(r"Test (\S+):", command.output)[1]
    result = result_of(namespace, test_id)
    assert (result["operations"]["who"]["ok"], result["runs"]["succeeded"]) == (8, 4)
    assert_passed(code, result)
    assert (sim.names(test_id), namespace.left()) == ([], [])


def test_a_deleted_worker_makes_the_test_invalid_and_ctrl_c_stops_it_gracefully(namespace, sim):
    command, test_id = start_long(namespace, sim)
    deleted, survivor = (pod["metadata"]["name"] for pod in namespace.get("pods", "worker"))
    namespace.kubectl("delete", "pod", deleted)
    sent = sim.count("create_run")
    wait_until(lambda: sim.count("create_run") >= sent + 4, "load from the other worker")
    assert [pod["metadata"]["name"] for pod in namespace.get("pods", "worker")] == [survivor]

    command.process.send_signal(signal.SIGINT)

    assert command.wait() == 3
    result = result_of(namespace, test_id)
    assert (result["verdict"], result["complete"]) == ("invalid", True)
    assert sorted(worker["lost"] for worker in result["generator"]["workers"]) == [False, True]
    assert result["operations"]["start_run"]["ok"] >= 4
    assert result["runs"]["succeeded"] > 0
    assert (sim.names(test_id), namespace.left()) == ([], [])


def test_after_the_master_is_killed_no_worker_sends_and_stop_cleans_everything(namespace, sim):
    command, test_id = start_long(namespace, sim, "--detach")
    assert command.wait() == 0
    code, output = namespace.call("status", test_id)
    assert code == 0
    assert re.search(rf"{test_id} .* running", output)
    (master,) = namespace.get("pods", "master")
    # Frozen first, because even a forced deletion gives it time to react.
    freeze = "import psutil; [each.suspend() for each in psutil.process_iter() if '--master' in each.cmdline()]"
    namespace.kubectl("exec", master["metadata"]["name"], "--", "python", "-c", freeze)
    namespace.kubectl("delete", "pod", master["metadata"]["name"], "--grace-period=1")

    def is_quiet():
        before = sim.count("create_run")
        time.sleep(3)
        return sim.count("create_run") == before

    wait_until(is_quiet, "silence")
    assert [pod["status"]["phase"] for pod in namespace.get("pods", "worker")] == ["Running", "Running"]
    assert namespace.get("pods", "master") == []
    assert sim.names(test_id)
    assert "lost" in namespace.call("status")[1]

    assert namespace.call("stop", test_id)[0] == 0
    assert (sim.names(test_id), namespace.left()) == ([], [])


def test_results_outlive_a_deleted_master(namespace, sim):
    _, test_id = start_long(namespace, sim, "--detach", "--workers", "1")
    namespace.kubectl("delete", "pod", "-l", "app.kubernetes.io/component=master")

    assert namespace.call("fetch", test_id)[0] == 3
    result = result_of(namespace, test_id)
    assert (result["complete"], result["cleanup"]["status"]) == (True, "done")
    assert (namespace.get("pods", "master"), sim.names(test_id)) == ([], [])
    assert namespace.call("stop", test_id)[0] == 0
    assert namespace.left() == []


def test_results_too_large_for_etcd_wait_in_the_pod(namespace, sim):
    _, test_id = start_long(namespace, sim, "--detach", "--workers", "1")
    (master,) = namespace.get("pods", "master")
    grow = "import random; open('/work/results/large.bin', 'wb').write(random.Random(0).randbytes(40_000_000))"
    namespace.kubectl("exec", master["metadata"]["name"], "--", "python", "-c", grow)

    code, output = namespace.call("stop", test_id)

    assert code == 0
    assert "too large for the cluster's etcd" in output
    arrived = namespace.folder / "results" / test_id / "large.bin"
    assert arrived.read_bytes() == random.Random(0).randbytes(40_000_000)
    assert result_of(namespace, test_id)["complete"]
    assert (sim.names(test_id), namespace.left()) == ([], [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--image", "localhost/absent:1", "--pull-policy", "Never"], "The image localhost/absent:1 was not found"),
        (["--node-selector", "pool=absent", "--start-timeout", "5s"], "pod is unschedulable"),
        (["--secret", "absent"], 'secret "absent" not found'),
        (["--service-account", "absent"], 'serviceaccount "absent" not found'),
    ],
)
def test_what_keeps_pods_from_starting_is_named(namespace, sim, options, said):
    code, output = namespace.call("run", "smoke", *namespace.options(sim.url), *options)
    assert (code, namespace.left()) == (2, [])
    assert said in output
    assert "Cleaning up KFP" not in output


def test_a_quota_is_named_and_a_master_that_was_just_starting_is_removed_too(namespace, sim):
    namespace.kubectl("create", "quota", "small", "--hard=requests.cpu=600m")
    wait_until(lambda: "0/600m" in namespace.kubectl("get", "quota"), "the quota")
    code, output = namespace.call("run", "smoke", *namespace.options(sim.url))
    assert (code, namespace.left()) == (2, [])
    assert "quota refuses" in output
    assert "requests.cpu=600m" in output


def write_guest_kubeconfig(namespace):
    """The file `guest`, for a new account of that name."""
    namespace.kubectl("create", "serviceaccount", "guest")
    config = yaml.safe_load(namespace.kubectl("config", "view", "--raw", "--minify", "--flatten"))
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "guest").strip()}
    (namespace.folder / "guest").write_text(yaml.safe_dump(config))


def test_missing_rights_are_named_before_anything_is_made(namespace, sim):
    write_guest_kubeconfig(namespace)
    code, output = namespace.call("run", "smoke", *namespace.options(sim.url), "--kubeconfig", "guest")
    assert (code, namespace.left()) == (2, [])
    assert "RBAC" in output
    assert "create, list, delete on jobs" in output


def as_kfp(sim):
    """The simulator's address under KFP's name, which makes its namespace KFP's."""
    if "ml-pipeline" not in sim.namespace.kubectl("get", "services"):
        sim.namespace.kubectl("expose", "service", "simulator", "--name", "ml-pipeline")
    return f"http://ml-pipeline.{sim.namespace.name}.svc:8888"


def read_roles_of(namespace, test_id):
    kinds, label = "roles,rolebindings,clusterroles,clusterrolebindings", f"app.kubernetes.io/instance={test_id}"
    return json.loads(namespace.kubectl("get", kinds, "-A", "-l", label, "-o", "json"))["items"]


def master_may(namespace, test_id, verb, resource, where=""):
    resource, _, subresource = resource.partition("/")
    resource, _, group = resource.partition(".")
    right = {"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": where}
    spec = {"user": f"system:serviceaccount:{namespace.name}:kfp-load-{test_id}", "resourceAttributes": right}
    review = json.dumps({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec})
    return json.loads(namespace.kubectl("create", "-f", "-", "-o", "json", text=review))["status"]["allowed"]


def test_the_master_may_only_read_and_its_roles_go_with_the_test(namespace, sim):
    command, test_id = start_long(namespace, sim, "-H", as_kfp(sim), "--workers", "1", "--detach")
    assert (command.wait(), "goes on" in command.output) == (0, False)
    kfp = sim.namespace.name
    allowed = [("watch", "workflows.argoproj.io", kfp), ("get", "pods/proxy", kfp), ("get", "nodes.metrics.k8s.io")]
    refused = [("get", "nodes/proxy"), ("get", "secrets", kfp), ("get", "configmaps", kfp), ("list", "pods")]
    assert [master_may(namespace, test_id, *each) for each in allowed + refused] == [True] * 3 + [False] * 4
    cluster_wide = [each for each in read_roles_of(namespace, test_id) if each["kind"].startswith("Cluster")]
    assert [each["metadata"]["ownerReferences"][0]["name"] for each in cluster_wide] == [namespace.name] * 6

    assert namespace.call("stop", test_id)[0] == 0

    assert (read_roles_of(namespace, test_id), namespace.left()) == ([], [])


def test_a_user_who_may_grant_only_some_roles_gets_the_test_and_is_told_what_is_missing(namespace, sim):
    write_guest_kubeconfig(namespace)
    guest = f"--serviceaccount={namespace.name}:guest"
    for each in (namespace, sim.namespace):
        each.kubectl("create", "rolebinding", namespace.name, "--clusterrole=admin", guest)
    options = ["-H", as_kfp(sim), "--workers", "1", "--kubeconfig", "guest", "--allow-node-proxy", "--detach"]
    command, test_id = start_long(namespace, sim, *options)
    assert command.wait() == 0
    assert "won't show the health, CPU and memory of the nodes: in this cluster, you may not" in command.output
    assert "won't show CPU throttling" in command.output
    assert "A cluster administrator can" in command.output
    assert master_may(namespace, test_id, "get", "pods/log", sim.namespace.name)
    assert master_may(namespace, test_id, "list", "deployments.apps", sim.namespace.name)
    assert not master_may(namespace, test_id, "list", "nodes")

    code, output = namespace.call("stop", test_id, "--kubeconfig", "guest")

    assert (code, "may not remove" in output) == (0, False)
    assert result_of(namespace, test_id)["runs"]["accepted"] > 0
    assert (read_roles_of(namespace, test_id), namespace.left()) == ([], [])


def test_a_job_with_a_sidecar_ends_and_a_test_that_could_not_run_is_not_repeated(namespace, sim):
    """The sidecar imitates Istio's: it runs until it is asked to quit."""
    proxy = (
        "from http.server import *\n"
        "class Quit(BaseHTTPRequestHandler):\n"
        "    def do_POST(self): self.send_response(200); self.end_headers()\n"
        "HTTPServer(('127.0.0.1', 15020), Quit).handle_request()"
    )
    options = [*namespace.options(sim.url), "-n", namespace.name, "--name", "mesh", "--istio", "--no-cluster"]
    objects = list(yaml.safe_load_all(invoke("render", "smoke", *options).stdout))[:-1]
    objects[0]["data"]["VERSION"] = "0.0.1"
    containers = objects[-1]["spec"]["template"]["spec"]["containers"]
    containers.insert(0, containers[0] | {"name": "istio-proxy", "command": ["python", "-c", proxy], "args": []})
    namespace.create(*objects)

    namespace.kubectl("wait", "--for=condition=Failed", "job/kfp-load-mesh-master", "--timeout=120s")

    assert len(namespace.get("pods", "master")) == 1
    assert "the manifests are for version 0.0.1" in namespace.call("status", "mesh")[1]


def test_a_worker_of_another_version_is_named(namespace, sim):
    options = [*namespace.options(sim.url), "-n", namespace.name, "--name", "stale", "--workers", "1", "--no-cluster"]
    objects = list(yaml.safe_load_all(invoke("render", "smoke", *options).stdout))
    (worker,) = objects[-1]["spec"]["template"]["spec"]["containers"]
    older = (
        "cp -r /opt/kfp-load/lib/*/site-packages/kfp_users /tmp"
        " && echo '__version__ = \"0.0.1\"' >> /tmp/kfp_users/__init__.py"
        ' && PYTHONPATH=/tmp exec "$@"'
    )
    worker["command"] = ["sh", "-c", older, "sh", *worker["command"]]
    namespace.create(*objects)

    code, output = namespace.call("fetch", "stale", "--wait")

    assert code == 2
    assert "0.0.1" in output


def adapted(overlay, namespace, host):
    """A copy of an overlay, edited as the manual says."""
    folder = shutil.copytree(ROOT / "deploy" / overlay, namespace.folder / overlay)
    text = (folder / "kustomization.yaml").read_text()
    kustomization = yaml.safe_load(text.replace("value: kubeflow}", f"value: {namespace.name}}}"))
    name, _, tag = namespace.image.rpartition(":")
    kustomization |= {"namespace": namespace.name, "images": [{"name": "kfp-load", "newName": name, "newTag": tag}]}
    kustomization["configMapGenerator"][0]["literals"] = [
        f"HOST={host}",
        "WORKERS=1",
        "SCENARIO=scenario.yaml",
        "OPTIONS=-t 6s",
    ]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    return folder


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_every_overlay_passes_a_dry_run_in_a_restricted_namespace(namespace, overlay):
    folder = adapted(overlay, namespace, "http://ml-pipeline:8888")
    # Pod Security only warns about a Job's template.
    made = namespace.kubectl("apply", "-k", folder, "--dry-run=server", "--warnings-as-errors")
    assert f"job.batch/kfp-load-{overlay}-master created (server dry run)" in made


def test_kubectl_apply_runs_the_standalone_overlay_to_its_end(namespace, sim):
    folder = adapted("standalone", namespace, sim.url)
    (folder / "scenario.yaml").write_text("load: {start_run: 1/s, list_runs: 2/s}")
    namespace.kubectl("apply", "-k", folder)

    code, _ = namespace.call("fetch", "standalone", "--wait", "--results", "out")

    result = json.loads((namespace.folder / "out" / "result.json").read_text())
    assert_passed(code, result)
    assert result["runs"]["succeeded"] == 6
    for job, condition in (("master", "Failed" if code else "Complete"), ("worker", "Complete")):
        namespace.kubectl("wait", f"--for=condition={condition}", f"job/kfp-load-standalone-{job}", "--timeout=120s")
    assert sim.names(result["test_id"]) == []
    namespace.kubectl("delete", "-k", folder)
    wait_until(lambda: not namespace.left(), "the removal of the results with their Job")
