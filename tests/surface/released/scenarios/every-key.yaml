description: Every key.
users: 7
spawn_rate: 2
warmup: 30s
drain: 2m
arrivals: poisson
seed: 42
namespaces: [team-a, team-b]
users_from: auditor.py
image: registry.example.com/busybox:1
format: argo
pipelines:
  quick: noop
  sleep: {params: {seconds: 1m30s}}
  steps: {source: chain, params: {length: 2, seconds: 1}, caching: true, inline: true, format: v2}
  wide: {source: fanout, params: {width: 50, parallelism: 5}, resources: {nvidia.com/gpu: 1}, image: alpine}
  own: {source: ./hello.yaml, params: {word: bye}, pad_to: 1MB, service_account: trainer}
  broken: {source: fail, format: tekton}
preload: {pipelines: 5, versions_per_pipeline: 3, runs: 20, metrics_per_run: 4, pipeline: quick}
stages:
  - {duration: 2m}
  - {duration: 1m, scale: 0}
  - {duration: 5m, scale: 2.5, preload: {runs: 100}}
load:
  start_run: {rate: 20/min, pipeline: {quick: 9, wide: 1}}
  create_pipeline: {rate: 1/min, pipeline: [chain, ./hello.yaml]}
  upload_version: {rate: 2/min/user, pipeline: own}
  burst: {do: start_run, pipeline: steps, count: 10, at: 5m}
  list_runs: {rate: 2/s, page_size: 100, scope: experiment}
  walk_runs: {rate: 1/5m, page_size: 50, scope: experiment, max_pages: 3}
  archive_experiment: {count: 1, runs: 2}
  create_recurring_run: {rate: 1/min, interval: 15s, slots: 3, pipeline: broken}
  report_metrics: {rate: 1/min, metrics: 7}
  list_failed: {rate: 1/s, page_size: 50}
limits: {active_runs: 300, in_flight: 500, timeout: 20s, polling: 2/s, when_full: wait}
abort: {failed: 25%, after: 1m}
observe: [pods, apiserver, tasks, db_connections: sum(mysql_global_status_threads_connected)]
wait_for: [daemonset/kube-system/device-plugin, deployment/kubeflow/ml-pipeline]
expect:
  api: [p99 < 2s, ok >= 10, failed < 0.1%, dropped <= 1%]
  list_runs: median < 100ms, p99.9 < 1s, mean < 1s, min > 0ms, max <= 5s
  run: [succeeded > 90%, failed < 3, unfinished == 0, lost == 0]
  run.wide: peak_pods >= 5
  pod_startup: p99 < 5s
  apiserver.cpu: max < 1.5
  apiserver.memory: max < 2GiB
  apiserver.restarts: max == 0
  apiserver.handling_time: mean < 50ms
  db_connections: max < 140
checks: false
find: history
cleanup: never
