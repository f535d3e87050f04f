"""What `cluster render` prints."""

import os
import shlex
import subprocess

import pytest
import yaml

from kfp_users.cluster import layout, manifests
from kfp_users.cluster.manifests import cleanup_job
from kfp_users.cluster.read_roles import is_read_role
from kfp_users.errors import InputError
from tests.cluster.support import ENVIRONMENT, HOST, OVERLAYS, ROOT, invoke, need_kubectl, one, render, rights

STORING = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}
WATCHING = {"apiGroups": [""], "resources": ["pods", "events"], "verbs": ["list", "watch"]}


@pytest.fixture
def scenario(tmp_path):
    def write(text):
        (tmp_path / "own.yaml").write_text(f"load: {{start_run: 1/s}}\n{text}")
        return tmp_path / "own.yaml"

    return write


def pod(objects, role):
    return one(objects, "Job", role)["spec"]["template"]


def roles(objects):
    """Those that the scenario needs."""
    needed = [each for each in objects if each["kind"] == "Role" and not is_read_role(each)]
    return {each["metadata"]["namespace"]: each["rules"] for each in needed}


@pytest.mark.parametrize("role", ["master", "worker"])
def test_pods_are_restricted_and_bounded(role):
    spec = pod(render("--multi-user", "--secret", "login"), role)["spec"]
    (container,) = spec["containers"]
    assert spec["securityContext"]["runAsNonRoot"]
    assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert set(container["resources"]["requests"]) == set(container["resources"]["limits"]) == {"cpu", "memory"}
    assert spec["automountServiceAccountToken"] == (role == "master")


def test_nothing_is_run_again_and_one_lost_worker_does_not_end_the_others():
    objects = render("--workers", "5")
    master, workers = (one(objects, "Job", role)["spec"] for role in ("master", "worker"))
    assert master["backoffLimit"] == workers["backoffLimitPerIndex"] == 0
    assert "backoffLimit" not in workers
    assert master["template"]["spec"]["restartPolicy"] == workers["template"]["spec"]["restartPolicy"] == "Never"
    assert workers["parallelism"] == workers["completions"] == int(objects[0]["data"]["WORKERS"]) == 5


def test_the_grace_period_covers_the_drain_and_the_cleanup(scenario):
    objects = render(scenario=scenario("drain: 1h\nlimits: {timeout: 30s}"))
    assert pod(objects, "master")["spec"]["terminationGracePeriodSeconds"] == 3600 + 30 + 600


def test_only_this_tests_workers_reach_the_master():
    objects, other = render(), render()
    policy = one(objects, "NetworkPolicy")["spec"]
    (rule,) = policy["ingress"]
    (source,) = rule["from"]

    def selects(selector, template):
        return selector["podSelector"]["matchLabels"].items() <= template["metadata"]["labels"].items()

    assert selects(policy, pod(objects, "master"))
    assert selects(source, pod(objects, "worker"))
    assert not selects(source, pod(other, "worker"))
    assert [port["port"] for port in rule["ports"]] == [5557]


def test_a_plain_test_needs_only_to_store_its_results():
    assert roles(render()) == {"load": [STORING]}


def test_observing_and_waiting_are_granted_where_they_happen(scenario):
    objects = render(scenario=scenario("observe: [pods]\nwait_for: [daemonset/kube-system/gpu]"))
    waiting = {"apiGroups": ["apps"], "resources": ["daemonsets"], "verbs": ["get"], "resourceNames": ["gpu"]}
    assert roles(objects) == {"load": [STORING], "kubeflow": [WATCHING], "kube-system": [waiting]}
    assert objects[0]["metadata"]["annotations"][layout.ROLES_ANNOTATION] == "kube-system,kubeflow"


def test_pods_are_watched_and_read_in_the_namespace_that_the_host_names(scenario):
    objects = render("-H", "ml-pipeline.ml.svc:8888", scenario=scenario("observe: [pods]"))
    assert roles(objects) == {"load": [STORING], "ml": [WATCHING]}
    assert {where for where, _, resource in rights(objects) if resource == "pods"} == {"ml"}


def test_multi_user_gets_a_token_and_kfps_rights_in_each_namespace(scenario):
    objects = render("--multi-user", scenario=scenario("namespaces: [team-a, team-b]"))
    granted = roles(objects)
    assert granted["load"] == [STORING]
    assert granted["team-a"] == granted["team-b"]
    assert {rule["apiGroups"][0] for rule in granted["team-a"]} == {"pipelines.kubeflow.org"}
    for role in ("master", "worker"):
        (volume,) = [each for each in pod(objects, role)["spec"]["volumes"] if each["name"] == "kfp-token"]
        assert volume["projected"]["sources"][0]["serviceAccountToken"]["audience"] == "pipelines.kubeflow.org"


