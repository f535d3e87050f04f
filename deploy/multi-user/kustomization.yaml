# One test against multi-user Kubeflow, from a profile's namespace. Name it in both places below.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow-user-example-com
resources:
  - manifests.yaml

images:
  - name: kfp-load
    newName: registry.example/kfp-load
    newTag: "0.2.0"

configMapGenerator:
  - name: kfp-load-multi-user
    behavior: merge
    literals:
      - HOST=http://ml-pipeline.kubeflow:8888
      - WORKERS=2
      - SCENARIO=scenario.yaml
      - OPTIONS=--namespace kubeflow-user-example-com
  # List the pipelines and user classes that the scenario names, too.
  - name: kfp-load-multi-user-files
    behavior: merge
    files:
      - scenario.yaml

replacements:
  - source: {kind: ConfigMap, name: kfp-load-multi-user, fieldPath: data.WORKERS}
    targets:
      - select: {kind: Job, name: kfp-load-multi-user-worker}
        fieldPaths: [spec.completions, spec.parallelism]
  - source: {kind: ServiceAccount, fieldPath: metadata.namespace}
    targets:
      - select: {kind: RoleBinding}
        fieldPaths: [subjects.0.namespace]

transformers:
  # `namespace` above moves every role, but the one that reads KFP's components belongs in KFP's namespace.
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: beside-kfp}
    target: {name: kfp-load-multi-user-read-kfp.*}
    patch: |
      - {op: replace, path: /metadata/namespace, value: kubeflow}
  # The nodes' events are in `default`.
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: node-events}
    target: {name: kfp-load-multi-user-read-events.*}
    patch: |
      - {op: replace, path: /metadata/namespace, value: default}
