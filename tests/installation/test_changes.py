import copy
import json
import shlex
import subprocess

import msgspec
import pytest
import yaml

from kfp_users.installation.changes import change, run_sql
from kfp_users.results.installation import Installation, Setting, Workload
from tests.installation.forms import ARGO, BLOCK, FORMS, QPS, Form, agent, api_server, argo
from tests.support.fake_kube import MockKube, deployment, env, from_map, thing

KUBECTL = "kubectl --context test -n kubeflow "
IDENTITY = env(LEADER_ELECTION_IDENTITY={"fieldRef": {"fieldPath": "metadata.name"}})


def remedy_of(form):
    """From the record as a result file holds it."""
    saved = msgspec.json.encode(MockKube(form.objects).installation())
    assert b"hunter2" not in saved
    return change(msgspec.json.decode(saved, type=Installation), form.values)


def verbs(commands):
    """The verb and the object of each, or "wait" for a loop."""
    words = [each.replace(KUBECTL, "").split() for each in commands]
    return [
        "wait" if each[0] == "(for" else " ".join(each[: 3 if each[0] in ("set", "rollout") else 2]) for each in words
    ]


def through_sed(command, text):
    """What the command's patch makes of the text. None if it sends none."""
    seds = command.partition(" | ")[2].removesuffix(')"')
    patch = f"[{{op: replace, path: /data/config, value: {json.dumps(text, ensure_ascii=False)}}}]"
    sent = subprocess.run(["sh", "-c", seds], input=patch, capture_output=True, text=True, check=True).stdout
    return yaml.safe_load(sent)[0]["value"] if sent else None


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_has_commands_and_an_undo_that_hold_nothing_of_other_peoples(form):
    fix = remedy_of(form).fix
    assert {each.setting: each.to for each in fix.changes}.items() >= form.values.items()
    assert sorted(verbs(fix.commands)) == sorted(verbs(fix.undo))
    assert "hunter2" not in repr(fix)


def test_a_variable_is_set_and_its_undo_restores_a_reference_and_an_absence():
    fix = remedy_of(FORMS["a variable, and one that is not set"]).fix
    assert msgspec.to_builtins(fix.changes[0]) == {"setting": "api-server/CLIENTQPS", "from": 10, "to": 50}
    assert fix.commands == [
        KUBECTL + "set env deployment/ml-pipeline -c main CLIENTQPS=50 CLIENTBURST=100",
        KUBECTL + "rollout status deployment/ml-pipeline --timeout=300s",
    ]
    assert fix.undo[0] == KUBECTL + "set env deployment/ml-pipeline -c main CLIENTBURST- 'CLIENTQPS=$(N)0'"


def test_a_variable_from_a_configmap_is_changed_there_and_needs_a_restart():
    fix = remedy_of(FORMS["a key of another name, and an optional one that is missing"]).fix
    patches = [json.loads(shlex.split(each[0])[-1])["data"] for each in (fix.commands, fix.undo)]
    assert patches == [{"qps": "50", "burst": "100"}, {"qps": "7", "burst": None}]
    assert verbs(fix.commands)[1:] == [f"rollout {each} deployment/ml-pipeline" for each in ("restart", "status")]


@pytest.mark.parametrize(
    ("version", "setting", "restarts"),
    [
        ("v3.7.3", "parallelism", True),
        ("v4.0.0", "parallelism", False),
        ("v4.0.7", "namespaceParallelism", True),
        ("v4.0.8", "namespaceParallelism", False),
        ("latest", "parallelism", True),
    ],
)
def test_argo_is_restarted_unless_it_reloads_and_then_needs_its_lease(version, setting, restarts):
    form = argo({setting: 9}, {"instanceID": "x"}, version=version, env=IDENTITY)
    form.objects[0]["spec"]["replicas"] = 1
    commands = remedy_of(form).fix.commands
    rollout = [f"rollout restart deployment/{ARGO}", f"rollout status deployment/{ARGO}", "wait"]
    assert verbs(commands) == [f"patch configmap/{ARGO}-configmap", *rollout * restarts]
    assert (f"lease/{ARGO}-x" in commands[-1]) == restarts