def test_an_existing_account_gets_no_roles():
    objects = render("--service-account", "default-editor", "--multi-user")
    assert not {each["kind"] for each in objects} & {"ServiceAccount", "Role", "RoleBinding"}
    assert pod(objects, "worker")["spec"]["serviceAccountName"] == "default-editor"


@pytest.mark.parametrize("role", ["master", "worker"])
def test_placement_and_secrets_reach_the_pods(role):
    options = "--node-selector pool=load --toleration load=yes:NoSchedule --toleration spot --pull-secret p --secret s"
    spec = pod(render(*options.split()), role)["spec"]
    assert spec["nodeSelector"] == {"pool": "load"}
    assert spec["tolerations"] == [
        {"key": "load", "value": "yes", "effect": "NoSchedule", "operator": "Equal"},
        {"key": "spot", "operator": "Exists"},
    ]
    assert spec["imagePullSecrets"] == [{"name": "p"}]
    assert {"secretRef": {"name": "s"}} in spec["containers"][0]["envFrom"]


def test_no_local_credential_is_rendered(monkeypatch):
    monkeypatch.setenv("KFP_TOKEN", "hunter2")
    assert "hunter2" not in str(render())


def test_the_sidecar_is_explicitly_enabled_or_disabled():
    assert pod(render(), "master")["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    objects = render("--istio")
    assert pod(objects, "master")["metadata"]["annotations"]["traffic.sidecar.istio.io/excludeInboundPorts"] == "5557"
    assert pod(objects, "worker")["metadata"]["annotations"]["traffic.sidecar.istio.io/excludeOutboundPorts"] == "5557"
    assert pod(objects, "worker")["spec"]["containers"][0]["args"] == ["worker", "--istio"]


def test_options_arrive_as_they_were_typed():
    settings = render("-u", "7", "-t", "1m30s", "--keep", "--", "--prometheus", "http://p/$(HOME) 'x'")[0]["data"]
    expected = ["-u", "7", "-t", "90s", "--keep", "--prometheus", "http://p/$(HOME) 'x'"]
    assert shlex.split(settings["OPTIONS"]) == expected


@pytest.mark.parametrize("text", ["12e45678", "0o17", "y", "007", ""])
def test_text_that_kubernetes_would_read_as_a_number_is_quoted(text):
    assert manifests.as_yaml([{"id": text}]) == f'id: "{text}"\n'


def test_the_cleanup_job_is_a_live_jobs_pod_with_another_task():
    model = one(render("--istio", "--secret", "login"), "Job", "master")
    model["spec"]["template"]["metadata"]["labels"] |= {"controller-uid": "1", layout.JOB_NAME_LABEL: "old"}
    template = manifests.cleanup_job(model, "abc")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert container["args"] == ["cleanup", "--istio", "--test-id", "abc"]
    assert {"secretRef": {"name": "login"}} in container["envFrom"]
    assert template["metadata"]["labels"][layout.COMPONENT_LABEL] == "cleanup"
    assert not {"controller-uid", layout.JOB_NAME_LABEL} & template["metadata"]["labels"].keys()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["-H", ""], "is empty"),
        (["-H", "localhost:8888"], "the pod itself"),
        (["-H", "http://[::1]:8888"], "the pod itself"),
        (["-H", "http://me:secret@kfp"], "holds a user name or password"),
        (["--image", ""], "isn't an image name"),
        (["-n", "My Team"], "lowercase letters, digits and dashes"),
        (["--name", "x" * 37], "up to 36"),
        (["--name", ""], "up to 36"),
        (["--secret", ""], "--secret"),
        (["--allow-node-proxy", "--no-cluster"], "--no-cluster leaves the roles out"),
        (["--allow-node-proxy", "--service-account", "a"], "--service-account leaves the roles out"),
        (["--worker-memory", "512m"], "like 512Mi"),
        (["--master-cpu", "1Gi"], "like 1 or 500m"),
        (["--node-selector", "pool"], "KEY=VALUE"),
        (["--toleration", "a=b:Never"], "NoSchedule"),
        (["-t", "soon"], "--run-time"),
        (["--schedule", "0 2 * * *"], "needs --name"),
        (["--name", "n", "--schedule", "nightly"], "five fields"),
        (["--", "--processes=4"], "kfp-load sets it"),
        (["--", "-Hhttp://other"], "kfp-load sets it"),
        (["--", "--context", "staging"], "Put it before `--`"),
        (["--", "--prometheus", "http://me:secret@prometheus"], "contains credentials"),
    ],
)
def test_bad_options_are_named(options, said):
    with pytest.raises(InputError, match=said):
        render(*options)


