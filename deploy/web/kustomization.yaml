# Locust's web UI: kubectl -n kubeflow port-forward job/kfp-load-web-master 8089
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
  - name: kfp-load-web
    behavior: merge
    literals:
      - HOST=http://ml-pipeline.kubeflow:8888
      - WORKERS=2
      - SCENARIO=scenario.yaml
  # List the pipelines and user classes that the scenario names, too.
  - name: kfp-load-web-files
    behavior: merge
    files:
      - scenario.yaml

replacements:
  - source: {kind: ConfigMap, name: kfp-load-web, fieldPath: data.WORKERS}
    targets:
      - select: {kind: Job, name: kfp-load-web-worker}
        fieldPaths: [spec.completions, spec.parallelism]
  - source: {kind: ServiceAccount, fieldPath: metadata.namespace}
    targets:
      - select: {kind: RoleBinding}
        fieldPaths: [subjects.0.namespace]

transformers:
  # `namespace` above moves every role, but the nodes' events are in `default`.
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: {name: node-events}
    target: {name: kfp-load-web-read-events.*}
    patch: |
      - {op: replace, path: /metadata/namespace, value: default}
