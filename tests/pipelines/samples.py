"""Small pipelines in each format, and shorthands for loading them."""

import pytest
import yaml

from kfp_users.errors import InputError
from kfp_users.pipelines.loader import load_package
from kfp_users.scenario.model import Pipeline

V2 = """\
pipelineInfo: {name: train, description: Entraîne un modèle}
schemaVersion: 2.1.0
root:
  inputDefinitions:
    parameters:
      epochs: {parameterType: NUMBER_INTEGER}
      rate: {parameterType: NUMBER_DOUBLE, isOptional: true, defaultValue: 0.1}
      shards: {parameterType: LIST, isOptional: true, defaultValue: [1, 2, 3]}
      label: {parameterType: STRING, isOptional: true}
      dry_run: {parameterType: BOOLEAN, defaultValue: false}
      extra: {parameterType: STRUCT, isOptional: true}
      size: {parameterType: STRING, defaultValue: small, literals: [small, large]}
  dag:
    tasks:
      prepare:
        componentRef: {name: comp-work}
        taskInfo: {name: Prepare data}
        cachingOptions: {enableCache: true}
      for-loop-1:
        componentRef: {name: comp-loop}
        taskInfo: {name: for-loop-1}
        inputs: {parameters: {pipelinechannel--shards: {componentInputParameter: shards}}}
        parameterIterator: {itemInput: item, items: {inputParameter: pipelinechannel--shards}}
        iteratorPolicy: {parallelismLimit: 2}
components:
  comp-work: {executorLabel: exec-work}
  comp-loop:
    dag:
      tasks:
        fit:
          componentRef: {name: comp-work}
          taskInfo: {name: fit}
          cachingOptions: {enableCache: true, cacheKey: fixed}
deploymentSpec:
  executors:
    exec-work: {container: {image: busybox, command: [echo, hello]}}
"""

PLATFORM = """\
platforms:
  kubernetes: {deploymentSpec: {executors: {exec-work: {nodeSelector: {labels: {disk: fast}}}}}}
"""

ARGO = """\
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: train-
  annotations:
    pipelines.kubeflow.org/pipeline_spec: '{"inputs": [{"name": "epochs"}, {"name": "note", "default": ""}]}'
spec:
  entrypoint: train
  onExit: notify
  arguments:
    parameters: [{name: epochs, value: ""}, {name: note, value: ""}, {name: shards, value: "[1, 2, 3]"}]
  templates:
  - name: train
    steps:
    - - {name: prepare, template: work}
    - - {name: each, template: loop, withParam: "{{workflow.parameters.shards}}"}
  - name: loop
    parallelism: 2
    dag: {tasks: [{name: fit, template: work}]}
  - name: work
    memoize: {key: fixed, cache: {configMap: {name: cache}}}
    container: {image: busybox}
  - name: notify
    metadata: {labels: {pipelines.kubeflow.org/enable_caching: "true"}}
    script: {image: busybox, source: echo}
"""

TEKTON = """\
apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {name: train}
spec:
  params: [{name: shards, value: "[1, 2, 3]"}]
  pipelineSpec:
    params: [{name: epochs}, {name: shards}]
    tasks:
    - name: prepare
      taskSpec: {steps: [{name: main, image: busybox}]}
    - name: each
      params: [{name: item, value: $(params.shards)}]
      taskSpec:
        apiVersion: custom.tekton.dev/v1alpha1
        kind: PipelineLoop
        spec:
          iterateParam: item
          parallelism: 2
          pipelineSpec:
            tasks: [{name: fit, taskSpec: {steps: [{name: main, image: busybox}]}}]
    finally:
    - name: notify
      taskSpec: {steps: [{name: main, image: busybox}]}
"""


def load(source, *, will_run=False, server_format="v2", **fields):
    pipeline = Pipeline(source=str(source), origin="test.yaml:7", **fields)
    return load_package("mine", pipeline, will_run=will_run, server_format=server_format)


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        load(source, **options)
    message = str(caught.value)
    assert all(line.startswith("test.yaml:7: pipeline mine: ") for line in message.split("\n"))
    return message


def uploaded(package):
    return yaml.load(package.data, yaml.CSafeLoader)


def write(folder, content, name="train.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