def test_a_host_is_required():
    done = invoke("render", "smoke", "--image", "i", "-n", "load")
    assert (done.exit_code, "--host" in done.output) == (2, True)


@pytest.mark.slow
def test_deploy_is_what_render_prints(tmp_path):
    subprocess.run(["sh", ROOT / "deploy" / "regenerate", tmp_path], env=os.environ | ENVIRONMENT, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(OVERLAYS)
    for overlay in OVERLAYS:
        fresh, stored = ((folder / overlay / "manifests.yaml").read_text() for folder in (tmp_path, ROOT / "deploy"))
        assert stored == fresh, "run deploy/regenerate"


@pytest.mark.slow
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_takes_its_settings_from_the_kustomization(overlay, tmp_path):
    need_kubectl()
    for path in (ROOT / "deploy" / overlay).iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace("WORKERS=2", "WORKERS=7"))
    built = subprocess.run(["kubectl", "kustomize", tmp_path], capture_output=True, text=True, check=True)
    objects = list(yaml.safe_load_all(built.stdout))
    job = one(objects, "CronJob" if overlay == "nightly" else "Job", "worker")["spec"]
    job = job.get("jobTemplate", {"spec": job})["spec"]
    assert job["parallelism"] == job["completions"] == 7
    assert job["template"]["spec"]["containers"][0]["image"].startswith("registry.example/kfp-load:")
    settings = one(objects, "ConfigMap", "settings")["data"]
    assert (settings["HOST"], settings["WORKERS"]) == (HOST, "7")
    assert settings["SCENARIO"] in one(objects, "ConfigMap", "files")["data"]
    # The scenario is valid, and needs no rights and no more time than the manifests were made for.
    flags = ["--multi-user"] * (overlay == "multi-user")
    needed = render("-n", objects[0]["metadata"]["namespace"], *flags, scenario=tmp_path / "scenario.yaml")
    assert roles(needed) == roles(objects)
    assert rights(needed) == rights(objects)
    account = {key: one(objects, "ServiceAccount")["metadata"][key] for key in ("name", "namespace")}
    bound = [each["subjects"] for each in objects if each["kind"].endswith("Binding")]
    assert bound == [[{"kind": "ServiceAccount"} | account]] * 7
    grace = "terminationGracePeriodSeconds"
    assert job["template"]["spec"][grace] >= pod(needed, "worker")["spec"][grace]


@pytest.mark.parametrize("role", ["master", "worker"])
def test_no_user_or_group_is_fixed_unless_asked_for(role):
    assert set(pod(render(), role)["spec"]["securityContext"]) == {"runAsNonRoot", "seccompProfile"}
    assert pod(render("--run-as-user", "1000680000"), role)["spec"]["securityContext"]["runAsUser"] == 1000680000


def test_every_pod_gets_the_labels_and_annotations_as_text():
    objects = render("--pod-label", "opendatahub.io/workbenches=true", "--pod-annotation", 'a.io/b={"c": "d=1"}')
    cleanup = cleanup_job(one(objects, "Job", "master"), "261225-1612-nfbt")["spec"]["template"]
    for template in (pod(objects, "master"), pod(objects, "worker"), cleanup):
        assert template["metadata"]["labels"]["opendatahub.io/workbenches"] == "true"
        assert template["metadata"]["annotations"]["a.io/b"] == '{"c": "d=1"}'


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--pod-label", "team", "Write KEY=VALUE"),
        ("--pod-label", "Example.com/a=b", "Write KEY=VALUE"),
        ("--pod-label", "team=a b", "isn't a label's value"),
        ("--pod-label", "app.kubernetes.io/instance=x", "kfp-load needs"),
        ("--pod-label", "sidecar.istio.io/inject=true", "Pass --istio"),
        ("--pod-annotation", "kfp-load/stops=1", "kfp-load needs"),
    ],
)
def test_unusable_pod_metadata_is_refused(option, value, message):
    with pytest.raises(InputError, match=message):
        render(option, value)
