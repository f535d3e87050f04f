description: Raises the metrics on a run until they no longer read back, and gives the count.
find: metrics
users: 5
stages:
  - {duration: 10s, preload: {runs: 3, metrics_per_run: 5}}
  - {duration: 10s, preload: {metrics_per_run: 50}}
  - {duration: 10s, preload: {metrics_per_run: 200}}
  - {duration: 10s, preload: {metrics_per_run: 1000}}
load:
  list_metrics: 1/s
expect:
  list_metrics: p50 < 5s
