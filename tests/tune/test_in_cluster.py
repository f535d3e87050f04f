"""`kfp-load tune` on a real Kubernetes. Its KFP is the simulator, whose runs are as long as its settings say."""

import json
import re
import shutil
import signal
import subprocess

import pytest
import yaml

from kfp_users.tune.kustomize import component
from tests.cluster.support import Command
from tests.installation.forms import FORMS
from tests.installation.test_changes_in_cluster import namespace  # noqa: F401
from tests.support.fake_kube import deployment, env, from_map, thing
from tests.support.waiting import wait_until
from tests.tune.test_changer import Writer, begin, make

# ruff: noqa: F811
pytestmark = pytest.mark.cluster

# CLIENTQPS 50 shortens its runs, and 13 crashes it.
SERVER = """[ $CLIENTQPS = 13 ] && exit 3; [ $CLIENTQPS = 50 ] && seconds=2 || seconds=$USUAL
exec kfp-load sim --port 8888 --bind 0.0.0.0 --set run_seconds=$seconds"""
SCENARIO = "duration: 4s\nusers: 1\nload: {start_run: 7/s}\n"
HELPS, DOES_NOTHING, CRASHES = "api-server/CLIENTQPS=50", "api-server/CLIENTBURST=99", "api-server/CLIENTQPS=13"
WORKFLOWS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "workflows.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"plural": "workflows", "kind": "Workflow"},
        "versions": [
            {"name": "v1alpha1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}


class Site:
    def __init__(self, namespace, image, folder):
        self.namespace, self.folder, self.commands = namespace, folder, []
        server = deployment(
            "ml-pipeline",
            image,
            command=["sh", "-c", SERVER],
            env=env(CLIENTQPS=from_map("c", "qps"), USUAL=from_map("usual", "seconds")),
            imagePullPolicy="Never",
            readinessProbe={"tcpSocket": {"port": 8888}, "periodSeconds": 1},
        )
        # With 0 the pod is gone before its process, which still takes calls, and whose objects the next one lacks.
        server["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
        usual = thing("ConfigMap", "usual", data={"seconds": "7"})
        namespace.create([server, usual, thing("ConfigMap", "c", data={"qps": "5"})])
        self.kubectl("rollout status deployment/ml-pipeline --timeout=120s")
        self.url = f"http://{self.kubectl('get service ml-pipeline -o jsonpath={.spec.clusterIP}')}:8888"
        context = self.kubectl("config current-context").strip()
        self.cluster = ["--kubeconfig", namespace.kubeconfig, "--context", context]
        (folder / "s.yaml").write_text(SCENARIO)
        wait_until(lambda: self.call("plan", "s.yaml", "-H", self.url, "--no-cluster") == 0, "the Service answers")
        self.originals = self.objects()

    def kubectl(self, words, stdin=""):
        return self.namespace.run(f"{self.namespace.kubectl} {words}", stdin=stdin)

    def objects(self):
        items = json.loads(self.kubectl("get deployments,configmaps -o json"))["items"]
        return {each["metadata"]["name"]: each.get("spec") or each.get("data") for each in items}

    def start(self, *arguments):
        self.commands.append(Command(arguments, self.folder))
        return self.commands[-1]

    def call(self, *arguments):
        return self.start(*arguments).wait()

    def tune(self, *ideas, options=("--allow-changes",)):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        tries = [f"--try={each}" for each in ideas]
        return self.start(
            "tune", "s.yaml", "-H", self.url, "--goal=run-time", "--results=out", *tries, *self.cluster, *options
        )

    def undo(self):
        return self.call("tune", "--undo", *self.cluster)

    def tuning(self):
        return json.loads((self.folder / "out/tuning.json").read_text())

    def readiness(self):
        return [pod.ready for pod in self.namespace.installation().workload("api-server").pods]

    def outcomes(self):
        return [(each["outcome"], each["kept"]) for each in self.tuning()["changes"]]


@pytest.fixture
def site(namespace, request, tmp_path):
    image = request.config.getoption("--image") or pytest.skip("no image named: pass --image")
    yield (site := Site(namespace, image, tmp_path))
    for command in site.commands:
        command.process.kill()
        command.wait()
    site.kubectl("delete configmap kfp-load-tune --ignore-not-found")


def said(command, words):
    wait_until(lambda: re.search(words, command.output) or command.process.poll() is not None, words)
    assert re.search(words, command.output)


def test_it_keeps_what_helps_and_undoes_what_crashes_or_does_nothing(site):
    assert site.tune(CRASHES, HELPS, DOES_NOTHING, "api-server/CLIENTQPS=60").wait() == 0
    assert site.outcomes() == [("unhealthy", False), ("gain", True), ("no gain", False), ("worse", False)]
    tuning = site.tuning()
    # A second change of a setting begins from the first.
    assert str(tuning["changes"][-1]["from"]) == "50"
    assert tuning["before"]["run_s"] > tuning["after"]["run_s"] + 2 and tuning["installation"] == "restored"
    assert site.objects() == site.originals
    component = (site.folder / "out/component/kustomization.yaml").read_text()
    assert "qps: '50'" in component and "CLIENTBURST" not in component


def test_a_gain_that_stays_without_the_change_is_none(site):
    site.kubectl("""patch configmap usual -p '{"data": {"seconds": "2"}}'""")
    originals = site.objects()
    assert (site.tune(DOES_NOTHING).wait(), site.outcomes(), site.objects()) == (0, [("no gain", False)], originals)
    assert site.tuning()["before"]["test"].endswith("without-it")


def test_without_leave_it_changes_nothing_and_with_keep_the_undo_still_works(site):
    preview = site.tune(HELPS, options=())
    assert (preview.wait(), site.objects()) == (2, site.originals) and "from 5 to 50" in preview.output
    assert site.tune(HELPS, options=("--allow-changes", "--keep")).wait() == 0
    assert site.objects()["c"] == {"qps": "50"}
    assert (site.undo(), site.objects()) == (0, site.originals)


@pytest.mark.parametrize(
    ("idea", "moment"),
    [
        (HELPS, "Measuring the installation"),
        (HELPS, "Changing "),
        (HELPS, "Waiting until KFP works"),
        (HELPS, "Measuring with it"),
        (HELPS, "Checking that the gain"),
        (HELPS, "Kept "),
        (DOES_NOTHING, "Undoing "),
        (CRASHES, "Waiting until KFP works"),
        (CRASHES, "Not kept "),
    ],
)
def test_killed_at_any_step_the_undo_restores_it(site, idea, moment):
    said(command := site.tune(idea), moment)
    command.process.kill()
    command.wait()
    if "kfp-load-tune" in site.objects():
        assert site.tune(idea).wait() == 2
    assert (site.undo(), site.objects()) == (0, site.originals)
    # Killed after its own undo, it leaves a rollout that ends by itself.
    wait_until(lambda: site.readiness() == [True], "one pod is ready")


def test_ctrl_c_restores_it(site):
    said(command := site.tune(HELPS), "Measuring with it")
    command.process.send_signal(signal.SIGINT)
    assert (command.wait(), site.objects(), site.tuning()["ended_by"]) == (3, site.originals, "stopped")


def test_a_change_that_is_reverted_is_reported_as_that(site):
    said(command := site.tune(HELPS), "Waiting until KFP works")
    site.kubectl("""patch configmap c -p '{"data": {"qps": "5"}}'""")
    assert (command.wait(), site.outcomes(), site.objects()) == (0, [("reverted", False)], site.originals)


def test_someone_elses_run_stops_it_and_keeps_it_from_starting(site):
    site.kubectl("create -f -", json.dumps(WORKFLOWS))
    try:
        said(command := site.tune(HELPS, options=("--allow-changes", "--keep")), "Waiting until KFP works")
        workflow = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "training"}}
        site.kubectl("create -f -", json.dumps(workflow))
        assert (command.wait(), site.objects(), site.tuning()["ended_by"]) == (3, site.originals, "others at work")
        assert (refused := site.tune(HELPS)).wait() == 2 and "training" in refused.output
    finally:
        site.kubectl("delete crd workflows.argoproj.io")


@pytest.mark.parametrize("name", [name for name in FORMS if "config" not in name and "a key for each" not in name])
def test_kustomize_makes_of_the_component_what_tune_made(name, kubeconfig, tmp_path):
    kube, built = Writer(FORMS[name].objects), Writer([])
    (tmp_path / "objects.yaml").write_text("\n---\n".join(map(json.dumps, kube.objects)))
    _, changer = begin(kube)
    written, by_hand = component([make(kube, changer, FORMS[name].values)], changer.originals)
    (tmp_path / "component").mkdir()
    (tmp_path / "component/kustomization.yaml").write_bytes(written)
    (tmp_path / "kustomization.yaml").write_text("resources: [objects.yaml]\ncomponents: [component]\n")
    done = subprocess.run(["kubectl", "kustomize", tmp_path], capture_output=True, text=True)
    assert (done.stderr, by_hand) == ("", [])
    built.objects = list(yaml.safe_load_all(done.stdout))
    assert built.values() == kube.values()
