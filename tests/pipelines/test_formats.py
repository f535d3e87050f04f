import json

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_users.errors import InputError
from kfp_users.pipelines.package import Package
from tests.pipelines.samples import ARGO, PLATFORM, TEKTON, V2, load, refusal, uploaded, write
from tests.support.messages import names

SAMPLES = {"v2": V2, "argo": ARGO, "tekton": TEKTON}


@pytest.mark.parametrize(
    ("form", "names", "pods", "pods_of_five"),
    [
        ("v2", ["Prepare data", "fit", "prepare"], 13, 19),
        ("argo", ["fit", "notify", "prepare", "work"], 5, 7),
        ("tekton", ["fit", "notify", "prepare"], 5, 7),
    ],
)
def test_the_shape_follows_the_spec_and_the_parameters(tmp_path, form, names, pods, pods_of_five):
    path = write(tmp_path, SAMPLES[form])
    package = load(path)
    assert (package.format, package.task_names, package.pods) == (form, names, pods)
    assert (package.width, package.parallelism, package.seconds, package.compile_s) == (3, 2, None, None)
    wider = load(path, params={"shards": [1, 2, 3, 4, 5]})
    assert (wider.width, wider.pods) == (5, pods_of_five)


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (V2, "{componentInputParameter: shards}", "{taskOutputParameter: {producerTask: prepare}}"),
        (V2, "iteratorPolicy: {parallelismLimit: 2}", "triggerPolicy: {condition: a == b}"),
        (ARGO, "workflow.parameters.shards", "steps.prepare.outputs.result"),
        (ARGO, "{name: prepare, template: work}", "{name: prepare, template: work, when: a == b}"),
        (ARGO, "{name: prepare, template: work}", "{name: prepare, template: train}"),
        (ARGO, "{name: prepare, template: work}", "{name: prepare, templateRef: {name: a, template: b}}"),
        (TEKTON, "$(params.shards)", "$(tasks.prepare.results.shards)"),
        (TEKTON, "- name: prepare", "- name: prepare\n      when: [{input: a}]"),
    ],
    ids=range(8),
)
def test_what_only_the_run_can_tell_is_not_guessed(tmp_path, text, old, new):
    package = load(write(tmp_path, text.replace(old, new)))
    assert package.pods is None
    assert "fit" in package.task_names


@pytest.mark.parametrize("form", SAMPLES)
def test_with_caching_the_spec_is_uploaded_as_it_is(tmp_path, form):
    assert uploaded(load(write(tmp_path, SAMPLES[form]), caching=True)) == yaml.safe_load(SAMPLES[form])


def test_v2_caching_is_off_in_nested_dags_too(tmp_path):
    spec = uploaded(load(write(tmp_path, V2)))
    assert spec["root"]["dag"]["tasks"]["prepare"]["cachingOptions"] == {}
    assert spec["components"]["comp-loop"]["dag"]["tasks"]["fit"]["cachingOptions"] == {}


def test_v1_caching_is_off_for_every_pod(tmp_path):
    work, notify = uploaded(load(write(tmp_path, ARGO)))["spec"]["templates"][2:]
    tekton = uploaded(load(write(tmp_path, TEKTON)))["spec"]["pipelineSpec"]
    prepare, loop = (task["taskSpec"] for task in tekton["tasks"])
    fit = loop["spec"]["pipelineSpec"]["tasks"][0]["taskSpec"]
    assert "memoize" not in work
    for template in (work, notify, prepare, fit, tekton["finally"][0]["taskSpec"]):
        assert template["metadata"]["annotations"] == {"pipelines.kubeflow.org/max_cache_staleness": "P0D"}
        assert set(template["metadata"]["labels"].values()) == {"false"}


@pytest.mark.parametrize("documents", [(V2, PLATFORM), (PLATFORM, V2, "")])
def test_a_platform_spec_goes_with_uploads_and_inline_runs(tmp_path, documents):
    package = load(write(tmp_path, "---\n".join(documents)), inline=True, caching=True, service_account="runner")
    spec, platform = yaml.safe_load(V2), yaml.safe_load(PLATFORM)
    assert list(yaml.safe_load_all(package.data)) == [spec, platform]
    assert json.loads(package.inline) == {"pipeline_spec": spec, "platform_spec": platform}
    assert package.service_account == "runner"


