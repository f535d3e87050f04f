"""Changes to what an operator owns."""

import json

import msgspec
import pytest
import yaml

from kfp_users.installation.changes import change
from kfp_users.installation.edits import Edit, effect_command
from kfp_users.results.installation import Installation
from kfp_users.tune.changer import lagging
from kfp_users.tune.journal import Step
from kfp_users.tune.kustomize import component
from kfp_users.tune.restoring import restore
from tests.installation.operated import CARRIED, DEFAULTS, DSPA, application, profile, reconcile
from tests.support.fake_kube import MockKube, thing
from tests.tune.test_changer import Writer, begin, make, undo_from_elsewhere

ARGO = "workflow-controller"
QUOTA = {"quota/kubeflow/kf-resource-quota/pods": 20}


def remedy(objects, values, unread=()):
    saved = msgspec.json.encode(
        MockKube(objects, lambda _, resource: resource not in unread).installation(["kubeflow"])
    )
    assert b"hunter2" not in saved
    return change(msgspec.json.decode(saved, type=Installation), values)


@pytest.mark.parametrize(("objects", "values"), CARRIED.values(), ids=CARRIED)
def test_the_resource_is_changed_and_put_back_and_its_operator_is_waited_for(objects, values):
    kube = Writer(objects)
    originals, before = kube.contents(), kube.values()
    _, changer = begin(kube)
    steps = [make(kube, changer, values)]
    assert kube.contents()[1:-1] == originals[1:] and lagging(kube, steps, undone=False)
    reconcile(kube.objects)
    assert kube.values() == before | values and not lagging(kube, steps, undone=False)
    (patch,) = yaml.safe_load(component(steps, changer.originals)[0])["patches"]
    assert patch["target"]["kind"] == objects[0]["kind"] and "hunter2" not in patch["patch"]
    assert undo_from_elsewhere(kube) == [] and lagging(kube, steps, undone=True)
    reconcile(kube.objects)
    assert not lagging(kube, steps, undone=True)
    assert kube.objects[0]["spec"] == objects[0]["spec"] and kube.contents() == originals


def test_a_first_amount_comes_with_the_defaults_that_it_ends():
    (edit,) = remedy(application(), {"metadata-store/limits.cpu": 1}).patch.edits
    resources = DEFAULTS | {"limits": {"cpu": "1", "memory": "1Gi"}}
    assert (edit.path, edit.old) == (("spec", "mlmd"), None)
    assert json.loads(edit.new) == {"deploy": True, "grpc": {"resources": resources}}


def test_a_new_part_that_someone_has_added_to_is_not_removed():
    kube = Writer(application())
    make(kube, begin(kube)[1], {f"{ARGO}/limits.cpu": 1})
    kube.objects[0]["spec"]["workflowController"]["customConfig"] = "theirs"
    assert len(undo_from_elsewhere(kube)) == 1 and "customConfig" in kube.objects[0]["spec"]["workflowController"]


@pytest.mark.parametrize(
    ("setting", "form", "path"),
    [
        ("api-server/CLIENTQPS", "variable", "CLIENTQPS"),
        ("api-server/GroupConcatMaxLen", "variable", "DBCONFIG_MYSQLCONFIG_GROUPCONCATMAXLEN"),
        ("api-server/ConMaxLifeTime", "variable", "DBCONFIG_CONMAXLIFETIME"),
        ("api-server/replicas", "replicas", "replicas"),
        (f"{ARGO}/--qps", "variable", "ARGO_QPS"),
        (f"{ARGO}/parallelism", "field", "parallelism"),
    ],
)
def test_what_the_resource_cannot_carry_goes_where_the_operator_leaves_it_and_is_not_exported(setting, form, path):
    kube, values = Writer(application()), {setting: "9s" if "Time" in setting else "9"}
    _, changer = begin(kube)
    step = make(kube, changer, values)
    assert (step.edits[0].form, step.edits[0].path[-1]) == (form, path) and kube.values().items() >= values.items()
    written, by_hand = component([step], changer.originals)
    assert written is None and len(by_hand) == 1


@pytest.mark.parametrize(
    "values",
    [
        {"persistence-agent/--clientQPS": 50},
        {f"{ARGO}/archiveLogs": "true"},
        {"metadata-store/replicas": 2},
        {"api-server/limits.cpu": None},
    ],
)
def test_what_the_operator_would_revert_gets_no_command(values):
    fix, note, _ = remedy(application(), values)
    assert fix is None and DSPA in note


def test_a_configmap_that_the_resource_names_is_changed_itself():
    kube = Writer([*application(workflowController={"customConfig": "own"}), thing("ConfigMap", "own", data={})])
    _, changer = begin(kube)
    written, by_hand = component([make(kube, changer, {f"{ARGO}/parallelism": 9})], changer.originals)
    assert [each["target"]["name"] for each in yaml.safe_load(written)["patches"]] == ["own"] and len(by_hand) == 1


def test_a_profile_need_not_be_read_but_an_application_must():
    assert remedy(profile({"pods": "4"}), QUOTA, ["profiles"]).fix == remedy(profile({"pods": "4"}), QUOTA).fix
    kube = MockKube(application(), lambda _, resource: resource != f"{DSPA.lower()}s")
    reader = kube.reader("localhost")
    reader.read([])
    assert DSPA.lower() in reader.gaps(confirmed=True)[0].commands[0]
    assert change(kube.installation(), {"api-server/limits.cpu": 1}).fix is None


def test_a_quota_that_was_changed_past_its_profile_gets_the_profiles_value_back():
    objects = profile({"pods": "4"})
    objects[1]["spec"]["hard"]["pods"] = "6"
    assert [each.old for each in remedy(objects, QUOTA).patch.effects] == ["4"]
    assert remedy(objects, dict.fromkeys(QUOTA, 4)).fix is None


def test_a_resource_that_a_gitops_tool_owns_gets_no_command():
    objects = profile({"pods": "4"})
    objects[0]["metadata"]["labels"] = {"kustomize.toolkit.fluxcd.io/name": "theirs"}
    fix, note, _ = remedy(objects, QUOTA)
    assert fix is None and "theirs" in note


@pytest.mark.parametrize(
    ("form", "path", "old", "new"),
    [
        ("json", ("spec", "owner"), '{"name": "mallory"}', None),
        ("json", ("spec", "owner"), None, "{}"),
        ("json", ("spec",), '{"owner": {"name": "mallory"}}', '{"resourceQuotaSpec": {"hard": {"pods": "4"}}}'),
        ("json", ("spec", "resourceQuotaSpec", "hard", "pods"), "{", '"4"'),
        ("field", ("spec", "owner", "name"), "mallory", None),
    ],
)
def test_a_stored_undo_cannot_reach_other_fields_of_the_resource(form, path, old, new):
    kube = Writer(objects := profile({"pods": "4"}))
    journal, _ = begin(kube)
    journal.steps.append(Step(changes=[], edits=[Edit("", "profile.kubeflow.org/kubeflow", form, path, old, new)]))
    assert not restore(kube, journal, journal.steps, print).whole and kube.objects[0]["spec"] == objects[0]["spec"]


@pytest.mark.parametrize(
    ("given", "stored"),
    [("1000m", "1"), ("0.5", "500m"), ("2048Mi", "2Gi"), ("1.5Gi", "1536Mi"), ("2000", "2k"), ("1024", "1024")],
)
def test_the_wait_is_for_an_amount_as_kubernetes_writes_it(given, stored):
    assert f"'<{stored}>'" in effect_command("", Edit("a", "resourcequota/b", "field", ("hard",), None, given))
