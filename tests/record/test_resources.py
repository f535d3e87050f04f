import json

import pytest

from kfp_users.record.resources import of_a_step, resources_in


def v2(**resources):
    tasks = {name: {"componentRef": {"name": name}} for name in resources}
    return {
        "root": {"dag": {"tasks": tasks}},
        "components": {name: {"executorLabel": name} for name in resources},
        "deploymentSpec": {"executors": {name: {"container": {"resources": each}} for name, each in resources.items()}},
    }


def read(document):
    return resources_in(json.dumps(document).encode())


def test_steps_count_by_their_time():
    train = {"resourceCpuRequest": "4000m", "accelerator": {"resourceType": "nvidia.com/gpu", "resourceCount": "1"}}
    spec = read({"pipeline_spec": v2(train=train, fetch={}), "platform_spec": {}})
    wanted = {"requests.cpu": 3, "requests.nvidia.com/gpu": 0.75, "limits.nvidia.com/gpu": 0.75}
    assert of_a_step(spec, {"train": 90, "fetch": 30, "root": 120}) == wanted
    assert of_a_step(spec, {})["requests.cpu"] == 2


def test_a_workflow_of_either_api():
    step = {"name": "t", "container": {"resources": {"requests": {"memory": "1Gi"}}}}
    workflow = {"spec": {"templates": [{"name": "main", "dag": {"tasks": [{"name": "a", "template": "t"}]}}, step]}}
    assert read(workflow) == read({"workflow_manifest": json.dumps(workflow)}) == {"a": {"requests.memory": 2**30}}


@pytest.mark.parametrize(
    "document",
    [
        [],
        {"spec": {"pipelineSpec": {}}},
        v2(a={"resourceCpuLimit": "{{$.inputs.parameters['cpu']}}"}),
        v2(a={"accelerator": {"type": "secret.example/chip", "count": "1"}}),
        v2(a={"cpuLimit": "x"}),
    ],
)
def test_what_cant_be_told_is_not_taken_for_nothing(document):
    assert read(document) is None
