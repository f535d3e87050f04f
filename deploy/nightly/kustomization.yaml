# A test every night. The last seven that passed and the last seven that didn't keep their results.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
  - manifests.yaml

images:
  - name: kfp-load
    newName: registry.example/kfp-load
    newTag: "0.2.0"

configMapGenerator:
  - name: kfp-load-nightly
    behavior: merge
    literals:
      - HOST=http://ml-pipeline.kubeflow:8888
      - WORKERS=2
      - SCENARIO=scenario.yaml
  # List the pipelines and user classes that the scenario names, too.
  - name: kfp-load-nightly-files
    behavior: merge
    files:
      - scenario.yaml

replacements:
  - source: {kind: ConfigMap, name: kfp-load-nightly, fieldPath: data.WORKERS}
    targets:
      - select: {kind: CronJob, name: kfp-load-nightly-worker}
        fieldPaths: [spec.jobTemplate.spec.completions, spec.jobTemplate.spec.parallelism]
  - source: {kind: ServiceAccount, fieldPath: metadata.namespace}
    targets:
      - select: {kind: RoleBinding}
        fieldPaths: [subjects.0.namespace]

patches:
  # The master and the workers must start together.
  - target: {kind: CronJob}
    patch: |
      - {op: replace, path: /spec/schedule, value: "0 2 * * *"}

transformers:
  # `namespace` above moves every role, but the nodes' events are in `default`.
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: node-events}
    target: {name: kfp-load-nightly-read-events.*}
    patch: |
      - {op: replace, path: /metadata/namespace, value: default}
