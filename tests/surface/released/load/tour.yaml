# Every operation, a user's own code, a failed call and a failed run, in two namespaces.
users: 7
duration: 3s
namespaces: [team-a, team-b]
users_from: tourist.py
pipelines:
  wide: {source: fanout, params: {width: 3, seconds: 0}}
  sleep: {params: {seconds: 60}}
preload: {runs: 2, pipelines: 1, metrics_per_run: 2}
load:
  create_pipeline: 1/s
  upload_version: 1/s
  get_pipeline: 30/min
  list_pipelines: 30/min
  list_versions: 30/min
  delete_pipeline: 30/min
  create_experiment: 30/min
  start_run: {rate: 1/s, pipeline: wide}
  failing_run: {do: start_run, rate: 1/s, pipeline: fail}
  terminate_run: 30/min
  retry_run: 30/min
  archive_run: 30/min
  delete_run: 30/min
  archive_experiment: 30/min
  create_recurring_run: {rate: 30/min, interval: 1s, slots: 1}
  list_recurring_runs: 30/min
  list_runs: 2/s
  get_run: 30/min
  list_experiments: 30/min
  walk_runs: 30/min
  open_runs_page: 30/min
  list_metrics: 30/min
  report_metrics: 30/min
  look_around: {rate: 1/s, pipeline: noop, greeting: hello}
  missing_run: 1/s
observe: [apiserver, tasks]
abort: never
expect:
  list_runs: p50 < 5m
  missing_run: failed == 0