def test_only_a_controller_that_has_pods_waits_for_its_lease():
    fix = remedy_of(argo({"replicas": 1}, env=IDENTITY)).fix
    assert (verbs(fix.commands)[-1], verbs(fix.undo)[-1]) == ("wait", f"rollout status deployment/{ARGO}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        BLOCK,
        "",
        "---\nparallelism: 1",
        "  parallelism:   1\n  workflowDefaults:\n",
        "workflowDefaults:\n    metadata: {}\n    spec:\n        parallelism: 1 # one\nparallelism: 10\n",
        "executor:\n  x:\n    spec: {}\nworkflowDefaults:\n  spec: # none\n",
        "parallelism: 1\nworkflowDefaults:\n  spec:\n    activeDeadlineSeconds: 20000\n",
    ],
)
@pytest.mark.parametrize(
    "name", ["parallelism", "workflowDefaults.parallelism", "workflowDefaults.activeDeadlineSeconds"]
)
def test_under_config_only_the_setting_changes_and_the_undo_restores_every_byte(text, name):
    def settings(text):
        found = MockKube(argo({}, {"config": text}).objects).installation().workload(ARGO).settings
        return {name: each.value for name, each in found.items()}

    fix = remedy_of(argo({name: 20}, {"config": text})).fix
    changed = through_sed(fix.commands[0], text)
    assert settings(changed) == settings(text) | {name: "20"}
    # Argo refuses a key that is there twice.
    assert through_sed(fix.commands[0], changed) is None
    assert through_sed(fix.undo[0], changed) == text


@pytest.mark.slow
def test_a_text_that_has_changed_since_is_left_alone():
    fix = remedy_of(argo({"parallelism": 20, "namespaceParallelism": 3}, {"config": "parallelism: 1\n"})).fix
    for text in ("parallelism: 15\n", "parallelism: 1\nnamespaceParallelism: 7\n"):
        assert through_sed(fix.commands[0], text) is None


def owned(form, index, **metadata):
    form = copy.deepcopy(form)
    form.objects[index]["metadata"] |= metadata
    return form


@pytest.mark.parametrize(
    ("form", "index"),
    [(api_server(QPS), 0), (FORMS["limits"], 0), (FORMS["all under config"], 1), (FORMS["a quota"], 1)],
)
@pytest.mark.parametrize(
    ("metadata", "has_fix"),
    [
        ({"ownerReferences": [{"kind": "KubeflowInstallation", "name": "theirs"}]}, False),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "theirs:apps/Deployment:a/b"}}, False),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "theirs"}}, False),
        ({"annotations": {"meta.helm.sh/release-name": "theirs"}}, True),
    ],
)
def test_an_owner_is_named_and_gets_no_command_that_it_would_revert(form, index, metadata, has_fix):
    fix, note, _ = remedy_of(owned(form, index, **metadata))
    assert (fix is not None, "theirs" in note) == (has_fix, True)


def database(image, values, **container):
    service = thing("Service", "mysql", spec={"selector": {"app": "mysql"}})
    return Form([deployment("ml-pipeline"), deployment("mysql", image, **container), service], values)


ON_SCRATCH = {
    "volumes": [{"name": "v", "emptyDir": {}}],
    "volumeMounts": [{"name": "v", "mountPath": "/var/lib/mysql"}],
}
FROM_ONE_KEY = env(CLIENTQPS=from_map("c", "k"), CLIENTBURST=from_map("c", "k"))


