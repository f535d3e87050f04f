"""What the cluster tests share: the command, and a cluster seen through kubectl."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from kfp_users.cli.cluster import cluster
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
HOST = "http://ml-pipeline.kubeflow:8888"
OVERLAYS = ["standalone", "multi-user", "web", "nightly"]
# As in an activated virtual environment.
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
TIMEOUT_S = 180
# Faster, where PyYAML has it.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def invoke(*arguments):
    return CliRunner().invoke(cluster, [str(word) for word in arguments], catch_exceptions=False)


def render(*options, scenario="smoke"):
    done = invoke("render", scenario, "-H", HOST, "--image", "example/kfp-load:1", "-n", "load", *options)
    assert done.exit_code == 0, done.output
    return list(yaml.load_all(done.stdout, _LOADER))


def one(objects, kind, component=None):
    labelled = [(each, each["metadata"]["labels"]["app.kubernetes.io/component"]) for each in objects]
    (found,) = [each for each, label in labelled if each["kind"] == kind and component in (None, label)]
    return found


def rights(objects):
    """What the observers' roles grant, as (namespace, verb, resource). The whole cluster is the namespace ""."""
    return {
        (role["metadata"].get("namespace", ""), verb, f"{resource}.{rule['apiGroups'][0]}".rstrip("."))
        for role in objects
        if role["metadata"]["labels"]["app.kubernetes.io/component"] == "observer"
        for rule in role.get("rules", ())
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def need_kubectl():
    if not shutil.which("kubectl"):
        pytest.skip("kubectl is not on PATH")


class Command:
    """A running kfp-load, whose output can be read while it runs."""

    def __init__(self, arguments, folder):
        command = ["kfp-load", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = subprocess.Popen(command, cwd=folder, env=os.environ | ENVIRONMENT, **pipes)
        self.output = ""
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                print(line, end="")
                self.output += line

    def wait(self):
        code = self.process.wait(TIMEOUT_S)
        self._reader.join()
        return code


class Namespace:
    """A namespace of the test's own, at the restricted Pod Security level."""

    def __init__(self, kubeconfig, image, folder):
        self.kubeconfig, self.image, self.folder = kubeconfig, image, folder
        self.name = f"kfp-load-test-{secrets.token_hex(3)}"
        self.commands = []
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name, "labels": labels}})

    def close(self):
        for command in self.commands:
            command.process.kill()
            command.wait()
        self.kubectl("delete", "jobs,cronjobs,pods", "--all", "--force", "--grace-period=0", "--wait=false")
        self.kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, text=None):
        # An overlay names its own namespaces, and the manual applies it without -n.
        scope = [] if "-k" in arguments else ["-n", self.name]
        command = ["kubectl", "--kubeconfig", self.kubeconfig, *scope, *map(str, arguments)]
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT_S)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, *objects):
        self.kubectl("create", "-f", "-", text="\n".join(map(json.dumps, objects)))

    def get(self, kinds, component=None):
        labels = f"app.kubernetes.io/component={component}" if component else "app.kubernetes.io/name=kfp-load"
        return json.loads(self.kubectl("get", kinds, "-l", labels, "-o", "json"))["items"]

    def left(self):
        kinds = "jobs,pods,services,configmaps,networkpolicies,serviceaccounts,roles,rolebindings"
        return [f"{each['kind']}/{each['metadata']['name']}" for each in self.get(kinds)]

    def start(self, verb, *arguments):
        where = ["-n", self.name, "--kubeconfig", self.kubeconfig]
        self.commands.append(Command(["cluster", verb, *where, *arguments], self.folder))
        return self.commands[-1]

    def call(self, verb, *arguments):
        command = self.start(verb, *arguments)
        return command.wait(), command.output

    def options(self, host):
        """Small pods, so that a test fits on one small node."""
        return ["-H", host, "--image", self.image, "--worker-cpu", "400m", "--master-cpu", "500m"]


class SimulatorPod:
    def __init__(self, namespace):
        self.namespace = namespace
        self.url = f"http://simulator.{namespace.name}.svc:8888"
        container = {
            "name": "simulator",
            "image": namespace.image,
            "args": ["sim", "--port", "8888", "--bind", "0.0.0.0", "--set", "run_seconds=1"],
            # With no request, a busy machine gives it next to no time.
            "resources": {"requests": {"cpu": "300m"}},
            "readinessProbe": {"tcpSocket": {"port": 8888}, "periodSeconds": 1},
            "securityContext": {
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        metadata = {"name": "simulator", "labels": {"app": "simulator"}}
        service = {"selector": metadata["labels"], "ports": [{"port": 8888}]}
        wait_until(lambda: "default" in namespace.kubectl("get", "serviceaccounts"), "the default service account")
        namespace.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        )
        namespace.kubectl("wait", "--for=condition=Ready", "pod/simulator", "--timeout=120s")

    def _get(self, path):
        proxy = f"/api/v1/namespaces/{self.namespace.name}/pods/simulator:8888/proxy/sim/{path}"
        return json.loads(self.namespace.kubectl("get", "--raw", proxy))

    def count(self, route):
        return self._get("log?requests=false")["counts"].get(route, 0)

    def names(self, test_id):
        """The names of a test's objects on the server."""
        return [name for names in self._get("state")["names"].values() for name in names if test_id in name]
