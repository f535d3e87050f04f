"""Steps against a Kubernetes in memory, which can lose its client at any write."""

import copy
import json
from contextlib import suppress
from math import inf

import pytest
import yaml

from kfp_users.errors import KfpLoadError
from kfp_users.installation.changes import change
from kfp_users.kube.client import KubeError
from kfp_users.results.installation import UNLIMITED
from kfp_users.tune.bounds import present_values
from kfp_users.tune.changer import Changer, StaleError
from kfp_users.tune.journal import NAME, Journal
from kfp_users.tune.kustomize import component
from kfp_users.tune.restoring import release, restore
from tests.installation.forms import ARGO, BLOCK, FORMS, api_server, argo
from tests.support.fake_kube import MockKube, env, from_map


class Killed(BaseException):
    pass


class Writer(MockKube):
    def __init__(self, objects):
        super().__init__(copy.deepcopy(objects))
        self.writes_left = inf
        for each in self.objects:
            each.setdefault("apiVersion", "apps/v1" if each["kind"] == "Deployment" else "v1")
            each["metadata"]["resourceVersion"] = "0"

    def create(self, path, body):
        body["metadata"] |= {"namespace": path.split("/")[4], "resourceVersion": "0"}
        self.objects.append(body)
        return self._written(body)

    def replace(self, path, body):
        stored = self._at(path)
        if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
            raise KubeError("conflict", 409)
        body["metadata"] = stored["metadata"] | {"resourceVersion": f"{stored['metadata']['resourceVersion']}1"}
        self.objects[self.objects.index(stored)] = body
        return self._written(body)

    def delete(self, path):
        self.objects.remove(self._at(path))
        self._written({})

    def contents(self):
        """As Kubernetes keeps them: without what is empty."""

        def kept(value):
            if isinstance(value, dict):
                pairs = ((key, kept(each)) for key, each in value.items() if key != "resourceVersion")
                return {key: each for key, each in pairs if each not in ({}, [])}
            return [kept(each) for each in value] if isinstance(value, list) else value

        return kept(self.objects)

    def container(self):
        return self.objects[0]["spec"]["template"]["spec"]["containers"][0]

    def values(self):
        return dict(present_values(self.installation(["kubeflow"])))

    def _at(self, path):
        return self.objects[self.objects.index(json.loads(self.get(path)))]

    def _written(self, body):
        self.writes_left -= 1
        if self.writes_left == 0:
            raise Killed
        return json.dumps(body).encode()


def begin(kube):
    journal = Journal.create(kube, "kubeflow", "a test")
    return journal, Changer(kube, journal)


def make(kube, changer, values):
    return changer.make(change(kube.installation(["kubeflow"]), values).patch)


def undo_from_elsewhere(kube):
    problems = []
    for journal in Journal.everywhere(kube):
        journal.holder = "another"
        journal.save()
        restored = restore(kube, journal, list(journal.steps), print)
        assert restored.whole
        release(journal)
        problems += restored.problems
    return problems


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_is_changed_and_put_back(form):
    kube = Writer(form.objects)
    originals, before = kube.contents(), kube.values()
    _, changer = begin(kube)
    step = make(kube, changer, form.values)
    expected = {name: UNLIMITED if to is None else str(to) for name, to in (form.after or form.values).items()}
    assert kube.values().items() >= (before | expected).items() - {
        (f"{ARGO}/workflowDefaults.activeDeadlineSeconds", UNLIMITED)
    }
    assert changer.states([step]) == ["made"]
    assert "hunter2" not in json.dumps(kube.find("ConfigMap", NAME))
    assert undo_from_elsewhere(kube) == [] and kube.contents() == originals


@pytest.mark.parametrize("writes", range(1, 20))
def test_killed_after_any_write_and_again_in_the_undo_it_is_restored(writes):
    form = argo({}, {"config": BLOCK}, version="v3.7.3", args=["--qps", "5"])
    kube = Writer(form.objects)
    originals, kube.writes_left = kube.contents(), writes
    try:
        journal, changer = begin(kube)
        make(kube, changer, {f"{ARGO}/parallelism": 10, f"{ARGO}/--burst": 80})
        restore(kube, journal, [make(kube, changer, {f"{ARGO}/resourceRateLimit": 10})], print)
        make(kube, changer, {f"{ARGO}/parallelism": 40, f"{ARGO}/--qps": 40})
        restore(kube, journal, list(journal.steps), print)
        release(journal)
    except Killed:
        kube.writes_left = 2
        with suppress(Killed):
            undo_from_elsewhere(kube)
    kube.writes_left = inf
    assert undo_from_elsewhere(kube) == [] and kube.contents() == originals


