description: List latency and reply size as the stored runs, pipelines and versions grow.
find: history
users: 5
stages:
  - {duration: 20s, preload: {runs: 20, pipelines: 20, versions_per_pipeline: 2}}
  - {duration: 20s, preload: {runs: 100, pipelines: 100}}
  - {duration: 20s, preload: {runs: 500, pipelines: 250, versions_per_pipeline: 3}}
load:
  list_by_namespace: {do: list_runs, rate: 1/s, scope: namespace}
  list_by_experiment: {do: list_runs, rate: 1/s, scope: experiment}
  list_pipelines: 30/min
  open_runs_page: 12/min
  walk_runs: {rate: 6/min, scope: experiment}
expect:
  list_by_namespace: p95 < 2s
  list_by_experiment: p95 < 2s
