users: 20
duration: 30m
load:
  create_pipeline: 6/min
  upload_version: 30/min
  start_run: 2/min
  list_runs: 6/min/user
expect:
  api: p95 < 2s
  run: failed < 1%
