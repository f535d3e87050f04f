Users: "1,000"
Spawn Rate: 5 users per second
DURATION: 1:30:00
warmUp: 1m30s
drain: 1.5 h
Arrivals: POISSON
namespaces: team-a, team-b
load:
  Start Run: 30 / min
  list-runs: 30 per minute
  getRun: every 5m
  LIST_EXPERIMENTS: 10 rps
  list_pipelines: &paged {Rate: 2 qps, Page-Size: "50"}
  list_versions: {<<: *paged, rate: 6 per minute per user}
  list_metrics: 3 calls a second
  create_pipeline: 1/2 hours
  upload_version: 0,5/sec
  get_pipeline: 1e3/day
  late: {do: Start-Run, count: 1_000, at: 5 minutes and 30 seconds}
limits: {Active Runs: 10, timeout: 500ms, whenFull: Wait}
abort: never
observe: {pods: yes, apiserver: on, tasks: false, db: "sum(up)"}
wait_for: ds/kube-system/plugin, deploy/kubeflow/ml-pipeline, DaemonSets/kube-system/other
expect:
  start-run: P95<500 ms; avg ≤ 1 second and p(99.9) < 2 secs
  API: [average < 1s, minimum ≥ 0s, maximum < 1 min, p100 < 1d, failed = 0, dropped < 1 percent]
  apiserver.memory: [max < 500kB, max < 1MB, max < 1.5 GB, max < 512Mi, max < 2GiB, max < 64 KiB, max < 2000000 bytes]
checks: "no"
cleanup: off