@pytest.mark.parametrize("form", SAMPLES)
def test_inline_is_the_uploaded_spec(tmp_path, form):
    path = write(tmp_path, SAMPLES[form])
    assert load(path).inline is None
    assert json.loads(load(path, inline=True, pad_to=9000).inline) == uploaded(load(path))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_file_saved_on_windows_gives_the_same_package(tmp_path, encoding):
    saved = write(tmp_path, V2.replace("\n", "\r\n").encode(encoding), "mes modèles/Train.YML")
    assert load(saved) == load(write(tmp_path, V2))


def test_json_gives_the_same_package(tmp_path):
    text = json.dumps(yaml.safe_load(V2), indent="\t")
    assert load(write(tmp_path, text, "train.json")) == load(write(tmp_path, V2))


@pytest.mark.parametrize(
    "config",
    [
        {"parameterValues": {"epochs": 3.0, "label": "a", "gone": 1}},
        {"parameters": {"epochs": {"intValue": "3"}, "label": {"stringValue": "a"}}},
    ],
)
def test_a_jobs_values_are_defaults(tmp_path, config):
    job = write(tmp_path, json.dumps({"pipelineSpec": yaml.safe_load(V2), "runtimeConfig": config}), "job.json")
    assert load(job, will_run=True).parameters == {"epochs": 3, "label": "a"}
    assert load(job, will_run=True, params={"Label": "b"}).parameters == {"epochs": 3, "label": "b"}
    assert load(job).data == load(write(tmp_path, V2)).data


def test_values_keep_their_type_for_the_servers_parser(tmp_path):
    text = V2.replace("[echo, hello]", '["1e3", "y", "0o7", 2024-01-01]').replace("0.1", "1e-05")
    package = load(write(tmp_path, text))
    assert b'- "1e3" - "y" - "0o7" - "2024-01-01"' in b" ".join(package.data.split())
    assert uploaded(package)["root"]["inputDefinitions"]["parameters"]["rate"]["defaultValue"] == 0.00001


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n", "the file is empty"),
        ("users: 3\n", "isn't a compiled pipeline"),
        (V2.replace("LIST", "list"), "parameter \"shards\" has the unknown type 'list'"),
        ("- 1\n", "isn't a compiled pipeline"),
        ("implementation: {container: {}}\n", "a component, not a pipeline"),
        (ARGO.replace("kind: Workflow", "kind: CronWorkflow"), "this is a CronWorkflow"),
        (f"{V2}---\n{V2}", "more than one pipeline"),
        (f"{ARGO}---\nkind: ConfigMap\n", "other YAML documents"),
        ("root:\n\tdag: 1\n", "train.yaml:2: the line is indented with a tab"),
        (bytes(range(256)), "isn't a text file"),
        (V2.replace("  comp-work: {executorLabel: exec-work}\n", ""), "'comp-work' is missing"),
        (
            V2.replace("          componentRef: {name: comp-work}", "          componentRef: {name: comp-loop}"),
            "itself",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_no_pipeline_is_refused_with_the_cause(tmp_path, content, message):
    assert message in refusal(write(tmp_path, content))


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    assert names(refusal(tmp_path / "gone.yaml"), "gone.yaml", "no such file")
    assert "folder" in refusal(tmp_path)


def test_dags_that_double_at_each_level_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("kfp_users.pipelines.spec.MAX_TASKS", 1000)
    spec = yaml.safe_load(V2)
    for level in range(60):
        task = {"componentRef": {"name": f"comp-{level - 1}" if level else "comp-work"}}
        spec["root"] = spec["components"][f"comp-{level}"] = {"dag": {"tasks": {"a": task, "b": task}}}
    assert "more than 1,000 tasks" in refusal(write(tmp_path, json.dumps(spec)))


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.slow
@settings(max_examples=300)
@given(form=st.sampled_from(list(SAMPLES)), data=st.data())
def test_a_damaged_spec_loads_or_is_refused(tmp_path_factory, form, data):
    document = yaml.load(SAMPLES[form], yaml.CSafeLoader)
    options = list(places(document))
    holder, key = options[data.draw(st.integers(0, len(options) - 1))]
    holder[key] = data.draw(st.sampled_from([None, 1, 1.5, 10**30, True, "", "\ud800", [], [None], {}, {"name": 1}]))
    path = write(tmp_path_factory.getbasetemp(), json.dumps(document), "damaged.json")
    try:
        package = load(path, inline=True, pad_to=9000, will_run=True, params={"epochs": 1})
    except InputError as error:
        assert str(error).encode().startswith(b"test.yaml:7: ")
    else:
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(package), type=Package) == package