def test_a_value_that_someone_else_has_changed_is_left_and_reported_and_the_rest_is_undone():
    kube = Writer((form := api_server({"CLIENTQPS": 50, "CLIENTBURST": 100}, env=env(CLIENTQPS="5"))).objects)
    _, changer = begin(kube)
    step = make(kube, changer, form.values)
    kube.container()["env"][0]["value"] = "77"
    assert changer.states([step]) == ["changed"]
    assert len(undo_from_elsewhere(kube)) == 1 and kube.container()["env"] == env(CLIENTQPS="77")


@pytest.mark.parametrize(
    ("data", "container"),
    [({"config": BLOCK}, {}), ({}, {"args": ["--namespaced"]})],
)
def test_an_addition_that_someone_else_has_changed_is_not_taken_for_reverted(data, container):
    values = {"namespaceParallelism": 5} if data else {"--qps": 50}
    kube = Writer((form := argo(values, data, **container)).objects)
    _, changer = begin(kube)
    step = make(kube, changer, form.values)
    others = json.dumps(kube.objects[:2]).replace("Parallelism: 5", "Parallelism: 55").replace("=50", "=55")
    kube.objects[:2] = json.loads(others)
    assert changer.states([step]) == ["changed"]


def test_an_old_value_that_is_back_counts_as_reverted():
    kube = Writer((form := argo({"parallelism": 9}, {"parallelism": "1"})).objects)
    _, changer = begin(kube)
    step = make(kube, changer, form.values)
    kube.objects[1]["data"]["parallelism"] = "1"
    assert changer.states([step]) == ["reverted"] and undo_from_elsewhere(kube) == []


def test_a_value_that_changed_after_it_was_read_is_not_overwritten():
    kube = Writer((form := argo({"parallelism": 9}, {"parallelism": "1"})).objects)
    journal, changer = begin(kube)
    patch = change(kube.installation(), form.values).patch
    kube.objects[1]["data"]["parallelism"] = "3"
    with pytest.raises(StaleError):
        changer.make(patch)
    assert (kube.objects[1]["data"], journal.steps) == ({"parallelism": "3"}, [])


def test_after_an_undo_has_taken_over_nothing_more_is_changed():
    kube = Writer((form := argo({"parallelism": 9}, {"parallelism": "1"})).objects)
    journal, changer = begin(kube)
    (other,) = Journal.everywhere(kube)
    other.holder = "another"
    other.save()
    with pytest.raises(KfpLoadError):
        make(kube, changer, form.values)
    assert not journal.is_ours() and kube.objects[1]["data"] == {"parallelism": "1"}


def component_of(form):
    kube = Writer(form.objects)
    _, changer = begin(kube)
    written, by_hand = component([make(kube, changer, form.values)], changer.originals)
    patches = yaml.safe_load(written)["patches"] if written else []
    return [(each["target"]["name"], yaml.safe_load(each["patch"])) for each in patches], by_hand


def test_the_component_has_only_what_changed():
    form = api_server({"CLIENTQPS": 50, "limits.cpu": 2}, env=env(A="1"), resources={"limits": {"memory": "1Gi"}})
    ((name, patch),), by_hand = component_of(form)
    changed = {
        "name": "main",
        "env": env(CLIENTQPS="50"),
        "resources": {"limits": {"cpu": "2"}, "requests": {"cpu": "0"}},
    }
    assert (name, patch["spec"], by_hand) == ("ml-pipeline", {"template": {"spec": {"containers": [changed]}}}, [])


def test_the_component_restarts_what_reads_a_configmap_only_at_its_start():
    patches, _ = component_of(api_server({"CLIENTQPS": 50}, {"qps": "7"}, env=env(CLIENTQPS=from_map("c", "qps"))))
    assert dict(patches)["c"]["data"] == {"qps": "50"}
    assert dict(patches)["ml-pipeline"]["spec"]["template"]["metadata"]["annotations"]


def test_stagings_own_text_is_never_copied_to_production():
    patches, by_hand = component_of(FORMS["all under config"])
    assert patches == [] and len(by_hand) == 1 and "hunter2" not in by_hand[0]