@pytest.mark.parametrize(
    "form",
    [
        api_server(QPS, env=env(CLIENTQPS={"secretKeyRef": {"name": "s", "key": "k"}})),
        api_server(QPS, {"k": "5"}, env=FROM_ONE_KEY),
        api_server({"CLIENTQPS": None}, {"k": "5"}, env=FROM_ONE_KEY),
        api_server(QPS, env=env(CLIENTQPS="1") * 2),
        api_server({"CLIENTQPS": "5; id"}),
        api_server({"limits.memory": "1Gi"}, resources={"requests": {"memory": "2Gi"}}),
        agent({"--clientQPS": 50}, image="their/own:1"),
        agent({"--clientQPS": 50}, command=["/start.sh"]),
        argo({"parallelism": 2.5}),
        argo({"parallelism": 9}, {"config": "parallelism: [1"}),
        argo({"workflowDefaults.parallelism": 9}, {"config": "a: &a\n  parallelism: 1\nworkflowDefaults:\n  spec: *a"}),
        database("mysql:8.4", {"database/limits.memory": "2Gi"}, **ON_SCRATCH),
        # The undo would find the first of the two.
        argo(
            {"workflowDefaults.parallelism": 1},
            {"config": "{parallelism: 1, workflowDefaults: {spec: {parallelism: 2}}}"},
        ),
        database("mysql:8.4", {"database/replicas": 2}),
        Form([deployment("ml-pipeline")], {"metadata-store/replicas": 1}),
    ],
)
def test_what_is_not_known_to_work_gets_a_note_that_names_the_setting(form):
    fix, note, _ = remedy_of(form)
    assert fix is None and all(name in note for name in form.values)


def test_a_result_that_does_not_say_where_a_setting_is_gets_no_command():
    settings = {"parallelism": Setting("1", source="configmap/c")}
    installation = Installation(workloads=[Workload(role=ARGO, namespace="a", name="b", settings=settings)])
    fix, note, _ = change(installation, {f"{ARGO}/parallelism": 9})
    assert fix is None and "parallelism" in note


@pytest.mark.parametrize(
    ("image", "persists", "runs_sql"),
    [
        ("mysql:8.4", True, True),
        ("gcr.io/ml-pipeline/mysql:5.7.37", False, True),
        ("gcr.io/cloudsql-docker/gce-proxy:1.25.0", False, False),
    ],
)
def test_sql_is_run_only_in_a_real_mysql(image, persists, runs_sql):
    installation = MockKube(database(image, {}).objects).installation()
    fix, note, _ = change(installation, {"database/max_connections": 600}, {"database/max_connections": 151})
    assert (fix is not None) == persists and "SET PERSIST max_connections = 600" in (fix.commands[1] if fix else note)
    fix, note, _ = run_sql(installation, ("database/index", None, "i"), "CREATE INDEX `it's`", "DROP INDEX `it's`")
    assert (shlex.split(fix.undo[0])[2] if runs_sql else note).count("DROP INDEX `it's`") == 1


@pytest.mark.parametrize(
    ("args", "before", "resets"),
    [
        ([], 2**27, True),
        ([], 2**28, False),
        (["--innodb_buffer_pool_size=256M"], 2**28, True),
        (["--innodb_buffer_pool_size=256M"], 2**27, False),
    ],
)
def test_the_undo_persists_only_a_value_that_mysql_would_not_start_with(args, before, resets):
    installation, name = (
        MockKube(database("mysql:8.4", {}, args=args).objects).installation(),
        "innodb_buffer_pool_size",
    )
    fix = change(installation, {f"database/{name}": 2**29}, {f"database/{name}": before}).fix
    assert (f"RESET PERSIST IF EXISTS {name}" if resets else f"SET PERSIST {name} = {before}") in fix.undo[-1]


def test_a_mysql_that_is_started_is_waited_for_until_it_answers():
    fix = remedy_of(database("mysql:8.4", {"database/replicas": 0})).fix
    assert verbs(fix.commands) == ["scale deployment/mysql", "rollout status deployment/mysql"]
    assert verbs(fix.undo)[2:] == ["wait"] and "SELECT 1" in fix.undo[2]


@pytest.mark.parametrize("requests", [{}, {"cpu": "100m"}])
def test_a_higher_limit_leaves_the_request_as_it_was(requests):
    form = api_server({"limits.cpu": "1000m"}, resources={"limits": {"cpu": "200m"}, "requests": requests})
    (container,) = json.loads(shlex.split(remedy_of(form).fix.commands[0])[-1])["spec"]["template"]["spec"][
        "containers"
    ]
    assert container["resources"] == {"limits": {"cpu": "1000m"}} | ({} if requests else {"requests": {"cpu": "200m"}})
