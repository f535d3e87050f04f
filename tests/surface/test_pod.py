"""`python -m kfp_users.cluster.pod`, and how manifests call it. A role writes to a pod's paths, so none is run."""

import sys

import pytest
import yaml

from tests.surface.harness import commands, differences, released, run

pytestmark = pytest.mark.slow

RENDER = ["cluster", "render", "smoke", "-H", "http://ml-pipeline.kubeflow:8888", "--image", "kfp-load:1", "-n", "load"]
VARIANTS = {
    "plain": ["--name", "plain"],
    "mesh": ["--name", "mesh", "--istio", "--multi-user", "--secret", "login", "--workers", "3"],
}


def pod_contract(manifests):
    """What a user's kustomization can name, and what the image is handed."""
    found = {}
    for each in yaml.safe_load_all(manifests):
        entry = found[f"{each['kind']}/{each['metadata']['name']}"] = {}
        if each["kind"] == "ConfigMap":
            entry.update({key: value for key, value in each.get("data", {}).items() if key != "VERSION"})
            entry["has_version"] = "VERSION" in each.get("data", {})
        if each["kind"] == "Job":
            container = each["spec"]["template"]["spec"]["containers"][0]
            entry.update({key: container[key] for key in ("name", "command", "args", "envFrom")})
            entry["mounts"] = {mount["mountPath"]: True for mount in container["volumeMounts"]}
    return found


@pytest.mark.parametrize("role", ["master", "worker", "cleanup", "export"])
def test_the_module_takes_each_role(role, tmp_path):
    # The role is checked before --help ends the program.
    outcome = run(sys.executable, "-m", "kfp_users.cluster.pod", role, "--help", cwd=tmp_path)
    assert outcome.code == 0, outcome.stderr
    assert role in outcome.stdout and "--istio" in outcome.stdout and "--test-id" in outcome.stdout


def test_manifests_keep_their_names_command_settings_and_mounts(tmp_path):
    outcomes = commands({name: RENDER + flags for name, flags in VARIANTS.items()}, cwd=tmp_path)
    assert {each.code for each in outcomes.values()} == {0}, outcomes
    now = {name: pod_contract(each.stdout) for name, each in outcomes.items()}
    assert differences(now, released("manifests.json")) == []
