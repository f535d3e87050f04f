find: metrics
users: 1
stages:
  - {duration: 1s, preload: {runs: 1, metrics_per_run: 2}}
  - {duration: 1s, preload: {metrics_per_run: 6}}
load:
  list_metrics: 2/s
