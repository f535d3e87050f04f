"""Runs the printed commands with a shell, against real objects."""

import copy
import json
import os
import subprocess
import uuid

import pytest

from kfp_users.installation.changes import change
from kfp_users.installation.grants import grant
from kfp_users.installation.reader import Reader
from kfp_users.installation.snapshot import describe
from kfp_users.kube.client import Kube
from kfp_users.kube.cluster import KfpServer
from kfp_users.results.installation import UNLIMITED
from tests.installation.forms import ARGO, FORMS, api_server, argo
from tests.support.fake_kube import env, from_map, no_metrics, thing

pytestmark = pytest.mark.cluster


class Namespace:
    def __init__(self, kubeconfig):
        self.kubeconfig, self.name = kubeconfig, f"kfp-load-change-{uuid.uuid4().hex[:8]}"
        self.kubectl = f"kubectl -n {self.name}"
        self.environment = os.environ | {"KUBECONFIG": kubeconfig}

    def run(self, *commands, stdin=""):
        script = "\n".join(commands)
        done = subprocess.run(["sh", "-ec", script], input=stdin, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, (script, done.stderr)
        return done.stdout

    def create(self, objects):
        service = thing("Service", "ml-pipeline", spec={"ports": [{"port": 8888}], "selector": {"app": "ml-pipeline"}})
        items = [
            {"apiVersion": "apps/v1" if each["kind"] == "Deployment" else "v1"} | each for each in [*objects, service]
        ]
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).replace("kubeflow", self.name)
        self.run(f"{self.kubectl} apply -f -", stdin=listed)

    def objects(self):
        items = json.loads(self.run(f"{self.kubectl} get deployments,configmaps,resourcequotas -o json"))["items"]
        for each in items:
            # A restart leaves its time there.
            each.get("spec", {}).get("template", {}).get("metadata", {}).pop("annotations", None)
        own = (each for each in items if each["metadata"]["name"] != "kube-root-ca.crt")
        return {each["metadata"]["name"]: each.get("spec") or each.get("data") for each in own}

    def installation(self):
        server = KfpServer(host=f"ml-pipeline.{self.name}.svc", scrape=no_metrics)
        return describe(Reader(Kube(self.kubeconfig, None), server).read([self.name]))

    def fix(self, values):
        return change(self.installation(), {name.replace("kubeflow", self.name): to for name, to in values.items()}).fix

    def values(self):
        found = self.installation()
        values = {f"quota/kubeflow/{each.name}/{name}": to for each in found.quotas for name, to in each.hard.items()}
        for each in (each for each in found.workloads if each.namespace == self.name):
            values |= {f"{each.role}/{name}": setting.value for name, setting in each.settings.items()}
            values |= {f"{each.role}/limits.{name}": value for name, value in each.limits.items()}
        return values


@pytest.fixture
def namespace(kubeconfig):
    namespace = Namespace(kubeconfig)
    namespace.run(f"kubectl create namespace {namespace.name}")
    yield namespace
    namespace.run(f"kubectl delete namespace {namespace.name} --wait=false")


@pytest.fixture
def with_pods(request):
    image = request.config.getoption("--image") or pytest.skip("no image named: pass --image")

    def running(form):
        objects = copy.deepcopy(form.objects)
        objects[0]["spec"]["replicas"] = 1
        pod = objects[0]["spec"]["template"]["spec"]
        pod["terminationGracePeriodSeconds"] = 0
        pod["containers"][0] |= {"image": image, "imagePullPolicy": "Never", "command": ["sleep", "600"]}
        return objects

    return running


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_is_changed_and_put_back(namespace, form):
    namespace.create(form.objects)
    originals, before, fix = namespace.objects(), namespace.values(), namespace.fix(form.values)
    namespace.run(*fix.commands)
    expected = {name: UNLIMITED if to is None else str(to) for name, to in (form.after or form.values).items()}
    assert namespace.values() == before | expected
    # kubectl refuses a second restart within a second, and there are no pods to wait for.
    namespace.run(*["sleep 1"] * any("restart" in each for each in fix.undo), *fix.undo)
    assert namespace.objects() == originals


def test_a_text_that_has_changed_since_fails_the_command_and_stays_as_it_is(namespace):
    form = FORMS["added under config"]
    namespace.create(form.objects)
    command = namespace.fix(form.values).commands[0]
    namespace.run(command)
    changed = namespace.objects()
    namespace.run(f"if {command}; then exit 1; fi")
    assert namespace.objects() == changed


def test_the_commands_end_when_a_new_pod_has_the_value(namespace, with_pods):
    form = api_server({"CLIENTQPS": 50, "replicas": 2}, {"qps": "7"}, env=env(CLIENTQPS=from_map("c", "qps")))
    namespace.create(with_pods(form))
    fix, show = namespace.fix(form.values), f"{namespace.kubectl} exec deployment/ml-pipeline -- printenv CLIENTQPS"
    for commands, value, replicas in ((fix.commands, "50", 2), (fix.undo, "7", 1)):
        namespace.run(*commands)
        assert [pod.ready for pod in namespace.installation().workload("api-server").pods] == [True] * replicas
        assert namespace.run(show).strip() == value


def test_argos_commands_end_when_a_new_pod_holds_the_lease(namespace, with_pods):
    identity = env(LEADER_ELECTION_IDENTITY={"fieldRef": {"fieldPath": "metadata.name"}})
    form = argo({"DEFAULT_REQUEUE_TIME": "2s"}, env=identity)
    lease = thing("Lease", ARGO, apiVersion="coordination.k8s.io/v1", spec={"holderIdentity": "gone"})
    namespace.create([*with_pods(form), lease])
    *first, last = namespace.fix(form.values).commands
    namespace.run(*first)
    [pod] = namespace.installation().workload(ARGO).pods
    with subprocess.Popen(["sh", "-c", last], env=namespace.environment) as waiting:
        with pytest.raises(subprocess.TimeoutExpired):
            waiting.wait(3)
        patch = json.dumps({"spec": {"holderIdentity": pod.name}})
        namespace.run(f"{namespace.kubectl} patch lease/{ARGO} -p '{patch}'")
        assert waiting.wait(30) == 0


@pytest.mark.parametrize("resource", ["pods.metrics.k8s.io", "/metrics"])
def test_a_grant_works_twice_and_leaves_other_rights_alone(namespace, resource):
    user, scope = f"{namespace.name} O'Neil", "" if resource.startswith("/") else namespace.name
    first, second = (grant("x", ["get"], [each], scope, f'User "{user}" cannot get') for each in ("pods/log", resource))

    def allowed():
        rights = namespace.run(f'{namespace.kubectl} auth can-i --list --as="{user}"').split()
        return [each in rights or f"[{each}]" in rights for each in ("pods/log", resource)]

    try:
        namespace.run(*first.commands, *second.commands, *second.commands)
        assert allowed() == [True, True]
        namespace.run(*second.undo)
        assert allowed() == [True, False]
    finally:
        namespace.run(*first.undo, *second.undo)
