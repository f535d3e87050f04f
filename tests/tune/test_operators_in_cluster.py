"""The printed commands, tune's own edits and its component, on real custom resources. The test is their operator."""

import json
import re
import subprocess

import pytest
import yaml

from kfp_users.installation.changes import change
from kfp_users.installation.operators import OPERATORS
from kfp_users.kube.writer import KubeWriter
from kfp_users.tune.changer import Changer
from kfp_users.tune.journal import Journal
from kfp_users.tune.kustomize import component
from tests.installation.operated import CARRIED, owned_by, reconcile
from tests.installation.test_changes_in_cluster import namespace  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.cluster


def definition(kind):
    operator = OPERATORS[kind]
    plural, _, group = operator.resource.partition(".")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced" if operator.namespaced else "Cluster",
        "names": {"plural": plural, "kind": kind, "shortNames": ["dspa"] * operator.namespaced},
        "versions": [{"name": operator.version, "served": True, "storage": True, "schema": schema}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": operator.resource}, "spec": spec}


class Operated:
    def __init__(self, namespace, objects, values):
        here = re.sub(r"\bkubeflow(?!\.org)", namespace.name, json.dumps([objects, values]))
        self.namespace, (self.objects, self.values) = namespace, json.loads(here)
        resource = json.loads(namespace.run("kubectl create -o json -f -", stdin=json.dumps(self.objects[0])))
        self.name = f"{OPERATORS[resource['kind']].resource}/{resource['metadata']['name']}"
        for each in self.objects[1:]:
            each["apiVersion"] = "apps/v1" if each["kind"] == "Deployment" else "v1"
            if "ownerReferences" in each["metadata"]:
                owned_by(resource, each)
        self.operate()

    def spec(self):
        return json.loads(self.namespace.run(f"{self.namespace.kubectl} get {self.name} -o json"))["spec"]

    def operate(self):
        self.objects[0]["spec"] = self.spec()
        reconcile(self.objects)
        listed = {"apiVersion": "v1", "kind": "List", "items": self.objects[1:]}
        self.namespace.run("kubectl apply -f -", stdin=json.dumps(listed))

    def run(self, commands):
        """What follows the first command must not end before the operator has acted."""
        self.namespace.run(commands[0])
        with subprocess.Popen(["sh", "-ec", "\n".join(commands[1:])], env=self.namespace.environment) as waiting:
            with pytest.raises(subprocess.TimeoutExpired):
                waiting.wait(1)
            self.operate()
            assert waiting.wait(120) == 0


@pytest.fixture(params=CARRIED)
def operated(request, namespace):
    objects, values = CARRIED[request.param]
    name = f"crd/{OPERATORS[objects[0]['kind']].resource}"
    namespace.run("kubectl create -f -", stdin=json.dumps(definition(objects[0]["kind"])))
    try:
        namespace.run(f"kubectl wait --for condition=established {name}")
        yield Operated(namespace, objects, values)
    finally:
        namespace.run(f"kubectl delete {name}")


def test_the_commands_tune_and_its_component_make_the_same_change_and_the_undo_is_exact(operated, tmp_path):
    namespace, before = operated.namespace, operated.spec()
    (tmp_path / "resource.json").write_text(json.dumps(operated.objects[0]))
    fix, _, patch = change(namespace.installation(), operated.values)
    operated.run(fix.commands)
    after = operated.spec()
    operated.run(fix.undo)
    assert operated.spec() == before != after

    kube = KubeWriter(namespace.kubeconfig, None)
    changer = Changer(kube, journal := Journal.create(kube, namespace.name, "a test"))
    step = changer.make(patch)
    assert operated.spec() == after
    assert changer.undo([step]) == [] and operated.spec() == before
    journal.delete()

    (tmp_path / "component").mkdir()
    (tmp_path / "component/kustomization.yaml").write_bytes(component([step], changer.originals)[0])
    (tmp_path / "kustomization.yaml").write_text("resources: [resource.json]\ncomponents: [component]\n")
    assert yaml.safe_load(namespace.run(f"kubectl kustomize {tmp_path}"))["spec"] == after
